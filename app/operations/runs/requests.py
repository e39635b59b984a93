"""What an operator sends to cancel or resume runs, and what comes back."""

from typing import Annotated

import msgspec
from msgspec import UNSET, UnsetType

from metroline.operations.letter_resolution import MOST_IDS
from metroline.operations.paging import Asked, Count, Note, Words
from metroline.operations.replay_preview import ReplayPlan
from metroline.operations.runs.browser import Key
from metroline.tables.browse import Bytes, Shown
from metroline.tables.metro.answers import MOST_ANSWER_BYTES
from metroline.tables.runs.records import State

Version = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Ids = Annotated[list[str], msgspec.Meta(max_length=MOST_IDS)]


class RunFilter(Asked):
    flow: Words | None = None
    key: Key | None = None
    state: State | None = None
    step: Words | None = None


class CancelRun(Asked):
    """With the `version` that you have seen, it is refused if the run has changed since."""

    note: Note = ""
    version: Version | None = None


class ResumeRun(CancelRun):
    """It goes on where it has stopped, unless `from` is `start` or a step.

    `skip` leaves out that step. One that is in doubt then counts as done, with `result` as the
    body of its answer. `again` sends such a step again.
    """

    from_: Words | None = msgspec.field(default=None, name="from")
    skip: bool = False
    again: bool = False
    result: Bytes | str | None = None

    def __post_init__(self) -> None:
        if self.skip and self.again:
            raise ValueError("Expected either `skip` or `again`")
        if self.result is not None and not self.skip:
            raise ValueError("Expected `skip` with `result`")
        if len(self.result_bytes or b"") > MOST_ANSWER_BYTES:
            raise ValueError(f"Expected a `result` of at most {MOST_ANSWER_BYTES >> 20} MB")

    @property
    def result_bytes(self) -> bytes | None:
        if isinstance(self.result, str):
            return self.result.encode()
        return None if self.result is None else bytes(self.result)


class CancelRuns(CancelRun):
    """With both `ids` and `filter`, those of them that match.

    If more runs match than `at-most`, none is changed.
    """

    ids: Ids | None = None
    filter: RunFilter | None = None
    dry_run: bool = False
    at_most: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.ids is None and self.filter is None:
            raise ValueError("Expected `ids` or `filter`")


class ResumeRuns(ResumeRun):
    """As for a cancel. A filter with no `state` takes the runs that have failed.

    With `again` or `result`, it takes those that are in doubt.
    """

    ids: Ids | None = None
    filter: RunFilter | None = None
    dry_run: bool = False
    at_most: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ids is None and self.filter is None:
            raise ValueError("Expected `ids` or `filter`")


class RunSelection(Shown, omit_defaults=True):
    ids: list[str] | None = None
    filter: RunFilter | None = None
    at_most: int | None = None


class Steered(Count):
    """`refused` runs stay as they are, and `refusal` says why.

    A dry run gives a `selection`: the fields that choose these runs, and none that come later.
    That of a resume also gives `plans`, the most frequent first.
    """

    refused: int
    refusal: str | None
    selection: RunSelection | UnsetType = UNSET
    plans: list[ReplayPlan] | UnsetType = UNSET
