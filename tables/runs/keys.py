"""The keys of runs. Capitals are the indexes, which each disk derives for itself.

r id                      the Run
j id                      its Journal
m id                      its message: the Start
a id                      the Answer that it has not taken yet
u id number               a Finished step that can be undone
v id number               the StepValues of an entry in its history
i digest                  the id of the run that has claimed this message id
q order-key number        with `keep-order`, the id of each run of a key that has not ended
c flow 0 state 0 step     how many runs are there

N flow 0 number                   the id of each that has not waited yet
T flow 0 due number               the id of each other that is due, or will be
S flow 0 state 0 step 0 number    the id of each
K key-digest number               the id of each, by its key and by its business key
E time number                     the id of each that has ended, by when it is next pruned
"""

import unicodedata
from collections.abc import Iterable
from hashlib import blake2b

from metroline.tables.format import moment, number
from metroline.tables.runs.records import NEW, Run, read_run
from metroline.tables.storage.state_store import Indexes, Item

RUN, JOURNAL, MESSAGE, ANSWER, FINISHED, VALUES = b"r", b"j", b"m", b"a", b"u", b"v"
QUEUE, TALLY, CLAIM = b"q", b"c", b"i"
NEW_RUNS, TIMER, STATE, KEY, EXPIRY = b"N", b"T", b"S", b"K", b"E"
#: A run keeps only the start of a long key.
_SOUGHT_CHARACTERS = 900


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=12).digest()


def of_flow(kind: bytes, flow: str) -> bytes:
    return kind + flow.encode() + b"\0"


def by_key(key: str) -> bytes:
    """It is found with or without spaces around it, and however its accents are composed."""
    sought = unicodedata.normalize("NFC", key.strip()[:_SOUGHT_CHARACTERS])
    return KEY + digest(sought.encode(errors="replace"))


def place_of(run: Run) -> bytes:
    """What runs are counted and listed by."""
    return f"{run.flow}\0{run.state}\0{run.step}".encode()


def due_entry(run: Run) -> bytes | None:
    if run.due is None:
        return None
    if run.due == NEW:
        return of_flow(NEW_RUNS, run.flow) + number(run.number)
    return of_flow(TIMER, run.flow) + moment(run.due) + number(run.number)


def _index(key: bytes, value: bytes) -> Iterable[Item]:
    if key[:1] != RUN or not value:
        return ()
    run, id = read_run(value), key[1:]
    serial = number(run.number)
    if run.is_forgotten:
        return [(EXPIRY + moment(run.known_until) + serial, id)]
    entries = [(STATE + place_of(run) + b"\0" + serial, id)]
    if run.key:
        entries.append((by_key(run.key) + serial, id))
    if run.business_key and run.business_key != run.key:
        entries.append((by_key(run.business_key) + serial, id))
    if due := due_entry(run):
        entries.append((due, id))
    if run.kept_until is not None:
        entries.append((EXPIRY + moment(run.kept_until) + serial, id))
    return entries


INDEXES = Indexes(_index, by_value=RUN, changing=RUN)
