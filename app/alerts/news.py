"""Which troubles are news to a receiver, and the words for them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from metroline.alerts.troubles import Trouble
from metroline.core.redaction import HIDDEN

MOST_NAMED = 20
#: A partition that has just moved, or a worker that has just started, can look well for a moment.
OVER_AFTER_SECONDS = 5.0
_OVER = {
    "dead-letter": "{} has no open dead letter any more",
    "blocked": "{} is no longer blocked",
    "in-doubt": "{} has no run in doubt any more",
    "service-down": "{} is no longer down",
    "falling-behind": "{} is no longer behind",
    "source": "the source {} is not failing, and has refused nothing lately",
}


class Told(msgspec.Struct, frozen=True):
    """What a receiver last heard of one trouble."""

    #: In seconds since 1970.
    at: float
    mark: float
    is_over: bool = False


class News(NamedTuple):
    troubles: list[Trouble]
    #: The names of those that have ended.
    over: list[str]

    def told(self, before: Mapping[str, Told], now: float, interval: float) -> dict[str, Told]:
        """One that is over is remembered for the interval, so that flapping is limited too."""
        after = {
            name: one for name, one in before.items() if not one.is_over or now < one.at + interval
        }
        after |= {name: Told(before[name].at, 0, True) for name in self.over}
        return after | {one.name: Told(now, one.mark) for one in self.troubles}

    def words(self, deployment: str, console: str) -> tuple[str, str]:
        """The title and the body."""
        over = [
            _OVER[kind].format(name) for kind, _, name in (one.partition(" ") for one in self.over)
        ]
        heads = [*(one.text for one in self.troubles), *over]
        parts = [
            f"{one.text}.\nCause: {one.cause.removesuffix(f': {HIDDEN}')}\n{console}/#/{one.page}"
            for one in self.troubles
        ]
        parts += [f"Over: {text}." for text in over]
        if rest := len(parts[MOST_NAMED:]):
            parts[MOST_NAMED:] = [f"And {rest:,} more.\n{console}/"]
        more = f", and {len(heads) - 1:,} more" * (len(heads) > 1)
        return f"Metroline {deployment}: {heads[0]}{more}", "\n\n".join(parts)


class Newsdesk:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._well_since: dict[str, float] = {}

    def news(
        self, troubles: Sequence[Trouble], is_whole: bool, told: Mapping[str, Told], now: float
    ) -> News:
        new = [
            one
            for one in troubles
            if not (last := told.get(one.name))
            or ((last.is_over or one.mark > last.mark) and now >= last.at + self._interval)
        ]
        standing = {one.name for one in troubles}
        well = [
            name for name, one in told.items() if is_whole and not (one.is_over or name in standing)
        ]
        self._well_since = {name: self._well_since.get(name, now) for name in well}
        return News(
            new, [name for name in well if now >= self._well_since[name] + OVER_AFTER_SECONDS]
        )
