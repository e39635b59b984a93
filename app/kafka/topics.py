"""Watches that a cluster can be reached, and that the topics which flows need are there."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from metroline.config.brokers import Broker
from metroline.health import Concern, Health
from metroline.kafka.admin import Admin, Listing, TopicSpec
from metroline.kafka.client import BROKER_ERRORS, RETRY_SECONDS, why_unreachable

log = logging.getLogger(__name__)

LOOK_SECONDS = 3.0
#: For the list of all topics, which can be long.
SURVEY_SECONDS = 60.0


@dataclass
class Need:
    who: str
    specs: Sequence[TopicSpec]
    concern: Concern
    #: Set while all of the essential topics are there.
    met: asyncio.Event = field(default_factory=asyncio.Event)
    warned_of: set[str] = field(default_factory=set)


class Topics:
    def __init__(self, connection: str, broker: Broker, health: Health) -> None:
        self._connection = connection
        self._broker = broker
        self._health = health
        self._needs: list[Need] = []
        self._asked = asyncio.Event()
        self._survey_due = 0.0
        #: None while the cluster cannot be reached.
        self.admin: Admin | None = None
        #: The partition count of every topic that is known to exist.
        self.partitions: dict[str, int] = {}

    def need(self, who: str, specs: Sequence[TopicSpec], health: Health | None = None) -> Need:
        """From now on, say so in the log and in /readyz whenever one of these is missing."""
        self._needs.append(
            Need(who, specs, (health or self._health).concern(f"{who} is starting."))
        )
        self._asked.set()
        return self._needs[-1]

    async def run(self) -> None:
        reachable = self._health.concern()
        while True:
            try:
                self.admin = admin = await Admin.connect(self._broker)
                try:
                    while True:
                        await self._look(admin)
                        reachable.resolve()
                        await self._rest()
                finally:
                    self.admin = None
                    await admin.close()
            except BROKER_ERRORS:
                cause = await why_unreachable(self._broker)
                reachable.report(f"Cannot reach {self._connection}: {cause}.")
            await asyncio.sleep(RETRY_SECONDS)

    async def _rest(self) -> None:
        all_met = all(need.met.is_set() for need in self._needs)
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS if all_met else RETRY_SECONDS):
                await self._asked.wait()

    async def _look(self, admin: Admin) -> None:
        self._asked.clear()
        if time.monotonic() >= self._survey_due:
            self.partitions = (await admin.list()).partitions
            self._survey_due = time.monotonic() + SURVEY_SECONDS
        needs = list(self._needs)
        wanted = [spec for need in needs for spec in need.specs]
        specs = {spec.name: spec for spec in sorted(wanted, key=TopicSpec.strictness)}
        listing = await admin.list(specs)
        refusals = await self._create(admin, specs, listing) if self._broker.create_topics else {}
        others = {topic: count for topic, count in self.partitions.items() if topic not in specs}
        self.partitions = others | listing.partitions
        guarded = [name for name in listing.partitions if specs[name].cleanup]
        cleanups = await admin.setting("cleanup.policy", guarded)
        for need in needs:
            self._warn(need, listing)
            if reason := self._shortfall(need, listing, refusals) or self._misfit(need, cleanups):
                need.met.clear()
                need.concern.report(reason)
            else:
                need.met.set()
                need.concern.resolve()

    async def _create(
        self, admin: Admin, specs: dict[str, TopicSpec], listing: Listing
    ) -> dict[str, str]:
        missing = [name for name in specs if name not in listing.partitions]
        refusals = await admin.create_missing(specs.values(), listing)
        if created := [name for name in missing if name in listing.partitions]:
            log.info("Created on %s: %s", self._connection, ", ".join(created))
        return refusals

    def _warn(self, need: Need, listing: Listing) -> None:
        absent = {s.name for s in need.specs if not (s.essential or s.name in listing.partitions)}
        for name in sorted(absent - need.warned_of):
            state = "an ACL denies" if name in listing.denied else "does not exist"
            log.warning("%s writes to %s on %s, which %s", need.who, name, self._connection, state)
        need.warned_of = absent

    def _shortfall(self, need: Need, listing: Listing, refusals: dict[str, str]) -> str | None:
        absent = [s.name for s in need.specs if s.essential and s.name not in listing.partitions]
        if not absent:
            return None
        if denied := [name for name in absent if name in listing.denied]:
            absent, fix = (
                denied,
                "An ACL denies access. `metroline topics` lists the rights needed.",
            )
        elif refused := [refusals[name] for name in absent if name in refusals]:
            fix = f"Creating failed: {refused[0]}."
        else:
            fix = f"Create {'them' if absent[1:] else 'it'}, or run `metroline topics --create`."
        topics = f"{'topics' if absent[1:] else 'topic'} {', '.join(absent)}"
        return f"{need.who} is waiting for {topics} on {self._connection}. {fix}"

    def _misfit(self, need: Need, cleanups: dict[str, str]) -> str | None:
        for spec in need.specs:
            if why := spec.misfit(self.partitions.get(spec.name), cleanups.get(spec.name)):
                return f"{need.who} cannot use {spec.name} on {self._connection}: {why}"
        return None
