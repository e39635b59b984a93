"""The commands of the dead letters' table, and the replays that it sends."""

import re
import zlib
from hashlib import blake2b
from typing import Annotated, Literal, NamedTuple

import msgspec

from metroline.kafka.group.commit_metadata import CompletedOffsets
from metroline.kafka.records import Outgoing, Record
from metroline.kafka.retry_headers import Origin
from metroline.message import size_of
from metroline.tables.format import Guarded, Millis, Reader, Span, Stored, StoredHeaders
from metroline.tables.held_keys.queues import name_of

_FAMILY_BYTES = 12
#: The hash of the name that it is filed under and its message id,
#: and then how often the message had been replayed.
LetterId = Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]
Action = Literal["failed", "skipped", "queued", "replayed", "discarded", "reopened"]
Resolution = Literal["replayed", "discarded", "reopened"]
FROM_START = "start"
MOST_IDS_IN_AUDIT = 20


def parse_id(text: str) -> bytes | None:
    return bytes.fromhex(text) if re.fullmatch("[0-9a-f]{32}", text) else None


def family_of(flow: str, message_id: str) -> bytes:
    """What the ids of a message's letters start with."""
    return blake2b(f"{flow}\0{message_id}".encode(), digest_size=_FAMILY_BYTES).digest()


def id_of_a_runs_letter(flow: str, message_id: str, run: bytes, replays: int) -> bytes:
    """One record can have several runs, if it was reprocessed."""
    return family_of(flow, message_id) + (zlib.crc32(b"%d" % replays + run) | 1 << 31).to_bytes(4)


def partition_of(letter: bytes, partitions: int) -> int:
    """A letter is in the partition of the one that it is a failed replay of."""
    return zlib.crc32(letter[:_FAMILY_BYTES]) % partitions


def earlier_id(letter: bytes) -> bytes | None:
    replays = int.from_bytes(letter[_FAMILY_BYTES:])
    return letter[:_FAMILY_BYTES] + (replays - 1).to_bytes(4) if replays else None


class Event(Stored):
    at: Millis
    action: Action
    by: str = ""
    note: str = ""
    #: Those of key, value and headers that a replay had changed.
    edited: list[str] = msgspec.field(default_factory=list)


class LetterContent(Stored):
    key: bytes | None
    value: bytes | None
    headers: StoredHeaders

    @property
    def size(self) -> int:
        return size_of(self.key, self.value, self.headers)


class Location(Stored):
    """Where the letter's own record is."""

    connection: str
    topic: str
    partition: int
    offset: int


class Source(NamedTuple):
    """The fields that decide which flow a letter belongs to."""

    connection: str
    topic: str
    group: str | None
    filed_under: str
    #: Its record did not say where it came from, so `topic` is the DLT.
    is_unmarked: bool = False


class Restart(NamedTuple):
    """An operator's choice for a replay. With none, it goes on where its letter failed."""

    #: FROM_START, or the label of a step.
    at: str = ""
    #: Whether the step that failed is left out.
    skip: bool = False


class Add(Guarded, tag=1):
    #: The name that it is filed under: its flow's, at that time.
    consumer: str
    origin: Origin
    group: str | None
    attempts: int | None
    event: Event
    error_type: str
    error_message: str
    error_trace: str
    location: Location
    #: None if it is too large to be kept here.
    content: LetterContent | None
    #: Of content that is left out, if known.
    size: int = 0
    #: How far it had come in its flow. See `flow/stored_progress.py`.
    progress: bytes = b""
    #: The same without its messages, which is all that an operator is shown.
    outline: bytes = b""
    #: Whether to start it at its first step would repeat an effect.
    is_under_way: bool = False
    #: In a durable flow, the run that has failed.
    run: bytes = b""

    def __post_init__(self) -> None:
        if not 0 <= self.origin.replays < 2**32:
            raise ValueError("replays")

    @property
    def needs_guard(self) -> bool:
        return self.is_under_way

    @property
    def id(self) -> bytes:
        return self.ids(self.origin.replays)[0]

    def ids(self, replays: int) -> tuple[bytes, bytes]:
        """The usual one, and one in the same partition for when another group's letter has it."""
        if self.run:
            own = id_of_a_runs_letter(self.consumer, self.origin.message_id, self.run, replays)
            return own, own
        family = family_of(self.consumer, self.origin.message_id)
        spare = zlib.crc32(f"{replays}\0{self.group}".encode()) | 1 << 31
        return family + (replays % 2**32).to_bytes(4), family + spare.to_bytes(4)

    @property
    def is_at_its_origin(self) -> bool:
        return self.origin[:3] == (
            self.location.topic,
            self.location.partition,
            self.location.offset,
        )

    @property
    def lacks_its_group(self) -> bool:
        """As a trigger's failed replay does in release 0.1.0. The letter before it has it."""
        return self.group is None and self.origin.replays > 0 and self.is_at_its_origin

    @property
    def source(self) -> Source:
        origin, location = self.origin, self.location
        of_a_trigger = self.event.action == "skipped" or (origin.replays and self.is_at_its_origin)
        is_unmarked = origin.topic == location.topic and not of_a_trigger
        return Source(location.connection, origin.topic, self.group, self.consumer, is_unmarked)

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.id, partitions))


