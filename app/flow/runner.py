"""Takes one message through the steps of its flow. Every attempt of every kind comes here.

It notes a checkpoint after each step that has had an effect. The next attempt goes on from there.
"""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from metroline.connectors.connector import NotTried
from metroline.core.errors import Failure, Interrupted
from metroline.core.run_context import RunContext
from metroline.flow.progress import PartPlace, Progress, Relation, StepRef, known_to
from metroline.flow.stages import Stage
from metroline.flow.templates import Condition
from metroline.message import Message


class Frame(NamedTuple):
    """A step of a list that is being run, inside the steps that hold that list."""

    stages: Sequence[Stage]
    at: int
    outer: "Frame | None" = None
    #: If the step is a split: its part, and the message that it splits.
    part: tuple[int, Message] | None = None

    @property
    def stage(self) -> Stage:
        return self.stages[self.at]


class Checkpoint(NamedTuple):
    """All that a Progress is made from. That costs more, so it is made only when it is needed."""

    frame: Frame
    relation: Relation
    message: Message
    #: Of a split that was cut off. Where its parts stand is more than one frame can say.
    made: Progress | None = None

    def progress(self, steps: tuple[StepRef, ...]) -> Progress:
        if self.made:
            return self.made._replace(steps=known_to(self.message, steps))
        ahead, parts, frame = 0, list[PartPlace](), self.frame
        outer: Frame | None = frame
        while outer:
            for stage in outer.stages[outer.at + 1 :]:
                ahead |= stage.bits
            if outer.part:
                parts.insert(0, PartPlace(outer.stage.number, *outer.part))
            outer = outer.outer
        place = (frame.stage.number, self.relation, ahead, tuple(parts))
        return Progress(self.message, known_to(self.message, steps), *place)


class Runner:
    """For one attempt."""

    checkpoint: Checkpoint | None = None
    #: The number of a step that is passed over when it is first reached.
    left_out: int | None = None
    #: A step such as `stop` has ended the flow, or the part of a split.
    has_ended = False
    #: The innermost step that has failed, with the `vars` that it saw.
    failed: tuple[Stage, Mapping[str, Any]] | None = None
    #: What a `catch` goes on with: the message that step was given, or that its split was.
    failed_message: Message | None = None
    #: How many parts one split may have, if fewer than usual.
    most_parts: int | None = None
    #: Then every step must pass through it, one at a time.
    stores_each_step = False

    def __init__(
        self, context: RunContext, attempt: int, most_attempts: float, remembers: bool = True
    ) -> None:
        self.context = context
        self.attempt = attempt
        self._most_attempts, self.remembers = most_attempts, remembers
        context.is_last_attempt = attempt >= most_attempts

    def for_part(self, context: RunContext) -> "Runner":
        """For a part of a split that runs beside others."""
        return Runner(context, self.attempt, self._most_attempts, self.remembers)

    def renew_attempts(self) -> None:
        """After a `catch`, or one bad row would leave no retry for the steps and rows after it.

        A flow that starts again would come to the same `catch` again, and so never end.
        """
        self.failed = None
        if self.remembers:
            self.attempt, self.context.is_last_attempt = 1, self._most_attempts <= 1

    async def run_steps(
        self, stages: Sequence[Stage], message: Message, outer: Frame | None = None
    ) -> Message:
        """Raises only Interrupted, or a Failure that names the innermost step."""
        began = perf_counter()
        try:
            for at, stage in enumerate(stages):
                if stage.number == self.left_out:
                    message = await self.leave_out(Frame(stages, at, outer), message)
                    continue
                if stage.when and not holds(stage.when, message):
                    stage.stats.skipped += 1
                    continue
                message = await self.run_step(stages, at, outer, message)
                began = stage.stats.ran(began)
                if stage.is_last or self.has_ended:
                    self.has_ended = True
                    break
        except Interrupted:
            raise
        except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
            stage.stats.ran(began)
            stage.stats.failures += 1
            failure = Failure.of(error)
            if not (stage.branches and failure.step):
                failure.step = stage.label
                self.note_failure(stage, message, failure)
            raise failure from None
        return message

    async def run_step(
        self, stages: Sequence[Stage], at: int, outer: Frame | None, message: Message
    ) -> Message:
        stage, context = stages[at], self.context
        if stage.branches:
            return await stage.step.run(message, Scope(self, Frame(stages, at, outer)))
        context.had_effect = False
        while True:
            try:
                message = await stage.step.run(message, context)
                break
            except NotTried:
                self.before_step_repeats()
        if context.had_effect if stage.has_effect is None else stage.has_effect:
            relation: Relation = "ended" if stage.is_last else "after"
            self.checkpoint = Checkpoint(Frame(stages, at, outer), relation, message)
        return message

    def before_step_repeats(self) -> None:
        """An outage has cut it off, and has ended."""

    async def leave_out(self, frame: Frame, message: Message) -> Message:
        self.left_out = None
        frame.stage.stats.skipped += 1
        await self.mark(Checkpoint(frame, "after", message))
        return message

    def note_failure(self, stage: Stage, message: Message, failure: Failure) -> None:
        self.failed, self.failed_message = (stage, message.vars), message

    async def mark(self, checkpoint: Checkpoint) -> None:
        """A checkpoint that no effect has made."""
        self.checkpoint = checkpoint


class Scope(NamedTuple):
    """What a step with steps of its own is given, in place of the RunContext."""

    runner: Runner
    frame: Frame

    async def run(self, stages: Sequence[Stage], message: Message) -> Message:
        return await self.runner.run_steps(stages, message, self.frame)


def holds(condition: Condition, message: Message, what: str = "its `when`") -> bool:
    try:
        return condition.holds(message)
    except Exception as error:  # noqa: BLE001 - It goes on as a Failure.
        failure = Failure.of(error)
        failure.add_context(f"{what} failed")
        raise failure from None
