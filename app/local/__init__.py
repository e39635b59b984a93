"""Kafka and a process engine on this machine, the example project, and the demo."""
