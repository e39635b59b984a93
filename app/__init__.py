"""Business flows on Kafka that lose nothing."""

from metroline.message import Message

__all__ = ["Message"]
