"""What may be committed of a partition, when its records finish in any order."""

from bisect import bisect_right
from collections import deque

from metroline.kafka.group.commit_metadata import CompletedOffsets, Position, epochs_between
from metroline.kafka.records import Record


class Offsets:
    """Tracks only offsets that were really read, so gaps in the log need no care."""

    def __init__(self, start: Position) -> None:
        #: The key of each record that has begun and not finished, by offset, in order.
        self._unfinished: dict[int, bytes | None] = {}
        #: Every record before it has begun, or is known to be finished.
        self.read_up_to = start.offset
        self._finished_up_to = 0
        #: What an earlier owner had finished.
        self._inherited = start.note.ahead
        #: From which offset on each leader epoch holds.
        self._epochs = deque([(-1, start.epoch)], maxlen=100)
        #: Grows whenever there may be more to commit.
        self.version = 0

    def __len__(self) -> int:
        return len(self._unfinished)

    @property
    def safe(self) -> int:
        """The offset to commit: every record before it is finished."""
        return next(iter(self._unfinished), self.read_up_to)

    def begin(self, records: list[Record]) -> list[Record]:
        """Return those of them that no earlier owner has finished. Note their epoch first."""
        end = records[-1].offset + 1
        if records[0].offset < self._inherited.stop:
            has, saw, epoch = self._inherited.has, self._inherited.saw, self._epochs[-1][1]
            records = [r for r in records if not (has(r.offset, r.key) and saw(r.offset, epoch))]
        self._unfinished.update([(record.offset, record.key) for record in records])
        self.pass_up_to(end)
        return records

    def pass_up_to(self, offset: int) -> None:
        """There is no record before this offset but those that have begun."""
        if offset > self.read_up_to:
            self.read_up_to = offset
            self.version += 1

    def finish(self, offset: int) -> None:
        """Records may finish in any order. Finishing one twice has no effect."""
        if self._unfinished.pop(offset, self) is not self:
            self.version += 1
            if offset >= self._finished_up_to:
                self._finished_up_to = offset + 1

    def finish_all(self, offsets: list[int]) -> None:
        """Faster than `finish`, but each offset must be unfinished."""
        for offset in offsets:
            del self._unfinished[offset]
        self.version += 1
        self._finished_up_to = max(self._finished_up_to, max(offsets) + 1)

    def note_epoch(self, offset: int, epoch: int | None) -> None:
        if epoch != self._epochs[-1][1]:
            self._epochs.append((offset, epoch))

    def position(self) -> tuple[int, int | None, CompletedOffsets]:
        """The safe offset, its leader epoch, and what is finished beyond it."""
        safe, inherited = self.safe, self._inherited
        epoch = next((epoch for at, epoch in reversed(self._epochs) if at < safe), None)
        if inherited.stop <= self.read_up_to:
            stop = max(self._finished_up_to, inherited.stop)
            if stop <= safe:
                return safe, epoch, CompletedOffsets()
            epochs = epochs_between(self._epochs, safe, stop)
            return safe, epoch, CompletedOffsets.of(self._unfinished, stop, epochs)
        # Beyond what this lane has read, the commit repeats what the earlier owner had finished.
        read = self.read_up_to
        own = CompletedOffsets.of(self._unfinished, read)
        index = bisect_right(inherited.bounds, read)
        unread = (read,) * (index % 2) + inherited.bounds[index:]
        keys = {key: max(at, read) for key, at in inherited.keys.items()} | dict(own.keys)
        epochs = epochs_between(self._epochs, safe, read)
        epochs += epochs_between(inherited.epochs, read, inherited.stop)
        return safe, epoch, CompletedOffsets(inherited.stop, own.bounds + unread, keys, epochs)
