"""Where a parked message went that no get or merge has taken, for whoever looks for it later."""

from itertools import islice

from metroline.tables.format import Reader, Stored, moment, number
from metroline.tables.metro import keys
from metroline.tables.metro.commands import Put
from metroline.tables.storage.transaction import Transaction

KEEP_MS = 7 * 86_400_000
FORGOTTEN_PER_TICK = 500
#: Nobody types a longer key or correlation.
LONGEST = 4096


class Departure(Stored):
    line: str
    correlation: str | None
    key: bytes | None
    to: str
    has_expired: bool


read_departure = Reader[Departure](Departure).read


def time_of(key: bytes) -> int:
    return int.from_bytes(key[keys.NUMBER.stop :]) - KEEP_MS


def note(transaction: Transaction, key: bytes, put: Put, to: str, now: int) -> None:
    """`key` is the one that it was parked under."""
    names = (put.correlation and put.correlation[:LONGEST], put.key and put.key[:LONGEST])
    departure = Departure(put.line, *names, to, to == put.expired and key[keys.DUE] <= moment(now))
    place = keys.DEPARTURE + key[1 : keys.NUMBER.stop] + moment(now + KEEP_MS)
    transaction.put(place, departure.encode())


def count_sent(transaction: Transaction, operation: bytes, more: int) -> None:
    before = int.from_bytes(transaction.get(keys.SENT + operation) or b"")
    transaction.changes[keys.SENT + operation] = number(before + more)


def forget(transaction: Transaction, now: int) -> bool:
    """Return whether more is due."""
    store = transaction.store
    old = [
        key
        for _, key in islice(
            store.head(keys.OLD_DEPARTURE, keys.OLD_DEPARTURE + moment(now)), FORGOTTEN_PER_TICK
        )
    ]
    old += [key for key, _ in islice(store.head(keys.SENT, keys.SENT + moment(now - KEEP_MS)), 10)]
    for key in old:
        transaction.delete(key)
    return len(old) >= FORGOTTEN_PER_TICK
