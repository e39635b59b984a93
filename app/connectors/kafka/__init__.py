"""The Kafka clusters that `publish` and Metro's steps write to."""
