"""How a flow is doing, as the API shows it."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, UnsetType, field

from metroline.cluster.pauses import Paused
from metroline.config.flows import FlowKind
from metroline.config.sources import SourceKind
from metroline.config.web import Role
from metroline.tables.browse import Bytes, Shown, as_time
from metroline.tables.dead_letters.view import Error

State = Literal["running", "waiting", "blocked", "paused", "unknown"]
FlowWarning = Literal["stuck", "in-doubt", "failing", "retrying"]


class Stuck(Shown):
    """A waiting trigger's record whose attempt takes long."""

    partition: int
    offset: int
    message_id: str
    since: datetime


class Blocked(Stuck):
    """If `cut`, only the start of its key and value is shown.

    `attempts` are those of its present worker. `skipping` names who has asked for a skip that
    waits for an attempt's end.
    """

    key: Bytes | None
    value: Bytes | None
    error: Error
    attempts: int
    cut: bool = False
    skipping: str | None = None


class Held(Shown):
    """Keys that wait for a failed message, and all their messages."""

    keys: int
    messages: int


class LastError(Shown):
    type: str
    message: str
    at: datetime
    #: True if a message has been handled since, on the same worker.
    has_recovered: bool = False


class Stage(Shown):
    """`count` is the lag, the held messages or, for the DLT, the open dead letters."""

    role: Literal["source", "held", "retry", "dlt"]
    topic: str
    count: int | None


class Rates(Shown):
    """Runs a second, over the last 10 s."""

    handled: float
    failed: float


class PausedBy(Shown):
    by: str
    at: datetime
    note: str | None

    @classmethod
    def of(cls, paused: Paused | None) -> "PausedBy | None":
        return cls(paused.by, as_time(paused.at), paused.note or None) if paused else None


class Version(Shown):
    """The workers that run it. It is null for those of a release that tells none."""

    version: str | None
    workers: list[str]


class Fact(Shown):
    """It has either a `text` or a `time`."""

    name: str
    text: str | None = None
    time: datetime | None = None


class Notice(Shown):
    """Something to tell an operator. Only an `error` or a `warning` needs attention.

    One about a `flow` has a `text` that begins with the flow's name, and that "since" and a time
    can follow. One about a `record` has an item of that flow's `blocked` or `stuck`.
    """

    level: Literal["error", "warning", "info"]
    kind: Literal[
        "unanswered",
        "problem",
        "blocked",
        "stuck",
        "stalled",
        "failing",
        "paused",
        "waiting",
        "retrying",
        "transaction",
        "unknown",
        "runs-in-doubt",
        "runs-failed",
        "runs-retrying",
        "versions",
        "source",
    ]
    text: str
    flow: str | None = None
    facts: list[Fact] = field(default_factory=list)
    since: datetime | None = None
    record: Stuck | None = None


class FlowState(Shown):
    """`history` has the rates of the last five minutes, 2 s apart. Null means not known.

    The `state` is `unknown` while Kafka or a worker does not answer. One that is `running` can
    have a `warning`, which is then its `status`. `dropped` records have failed, and are not
    delivered again. That, and the `last-error` of what does not wait, are known since each
    worker's start. `version`, `description` and `owner` are those of the worker that answers.
    """

    name: str
    kind: FlowKind
    version: str
    versions: list[Version]
    description: str | None
    owner: str | None
    state: State
    reason: str | None
    topic: str
    group: str
    lag: int | None
    waiting_retries: int | None
    dead_letters: int
    stages: list[Stage]
    rates: Rates
    history: list[tuple[float, float]]
    blocked: list[Blocked]
    paused: PausedBy | None
    held: Held | None
    services: list[str]
    last_error: LastError | None
    next_attempt: datetime | None
    dropped: int
    stuck: list[Stuck]
    #: Since when attempts have been running, and none has ended.
    stalled_since: datetime | None
    #: Only of a schedule.
    next_due: datetime | None
    #: The part of `lag` that cannot be read until a producer ends its open transaction.
    lag_behind_transaction: int | None
    #: Of a flow that is durable or still has runs: how many are in each state.
    runs: dict[str, int] | UnsetType | None = UNSET
    warning: FlowWarning | None = None
    status: State | FlowWarning = "unknown"
    notices: list[Notice] = field(default_factory=list)


class SourceState(Shown):
    """`written` records and `refused` requests, files and rows count from each worker's start.

    Its `workers` listen for it, or have its partition. `rate` is of the last 10 s.
    """

    name: str
    kind: SourceKind
    description: str | None
    owner: str | None
    state: Literal["running", "waiting", "failing", "paused", "unknown"]
    reason: str | None
    place: str
    topic: str
    workers: list[str]
    written: int | None
    refused: int | None
    rate: float | None
    last_error: LastError | None
    paused: PausedBy | None


class Flows(Shown):
    """`problems` are what keeps any worker from being ready, and their warnings.

    They also name the dead letters that no flow has. `unanswered` are the brokers that are silent.
    `notices` say all that in words, with the notices of all flows, the worst first.
    """

    id: str
    user: str
    role: Role
    complete: bool
    missing_partitions: list[int]
    workers: list[str]
    unreachable: list[str]
    problems: list[str]
    items: list[FlowState]
    next: str | None
    dead_letters_with_no_flow: int
    unanswered: list[str]
    now: datetime
    notices: list[Notice]
    sources: list[SourceState] = field(default_factory=list)
