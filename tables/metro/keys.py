"""Metro's keys. Capitals are the indexes, which each disk derives for itself.

p slot number since due stuck line    a parked message: its Put
w slot number since due stuck line    a get or merge that waits: its command
c line                                the line's Tally
x number                              an exit or a get that is under way or stopped: its Drain
s operation                           how many messages an operator's exit has sent
g slot number due                     a Departure: where a message went that no get took
o due number                          the operation ids of one transaction

P line 0 number, W line 0 number      the key of each, by age
T due number                          the key of each that expires or stops waiting
S number                              the key of each that is due but cannot be delivered
G due number                          the key of each Departure
O operation                           nothing
"""

from collections.abc import Iterable

from metroline.tables.format import moment, number
from metroline.tables.metro.commands import OPERATION_BYTES
from metroline.tables.storage.state_store import Indexes, Item

PARKED, WAITING, TALLY, DRAIN, OPERATIONS = b"p", b"w", b"c", b"x", b"o"
TIMER, STUCK, OPERATION = b"T", b"S", b"O"
SENT, DEPARTURE, OLD_DEPARTURE = b"s", b"g", b"G"
NEVER = b"\xff" * 6

QUEUE = slice(0, 17)
NUMBER = slice(17, 25)
SINCE = slice(25, 31)
DUE = slice(31, 37)
#: 0, or for an entry that cannot be delivered, 1 + the index of its reason.
STUCK_AT = 37
LINE = slice(38, None)


def entry(queue: bytes, serial: int, since: int, due: int | None, line: str) -> bytes:
    deadline = NEVER if due is None else moment(due)
    return b"".join((queue, number(serial), moment(since), deadline, b"\0", line.encode()))


def as_stuck(key: bytes, reason: int) -> bytes:
    return key[:STUCK_AT] + bytes([1 + reason]) + key[LINE]


def is_current(key: bytes, now: bytes) -> bool:
    return key[DUE] > now and not key[STUCK_AT]


def by_age(kind: bytes, line: str) -> bytes:
    return kind.upper() + line.encode() + b"\0"


def _index(key: bytes, value: bytes) -> Iterable[Item]:
    kind = key[:1]
    if kind == PARKED or kind == WAITING:  # noqa: SIM109
        serial = key[NUMBER]
        age = (kind.upper() + key[LINE] + b"\0" + serial, key)
        if key[STUCK_AT]:
            return age, (STUCK + serial, key)
        return (age,) if key[DUE] == NEVER else (age, (TIMER + key[DUE] + serial, key))
    if kind == OPERATIONS:
        starts = range(0, len(value), OPERATION_BYTES)
        return [(OPERATION + value[at : at + OPERATION_BYTES], b"") for at in starts]
    if kind == DEPARTURE:
        return [(OLD_DEPARTURE + key[NUMBER.stop :] + key[NUMBER], key)]
    return ()


INDEXES = Indexes(_index, by_value=OPERATIONS)
