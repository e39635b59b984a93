"""A write of a flow to a Kafka cluster, which uses no attempt while the whole cluster is down.

A write that times out does not say why: one partition may lack a leader. So while writes are
waiting, the brokers are asked for metadata, and the cluster is down only if none answers. That
is certain, and needs no message as a probe, so a cluster has no circuit breaker.
"""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import starmap
from typing import Any

from metroline.config.brokers import Broker
from metroline.config.services import Limited
from metroline.connectors.connector import Connector, NotTried
from metroline.core import clock
from metroline.core.run_context import RunContext
from metroline.kafka.pipeline import Pipeline
from metroline.kafka.producer import CONFIRM_SECONDS, NotWritten, Producer, Sender
from metroline.kafka.records import Outgoing

#: How long no write must be confirmed before the brokers are asked.
QUIET_SECONDS = 1.0


class KafkaCluster(Connector):
    kind = "cluster"

    def __init__(self, connection: str, broker: Broker, sender: Sender) -> None:
        limits = Limited.model_construct(timeout=timedelta(seconds=CONFIRM_SECONDS), outage=None)
        super().__init__(f"kafka:{connection}", limits, ",".join(broker.servers))
        self.sender = sender
        self.pipeline = Pipeline(broker)
        #: Whether a flow that reads from another connection writes to it.
        self.is_foreign = False
        #: The `key-format` of each `publish` to it, by which a case reads the keys.
        self.key_formats: set[str] = set()
        #: Then a durable run can write to it in the transaction that stores the step's end.
        self.holds_the_tables = False
        self._waiting = self._outages_ended = 0
        self._watch: asyncio.Task[None] | None = None

    @property
    def is_listed(self) -> bool:
        return self.is_foreign or self.state != "up"

    async def write(self, records: Sequence[tuple[str, Outgoing]], context: RunContext) -> None:
        """Each comes with its topic. Raises as `confirm` does."""
        if context.outbox is not None and self.holds_the_tables:
            context.outbox += records
            return
        if self.state == "down":
            self.refuse_unless_awaited(context)
        if context.guard:
            await context.guard.renew_lease()
        if len(records) == 1:
            await self.confirm(self.sender.send(*records[0]), context)
        else:
            await self.confirm(asyncio.gather(*starmap(self.sender.send, records)), context)

    async def confirm(self, written: asyncio.Future[Any], context: RunContext) -> None:
        """Wait for a write of `sender`. Raises NotWritten or, after an outage, NotTried.

        It also raises NotTried for a record that the pipeline has given up.
        The producer keeps a record through the start of an outage. To send it again before the
        producer has given up would write it twice.
        """
        outages_ended = self._outages_ended
        self._waiting += 1
        if not self._watch and isinstance(self.sender, Producer):
            self._watch = asyncio.create_task(self._watch_brokers(self.sender))
        try:
            is_given_up = await written is False
        except NotWritten:
            self.calls["failed"] += 1
            was_down = self.state == "down" or outages_ended != self._outages_ended
            if not (was_down and context.sits_out(self)):
                raise
            is_given_up = False
        else:
            if not is_given_up:
                self.calls["answered"] += 1
                self.answered_at = clock.time()
                return
        finally:
            self._waiting -= 1
        await (context.wait_until_open() if is_given_up else context.suspend())
        raise NotTried

    async def send_all(
        self, records: Mapping[int, tuple[str, Outgoing]], in_order: bool = False
    ) -> Mapping[int, asyncio.Future[Any] | None]:
        """Each future that is returned, for a record that is slow or fails, goes to `confirm`.

        `in_order` is for records that must not overtake each other. None means that one is unsent.
        """
        assert isinstance(self.sender, Producer)
        unconfirmed = await (self.pipeline.send if in_order else self.sender.send_all)(records)
        if confirmed := len(records) - len(unconfirmed):
            self.calls["answered"] += confirmed
            self.answered_at = clock.time()
        return unconfirmed

    async def _watch_brokers(self, producer: Producer) -> None:
        try:
            while self._waiting or self._unreachable:
                answered = self.calls["answered"]
                await asyncio.sleep(QUIET_SECONDS)
                cause = None
                if self._unreachable or (self._waiting and answered == self.calls["answered"]):
                    cause = await producer.why_unreachable()
                cause = cause if answered == self.calls["answered"] else None
                self._outages_ended += bool(self._unreachable and not cause)
                self._unreachable = cause
                self._show()
        finally:
            self._watch = None

    async def close(self) -> None:
        if self._watch:
            self._watch.cancel()
        self.pipeline.close()
        if isinstance(self.sender, Producer):
            await self.sender.close()
