"""From records to the batches that a producer sends, and the partition that each belongs in."""

import time
from collections.abc import Sequence
from itertools import count

from aiokafka.record.default_records import DefaultRecordBatchBuilder, _DefaultRecordBatchBuilderPy
from murmurhash2 import murmurhash2

from metroline.kafka.records import Outgoing

BATCH_BYTES = 256 << 10
_ZSTD = 4  # A source record may have fitted its topic only because it was compressed.
_KAFKAS_SEED = 0x9747B28C
_turns = count()


def partition_for(key: bytes | None, partitions: int) -> int:
    """The same choice as Kafka's Java client makes for a key. Records with none take turns."""
    if key is None:
        return next(_turns) % partitions
    digest: int = murmurhash2(key, _KAFKAS_SEED)
    return (digest & 0x7FFFFFFF) % partitions


class Batch:
    """The first of the records, and as many more as fit in `size` bytes before compression."""

    def __init__(self, records: Sequence[Outgoing], size: int, transactional: bool = False) -> None:
        settings = (2, _ZSTD, transactional, -1, -1, 0, size)
        try:
            self._builder = DefaultRecordBatchBuilder(*settings)
            self.count = self._fill(records)
        except UnicodeEncodeError:
            self._builder = _DefaultRecordBatchBuilderPy(*settings)
            self.count = self._fill([_with_any_names(record) for record in records])
        self.uncompressed_size: int = self._builder.size()
        self.sealed_size = 0

    def _fill(self, records: Sequence[Outgoing]) -> int:
        append, now = self._builder.append, time.time_ns() // 1_000_000
        for index, record in enumerate(records):
            if append(index, now, record.key, record.value, [*record.headers]) is None:
                return index
        return len(records)

    def seal(self, producer_id: int = -1, epoch: int = -1, sequence: int = 0) -> bytes:
        self._builder.set_producer_state(producer_id, epoch, sequence)
        data = bytes(self._builder.build())
        self.sealed_size = len(data)
        return data


class _AnyName(str):
    """A header's name that gives back the bytes it was read from, even if they are not UTF-8."""

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return super().encode(encoding, "surrogateescape")


def _with_any_names(record: Outgoing) -> Outgoing:
    return Outgoing(record.key, record.value, [(_AnyName(n), v) for n, v in record.headers])
