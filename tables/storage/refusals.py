"""What the topics of a table's results have lately refused, so that its rules can do otherwise."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from metroline.core import clock
from metroline.kafka.errors import INVALID, TOO_LARGE, code_of, describe
from metroline.kafka.producer import BATCH_BYTES
from metroline.kafka.records import Outgoing

#: Finding out again costs a question for a topic, but an aborted transaction for a record.
TOPIC_SECONDS = 3.0
RECORD_SECONDS = 30.0
#: What a transaction should take at most.
QUICK_SECONDS = 2.0
MOST_CAUSES = 1000
WARY_SECONDS = 60.0


class WriteRefusal(NamedTuple):
    #: False if the topic takes nothing at all.
    of_the_record: bool
    too_large: bool
    cause: str


class _CachedRefusal(NamedTuple):
    refusal: WriteRefusal
    until: float
    #: If too large, the sizes that were. A topic's own compression decides which one counts.
    sizes: tuple[int, int] = (0, 0)
    #: If the broker has named the invalid records of a batch, their hashes.
    culprits: frozenset[int] = frozenset()


class RefusalCache:
    def __init__(self) -> None:
        self._cached: dict[str, list[_CachedRefusal]] = {}
        self._batch_bytes: dict[str, int] = {}
        #: The part of its usual bytes that a transaction may have.
        self.size_factor = 1.0
        #: By topic, for operators. They outlast the cached refusals.
        self.last_causes: dict[str, str] = {}
        self._wary_until = 0.0

    @contextmanager
    def paced(self) -> Iterator[None]:
        """Under a quota, a transaction of the usual size could time out again and again."""
        began = clock.monotonic()
        try:
            yield
        finally:
            factor = QUICK_SECONDS / max(clock.monotonic() - began, QUICK_SECONDS / 2)
            self.size_factor = min(max(self.size_factor * factor, 0.01), 1.0)

    def refusal(self, topic: str, record: Outgoing) -> WriteRefusal | None:
        for refusal, _, sizes, culprits in self._cached.get(topic, ()):
            if culprits:
                if hash((record.key, record.value)) in culprits:
                    return refusal
            elif refusal.too_large:
                if _is_at_least(record, *sizes):
                    return refusal
            elif not refusal.of_the_record or record.key is None:
                return refusal
        return None

    @property
    def expects_denials(self) -> bool:
        return clock.monotonic() < self._wary_until

    def note_a_denial(self) -> None:
        self._wary_until = clock.monotonic() + WARY_SECONDS

    def batch_bytes(self, topic: str) -> int:
        return self._batch_bytes.get(topic, BATCH_BYTES)

    def waves(self, topic: str, records: Sequence[Outgoing]) -> Iterator[Sequence[Outgoing]]:
        """Parts that are confirmed one by one, so that no batch is larger than the topic takes."""
        start = size = 0
        for index, record in enumerate(records if topic in self._batch_bytes else ()):
            if (size := size + size_of(record)) > self._batch_bytes[topic] and index > start:
                yield records[start:index]
                start, size = index, size_of(record)
        yield records[start:]

    def forget_the_old(self) -> None:
        now = clock.monotonic()
        kept = {t: [one for one in all if one.until > now] for t, all in self._cached.items()}
        self._cached = {topic: entries for topic, entries in kept.items() if entries}

    def learn_of_topic(self, topic: str, error: Exception) -> None:
        self._learn(topic, WriteRefusal(False, False, describe(error)), TOPIC_SECONDS)

    def learn_of_batch(
        self, topic: str, error: Exception, records: Sequence[Outgoing], are_named: bool = False
    ) -> None:
        """The records are those of every batch that has failed in this way.

        If they `are_named`, the broker has said that the others in their batch were valid.
        """
        if code_of(error) in TOO_LARGE:
            largest, most = max(records, key=size_of), self.batch_bytes(topic)
            if len(records) == 1 or size_of(largest) > most:  # It was a batch by itself.
                sizes = (size_of(largest), _compressed_size(largest))
                self._learn(topic, WriteRefusal(True, True, describe(error)), RECORD_SECONDS, sizes)
            else:
                self._batch_bytes[topic] = min(most, sum(map(size_of, records))) // 2
        elif code_of(error) in INVALID and any(record.key is None for record in records):
            self._learn(topic, WriteRefusal(True, False, "it takes no null key"), RECORD_SECONDS)
        elif code_of(error) in INVALID and are_named:
            culprits = frozenset(hash((record.key, record.value)) for record in records)
            self._learn(
                topic, WriteRefusal(True, False, describe(error)), RECORD_SECONDS, culprits=culprits
            )
        else:
            self._learn(topic, WriteRefusal(False, False, describe(error)), RECORD_SECONDS)

    def _learn(
        self,
        topic: str,
        refusal: WriteRefusal,
        seconds: float,
        sizes: tuple[int, int] = (0, 0),
        culprits: frozenset[int] = frozenset(),
    ) -> None:
        entry = _CachedRefusal(refusal, clock.monotonic() + seconds, sizes, culprits)
        self._cached.setdefault(topic, []).insert(0, entry)
        self.last_causes[topic] = refusal.cause
        if len(self.last_causes) > MOST_CAUSES:
            del self.last_causes[next(iter(self.last_causes))]


def size_of(record: Outgoing) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in record.headers)
    return len(record.key or b"") + len(record.value or b"") + headers


def _compressed_size(record: Outgoing) -> int:
    """An estimate, to compare one record with another."""
    parts = [record.key, record.value, *(value for _, value in record.headers)]
    return len(zlib.compress(b"".join(filter(None, parts)), 1))


def _is_at_least(record: Outgoing, uncompressed: int, compressed: int) -> bool:
    return size_of(record) >= uncompressed and _compressed_size(record) >= compressed
