"""Which of today's steps is which of the definition that a message has come through."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from functools import lru_cache

from metroline.flow.progress import ANONYMOUS, StepRef

#: For each step, the nearest ones before and after it that are in both definitions beyond doubt.
_Neighbours = list[tuple[int | None, int | None]]
#: What two steps must have in common to be the same. None if that says nothing about this step.
_Likeness = Callable[[StepRef, int | None, int | None], Hashable]

_BEYOND_DOUBT: tuple[_Likeness, ...] = (
    lambda ref, _, __: (ref.identity, ref.fingerprint),
    lambda ref, _, __: None if ref.identity.endswith(ANONYMOUS) else ref.identity,
)
#: For steps that look alike, the best evidence first.
_LIKELY: tuple[_Likeness, ...] = (
    lambda ref, before, after: (ref.identity, ref.fingerprint, before, after),
    lambda ref, _, after: (ref.identity, ref.fingerprint, after),
    lambda ref, before, _: (ref.identity, ref.fingerprint, before),
    _BEYOND_DOUBT[0],
    lambda ref, before, after: (ref.identity, before, after),
    lambda ref, _, after: (ref.identity, after),
    lambda ref, before, _: (ref.identity, before),
    _BEYOND_DOUBT[1],
)


@lru_cache(maxsize=64)
def match_steps(old: tuple[StepRef, ...], new: tuple[StepRef, ...]) -> dict[int, int]:
    """For each of today's steps that the old definition had too, its number there."""
    found: dict[int, int] = {}
    nothing: _Neighbours = [(None, None)] * max(len(old), len(new))
    for likeness in _BEYOND_DOUBT:
        then = _groups(old, nothing, likeness, ())
        for key, numbers in _groups(new, nothing, likeness, ()).items():
            if len(numbers) == len(then[key]) == 1:
                found[numbers[0]] = then[key][0]
    around_old = _neighbours(len(old), {number: number for number in found.values()})
    around_new = _neighbours(len(new), found)
    for likeness in _LIKELY:
        then = _groups(old, around_old, likeness, set(found.values()))
        for key, numbers in _groups(new, around_new, likeness, found).items():
            found.update(zip(numbers, then[key], strict=False))
    return found


def _groups(
    refs: Sequence[StepRef], around: _Neighbours, likeness: _Likeness, taken: Container[int]
) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for number, ref in enumerate(refs):
        if number not in taken and (key := likeness(ref, *around[number])) is not None:
            groups[key].append(number)
    return groups


def _neighbours(count: int, certain: dict[int, int]) -> _Neighbours:
    def nearest(numbers: Iterable[int]) -> list[int | None]:
        last = None
        return [last := certain.get(number, last) for number in numbers]

    return list(zip(nearest(range(count)), nearest(reversed(range(count)))[::-1], strict=True))


def kept_keys(old: tuple[StepRef, ...], new: tuple[StepRef, ...]) -> dict[str, str]:
    """For today's steps that a message under way knows by another key, that key."""
    numbers, used = match_steps(old, new), {ref.key for ref in old}
    kept = {}
    for number, ref in enumerate(new):
        if ref.identity.endswith(ANONYMOUS):  # No other system is told its key.
            continue
        if number in numbers:
            kept[ref.key] = old[numbers[number]].key
        elif ref.key in used:
            kept[ref.key] = f"{ref.key} {ref.fingerprint:x}"
    return {key: its for key, its in kept.items() if key != its}
