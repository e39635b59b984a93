"""A producer's first batch on a partition is refused for a moment, and its second is accepted.

A broker takes any sequence number from a producer that it does not know yet, so it sees no gap.
librdkafka concludes from the second batch's success that the first was written too.
"""

import asyncio
from contextlib import closing

import pytest
from confluent_kafka import KafkaError

from metroline.config.brokers import Broker
from metroline.kafka.admin.admin import Admin
from metroline.kafka.client import CLIENT_ID
from metroline.kafka.errors import BROKER_ERRORS
from metroline.kafka.pipeline import Pipeline
from metroline.kafka.producer import BATCH_BYTES, Producer
from metroline.kafka.records import Outgoing, TopicPartition
from metroline.tables.storage.refusals import RefusalCache
from metroline.tables.storage.writer import ChangelogPartition, Writer

from harness.kafka import unique
from harness.kafka_proxy import Api, KafkaProxy
from harness.waiting import eventually

#: Each is too large to share a batch with the other.
FIRST, SECOND = (Outgoing(key, bytes(BATCH_BYTES * 3 // 4), (), 0) for key in (b"first", b"second"))


class RefusingProxy(KafkaProxy):
    """Refuses one batch with a retriable error, once the next of its topic is in flight too.

    The broker gets it under a name that no topic has. So nothing is written, and the reply comes
    in its turn and in the right version. Only its name and its error code need to be replaced.
    """

    _topic = _missing = b""
    has_refused = False

    def refuse_next_batch(self, topic, code=KafkaError.NOT_LEADER_FOR_PARTITION):
        self._code, self._missing, self._topic = code, topic.upper().encode(), topic.encode()

    def _is_a_batch(self, frame):
        is_request = frame.startswith(CLIENT_ID.encode(), 14)
        return is_request and int.from_bytes(frame[4:6]) == Api.PRODUCE and self._topic in frame

    async def _read(self, stream):
        frame = await super()._read(stream)
        if not self._topic or self.has_refused:
            return frame
        if self._is_a_batch(frame):
            frames = [frame.replace(self._topic, self._missing, 1), await super()._read(stream)]
            while not self._is_a_batch(frames[-1]):
                frames.append(await super()._read(stream))
            return b"".join(frames)
        if self._missing in frame:
            self.has_refused = True
            frame = frame.replace(self._missing, self._topic)
            return frame.replace(_refusal(KafkaError.UNKNOWN_TOPIC_OR_PART), _refusal(self._code))
        return frame


def _refusal(code):
    """In a reply, the error code is followed by the offset."""
    return code.to_bytes(2) + (-1).to_bytes(8, signed=True)


@pytest.fixture
def proxy(kafka):
    with closing(RefusingProxy(kafka.address)) as proxy:
        yield proxy
        assert proxy.has_refused


def run(work):
    return asyncio.run(asyncio.wait_for(work, 60))


def keys(records):
    return [one.key for one in records]


@pytest.mark.parametrize(
    ("together", "error"), [(False, "NOT_LEADER_FOR_PARTITION"), (True, "NOT_ENOUGH_REPLICAS")]
)
def test_the_producer_sends_the_refused_batch_again(kafka, proxy, together, error):
    proxy.refuse_next_batch(out := kafka.topic(), getattr(KafkaError, error))

    async def main():
        producer = Producer("main", Broker(servers=proxy.address))
        if together:
            sent = (await producer.send_all({0: (out, FIRST), 1: (out, SECOND)})).values()
        else:
            sent = [producer.send(out, FIRST), producer.send(out, SECOND)]
        await asyncio.gather(*sent)
        await producer.close()

    run(main())
    assert sorted(keys(kafka.read(out))) == [b"first", b"second"]


def test_the_pipeline_confirms_only_what_is_written_when_two_callers_share_a_partition(
    kafka, proxy
):
    out = kafka.topic(2)

    async def write(line, record):
        while (left := await line.send({0: (out, record)})) == {0: None}:
            await asyncio.sleep(0.05)
        return not left or await left[0]

    async def main():
        with closing(Pipeline(Broker(servers=proxy.address))) as line:
            assert await write(line, Outgoing(b"elsewhere", b"", (), 1))
            proxy.refuse_next_batch(out)
            return await asyncio.gather(write(line, FIRST), write(line, SECOND))

    fates = zip((FIRST, SECOND), run(main()), strict=True)
    confirmed = [record.key for record, is_written in fates if is_written]
    assert sorted(keys(kafka.read(out))) == [b"elsewhere", *confirmed]


def test_a_table_commits_nothing_of_a_transaction_that_lacks_the_refused_batch(kafka, proxy):
    changelog, out = kafka.topic(), kafka.topic()
    share = ChangelogPartition(TopicPartition(changelog, 0), unique())
    proxy.refuse_next_batch(out)

    async def commit(admin):
        with closing(Writer(lambda: admin, share, RefusalCache())) as writer:
            await writer.take_over()
            await writer.commit({b"row": b"1"}, {out: [FIRST, SECOND]})

    async def main():
        admin = await Admin.connect(Broker(servers=proxy.address))
        try:
            await commit(admin)
        except BROKER_ERRORS:  # After any such error, a table starts afresh.
            await commit(admin)
        finally:
            await admin.close()

    run(main())
    assert keys(eventually(lambda: kafka.read(out))) == [b"first", b"second"]
    assert eventually(lambda: keys(kafka.read(changelog)).count(b"row")) == 1
