"""`stop`: end the flow as handled. The runner does that, as it is one of LAST_STEPS."""

from metroline.flow.step import Change, StepContext
from metroline.message import Message


class Stop(Change):
    """Ends the flow as handled. In a split, it ends only that part's steps."""

    def __init__(self, options: bool, context: StepContext) -> None:
        if not options:
            raise ValueError("must be true. To stop only some messages, add `when`.")
        self._stats = context.stats

    def apply(self, message: Message) -> Message:
        self._stats.stops += 1
        return message
