"""Real servers and real worker processes, watched with a Kafka client other than the product's."""

from harness.waiting import eventually, never

__all__ = ["eventually", "never"]
