"""Which failed writes are an outage of their cluster, and which are the message's own."""

import asyncio

import pytest

from metroline.config.brokers import Broker
from metroline.connectors.connector import NotTried
from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.core.run_context import RunContext
from metroline.kafka.producer import NotWritten, Producer

from harness import clock


class Brokers(Producer):
    """None of them can be reached between two times, in seconds from now."""

    def __init__(self, start, end):
        self._now = asyncio.get_running_loop().time
        self._start, self._end = self._now() + start, self._now() + end

    async def why_unreachable(self):
        return "nothing listens" if self._start <= self._now() < self._end else None


class Scheduled(RunContext):
    is_scheduled = True


@pytest.mark.parametrize(
    ("down", "raised", "state"),
    [
        pytest.param((0, 0), NotWritten, "up", id="a partition without a leader"),
        pytest.param((0, 60), NotTried, "down", id="down"),
        pytest.param((0, 28), NotTried, "up", id="back just before the write times out"),
    ],
)
def test_a_write_that_times_out_uses_an_attempt_unless_no_broker_answered(down, raised, state):
    async def write():
        cluster, written = (
            KafkaCluster("a", Broker(servers="a:1"), Brokers(*down)),
            asyncio.Future(),
        )
        asyncio.get_running_loop().call_later(30, written.set_exception, NotWritten("too late"))
        with pytest.raises(raised):
            await cluster.confirm(written, Scheduled())
        assert cluster.state == state
        assert cluster.is_listed == bool(cluster.hold.reason) == (state == "down")
        await asyncio.sleep(35)  # No message is needed to find that it is back.
        assert (cluster.state, cluster.hold.reason) == ("up", None)

    clock.run(write())
