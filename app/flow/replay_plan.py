"""What a replay would do in today's definition of its flow, to tell an operator beforehand."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metroline.flow.flow import Flow
from metroline.flow.matching import match_steps
from metroline.flow.progress import START, PartPlace, Progress
from metroline.flow.replay_start import progress_for_replay, progress_or_none
from metroline.flow.resumption import progress_at, resume
from metroline.flow.stages import Stage
from metroline.flow.stored_progress import CannotGoOn, StoredProgress, read_progress
from metroline.message import Message
from metroline.tables.dead_letters.commands import FROM_START, Restart

#: These, and Metro's steps, send a key by which the other side can know a repeat.
_KEYED = ("http", "script")


class Plan(NamedTuple):
    """Each step is given by its label."""

    failed_at: str | None
    #: None if no step is left.
    goes_on_at: str | None
    left_out: str | None = None
    #: Steps that may have had their effect, and would run again.
    repeated: tuple[str, ...] = ()
    taken_for_repeats: tuple[str, ...] = ()


def plan_of(flow: Flow, outline: bytes, restart: Restart, as_new: bool = False) -> Plan:
    """`outline` is the letter's progress, whose messages are not needed. Raises CannotGoOn."""
    asked = read_progress(progress_for_replay(flow, outline, restart))
    failed_at = asked.label_of(asked.failed)
    if restart.skip and not failed_at:
        raise CannotGoOn("it does not say which step failed, so `skip` cannot leave that out")
    if asked.is_undoing:
        if restart.at or as_new:
            raise CannotGoOn("its run is cancelled, so it can only go on with its undoing")
        if restart.skip:
            return Plan(failed_at, "the rest of its undoing", failed_at)
        return Plan(failed_at, failed_at)
    stages, start = _start_of(flow, asked)
    first = next((one for one in _next_steps(stages) if one.number != start.left_out), None)
    again = [
        stage
        for stage in _had_effects(flow, progress_or_none(outline), start)
        if first and stage.number >= first.number and stage.number != start.left_out
        if restart.at or start.place == START
    ]
    keyed = [
        one
        for one in again
        if not (as_new or one.is_at_most_once) and (one.kind in _KEYED or "metro" in one.kind)
    ]
    return Plan(
        failed_at,
        first.label if first else None,
        failed_at if restart.skip else None,
        tuple(one.label for one in again if one not in keyed),
        tuple(one.label for one in keyed),
    )


def _start_of(flow: Flow, asked: StoredProgress) -> tuple[Sequence[Stage], Progress]:
    message = Message()
    if asked.lost and asked.go_on_at != FROM_START:
        asked.restored(message)
    parts = tuple(PartPlace(split, part, message) for split, part in asked.parts)
    place = (asked.place, asked.relation, int.from_bytes(asked.ahead), parts)
    progress = Progress(message, asked.steps, *place, asked.failed, asked.left_out)
    if asked.go_on_at == FROM_START:
        progress = Progress(message, asked.steps, left_out=asked.left_out)
    elif asked.go_on_at:
        progress = progress_at(flow.stages, flow.steps, progress, asked.go_on_at)
    stages, _, progress = resume(flow.stages, flow.steps, progress)
    return stages, progress


def _next_steps(stages: Sequence[Stage]) -> Iterator[Stage]:
    """A step that the message is inside of does not begin again, but a split has more parts."""
    for stage in stages:
        if stage.entry:
            yield from _next_steps(stage.entry.stages)
        if not stage.entry or stage.kind == "split":
            yield stage


def _with_inner(stages: Sequence[Stage]) -> Iterator[Stage]:
    for stage in stages:
        yield stage
        for inner in stage.branches.values():
            yield from _with_inner(inner)


def _had_effects(flow: Flow, before: StoredProgress | None, start: Progress) -> list[Stage]:
    """Which way a `when` or an `if` went is not stored, so these are all that can have run."""
    effects = [one for one in _with_inner(flow.stages) if one.has_effect is not False]
    if not before or not before.steps:
        return effects
    if before.place == START and flow.remembers and not before.lost:
        return []
    was, ahead = match_steps(before.steps, flow.steps), int.from_bytes(before.ahead)
    end = len(before.steps) if before.failed is None else before.failed
    # The splits that it starts again, and whose earlier parts have been through all their steps.
    again = {
        split for split, part in before.parts[len(start.parts) :] if part or before.other_parts
    }
    splits = [one for one in _with_inner(flow.stages) if was.get(one.number) in again]
    return [
        stage
        for stage in effects
        if (old := was.get(stage.number)) is not None
        if (old < end and not ahead >> old & 1) or any(one.bits & stage.bits for one in splits)
    ]