class Resolve(Guarded, tag=2):
    """Replays or discards those of the letters that are open, or reopens the discarded ones."""

    #: Starts with its time. Its commands share it, and each leaves a receipt under it.
    request: Annotated[bytes, msgspec.Meta(min_length=14, max_length=14)]
    part: Span
    action: Resolution
    by: str
    note: str
    letters: list[LetterId]
    #: In microseconds: between two replays of this partition, and before its first.
    interval: Span = 0
    delay: Span = 0
    edit: LetterContent | None = None
    edited: list[str] = msgspec.field(default_factory=list)
    #: The flow for those that have none.
    into: str = ""
    as_new: bool = False
    restart: Restart = Restart()

    @property
    def needs_guard(self) -> bool:
        return any(self.restart)


class Reopen(Stored, tag=3):
    letter: LetterId
    why: str

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.letter, partitions))


class Settle(Guarded, tag=8):
    """Its run has been resumed or cancelled. This can come before the letter itself."""

    letter: LetterId
    event: Event

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.letter, partitions))


JobId = Annotated[bytes, msgspec.Meta(min_length=14, max_length=14)]


class About(Stored):
    """What an operator's action was about."""

    #: The name of a letter's flow is empty if it has none.
    flows: list[str] = msgspec.field(default_factory=list)
    line: str = ""
    #: Of both, the first few ids.
    letters: list[str] = msgspec.field(default_factory=list)
    runs: list[str] = msgspec.field(default_factory=list)
    #: The id and the text, if all of its letters have one cause.
    cause: tuple[str, str] | None = None
    rate: float | None = None
    correlation: str | None = None

    @property
    def subject(self) -> str:
        return self.line or (self.flows[0] if len(self.flows) == 1 else "")


class Audit(Stored, tag=4):
    id: bytes
    at: Millis
    by: str
    action: str
    subject: str
    what: str
    note: str
    about: About | None = None


class JobProgress(Stored, tag=6):
    id: JobId
    done: int
    #: By partition of the source: all before it is finished.
    offsets: dict[int, int]

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.id, partitions))


class Unfinished(Stored):
    """What a flow had not finished of one partition of its source, when a job was ordered."""

    #: The group's offset, and from its note what was finished beyond that. See `CompletedOffsets`.
    committed: int
    stop: int = 0
    bounds: tuple[int, ...] = ()
    keys: dict[int, int] = msgspec.field(default_factory=dict)
    #: By the name of a held key, the offset of its first held record.
    held: dict[bytes, int] = msgspec.field(default_factory=dict)
    #: The offsets of the messages that were waiting for a retry.
    retrying: set[int] = msgspec.field(default_factory=set)

    def has(self, record: Record) -> bool:
        offset, key = record.offset, record.key
        if offset >= self.committed and not CompletedOffsets(self.stop, self.bounds, self.keys).has(
            offset, key
        ):
            return True
        head = self.held.get(name_of(key)) if self.held and key is not None else None
        return offset in self.retrying or (head is not None and offset >= head)


class Reprocess(Stored, tag=5):
    """The command, and then the job as it is stored."""

    #: Starts with its time.
    id: JobId
    by: str
    flow: str
    topic: str
    since: Millis
    until: Millis
    key: bytes | None
    as_new: bool
    rate: Annotated[float, msgspec.Meta(gt=0)] | None
    #: By partition of the source, the offsets that are still to be read.
    ranges: dict[int, tuple[int, int]]
    count: int | None = None
    done: int = 0
    #: By partition. These are left out, as they will run by themselves.
    unfinished: dict[int, Unfinished] = msgspec.field(default_factory=dict)

    def finished_of(self, partition: int, records: list[Record]) -> list[Record]:
        left_out = self.unfinished.get(partition)
        return [one for one in records if not left_out.has(one)] if left_out else records

    @property
    def is_done(self) -> bool:
        return all(start >= stop for start, stop in self.ranges.values())

    def progress(self) -> JobProgress:
        return JobProgress(self.id, self.done, {n: start for n, (start, _) in self.ranges.items()})

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.id, partitions))


class Cancel(Stored, tag=7):
    id: JobId
    by: str


class QueuedReplay(Guarded):
    letter: LetterId
    consumer: str
    origin: Origin
    location: Location
    content: LetterContent | None
    #: Of the flow that is to run it, which a worker may know by another name.
    target: Source | None = None
    #: What its id is to end in, if it runs as new.
    renewal: str = ""
    #: These two are the letter's.
    progress: bytes = b""
    is_under_way: bool = False
    restart: Restart = Restart()

    @property
    def needs_guard(self) -> bool:
        return self.is_under_way or any(self.restart)

    @property
    def source(self) -> Source:
        """The letter's, but for its group."""
        location, topic = self.location, self.origin.topic
        return Source(location.connection, topic, None, self.consumer)


Command = Add | Resolve | Reopen | Settle | Audit | Reprocess | JobProgress | Cancel
read_command = Reader[Command](Command).read
read_settle = Reader[Settle](Settle).read
read_add = Reader[Add](Add).read
read_content = Reader[LetterContent](LetterContent).read
read_replay = Reader[QueuedReplay](QueuedReplay).read
