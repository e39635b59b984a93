"""The commands of the table of runs, and how a run's id leads to its partition."""

from hashlib import blake2b

from metroline.kafka.records import Outgoing
from metroline.kafka.retry_headers import Origin
from metroline.tables.format import Reader, Stored, StoredHeaders
from metroline.tables.metro.answers import Answer

ID_BYTES = 16


def run_id(flow: str, order_key: bytes | None, message_id: str) -> bytes:
    """The same for each delivery of a message. Runs of one key share its start, and a partition."""
    own = blake2b(f"{flow}\0{message_id}".encode(errors="replace"), digest_size=ID_BYTES).digest()
    if order_key is None:
        return own
    return blake2b(flow.encode() + b"\0" + order_key, digest_size=4).digest() + own[4:]


def partition_of(run: bytes, partitions: int) -> int:
    return int.from_bytes(run[:4]) % partitions


class RunCommand(Stored):
    run: bytes

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.run, partitions))


class Content(Stored):
    key: bytes | None
    value: bytes | None
    headers: StoredHeaders


class Start(RunCommand, tag=1):
    """It is kept as it is, as the run's message. A second one for the same run is ignored."""

    flow: str
    origin: Origin
    content: Content
    #: A digest. Runs with the same one start in order.
    order_key: bytes | None
    keeps_order: bool
    #: The record's key as an operator would type it, and what `business-key` has given.
    key: str | None = None
    business_key: str | None = None
    #: Of a retry or a letter from before its flow was durable.
    progress: bytes | None = None
    #: True if that has no progress, and so knows its steps by their positions.
    has_positional_keys: bool = False
    #: In a flow with a `message-id`: the digest of that id, which the run must claim to begin.
    claim: bytes | None = None


class Claim(RunCommand, tag=5):
    """Its `run` is the digest of a message's id, and so leads to the partition of that id."""

    claimant: bytes


class Release(RunCommand, tag=6):
    """Undoes a Claim, once its run is forgotten."""

    claimant: bytes


class ClaimResult(RunCommand, tag=7):
    is_granted: bool


class Cancel(RunCommand, tag=3):
    by: str = ""
    note: str = ""
    #: As in a Resume.
    version: int | None = None
    #: Nothing is done if it is in doubt, since the operator has not seen that.
    spares_doubt: bool = False

    @property
    def reason(self) -> str:
        who = f"cancelled by {self.by or 'an operator'}"
        return f"{who}: {self.note}" if self.note else who


class Resume(RunCommand, tag=4):
    """For a run that has failed, is in doubt, sleeps or waits for a retry."""

    by: str = ""
    note: str = ""
    #: The run's version as the operator saw it. If it has changed since, nothing is done.
    version: int | None = None
    #: If it comes from a dead letter: the number of that replay, which counts only once.
    replays: int = 0
    #: The label of the step at which to go on, or FROM_THE_START.
    go_on_at: str = ""
    #: Leave out the step that has failed. One that is in doubt counts as done, with this result.
    skip: bool = False
    result: bytes | None = None
    #: Send the step that is in doubt again.
    again: bool = False
    #: A mended message, with which it starts again.
    content: Content | None = None
    #: If it comes from a dead letter: its id, and the flow that has it now.
    letter: bytes = b""
    flow: str = ""
    #: What its message's id is to end in, if it runs as new.
    renewal: str = ""


class Discard(RunCommand, tag=8):
    """Its dead letter was discarded, or has been reopened. Nothing is undone."""

    letter: bytes
    is_reopened: bool = False


FROM_THE_START = "start"

Command = Start | Answer | Cancel | Resume | Discard | Claim | Release | ClaimResult

read_command = Reader[Command](Command).read
read_start = Reader[Start](Start).read
read_answer = Reader[Answer](Answer).read
