"""How far a message has come in its flow. It is plain data, so it can be taken up later."""

from typing import NamedTuple

from metroline.message import Message


class Progress(NamedTuple):
    #: As the steps before have left it, with its `vars` and its attempt.
    message: Message
    #: The label of the step that is next. Empty for the first.
    step: str = ""
