"""Running many records of different keys as one piece of work, which saves a task for each."""

from collections.abc import Callable

from metroline.gate.delivery_mode import Attempt
from metroline.gate.lane_queue import LaneQueue
from metroline.kafka.records import Record

BATCH_RECORDS = 512
BATCH_BYTES = 256 << 10


def take_batch(queue: LaneQueue, first: Record, free_slots: int) -> list[Record]:
    """The first record, and those of its lane that may start with it."""
    records, room, take = [first], BATCH_BYTES - first.size, queue.keys.take
    for _ in range(min(free_slots, BATCH_RECORDS) - 1):
        if room <= 0 or (record := take()) is None:
            break
        records.append(record)
        room -= record.size
    return records


async def run_batch(
    queue: LaneQueue, records: list[Record], run_alone: Callable[[LaneQueue, Record, Attempt], None]
) -> None:
    """A record that fails or has to wait leaves the batch, so that it holds up no other."""
    mode, bookmarks = queue.mode, queue.lane.bookmarks
    if mode.batch and not (bookmarks.marks and any(map(bookmarks.of, records))):
        left = await mode.batch(queue.lane, records)
    else:
        left = dict.fromkeys(range(len(records)), mode.attempt)
    for index in sorted(left):
        run_alone(queue, records[index], left[index])
    if left:
        records = [record for index, record in enumerate(records) if index not in left]
    queue.lane.finish_all(records)
    queue.keys.done_all(records)
