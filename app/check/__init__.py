"""For whoever sets a project up: what to ask of Kafka, and what is still wrong."""
