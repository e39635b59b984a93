"""An operator's request to make a dead letter of a record that holds others up."""

from typing import Literal, NamedTuple

from metroline.core.errors import Interrupted


class SkipRequest(NamedTuple):
    by: str
    note: str
    #: How long to wait for a step that is at work. One that only waits is cut off at once.
    seconds: float


class Skipped(Interrupted):
    """Raised into the attempt of the record that is being skipped, wherever it waits."""


class NotSkipped(Exception):
    """The record is as it would be without the request."""

    def __init__(
        self, why: Literal["ended", "still-running", "under-way"], detail: str = ""
    ) -> None:
        """The detail is the message id if it has `ended`, and who asked if one is `under-way`."""
        self.why, self.detail = why, detail
