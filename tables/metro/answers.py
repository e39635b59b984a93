"""What Metro tells a run that waits. It is a command to the table of runs."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b

from metroline.kafka.records import Outgoing
from metroline.tables.format import Stored
from metroline.tables.metro.commands import OPERATION_BYTES, Wait, read_put

#: Of all the messages that one wait takes. They become a part of their run's state.
MOST_ANSWER_BYTES = 1 << 20


class Answer(Stored, tag=2):
    """Each wait gets one, unless it is withdrawn first. So Metro's log decides every race."""

    run: bytes
    #: The operation of its Wait.
    wait: bytes
    #: The Puts that it has taken, as they were stored.
    parts: list[bytes]
    #: Why it has taken nothing.
    reason: str = ""

    def parked_again(self, partitions: int) -> Iterator[Outgoing]:
        """The commands that give its messages back to their line."""
        for put in map(read_put, self.parts):
            put.operation = blake2b(put.operation + self.wait, digest_size=OPERATION_BYTES).digest()
            yield put.record(partitions)


def answer_to(wait: Wait, parts: Sequence[bytes] = (), reason: str = "") -> Outgoing:
    answer = Answer(wait.run, wait.operation, list(parts), reason)
    return Outgoing(None, answer.encode(), (), wait.partition)
