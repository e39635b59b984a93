"""The keys of the dead letters' table, and what is stored under them.

l state age id      a letter's Summary. The age sorts the newest first.
b age id            its Add
h age id            its Preview, if that was costly to make. Never in the changelog.
e id                the Content with which it was replayed, if that was mended
i id                the key of its summary
c cause             the Cause of open letters, with their count
j request           a Job: a replay that is under way
q request time id   a letter that waits in it
d request           how many letters it has replayed here, also once its job has ended
r request part      how many letters a command has changed
x time id           a resolved letter, and when it goes
p id                the Settle of a letter that has not come yet, or whose run was cancelled
y time id           when that is forgotten
s id                a Reprocess that is under way
a age id            an Audit entry
"""

from typing import Literal

from metroline.tables.dead_letters.commands import Event, Restart
from metroline.tables.format import Guarded, Reader, Stored, moment

State = Literal["open", "replayed", "discarded"]

SUMMARY, BODY, PREVIEW, ID, CAUSE = b"l", b"b", b"h", b"i", b"c"
JOB, QUEUED, RECEIPT, PURGE = b"j", b"q", b"r", b"x"
REPROCESS, AUDIT, EDIT, REPLAYED = b"s", b"a", b"e", b"d"
SETTLED, SETTLED_EXPIRY = b"p", b"y"
#: The age and the id, in a summary's key.
PLACE = slice(2, None)
_END_OF_TIME = 2**48 - 1


class Summary(Stored):
    id: bytes
    #: The flow's name when the letter was stored. Owners tells which flow it belongs to now.
    consumer: str
    state: State
    failed_at: int
    error_type: str
    error_message: str
    cause: bytes
    history: list[Event]
    #: The id of the replay job in which it is queued, if any.
    queued_in: bytes = b""

    @property
    def changed_at(self) -> int:
        return max(step.at for step in self.history)

    @property
    def key(self) -> bytes:
        return summaries(self.state) + age(self.failed_at) + self.id


class Cause(Stored):
    consumer: str
    type: str
    text: str
    count: int = 0
    last_failed_at: int = 0


class CountedCause(Cause):
    #: The id of one of its letters.
    example: bytes = b""


class Job(Guarded):
    by: str
    #: In microseconds.
    interval: int
    next_at: int
    into: str = ""
    as_new: bool = False
    done: int = 0
    cancelled_by: str = ""
    #: The flow of its letters. Empty if they belong to several.
    flow: str = ""
    restart: Restart = Restart()

    @property
    def needs_guard(self) -> bool:
        return any(self.restart)


def summaries(state: State) -> bytes:
    return SUMMARY + state[0].encode()


def age(failed_at: int) -> bytes:
    return moment(_END_OF_TIME - failed_at)


read_summary = Reader[Summary](Summary).read
read_cause = Reader[Cause](Cause).read
read_counted_cause = Reader[CountedCause](CountedCause).read
read_job = Reader[Job](Job).read
