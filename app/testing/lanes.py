"""Lanes with no Kafka behind them, whose pauses are in the case's time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import count

from metroline.gate.gate import Gate
from metroline.gate.inlet import Chunk, Inlet
from metroline.kafka.lane import Fetched
from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.records import Record, TopicPartition
from metroline.testing.case_clock import Event

#: Runs the event after so many seconds of the case's time.
After = Callable[[float, Event], None]

#: Of the loop. It takes fewer for what has been woken to reach a gate.
CALM_TURNS = 8
#: A flow that has not ended after so many is waiting for a thread.
QUICK_TURNS = 100


class CaseLane(LoneLane):
    """One topic's records, on their way to an agent and through its flow's gate."""

    def __init__(self, topic: str, gate: Gate, after: After, partition: int = 0) -> None:
        super().__init__(TopicPartition(topic, partition))
        self._gate = gate
        self._after = after

    @property
    def is_busy(self) -> bool:
        if self.error:
            raise self.error
        return self._gate.running > 0

    def deliver(self, record: Record) -> None:
        self.accept(Fetched([record], 0, record.offset + 1))

    async def sleep(self, seconds: float, until: asyncio.Future[None] | None = None) -> None:
        woken = until or asyncio.get_running_loop().create_future()
        self._after(seconds, lambda: woken.done() or woken.set_result(None))
        await self.wait(woken)


async def settle(lanes: Callable[[], Iterable[CaseLane]], hops: int = 1) -> None:
    """Return once the agents have done all that they can do now. Held keys take two hops."""
    calm = 0
    for turn in count():
        await asyncio.sleep(0.001 if turn > QUICK_TURNS and not calm else 0)
        if (calm := 0 if any(lane.is_busy for lane in lanes()) else calm + 1) > CALM_TURNS * hops:
            return


def start(inlet: Inlet) -> asyncio.Task[None]:
    """Run its agent, as Faust does in a worker."""
    queue: asyncio.Queue[Chunk] = asyncio.Queue()
    inlet.put = queue.put_nowait

    async def chunks() -> AsyncIterator[Chunk]:
        while True:
            yield await queue.get()

    return asyncio.create_task(inlet.run(chunks()))
