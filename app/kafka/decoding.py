"""From the bytes of a fetch to the records that a `read_committed` reader may see.

A fetch stays as bytes until its records are needed, so a backlog costs its compressed size.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from metroline.kafka.records import HeldUp, Record

CHUNK_RECORDS = 256
CHUNK_BYTES = 256 << 10
_FRAME = struct.Struct(">qi")  # First offset, and the length of the rest.
_HEAD = struct.Struct(">4xb4x2xi")  # Format version, and the last offset's distance.


@dataclass(frozen=True, slots=True)
class Fetched:
    """The reply for one partition, which may begin before `start` and end in half a batch."""

    data: bytes
    start: int
    #: The offset to fetch next.
    stop: int
    #: The first offset and the producer of each aborted transaction.
    aborted: Sequence[tuple[int, int]] = ()

    @classmethod
    def of(cls, data: bytes, start: int, aborted: Sequence[tuple[int, int]]) -> "Fetched":
        stop = start
        for begin, _ in _frames(data):
            first, _ = _FRAME.unpack_from(data, begin)
            version, distance = _HEAD.unpack_from(data, begin + _FRAME.size)
            # Before version 2, a batch bears the offset of its last record.
            stop = max(stop, first + 1 + (distance if version >= 2 else 0))
        return cls(data, start, stop, aborted)

    def chunks(self) -> Iterator[list[Record]]:
        chunk: list[Record] = []
        size = 0
        for records in self._batches():
            for record in records:
                chunk.append(record)
                size += len(record.value or b"")
                if len(chunk) == CHUNK_RECORDS or size >= CHUNK_BYTES:
                    yield chunk
                    chunk, size = [], 0
        if chunk:
            yield chunk

    def _batches(self) -> Iterator[list[Record]]:
        to_come = sorted(self.aborted, reverse=True)
        aborting: set[int] = set()
        for begin, end in _frames(self.data):
            raw = self.data[begin:end]
            try:
                batch = MemoryRecords(raw).next_batch()
                if not batch.validate_crc():
                    raise ValueError("the checksum does not match")
                if batch.is_transactional:
                    while to_come and to_come[-1][0] < batch.next_offset:
                        aborting.add(to_come.pop()[1])
                    if batch.is_control_batch and _is_abort_marker(batch):
                        aborting.discard(batch.producer_id)
                    if batch.producer_id in aborting:
                        continue
                records = [] if batch.is_control_batch else _records_of(batch, raw)
            except Exception as error:
                offset = _FRAME.unpack_from(raw)[0]
                raise HeldUp(f"the batch at offset {offset} is damaged: {error}") from error
            if records and records[0].offset < self.start:
                records = [record for record in records if record.offset >= self.start]
            yield records


def _frames(data: bytes) -> Iterator[tuple[int, int]]:
    begin = 0
    while begin + _FRAME.size <= len(data):
        length = _FRAME.unpack_from(data, begin)[1]
        end = begin + _FRAME.size + length
        if end > len(data) or length < _HEAD.size:
            return
        yield begin, end
        begin = end


def _is_abort_marker(batch: Any) -> bool:
    """Compaction can leave a marker empty. aiokafka's own reader never gets past one."""
    return any(ControlRecord.parse(record.key) == ABORT_MARKER for record in batch)


def _records_of(batch: Any, raw: bytes) -> list[Record]:
    try:
        return list(batch)
    except UnicodeDecodeError:
        # A header's name is not UTF-8, which only the slow reader can be made to accept.
        slow = iter(_DefaultRecordBatchPy(raw))
        slow._buffer = _AnyName(slow._buffer)
        return list(slow)


class _AnyName(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _AnyName(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return super().decode(encoding, "surrogateescape")
