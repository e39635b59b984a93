"""What a trial is given, and what it shows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from metroline.tables.browse import Shown
from metroline.tables.runs.view import RunStep

StepOutcome = Literal["done", "skipped", "failed", "unanswered", "waiting", "cancelled", "stopped"]
Outcome = Literal["handled", "failed", "unanswered", "cancelled", "in-doubt", "stopped"]


class Position(NamedTuple):
    partition: int
    offset: int
    #: In milliseconds since 1970.
    timestamp: int


@dataclass
class Given:
    """Text is written as the flow's producer would, by its encoding or schema. Bytes stay."""

    key: str | bytes | None = None
    value: str | bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    #: Of a message that has been on its topic.
    position: Position | None = None
    #: As under a case's `stubs`.
    stubs: dict[str, Any] = field(default_factory=dict)
    history: Sequence[RunStep] = ()


class SeenHeader(Shown):
    name: str
    value: str | None


class Seen(Shown):
    """A message as text, with no secrets. Bytes that are no text are written as `\\\\xNN`."""

    key: str | None
    value: str | None
    headers: list[SeenHeader]


class Reply(Shown):
    """No other system has been asked: it is from a `stub`, or from the run's `history`."""

    source: Literal["stub", "history"]
    text: str
    #: True if the run had sent something else than this step would now.
    was_for_another_request: bool = False


class Unsent(Shown):
    """What a step would send. If it needs an answer and has none, `stub` says where to give one."""

    kind: Literal["request", "statement", "engine", "python", "record", "metro", "server"]
    target: str
    content: Seen
    answer: Reply | None = None
    stub: str | None = None


class TriedStep(Shown):
    """Steps inside another follow it, with a greater `depth` and the name of their `branch`.

    `vars` has those that it has set, as JSON. Retries that fail in the same way are not listed,
    but counted in `failures`.
    """

    label: str
    kind: str
    depth: int
    branch: str | None
    part: str | None
    outcome: StepOutcome
    attempt: int
    failures: int
    got: Seen
    made: Seen | None
    vars: dict[str, str]
    sends: list[Unsent]
    log: list[str]
    #: Why it has failed or was skipped, or what it has waited for.
    note: str | None


class Trial(Shown):
    """`summary` says where and why it has ended. `steps-dropped` are missing from the middle."""

    flow: str
    version: str
    outcome: Outcome
    summary: str
    steps: list[TriedStep]
    steps_dropped: int
