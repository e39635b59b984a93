"""What Faust runs. Each agent takes chunks of one kind of topic."""
