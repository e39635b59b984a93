"""The consumer agent: reads a topic and its retry topics, many messages at a time."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from operator import attrgetter

from metroline.agents.attempts import Attempts
from metroline.agents.backlog import KeyOf
from metroline.agents.lone_write import LoneWrite
from metroline.agents.needs import Needs
from metroline.agents.retry_timer import when_due
from metroline.agents.scheduler import Scheduler
from metroline.config.retry import retry_number
from metroline.kafka import retry_headers
from metroline.kafka.connection import Connection
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record

DISCOVER_SECONDS = 5.0
_KEY_OF: dict[str, KeyOf] = {"key": attrgetter("key"), "partition": lambda _: True}


class Consumer:
    def __init__(self, attempts: Attempts, connections: Mapping[str, Connection]) -> None:
        self.attempts = attempts
        self.flow = attempts.flow
        self.settings = settings = attempts.settings
        self.concurrency = settings.concurrency
        self.scheduler = Scheduler(settings.concurrency)
        self.needs = Needs(attempts.flow, connections)
        self._config = attempts.flow.config
        self.connection = connections[self._config.broker_of(settings)]
        #: Of the retry topics that are being read.
        self.retry_numbers: set[int] = set()
        self._key_of = _KEY_OF[settings.ordering]

    async def run(self) -> None:
        await self.needs.met()
        source = self.settings.topic
        group = await self.connection.group(self.attempts.group)
        await group.read(source, self._serve_source, self._config.offset_reset_of(self.settings))
        while True:
            # Every retry topic that exists, so that lowering max-attempts strands nothing.
            for topic in sorted(self.connection.topics.partitions):
                number = retry_number(source, topic)
                if number is not None and number not in self.retry_numbers:
                    self.retry_numbers.add(number)
                    name = self._config.retry_group_of(self.settings, number)
                    group = await self.connection.group(name)
                    await group.read(topic, partial(self._serve_retries, number))
            await asyncio.sleep(DISCOVER_SECONDS)

    async def _serve_source(self, lane: Lane) -> None:
        attempt = partial(self.attempts.first, lane.partition, lane.sleep)
        shortcut = LoneWrite.of(self.attempts, lane)
        async with self.scheduler.feed(lane, self._key_of, attempt, shortcut) as feed:
            async for chunk in lane.chunks():
                await feed.add(chunk)

    async def _serve_retries(self, number: int, lane: Lane) -> None:
        async def attempt(record: Record) -> None:
            retry = retry_headers.read(lane.place, record)
            if retry.due:
                self.flow.stats.lateness.observe(max(time.time() - retry.due / 1000, 0))
            await self.attempts.again(
                retry.origin, max(retry.attempt or number + 2, 2), lane.sleep, record
            )

        async with self.scheduler.feed(lane, self._key_of, attempt) as feed:
            async for chunk in when_due(lane, self.attempts.group):
                await feed.add(chunk)
