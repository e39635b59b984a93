"""What a commit's metadata holds: the partition's owner, and what is finished past the offset."""

import zlib
from base64 import b85decode, b85encode
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import msgspec

from metroline.kafka.records import TopicPartition

#: Kafka's default for offset.metadata.max.bytes.
MOST_CHARACTERS = 4096
#: Enough for metadata that names only its owner and its topic.
LEAST_CHARACTERS = 32
#: A key with this many unfinished records is named once, instead of each of them.
LONG_QUEUE = 8
_MARK = "metroline1"
_MOST_UNPACKED = 1 << 20
_read = msgspec.msgpack.Decoder(tuple[int, list[int], dict[int, int]]).decode

#: In order: an offset, and the leader epoch of the records from there on.
Epochs = tuple[tuple[int, int | None], ...]
_read_epochs = msgspec.json.Decoder(Epochs).decode


def owner_tag(member_id: str) -> str:
    return f"{zlib.crc32(member_id.encode()):08x}"


def home_tag(cluster_id: str, topic: str) -> str:
    """Stands for a topic's name on one cluster, and so outlasts the topic's re-creation."""
    return f"{zlib.crc32(f'{cluster_id} {topic}'.encode()):08x}"


def key_hash(key: bytes | None) -> int:
    """A collision of two keys can repeat a record, but never skip one."""
    return -1 if key is None else zlib.crc32(key)


def epochs_between(epochs: Iterable[tuple[int, int | None]], start: int, stop: int) -> Epochs:
    """The part that describes the offsets from `start` until `stop`."""
    return tuple({max(at, start): epoch for at, epoch in epochs if max(at, start) < stop}.items())


class CompletedOffsets(NamedTuple):
    """Beyond the committed offset, all before `stop` is finished, with these exceptions."""

    stop: int = 0
    #: Where each run of unfinished offsets starts, and where it ends.
    bounds: tuple[int, ...] = ()
    #: By a key's hash, the offset from which its records are unfinished.
    keys: Mapping[int, int] = {}
    #: Of the records that were seen. A truncated log reuses offsets, but under other epochs.
    epochs: Epochs = ()

    @classmethod
    def of(cls, unfinished: Mapping[int, bytes | None], stop: int, epochs: Epochs = ()) -> Self:
        """`unfinished` has the keys by offset, in order."""
        counts = Counter(unfinished.values())
        bounds: list[int] = []
        firsts: dict[bytes, int] = {}
        for offset, key in unfinished.items():
            if offset >= stop:
                break
            if key is not None and counts[key] >= LONG_QUEUE:
                firsts.setdefault(key, offset)
            elif bounds and bounds[-1] == offset:
                bounds[-1] += 1
            else:
                bounds += (offset, offset + 1)
        keys = {key_hash(key): offset for key, offset in reversed(firsts.items())}
        return cls(stop, tuple(bounds), keys, epochs)

    def has(self, offset: int, key: bytes | None) -> bool:
        """Whether the record that was seen at that offset is finished."""
        is_in_a_run = bisect_right(self.bounds, offset) % 2
        return offset < self.keys.get(key_hash(key), self.stop) and not is_in_a_run

    def saw(self, offset: int, epoch: int | None) -> bool:
        """Whether the record that is at this offset now, of this epoch, is the one seen then."""
        return epoch == next((one for at, one in reversed(self.epochs) if at <= offset), None)

    def until(self, stop: int) -> "CompletedOffsets":
        runs = zip(self.bounds[::2], self.bounds[1::2], strict=True)
        bounds = tuple(at for start, end in runs if start < stop for at in (start, min(end, stop)))
        keys = {key: at for key, at in self.keys.items() if at < stop}
        return CompletedOffsets(stop, bounds, keys, epochs_between(self.epochs, 0, stop))


