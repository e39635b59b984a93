"""What the clock does: messages expire, waits run out, and old operation ids are forgotten."""

from collections.abc import Callable

from metroline.tables.format import moment
from metroline.tables.metro import departures, keys, results
from metroline.tables.metro.commands import Merge, read_asker, read_put
from metroline.tables.metro.lines import SHARE, Lines

STUCK_PER_TICK = 100
#: Each is a transaction's ids.
FORGOTTEN_PER_TICK = 4

#: Merges what is parked at that time. Returns DONE, or the reason why it took nothing.
MergeTheRest = Callable[[Merge, int], str]


def run_timers(lines: Lines, now: int, merge: MergeTheRest) -> bool:
    """Return whether more is due."""
    has_more = _end_what_is_due(lines, now, merge) | _try_the_stuck(lines, merge)
    return has_more | _forget(lines, now) | departures.forget(lines.transaction, now)


def end_partial_merges(lines: Lines, slot: bytes, now: int, merge: MergeTheRest) -> None:
    """Those of one slot that the timers have not reached, before a command changes their parts."""
    due = [
        key
        for key, stored in lines.transaction.queue(keys.WAITING + slot, b"")
        if key[keys.DUE] <= moment(now)
        and not key[keys.STUCK_AT]
        and isinstance(asker := read_asker(stored), Merge)
        and asker.partial
    ]
    for key in sorted(due, key=lambda key: key[keys.DUE]):
        _end(lines, key, merge)


def _end_what_is_due(lines: Lines, now: int, merge: MergeTheRest) -> bool:
    transaction = lines.transaction
    for _, key in transaction.store.head(keys.TIMER, keys.TIMER + moment(now + 1)):
        if transaction.is_filled(SHARE):
            return True
        _end(lines, key, merge)
    return False


def _try_the_stuck(lines: Lines, merge: MergeTheRest) -> bool:
    """Goes round them, a few at a time, and quickly once they can be delivered."""
    return any([_end(lines, key, merge) for key in lines.sweep(keys.STUCK, STUCK_PER_TICK)])  # noqa: C419


def _end(lines: Lines, key: bytes, merge: MergeTheRest) -> bool:
    if (stored := lines.transaction.get(key)) is None:
        return False
    if key.startswith(keys.PARKED):
        part = read_put(stored)
        return lines.turn_away(key, part, stored, part.expired, results.EXPIRED)
    asker, stuck = read_asker(stored), key[keys.STUCK_AT]
    reason = results.REASONS[stuck - 1] if stuck else results.NOT_FOUND
    if isinstance(asker, Merge) and asker.partial and not stuck:
        reason = merge(asker, int.from_bytes(key[keys.DUE]))
        if reason == results.DONE:
            lines.remove(key, asker)
            return True
    return lines.turn_away(key, asker, stored, asker.failure, reason)


def _forget(lines: Lines, now: int) -> bool:
    transaction, budget = lines.transaction, FORGOTTEN_PER_TICK
    for key, _ in transaction.store.head(keys.OPERATIONS, keys.OPERATIONS + moment(now)):
        if not budget:
            return True
        transaction.delete(key)
        budget -= 1
    return False
