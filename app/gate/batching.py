"""Running many records as one piece of work, which saves a task and a round trip for each."""

from collections.abc import Callable, Mapping
from operator import attrgetter

from metroline.gate.delivery_mode import Attempt
from metroline.gate.lane_queue import LaneQueue
from metroline.kafka.records import Record

BATCH_RECORDS = 512
BATCH_BYTES = 256 << 10
#: A batch with so many keys is large enough, and takes only one record of each.
MANY_KEYS = 128
#: A lane with few keys has only one batch on its way, where one with many has dozens.
PIPELINE_BYTES = 2 << 20

#: Records of one key that run one after another, each with its attempt.
Turns = list[tuple[Record, Attempt]]


def take_batch(queue: LaneQueue, first: Record, free_slots: int) -> list[Record]:
    """The first record, and those of its lane that may start with it."""
    records, room, take = [first], BATCH_BYTES - first.size, queue.keys.take
    most = min(free_slots, BATCH_RECORDS)
    for _ in range(most - 1):
        if room <= 0 or (record := take()) is None:
            break
        records.append(record)
        room -= record.size
    if queue.mode.pipelines and len(records) < MANY_KEYS:
        _add_followers(queue, records, min(most, len(records) + queue.followers))
        queue.followers = min(2 * queue.followers + 1, BATCH_RECORDS)
    return records


def _add_followers(queue: LaneQueue, records: list[Record], most: int) -> None:
    firsts, room = records[:], PIPELINE_BYTES - sum([record.size for record in records])
    for line in map(queue.keys.behind, firsts):
        while line and len(records) < most and (room := room - line[0].size) > 0:
            records.append(line.popleft())
    if len(records) > len(firsts):
        records.sort(key=attrgetter("offset"))


async def run_batch(
    queue: LaneQueue, records: list[Record], run_alone: Callable[[LaneQueue, Turns], None]
) -> None:
    """A record that fails or has to wait leaves the batch, so that it holds up only its key."""
    mode, bookmarks = queue.mode, queue.lane.bookmarks
    left: Mapping[int, Attempt | None]
    if mode.batch and not (bookmarks.marks and any(map(bookmarks.of, records))):
        left = await mode.batch(queue.lane, records)
    else:
        left = dict.fromkeys(range(len(records)))
    keys = {record.key: None for record in records}
    lines: dict[bytes | int, list[int]] = {}
    for index in sorted(left):
        key = records[index].key
        lines.setdefault(index if key is None or mode.order != "key" else key, []).append(index)
    for name, line in lines.items():
        # Those that have begun go on at once, or a stop would repeat what they have written.
        begun = 1 + max((at for at, index in enumerate(line) if left[index]), default=0)
        run_alone(queue, [(records[index], left[index] or mode.attempt) for index in line[:begun]])
        if isinstance(name, bytes):
            del keys[name]
            if line[begun:]:
                queue.put_back(name, [records[index] for index in line[begun:]])
    if left:
        records = [record for index, record in enumerate(records) if index not in left]
    queue.lane.finish_all(records)
    queue.keys.done_all(keys)
