"""Business flows on Kafka that lose nothing."""

from metroline.core.errors import MessageNotReadyToProcessException, MessageRejectedException
from metroline.message import Message

__all__ = ["Message", "MessageNotReadyToProcessException", "MessageRejectedException"]
