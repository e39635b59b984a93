"""What is stored of a run.

The Run is what lists and timers need, and changes only with its state. The Journal changes with
every stored step, and so has no index.
"""

from typing import Literal

import msgspec

from metroline.kafka.retry_headers import Origin
from metroline.tables.format import Reader, Stored
from metroline.tables.runs.commands import Cancel, Resume

State = Literal[
    "running",
    "retrying",
    "sleeping",
    "waiting",
    "undoing",
    "done",
    "cancelled",
    "failed",
    "in-doubt",
    "discarded",
]
Outcome = Literal["running", "waiting", "done", "failed", "skipped", "in-doubt", "cancelled"]
#: Nothing follows these. A run that has failed or is in doubt waits for an operator.
FINAL_STATES = ("done", "cancelled")
#: One whose dead letter is discarded has ended too, unless that letter is reopened.
ENDED_STATES = (*FINAL_STATES, "discarded")
#: The `due` of a run that has not waited yet. Such runs start in the order of their numbers.
NEW = 0


class PendingWait(Stored):
    """The wait that a run has in Metro."""

    operation: bytes
    line: str
    correlation: str
    #: Like all times here, in milliseconds since 1970.
    until: int


class Run(Stored):
    flow: str
    #: Orders the runs of a partition by their arrival.
    number: int
    key: str | None
    business_key: str | None
    #: A digest of the key by which it is ordered.
    order_key: bytes | None
    #: True while it has a place in that key's queue: with `keep-order`, or until it may begin.
    is_queued: bool
    started_at: int
    changed_at: int
    state: State = "running"
    #: The step at which it has stopped. While it runs, its Journal has that.
    step: str = ""
    #: When its owner is to run it. None while it needs an answer, its key or an operator.
    due: int | None = NEW
    #: Grows with each change, so that an operator acts only on what they saw.
    version: int = 0
    replays: int = 0
    wait: PendingWait | None = None
    #: What operators have asked for. A cancel stays, and a resume goes once it has been taken up.
    cancel: Cancel | None = None
    resume: Resume | None = None
    is_undoing: bool = False
    #: Once it has ended: when its history goes, and when a repeat of its message is a new run.
    kept_until: int | None = None
    known_until: int = 0
    #: Its history has gone, and this record only keeps its message from running again.
    is_forgotten: bool = False
    #: As in its Start.
    keeps_order: bool = False
    claim: bytes | None = None
    #: It does not know yet whether its message's id belongs to another run.
    is_claiming: bool = False
    #: Where its record is.
    origin: Origin = Origin("", 0, 0, 0)


class StepEntry(Stored):
    """One step in a run's history, with all of its attempts."""

    step: str
    #: In a split, such as `#3`.
    part: str
    began_at: int
    ended_at: int | None = None
    attempts: int = 0
    outcome: Outcome = "running"
    #: Of its last attempt that has failed.
    error: str = ""
    is_undo: bool = False
    #: The number of its StepValues, or 0 if it has none.
    values: int = 0


class KeptExchange(Stored):
    #: A request's method and address, a statement, a topic or a line.
    target: str
    sent: str | None
    status: int | None
    got: str | None
    is_cut: bool


class StepValues(Stored):
    exchanges: list[KeptExchange]
    #: How many more it had.
    dropped: int


class StoredFailure(Stored):
    type: str
    message: str
    #: For the log: without what it quotes from the payload.
    discreet: str
    step: str
    trace: str
    attempt: int
    #: For `on-failure`, until that has run: the `vars` of that attempt.
    vars: bytes | None = None


class Journal(Stored):
    #: A StoredProgress: after the last effect. While it is undoing, in the steps of one `undo`.
    progress: bytes | None = None
    #: Likewise, in the step that has begun. After a crash that step runs again with the same
    #: values, where running the steps before it could take another branch.
    begun: bytes | None = None
    #: The label of the step that is next, or at which it has stopped.
    step: str = ""
    #: That step is `at-most-once`, and may have been sent.
    has_intent: bool = False
    is_asleep: bool = False
    #: The attempts that have failed since `progress`, by step.
    attempts: dict[str, int] = msgspec.field(default_factory=dict)
    #: The label of a step that an operator has asked to leave out.
    left_out: str = ""
    #: How many effects it has finished, which numbers them. Each with an `undo` is a Finished.
    finished: int = 0
    #: Of the others outside splits, the number by their names, in case they get an `undo` later.
    without_undo: dict[str, int] = msgspec.field(default_factory=dict)
    #: The bytes of all its Finished.
    undo_bytes: int = 0
    #: Why it is cancelled.
    reason: str | None = None
    #: The `vars` that it had when it was cancelled, or had ended.
    last_vars: bytes | None = None
    failure: StoredFailure | None = None
    #: The failure's `on-failure` steps and dead letter are still to come.
    owes_letter: bool = False
    history: list[StepEntry] = msgspec.field(default_factory=list)
    #: The entries that were dropped from the middle of a long history.
    dropped: int = 0
    #: The last number that an entry's values were given.
    last_values: int = 0
    #: What an operator has given as the result of the step that is left out.
    result: bytes | None = None


class Finished(Stored):
    """A step that can be undone."""

    step: str
    #: The message that the step has left, as its changes from the run's first one.
    message: bytes


read_run = Reader[Run](Run).read
read_journal = Reader[Journal](Journal).read
read_values = Reader[StepValues](StepValues).read
read_finished = Reader[Finished](Finished).read
