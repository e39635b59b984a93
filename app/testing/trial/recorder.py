"""Notes what each step gets, makes and would send. Texts are made later, of those that are kept."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from metroline.core.errors import Failure
from metroline.flow.flow import Flow
from metroline.flow.run_signals import Cancelled, Sleeping, Waiting
from metroline.flow.stages import Stage
from metroline.flow.templates.times import format_time
from metroline.kafka.records import Outgoing
from metroline.message import Message
from metroline.operations.trials.model import Reply, StepOutcome

#: Of a long split, the first half of these and the last half are kept.
MOST_STEPS = 200
#: Of one step's calls, of its records, and of its log's lines.
MOST_PER_STEP = 50


class Place(NamedTuple):
    depth: int
    branch: str | None


@dataclass
class Call:
    kind: Literal["request", "statement", "engine", "python", "metro", "server"]
    target: str
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    answer: Reply | None = None
    #: Of the answer to a request.
    reply_headers: dict[str, str] = field(default_factory=dict)
    reply_body: bytes | None = None
    #: Its key under `stubs`, if it has found no answer.
    stub: str | None = None


class Written(NamedTuple):
    connection: str
    topic: str
    record: Outgoing


@dataclass(eq=False)
class Entry:
    stage: Stage
    place: Place
    got: Message
    made: Message | None = None
    outcome: StepOutcome = "stopped"
    attempts: int = 1
    sends: list[Call | Written] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    note: str | None = None
    waits_for: Waiting | None = None
    #: Of its sends and its log's lines.
    left_out: int = 0

    @property
    def part(self) -> str | None:
        return self.got.part.suffix if self.got.part else None

    def add(self, items: list[Any], item: object) -> None:
        """The last always stays, since that is the one that may have failed."""
        if len(items) >= MOST_PER_STEP:
            items.pop()
            self.left_out += 1
        items.append(item)


class Recorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        #: The step with no steps of its own that has begun last, and whether it is running.
        self.last: Entry | None = None
        self.is_in_step = False
        #: The step that has found no answer. Whatever the flow does after that is not real.
        self.unanswered: Entry | None = None
        self.dropped = 0
        self._first: list[Entry] = []
        self._latest: deque[Entry] = deque(maxlen=MOST_STEPS // 2)
        self._waiting: dict[tuple[int, str | None], Entry] = {}

    @property
    def entries(self) -> list[Entry]:
        return [*self._first, *self._latest]

    def watch(self, flow: Flow) -> None:
        places = dict(_places(flow.stages, 0, None)) | dict(
            _places(flow.on_failure, 0, "on-failure")
        )
        home = flow.config.tables_broker

        def watched(stage: Stage) -> Stage:
            step: Any = _Watched(stage, places[stage.number], self, home)
            # Parts that ran side by side would be given each other's calls and lines of the log.
            return replace(stage, step=step, when=step if stage.when else None, concurrency=1)

        flow.map_stages(watched)

    def begin(self, stage: Stage, place: Place, message: Message) -> Entry:
        """A step that has waited runs again when it is woken, and so do those around it."""
        entry = Entry(stage, place, message)
        if woken := self._waiting.pop((stage.number, entry.part), None):
            if not stage.branches:  # Its `vars` were read back, and would all seem to be new.
                woken.got = message
            return woken
        if len(self._first) < MOST_STEPS // 2:
            self._first.append(entry)
        else:
            self.dropped += len(self._latest) == self._latest.maxlen
            self._latest.append(entry)
        return entry

    def suspend(self, entry: Entry) -> None:
        entry.outcome = "waiting"
        self._waiting[entry.stage.number, entry.part] = entry

    def note(self, sent: Call | Written) -> None:
        if self.last and not self.unanswered:
            self.last.add(self.last.sends, sent)

    def emit(self, record: logging.LogRecord) -> None:
        if self.last and self.is_in_step and not self.unanswered:
            self.last.add(self.last.log, record.getMessage())


def _places(stages: Sequence[Stage], depth: int, branch: str | None) -> Iterator[tuple[int, Place]]:
    for stage in stages:
        yield stage.number, Place(depth, branch)
        for name, inner in stage.branches.items():
            yield from _places(inner, depth + 1, name)
        yield from _places(stage.undo, 0, f"undo of {stage.label}")


class _Watched(NamedTuple):
    """Stands in for a step, and for its `when`."""

    stage: Stage
    place: Place
    recorder: Recorder
    #: The connection of the records that a durable run commits with a step's end.
    home: str

    def holds(self, message: Message) -> bool:
        assert self.stage.when
        source = self.stage.when.source
        try:
            if self.stage.when.holds(message):
                return True
        except Exception as error:
            self._end(message, "failed", f"its `when` failed: {Failure.of(error).message}")
            raise
        self._end(message, "skipped", f"its `when` does not hold: {source}")
        return False

    def _end(self, message: Message, outcome: StepOutcome, note: str) -> None:
        if not self.recorder.unanswered:
            entry = self.recorder.begin(self.stage, self.place, message)
            entry.outcome, entry.note = outcome, note

    async def run(self, message: Message, context: Any) -> Message:
        stage, recorder = self.stage, self.recorder
        if recorder.unanswered:
            raise Failure("an earlier step has no answer")
        entry = recorder.begin(stage, self.place, message)
        if not stage.branches:
            recorder.last, recorder.is_in_step = entry, True
        try:
            entry.made = made = await stage.step.run(message, context)
            entry.outcome = "done"
            for topic, record in getattr(context, "outbox", None) or ():
                recorder.note(Written(self.home, topic, record))
            return made
        except (Sleeping, Waiting) as signal:
            recorder.suspend(entry)
            if not stage.branches and isinstance(signal, Sleeping):
                entry.note = f"it would sleep until {format_time(signal.until)}"
            entry.waits_for = signal if isinstance(signal, Waiting) else None
            raise
        except Cancelled as cancelled:
            entry.outcome, entry.note = "cancelled", None if stage.branches else cancelled.reason
            raise
        except Exception as error:
            failure = Failure.of(error)
            entry.outcome = "failed"
            entry.note = (
                None if stage.branches and failure.step else failure.message or failure.type
            )
            raise
        finally:
            recorder.is_in_step = False
            if recorder.unanswered:
                entry.outcome, entry.made, entry.note = "unanswered", None, None


def without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    """An attempt that only fails like the one before it is counted on that one."""
    kept: list[Entry] = []
    failed: Entry | None = None
    for entry in entries:
        kept.append(entry)
        if entry.outcome != "failed" or not entry.note:
            continue
        if failed and _failure_of(failed) == _failure_of(entry):
            between = kept[kept.index(failed) + 1 : -1]
            # The attempt in which a `try` catches the failure is another story.
            if not any(one.stage.kind == "try" and one.outcome != "failed" for one in between):
                del kept[kept.index(failed) + 1 :]
                failed.attempts += 1
                continue
        failed = entry
    return kept


def _failure_of(entry: Entry) -> tuple[int, str | None, str | None]:
    return entry.stage.number, entry.part, entry.note
