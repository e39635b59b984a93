"""Takes the parts of one split through their steps, and keeps their places if it is cut off."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Mapping
from itertools import islice

from metroline.core.errors import Failure, Interrupted
from metroline.core.waiting import MESSAGES_PER_YIELD
from metroline.flow.batch import Order, Remainder
from metroline.flow.part_batches import PartBatches, PlannedPart
from metroline.flow.progress import PartPlace
from metroline.flow.runner import Checkpoint, Frame, Runner, Scope
from metroline.flow.stages import Entry
from metroline.flow.stats import Stats
from metroline.gate.batching import BATCH_RECORDS
from metroline.message import Message

_NOT_AGAIN = 3


def _weight_of(error: Exception) -> int:
    """Of several parts' errors the gravest counts, or an attempt would follow where none may."""
    if not isinstance(error, Failure):
        return 1
    return _NOT_AGAIN if error.must_not_repeat else 0 if error.retryable else 2


class Parts:
    """For one attempt of one message. It stands in for its step if a batch has begun it."""

    _runner: Runner

    def __init__(
        self,
        frame: Frame,
        whole: Message,
        count: int,
        make: Callable[[int], Message],
        stats: Stats,
        batches: PartBatches,
    ) -> None:
        """`make` gives a part when its turn comes, so that memory holds only those that run."""
        self.count = count
        self._frame, self._stage, self._batches = frame, frame.stage, batches
        self._whole, self._make, self._stats = whole, make, stats
        self._steps = self._stage.branches["steps"]
        entry = self._stage.entry or Entry((), None)
        self._first = entry.part
        bits = enumerate(reversed(f"{entry.finished:b}"), entry.part)
        self._finished = {index for index, bit in bits if bit == "1"}
        #: In the order in which they start. The first is the one that an operator's choice is for.
        self._indexes = [n for n in range(entry.part, count) if n not in self._finished]
        self._indexes[1:1] = [n for n in entry.earlier if 0 <= n < count]
        self._waiting = deque(self._indexes)
        #: Of the parts that have failed side by side, the one that the error names.
        self._blamed: int | None = None
        #: Of the parts that have had an effect and have not finished.
        self._entries = {one.part: one for one in (entry, *entry.beside) if one.message}
        self._places = {index: one.progress for index, one in self._entries.items() if one.progress}
        self._has_moved = False
        #: Those that have left their last batch, in order. They are the first that are waiting.
        self._left: dict[int, Remainder | None] = {}

    @property
    def has_begun(self) -> bool:
        return self._has_moved or any(rest and rest.has_begun for rest in self._left.values())

    @property
    def has_ended(self) -> bool:
        return not self._waiting

    def latest_checkpoint(self) -> Checkpoint | None:
        self._finish_the_written()
        return self._checkpoint() if self._has_moved else None

    async def run(self, message: Message, scope: Scope) -> Message:
        self._runner = scope.runner
        await self._run_all()
        if self.count:
            await self._runner.mark(Checkpoint(self._frame, "after", message))
        return message

    async def _run_all(self) -> None:
        runner, waiting = self._runner, self._waiting
        is_free = not runner.stores_each_step
        is_on_failure = runner.context.awaited is not None  # It may not wait for every cluster.
        in_batches = self._batches.are_possible and is_free and not is_on_failure
        # It starts again at one whenever a batch has been made in vain, and then doubles.
        most = BATCH_RECORDS
        try:
            if self._left and not await self._end_those_left():
                most = 1
            while waiting:
                if waiting[0] != self._first:
                    await runner.mark(Checkpoint(self._frame_of(waiting[0]), "in", self._whole))
                    self._raise_if_ended(runner)
                # An operator leaves a step out only for the first part that reaches it.
                must_wait = runner.left_out is not None and self._stage.bits >> runner.left_out & 1
                if in_batches and min(most, len(waiting)) > 1 and not (must_wait or self._entries):
                    most = min(2 * most, BATCH_RECORDS) if await self._run_batch(most) else 1
                elif self._stage.concurrency > 1 and is_free and not (must_wait or in_batches):
                    await self._run_side_by_side()
                else:
                    await self._run_part(waiting.popleft(), runner)
                    most = max(most, 2)
        except BaseException:
            if self._has_moved and is_free:
                runner.checkpoint = self._checkpoint()
            raise

    def _raise_if_ended(self, runner: Runner) -> None:
        if runner.remembers:  # Otherwise it would start again, and might never end.
            runner.context.raise_if_ended()

    def _frame_of(self, index: int) -> Frame:
        return self._frame._replace(part=(index, self._whole))

    def _finish(self, indexes: Collection[int]) -> None:
        self._finished.update(indexes)
        self._stats.parts += len(indexes)
        self._has_moved |= bool(indexes)

    async def _run_part(self, index: int, runner: Runner, entry: Entry | None = None) -> None:
        entry, before = entry or self._entries.pop(index, None), runner.checkpoint
        try:
            if index % MESSAGES_PER_YIELD == MESSAGES_PER_YIELD - 1:
                await asyncio.sleep(0)
            stages, part = (entry.stages, entry.message) if entry else (self._steps, None)
            part = part or self._make(index)
            # Or the answers to its other parts would vouch for one that always fails.
            runner.context.message_id = part.record_id
            await runner.run_steps(stages, part, self._frame_of(index))
        except BaseException as error:
            if (
                (latest := runner.checkpoint)
                and latest is not before
                and not runner.stores_each_step
            ):
                self._note_place(index, latest)
            if isinstance(error, Failure):
                error.add_context(f"part {index + 1} of {self.count} (index {index})")
                self._runner.failed_message = self._whole
            raise
        finally:
            runner.context.message_id = self._whole.record_id
        runner.has_ended = False
        self._places.pop(index, None)
        self._finish([index])

    def upcoming(self, most: int) -> list[PlannedPart]:
        return [(self._make, index) for index in islice(self._waiting, most)]

    def note_batch(self, places: range, left: Mapping[int, Remainder | None]) -> None:
        """Its next parts had those places in a batch."""
        indexes = [self._waiting.popleft() for _ in places]
        if left:
            self._left = {n: left[at] for at, n in zip(places, indexes, strict=True) if at in left}
            self._waiting.extendleft(reversed(self._left))
        self._finish([index for index in indexes if index not in self._left])

    async def _run_batch(self, most: int) -> bool:
        """False if some of its parts were not written by it."""
        parts = self.upcoming(most)
        made, left = await self._batches.run(parts, Order([0] * len(parts)))
        self.note_batch(range(made), left)
        return await self._end_those_left()

    async def _end_those_left(self) -> bool:
        left = self._left
        try:
            for position, (index, rest) in enumerate(left.items()):
                if position and not rest:
                    break
                entry = Entry(rest.stages(), rest.message) if rest else None
                await self._run_part(index, self._runner, entry)
        except Failure:  # Those that are on their way to other partitions must not be repeated.
            sent = (rest.sent.written for rest in left.values() if rest and rest.sent)
            if unsettled := [written for written in sent if written and not written.done()]:
                await self._runner.context.wait(asyncio.wait(unsettled))
            raise
        finally:
            self._finish_the_written()
        self._left, taken = {}, [self._waiting.popleft() for _ in left]
        self._waiting.extendleft(n for n in reversed(taken) if n not in self._finished)
        await asyncio.sleep(0)
        return all(rest and rest.is_written for rest in left.values())

    def _finish_the_written(self) -> None:
        written = {index for index, rest in self._left.items() if rest and rest.is_written}
        self._finish(written - self._finished)

    async def _run_side_by_side(self) -> None:
        """After a failure no part starts, and those that run come to their end."""
        whole, errors = self._runner, dict[int, tuple[Exception, Runner]]()

        async def work() -> None:
            with whole.context.for_part() as context:
                while self._waiting and not errors:
                    index, runner = self._waiting.popleft(), whole.for_part(context)
                    attempt = runner.attempt
                    try:
                        self._raise_if_ended(runner)
                        await self._run_part(index, runner)
                    except Exception as error:  # noqa: BLE001 - One is raised below, the rest recur.
                        errors[index] = error, runner
                    if runner.attempt != attempt:
                        whole.renew_attempts()

        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(self._stage.concurrency, len(self._waiting))):
                tasks.create_task(work())
        if not errors:
            return
        index, *others = sorted(errors, key=lambda index: (-_weight_of(errors[index][0]), index))
        error, runner = errors[index]
        if isinstance(error, Interrupted):
            whole.context.interrupt(None)  # A part has had it in the message's place.
        elif isinstance(error, Failure):
            self._blamed, self._has_moved, whole.failed = index, True, runner.failed
            if risky := [str(n + 1) for n in others if _weight_of(errors[n][0]) == _NOT_AGAIN]:
                error.add_advice(f". A replay also repeats such a call of part {', '.join(risky)}")
        raise error

    def _note_place(self, index: int, checkpoint: Checkpoint) -> None:
        progress = checkpoint.progress(())
        self._places[index] = progress._replace(parts=progress.parts_from(self._stage.number))
        self._has_moved = True

    def _checkpoint(self) -> Checkpoint:
        """At a part that has not finished, with all that is known of the others."""
        if not (unfinished := {*self._indexes} - self._finished):
            return Checkpoint(self._frame, "after", self._whole)
        index = min(unfinished) if self._blamed is None else self._blamed
        start = Checkpoint(self._frame_of(index), "in", self._whole)
        outside = start.progress(())
        own = self._places.get(index) or outside._replace(parts=outside.parts[-1:])
        end = max(self._first, max(self._finished, default=0) + 1)
        part = PartPlace(
            *own.parts[0][:3],
            sum(1 << other - index for other in range(index, end) if other not in unfinished),
            tuple(place for other, place in self._places.items() if other != index),
            tuple(sorted(other for other in unfinished if other < index)),
        )
        parts = (*outside.parts[:-1], part, *own.parts[1:])
        return start._replace(made=own._replace(parts=parts))
