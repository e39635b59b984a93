"""From a stored Progress to the steps that are left for it, in today's definition of its flow.

A step that was still to run does so, wherever it has been moved in its list. One that had run does
not run again. A new step runs only if it stands after the message's place.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from metroline.core.suggestions import suggest
from metroline.flow.progress import START, PartPlace, Progress, StepRef, known_to
from metroline.flow.stages import Entry, Stage
from metroline.flow.stored_progress import CannotGoOn
from metroline.message import Message

#: From the outermost step to one inside it: each with the list that it stands in.
Path = list[tuple[Sequence[Stage], Stage]]


class PlaceIsGone(CannotGoOn):
    pass


class Resumption(NamedTuple):
    #: What is left to run, and the message for the first of those.
    stages: Sequence[Stage]
    message: Message
    #: The same place, in the numbers of today's steps.
    progress: Progress


def match_steps(old: Sequence[StepRef], new: Sequence[StepRef]) -> dict[int, int]:
    """For each of today's steps that the old definition had too, its number there."""
    found: dict[int, int] = {}
    for fields in (2, 1):  # Those whose whole block is unchanged have the first choice.
        free, taken = defaultdict(list), set(found.values())
        for number, ref in enumerate(old):
            if number not in taken:
                free[ref[:fields]].append(number)
        for number, ref in enumerate(new):
            if number not in found and (candidates := free[ref[:fields]]):
                found[number] = candidates.pop(0)
    return found


def kept_keys(old: Sequence[StepRef], new: Sequence[StepRef]) -> dict[str, str]:
    """For today's steps that a message under way knows by another key, that key."""
    numbers, used = match_steps(old, new), {ref.key for ref in old}
    kept = {}
    for number, ref in enumerate(new):
        if number in numbers:
            kept[ref.key] = old[numbers[number]].key
        elif ref.key in used:
            kept[ref.key] = f"{ref.key} {ref.fingerprint:x}"
    return {key: its for key, its in kept.items() if key != its}


def path_to(stages: Sequence[Stage], number: int) -> Path | None:
    for stage in stages:
        if stage.number == number:
            return [(stages, stage)]
        for inner in stage.branches.values():
            if rest := path_to(inner, number):
                return [(stages, stage), *rest]
    return None


def resume(stages: Sequence[Stage], steps: tuple[StepRef, ...], progress: Progress) -> Resumption:
    """`steps` are all of today's. Raises PlaceIsGone."""
    if progress.steps != steps:
        progress = _in_todays_steps(stages, steps, progress)
    if progress.place == START:
        return Resumption(stages, progress.message, progress)
    path = path_to(stages, progress.place)
    splits = [stage.number for _, stage in (path or [])[:-1] if stage.kind == "split"]
    if not path or splits != [one.split for one in progress.parts if one.split != progress.place]:
        raise _gone(progress)
    return Resumption(*_left_on(path, progress), progress)


def _gone(progress: Progress) -> PlaceIsGone:
    return PlaceIsGone(
        f"it stands at the step {progress.steps[progress.place].label}, which its flow no longer "
        "has in that place. Put that step back, or replay it from another"
    )


def _in_todays_steps(
    stages: Sequence[Stage], steps: tuple[StepRef, ...], progress: Progress
) -> Progress:
    was, keys = match_steps(progress.steps, steps), kept_keys(progress.steps, steps)
    now: dict[int | None, int] = {old: number for number, old in was.items()}
    if progress.place != START and progress.place not in now:
        raise _gone(progress)
    place, ahead = now.get(progress.place, START), 0
    for siblings, stage in path_to(stages, place) or ():
        for one in siblings:
            if (
                progress.ahead >> was[one.number] & 1
                if one.number in was
                else one.number > stage.number
            ):
                ahead |= 0 if one is stage else one.bits
    message = with_fields(progress.message, step_keys=keys)
    parts = tuple(
        PartPlace(now.get(one.split, START), one.part, with_fields(one.whole, step_keys=keys))
        for one in progress.parts
    )
    others = (now.get(progress.failed), now.get(progress.left_out))
    known = known_to(message, steps)
    return Progress(message, known, place, progress.relation, ahead, parts, *others)


def _left_on(path: Path, progress: Progress) -> tuple[list[Stage], Message]:
    """Works from the place outwards. Gives the outermost steps, and the message for them."""
    message, relation, has_ended = progress.message, progress.relation, progress.relation == "ended"
    parts = {one.split: one for one in progress.parts}
    left: list[Stage] = []
    inner: Sequence[Stage] | None = None
    for siblings, stage in reversed(path):
        part, entry = parts.get(stage.number), None
        if part:
            entry = Entry(left, message, part.part) if inner else Entry((), None, part.part)
            message, has_ended = part.whole, False
        elif inner and stage.kind == "try":
            entry = Entry(left, message, is_catch=inner is stage.branches["catch"])
        elif not inner and relation == "caught":
            entry = Entry(stage.branches.get("catch", ()), message, is_catch=True)
        elif inner:
            entry = Entry(left, message)
        if entry or relation == "in":
            left = [replace(stage, when=None, entry=entry)]
        elif relation == "at":
            left = [stage]
        if not has_ended:
            left = [*left, *(one for one in siblings if progress.ahead >> one.number & 1)]
        inner = siblings
    return left, message


def progress_at(
    stages: Sequence[Stage], steps: tuple[StepRef, ...], progress: Progress, label: str
) -> Progress:
    """The same message at the step that an operator has chosen. Raises PlaceIsGone."""
    paths = {ref.label: path for n, ref in enumerate(steps) if (path := path_to(stages, n))}
    if not (path := paths.get(label)):
        raise PlaceIsGone(f"its flow has no step {label}. {suggest(label, paths)}")
    now = {old: number for number, old in match_steps(progress.steps, steps).items()}
    splits = [stage.number for _, stage in path[:-1] if stage.kind == "split"]
    kept, left = progress.parts[: len(splits)], progress.parts[len(splits) :]
    if splits != [now.get(part.split) for part in kept]:
        raise PlaceIsGone(f"the step {label} is inside a split that this message is not in")
    keys = kept_keys(progress.steps, steps)
    return Progress(
        left[0].whole if left else progress.message,
        tuple(ref._replace(key=keys.get(ref.key, ref.key)) for ref in steps),
        path[-1][1].number,
        "at",
        sum(one.bits for siblings, stage in path for one in siblings if one.number > stage.number),
        tuple(part._replace(split=number) for part, number in zip(kept, splits, strict=True)),
    )