class CommitMetadata(NamedTuple):
    #: The member that is working on the partition. Empty once it has let go.
    owner: str = ""
    #: An offset means nothing on another topic of the same name.
    topic_id: str = ""
    ahead: CompletedOffsets = CompletedOffsets()
    #: Since when the record at the offset has held up its partition, in milliseconds since 1970.
    stuck_since: int = 0
    #: The `home_tag` of the topic that it was written for. Release 0.2.0 writes none.
    home: str = ""
    #: When records of the partition were last found deleted unread, in milliseconds since 1970.
    lost_at: int = 0
    #: Where unfinished records stand in their flow, as one word. See `bookmarks.py`.
    bookmarks: str = ""

    def encode(self, offset: int, most: int = MOST_CHARACTERS) -> str:
        """What does not fit is left out, from the end. Release 0.2.0 reads the first five words."""
        head, ahead = f"{_MARK} {self.owner} {self.topic_id} ", self.ahead
        tail = f" {self.stuck_since} {self.home} {self.lost_at}"
        fits = self.bookmarks and len(f"{head}{tail} [] {self.bookmarks}") <= most
        last = f" {self.bookmarks}" if fits else ""
        while ahead.stop > offset:
            steps = [later - earlier for earlier, later in pairwise((0, *ahead.bounds))]
            packed = zlib.compress(msgspec.msgpack.encode((ahead.stop, steps, ahead.keys)))
            epochs = msgspec.json.encode(ahead.epochs).decode()
            if len(text := f"{head}{b85encode(packed).decode()}{tail} {epochs}{last}") <= most:
                return text
            ahead = ahead.until((offset + ahead.stop) // 2)
        tail += f" []{last}" if last else ""
        return head + tail if len(head + tail) <= most else head

    @classmethod
    def decode(cls, text: str | None) -> Self:
        """Metadata that another client wrote, such as Spring, counts as empty."""
        try:
            mark, owner, topic_id, packed, *tail = (text or "").split(" ")
            tail += ("0", "", "0", "[]", "")[len(tail) :]
            since, home, lost_at, epochs, marks = tail[:5]
            note = cls(owner, topic_id, CompletedOffsets(), int(since), home, int(lost_at), marks)
            if mark != _MARK or not packed:
                return note if mark == _MARK else cls()
            stop, steps, keys = _read(
                zlib.decompressobj().decompress(b85decode(packed), _MOST_UNPACKED)
            )
            ahead = CompletedOffsets(stop, tuple(accumulate(steps)), keys, _read_epochs(epochs))
            return note._replace(ahead=ahead)
        except (ValueError, zlib.error, msgspec.DecodeError):
            return cls()


class Position(NamedTuple):
    """Where a partition goes on."""

    offset: int
    #: The leader epoch of the record before it, by which a truncated log is noticed.
    epoch: int | None = None
    note: CommitMetadata = CommitMetadata()

    @classmethod
    def decode(cls, offset: int, epoch: int | None, metadata: str | None) -> Self:
        note = CommitMetadata.decode(metadata)
        if note.ahead.stop and not note.ahead.epochs:
            # Release 0.2.0 names no epochs. What replaced a truncated record has a later one.
            note = note._replace(ahead=note.ahead._replace(epochs=((offset, epoch or 0),)))
        return cls(offset, epoch, note)

    def has_finished(self, offset: int, key: bytes | None, epoch: int | None) -> bool:
        """Whether this commit covers a record that is in the log now, under that leader epoch."""
        if offset < self.offset:
            return epoch is None or self.epoch is None or epoch <= self.epoch
        return self.note.ahead.has(offset, key) and self.note.ahead.saw(offset, epoch)

    def on(self, topic_id: str, home: str) -> "Position | None":
        """What this commit means on that topic. None if it is of a deleted one of the same name.

        MirrorMaker 2 translates a commit's offset, drops its epoch and copies its note as it is.
        So of a commit from another cluster, only the offset counts.
        """
        note = self.note
        is_same = not topic_id or note.topic_id in ("", topic_id)
        is_copied = note.home != home if note.home else not is_same and self.epoch is None
        if is_copied:
            return Position(self.offset)
        return self if is_same else None


def positions_in(answers: Iterable[Any]) -> dict[TopicPartition, Position]:
    """Decode what librdkafka's `committed` returns, but for partitions that have no commit."""
    return {
        TopicPartition(at.topic, at.partition): Position.decode(
            at.offset, at.leader_epoch, at.metadata
        )
        for at in answers
        if at.offset >= 0
    }
