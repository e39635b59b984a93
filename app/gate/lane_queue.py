"""The records of one lane that wait at one gate, and when that lane may be read further."""

from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.inlet import Feed
from metroline.gate.key_queues import KeyQueues
from metroline.kafka.records import Record

#: A lane gets its next chunk when fewer records than this have not been looked at.
FRESH_RECORDS = 512
#: What may wait of one lane even when other lanes have used up the flow's `limits.waiting`.
LANE_BYTES = 256 << 10


class Backlog:
    """What waits at one scheduler, over all of its lanes."""

    def __init__(self, most_bytes: int) -> None:
        self.records = self.bytes = 0
        self._most_bytes = most_bytes
        #: Lanes that are not read because of the limit. Any lane's progress can make room for them.
        self._starved: set[Feed] = set()

    def has_room(self, feed: Feed) -> bool:
        if self.bytes >= self._most_bytes:
            self._starved.add(feed)
        return self.bytes < self._most_bytes

    def change(self, records: int, size: int) -> None:
        self.records += records
        self.bytes += size
        while self._starved and self.bytes < self._most_bytes:
            self._starved.pop().look_for_room()


class LaneQueue:
    def __init__(self, feed: Feed, mode: DeliveryMode, backlog: Backlog) -> None:
        self.feed, self.lane, self.mode = feed, feed.lane, mode
        self.keys = KeyQueues(mode.order)
        self.backlog = backlog
        #: Whether it is among the queues that its scheduler takes records from.
        self.is_ready = False
        #: How many records a batch may take from behind others. It doubles while all goes well.
        self.followers = 0
        self._records = self._bytes = 0

    def add(self, records: list[Record]) -> None:
        self.keys.fresh.extend(records)
        self._change(len(records), sum([record.size for record in records]))

    def put_back(self, key: bytes, records: list[Record]) -> None:
        self.keys.put_back(key, records)
        self.followers = 0
        self._change(len(records), sum([record.size for record in records]))

    def started(self, count: int, size: int) -> None:
        self._change(-count, -size)
        if self.mode.is_replay or len(self.keys.fresh) < FRESH_RECORDS:
            self.feed.look_for_room()

    def has_room(self) -> bool:
        if self._bytes < LANE_BYTES:
            return self.mode.is_replay or len(self.keys.fresh) < FRESH_RECORDS
        # All that it has is stuck behind slow keys, and the next chunk may bring others.
        is_needed = self.mode.is_replay or not self.keys.fresh
        return is_needed and self.backlog.has_room(self.feed)

    def discard(self) -> None:
        self.keys = KeyQueues(self.mode.order)
        self._change(-self._records, -self._bytes)

    def _change(self, records: int, size: int) -> None:
        self._records += records
        self._bytes += size
        self.backlog.change(records, size)
