"""Keeps a worker in a consumer group, through changes of topics and failures of the cluster."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

import mode

from metroline.config.brokers import Broker, OffsetReset
from metroline.health import Health
from metroline.kafka.assignor import Assignor, Peer
from metroline.kafka.client import (
    BROKER_ERRORS,
    RETRY_SECONDS,
    close_within,
    connect,
    describe,
)
from metroline.kafka.lane import Lane
from metroline.kafka.lanes import Lanes
from metroline.kafka.records import Place
from metroline.kafka.session import Session

log = logging.getLogger(__name__)

#: Flows that start together then cause one rebalance.
GATHER_SECONDS = 0.05
#: aiokafka never returns to `servers`, though every broker may have changed its address.
RECONNECT_SECONDS = 60


class Member(mode.Service):
    def __init__(
        self,
        group: str,
        connection: str,
        broker: Broker,
        url: str,
        health: Health,
        hand_over: Callable[[Lane], Awaitable[None]],
    ) -> None:
        super().__init__()
        self._group = group
        self._connection = connection
        self._about = f"the group {group} on {connection}"
        self._broker = broker
        self._health = health
        self._hand_over = hand_over
        self._joining = health.concern(f"Joining {self._about}.")
        self._offset_resets: dict[str, OffsetReset] = {}
        self._topics_changed = asyncio.Event()
        self._lanes: Lanes | None = None
        #: What this worker asks for at the next rebalance: what it had, or has on disk.
        self.wishes: set[Place] = set()
        self._assignor = Assignor(lambda: Peer(url, sorted(self.wishes)))

    @property
    def lanes(self) -> Mapping[Place, Lane]:
        return self._lanes.open if self._lanes else {}

    @property
    def peers(self) -> list[Peer] | None:
        """Every worker of the group, with its partitions. None during a rebalance."""
        return self._assignor.peers

    def add_topic(self, topic: str, offset_reset: OffsetReset) -> None:
        self._offset_resets[topic] = offset_reset
        self._topics_changed.set()

    async def on_start(self) -> None:
        self._staying = self.add_future(self._stay())

    async def on_stop(self) -> None:
        if self._lanes:
            await self._lanes.release()
        self._staying.cancel()
        await asyncio.wait([self._staying])

    async def _stay(self) -> None:
        while True:
            try:
                await self._attend()
            except* BROKER_ERRORS as failures:
                reason = describe(failures.exceptions[0])
                self._joining.report(f"Cannot join {self._about}: {reason}.")
            await asyncio.sleep(RETRY_SECONDS)

    async def _attend(self) -> None:
        client = await connect(self._broker)
        session = Session(
            client, self._broker, self._group, self._assignor, self._release, self._assign
        )
        self._lanes = lanes = Lanes(
            session,
            self._group,
            self._connection,
            self._health,
            self._offset_resets,
            self._hand_over,
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(lanes.run())
                tasks.create_task(self._follow_topics(session))
                try:
                    await self._watch(session)
                except BROKER_ERRORS:
                    await lanes.release()
                    raise
        finally:
            self._assignor.peers = None
            await close_within(session.close())

    async def _watch(self, session: Session) -> None:
        last_contact = time.monotonic()
        while time.monotonic() - last_contact < RECONNECT_SECONDS:
            await asyncio.sleep(RETRY_SECONDS / 2)
            session.check()
            if session.has_coordinator:
                last_contact = time.monotonic()
        raise ConnectionError(0, "its coordinator cannot be reached")

    async def _follow_topics(self, session: Session) -> None:
        while True:
            await asyncio.sleep(GATHER_SECONDS)
            self._topics_changed.clear()
            session.subscribe(set(self._offset_resets))
            await self._topics_changed.wait()

    async def _release(self) -> None:
        assert self._lanes
        await self._lanes.release()

    async def _assign(self, places: list[Place]) -> None:
        assert self._lanes
        if not self.should_stop:
            log.info("Reading %d partitions in %s", len(places), self._about)
            self.wishes = set(places)
            await self._lanes.assign(places)
            self._joining.resolve()
