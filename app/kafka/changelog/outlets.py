"""What the topics of a table's results have lately refused, so that its rules can do otherwise."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from metroline.kafka.appender import INVALID, TOO_LARGE
from metroline.kafka.client import describe
from metroline.kafka.encoding import BATCH_BYTES, Batch
from metroline.kafka.records import Outgoing

#: Finding out again costs a question for a topic, but an aborted transaction for a record.
TOPIC_SECONDS = 3.0
RECORD_SECONDS = 30.0


class Refusal(NamedTuple):
    #: False if the topic takes nothing at all.
    of_the_record: bool
    too_large: bool
    cause: str


class _Lesson(NamedTuple):
    refusal: Refusal
    until: float
    #: If too large, the sizes that were. A topic's own compression decides which one counts.
    sizes: tuple[int, int] = (0, 0)


class Outlets:
    def __init__(self) -> None:
        self._lessons: dict[str, list[_Lesson]] = {}
        self._batch_bytes: dict[str, int] = {}

    def refusal(self, topic: str, record: Outgoing) -> Refusal | None:
        for refusal, _, sizes in self._lessons.get(topic, ()):
            if refusal.too_large:
                if _is_at_least(record, *sizes):
                    return refusal
            elif not refusal.of_the_record or record.key is None:
                return refusal
        return None

    def batch_bytes(self, topic: str) -> int:
        return self._batch_bytes.get(topic, BATCH_BYTES)

    def forget_the_old(self) -> None:
        now = time.monotonic()
        kept = {t: [one for one in all if one.until > now] for t, all in self._lessons.items()}
        self._lessons = {topic: lessons for topic, lessons in kept.items() if lessons}

    def learn_of_topic(self, topic: str, error: Exception) -> None:
        self._learn(topic, Refusal(False, False, describe(error)), TOPIC_SECONDS)

    def learn_of_batch(
        self, topic: str, error: Exception, batch: Batch, records: Sequence[Outgoing]
    ) -> None:
        if isinstance(error, TOO_LARGE):
            self._learn(
                topic,
                Refusal(True, True, describe(error)),
                RECORD_SECONDS,
                (batch.uncompressed_size, batch.sealed_size),
            )
            if batch.count > 1:  # The limit is on batches, so each of these may fit by itself.
                self._batch_bytes[topic] = min(
                    self.batch_bytes(topic), batch.uncompressed_size // 2
                )
        elif isinstance(error, INVALID) and any(record.key is None for record in records):
            self._learn(topic, Refusal(True, False, "it takes no null key"), RECORD_SECONDS)
        else:
            self._learn(topic, Refusal(False, False, describe(error)), RECORD_SECONDS)

    def _learn(
        self, topic: str, refusal: Refusal, seconds: float, sizes: tuple[int, int] = (0, 0)
    ) -> None:
        lesson = _Lesson(refusal, time.monotonic() + seconds, sizes)
        self._lessons.setdefault(topic, []).insert(0, lesson)


def _is_at_least(record: Outgoing, uncompressed: int, compressed: int) -> bool:
    batch = Batch([record], 1)
    return batch.uncompressed_size >= uncompressed and len(batch.seal()) >= compressed
