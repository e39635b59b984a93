"""From a stored Progress to the steps that are left for it, in today's definition of its flow.

A step that was still to run does so, wherever it has been moved. One that had run does
not run again. A new step runs only if it stands after the message's place.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from metroline.core.suggestions import suggest
from metroline.flow.matching import kept_keys, match_steps
from metroline.flow.progress import START, PartPlace, Progress, StepRef, known_to
from metroline.flow.stages import Entry, Stage
from metroline.flow.steps import CODE_STEPS
from metroline.flow.stored_progress import CannotGoOn
from metroline.message import Message, errors_of

#: Steps that can change the message for those after them, besides those that set a variable.
_CHANGING = ("value", "attributes", "remove-attributes", *CODE_STEPS)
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
    return Resumption(*_left_on(_path_of(stages, progress), progress), progress)


def _path_of(stages: Sequence[Stage], progress: Progress) -> Path:
    path = path_to(stages, progress.place)
    splits = [stage.number for _, stage in (path or [])[:-1] if stage.kind == "split"]
    if path and progress.relation == "in" and path[-1][1].kind == "split":
        splits += [progress.place] * (len(progress.parts) > len(splits))
    if (
        not path
        or splits != [one.split for one in progress.parts]
        or (progress.relation == "caught" and path[-1][1].kind != "try")
    ):
        raise _gone(progress)
    return path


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

    def to_run(stage: Stage) -> int:
        """A step with steps of its own runs for the sake of those, whichever it was before."""
        inner = sum(to_run(one) for its in stage.branches.values() for one in its)
        old = was.get(stage.number)
        is_ahead = stage.number > place if old is None else progress.ahead >> old & 1
        return inner | 1 << stage.number if (inner if stage.branches else is_ahead) else 0

    for siblings, stage in path_to(stages, place) or ():
        is_next = stage.number == place and progress.relation == "at"
        ahead |= sum(to_run(one) for one in siblings if one is not stage or is_next)
    message = with_fields(progress.message, step_keys=keys)
    parts = tuple(
        one._replace(
            split=now.get(one.split, START),
            whole=with_fields(one.whole, step_keys=keys),
            beside=_beside_today(stages, steps, progress, one),
        )
        for one in progress.parts
    )
    others = (now.get(progress.failed), now.get(progress.left_out))
    known = known_to(message, steps)
    return Progress(message, known, place, progress.relation, ahead, parts, *others)


def _beside_today(
    stages: Sequence[Stage], steps: tuple[StepRef, ...], progress: Progress, part: PartPlace
) -> tuple[Progress, ...]:
    others = (one._replace(steps=progress.steps) for one in part.beside)
    return tuple(_in_todays_steps(stages, steps, one) for one in others)


def _entry_of_parts(split: Stage, entry: Entry, progress: Progress) -> Entry:
    """Adds what the split needs to go on with the other parts, and to store them all again."""
    part, *inner = progress.parts_from(split.number)
    own = progress._replace(parts=(PartPlace(*part[:3]), *inner)) if entry.message else None
    others = (one._replace(steps=progress.steps) for one in part.beside)
    beside = (_left_on(_path_of([split], one), one)[0][0].entry for one in others)
    return entry._replace(
        progress=own,
        finished=part.finished,
        beside=tuple(filter(None, beside)),
        earlier=part.earlier,
    )


def _left_on(path: Path, progress: Progress) -> tuple[list[Stage], Message]:
    """Works from the place outwards. Gives the outermost steps, and the message for them."""
    message, relation, has_ended = progress.message, progress.relation, progress.relation == "ended"
    parts = {one.split: one for one in progress.parts}
    errors = errors_of(message)
    left: list[Stage] = []
    inner: Sequence[Stage] | None = None
    for siblings, stage in reversed(path):
        part, entry = parts.get(stage.number), None
        if part:
            entry = Entry(left, message, part.part) if inner else Entry((), None, part.part)
            entry = _entry_of_parts(stage, entry, progress)
            message, has_ended = part.whole, False
        elif inner and stage.kind == "try":
            is_catch = inner is stage.branches["catch"]
            errors = errors[:-1] if is_catch else errors
            entry = Entry(left, message, 0, is_catch, errors)
        elif not inner and relation == "caught":
            errors = errors[:-1]
            entry = Entry(stage.branches["catch"], message, 0, True, errors)
        elif inner:
            entry = Entry(left, message)
        if entry or relation == "in":
            left = [replace(stage, when=None, entry=entry)]
        elif relation == "at":
            left = _among([stage], progress.ahead) or [stage]
        if not has_ended:
            left = [*left, *_among([one for one in siblings if one is not stage], progress.ahead)]
        inner = siblings
    return left, message


def _among(stages: Sequence[Stage], ahead: int) -> list[Stage]:
    """Those that are still to run, without any finished step that a deploy has moved into them."""
    left = [one for one in stages if ahead >> one.number & 1]
    for at, one in enumerate(left):
        if one.branches and one.bits & ~ahead:
            branches = {name: _among(its, ahead) for name, its in one.branches.items()}
            left[at] = replace(one, branches=branches, bits=one.bits & ahead)
    return left


def progress_at(
    stages: Sequence[Stage], steps: tuple[StepRef, ...], progress: Progress, label: str
) -> Progress:
    """The same message at the step that an operator has chosen. Raises CannotGoOn.

    Steps before that one which had changed the message since its place run again first.
    """
    paths = {ref.label: path for n, ref in enumerate(steps) if (path := path_to(stages, n))}
    if not (path := paths.get(label)):
        raise PlaceIsGone(f"its flow has no step {label}. {suggest(label, paths)}")
    was = match_steps(progress.steps, steps)
    now: dict[int | None, int] = {old: number for number, old in was.items()}
    splits = [stage.number for _, stage in path[:-1] if stage.kind == "split"]
    kept, left = progress.parts[: len(splits)], progress.parts[len(splits) :]
    if splits != [now.get(part.split) for part in kept]:
        raise PlaceIsGone(f"the step {label} is inside a split that this message is not in")
    ahead = sum(one.bits for its, stage in path for one in its if one.number > stage.number)
    chosen = path[-1][1]
    for siblings, stage in path:
        for one in reversed(siblings):
            if one.number < stage.number and (bits := _changes_not_stored(one, progress, was)):
                if stage is not chosen:
                    raise CannotGoOn(
                        f"the step {label} needs what {one.label} did to the message, which was "
                        f"not kept. Replay it from {one.label}"
                    )
                ahead |= bits | chosen.bits
    place = next(one for one in path[-1][0] if one is chosen or ahead >> one.number & 1)
    keys = kept_keys(progress.steps, steps)
    return Progress(
        left[0].whole if left else progress.message,
        tuple(ref._replace(key=keys.get(ref.key, ref.key)) for ref in steps),
        place.number,
        "at",
        ahead,
        tuple(
            part._replace(split=number, beside=_beside_today(stages, steps, progress, part))
            for part, number in zip(kept, splits, strict=True)
        ),
        now.get(progress.failed),
        now.get(progress.left_out),
    )


def _changes_not_stored(stage: Stage, progress: Progress, was: dict[int, int]) -> int:
    """The bits of those steps in it that changed the message between its place and its failure."""
    if stage.branches:
        lists = () if stage.kind == "split" else stage.branches.values()
        inner = sum(_changes_not_stored(one, progress, was) for its in lists for one in its)
        return inner and inner | 1 << stage.number
    old = was.get(stage.number)
    if old is None or stage.has_effect or not (stage.writes or stage.kind in _CHANGING):
        return 0
    is_next = old == progress.place and progress.relation == "at"
    was_ahead = progress.place == START or is_next or progress.ahead >> old & 1
    return stage.bits if was_ahead and (progress.failed is None or old < progress.failed) else 0
