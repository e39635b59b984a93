"""Watches that a cluster can be reached, and that the topics which flows need are there."""

import asyncio
import logging
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.health import Health, HealthCondition
from metroline.core.waiting import wait_at_most
from metroline.kafka.admin.admin import Admin, Listing
from metroline.kafka.admin.create_topics import create_missing
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.client import RETRY_SECONDS
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.records import TopicPartition

log = logging.getLogger(__name__)

LOOK_SECONDS = 3.0
#: With many topics it looks less often.
TOPICS_A_SECOND = 40
POLICIES_A_LOOK = 100
#: A change of leader takes less, and is no cause for alarm.
LEADERLESS_SECONDS = 10.0
#: For the list of all topics, which can be long.
SURVEY_SECONDS = 60.0


@dataclass(eq=False)
class Need:
    who: str
    specs: Sequence[TopicSpec]
    condition: HealthCondition
    #: Set while all of the essential topics are there.
    met: asyncio.Event = field(default_factory=asyncio.Event)
    warned_of: set[str] = field(default_factory=set)


class Topics:
    def __init__(self, connection: str, broker: Broker, health: Health) -> None:
        self.connection = connection
        self.broker = broker
        self._health = health
        self._needs: list[Need] = []
        self._asked = asyncio.Event()
        self._survey_due = 0.0
        #: The ids of topics whose cleanup.policy was right, from the one that was read longest ago.
        self._sound: dict[str, str | None] = {}
        #: None while the cluster cannot be reached.
        self.admin: Admin | None = None
        #: The partition count of every topic that is known to exist.
        self.partitions: dict[str, int] = {}
        #: Until the cluster has listed its topics, one that is not in `partitions` may still exist.
        self.is_surveyed = False
        self._names: list[str] = []
        #: The ids of the topics that are needed, and which of their partitions have no leader.
        self.ids: dict[str, str] = {}
        self.leaderless_since: dict[TopicPartition, float] = {}

    @property
    def long_leaderless(self) -> set[TopicPartition]:
        before = clock.monotonic() - LEADERLESS_SECONDS
        return {tp for tp, since in self.leaderless_since.items() if since < before}

    def need(self, who: str, specs: Sequence[TopicSpec], health: Health | None = None) -> Need:
        """From now on, say so in the log and in /readyz whenever one of these is missing."""
        self._needs.append(
            Need(who, specs, (health or self._health).condition(f"{who} is starting."))
        )
        self._asked.set()
        return self._needs[-1]

    def forget(self, need: Need) -> None:
        self._needs.remove(need)
        need.condition.withdraw()

    def starting_with(self, prefix: str) -> list[str]:
        """Topics by prefix. It bisects, as consumers ask often and there can be thousands."""
        names = self._names
        return names[bisect_left(names, prefix) : bisect_left(names, f"{prefix}\x7f")]

    def _learn(self, partitions: dict[str, int]) -> None:
        self.partitions, self._names = partitions, sorted(partitions)

    def reachable_admin(self) -> Admin:
        if not self.admin:
            raise ConnectionError(0, "the broker cannot be reached")
        return self.admin

    async def run(self) -> None:
        reachable, has_failed = self._health.condition(), False
        quota = self._health.optional().condition()
        while True:
            try:
                self.admin = admin = await Admin.connect(self.broker)
                try:
                    while True:
                        await self._look(admin)
                        reachable.resolve()
                        has_failed = False
                        if admin.is_throttled:
                            quota.report(
                                f"A quota on {self.connection} delays this worker's requests."
                            )
                        else:
                            quota.resolve()
                        await self._rest()
                finally:
                    self.admin = None
                    await admin.close()
            except ConnectionError as error:
                reachable.report(f"Cannot reach {self.connection}: {describe(error)}.")
            except BROKER_ERRORS as error:
                if has_failed:  # The first time, a new connection tells the cause or mends it.
                    reachable.report(f"Cannot use {self.connection}: {describe(error)}.")
                else:
                    has_failed = True
                    continue
            await asyncio.sleep(RETRY_SECONDS)

    async def _rest(self) -> None:
        all_met = all(need.met.is_set() for need in self._needs)
        seconds = max(LOOK_SECONDS if all_met else RETRY_SECONDS, len(self.ids) / TOPICS_A_SECOND)
        await wait_at_most(seconds, self._asked.wait())

    async def _look(self, admin: Admin) -> None:
        self._asked.clear()
        if clock.monotonic() >= self._survey_due:
            self._learn((await admin.list()).partitions)
            self._survey_due, self.is_surveyed = clock.monotonic() + SURVEY_SECONDS, True
        needs = list(self._needs)
        wanted = [spec for need in needs for spec in need.specs]
        specs = {spec.name: spec for spec in sorted(wanted, key=TopicSpec.strictness)}
        listing = await admin.list(specs)
        refusals = await self._create(admin, specs, listing) if self.broker.create_topics else {}
        others = {topic: count for topic, count in self.partitions.items() if topic not in specs}
        self._learn(others | listing.partitions)
        self.ids, since = listing.ids, self.leaderless_since
        self.leaderless_since = {p: since.get(p, clock.monotonic()) for p in listing.leaderless}
        cleanups = await self._cleanups_of(admin, specs, listing)
        needs = [need for need in needs if need in self._needs]
        for need in needs:
            self._warn(need, listing)
            if reason := self._shortfall(need, listing, refusals) or self._misfit(need, cleanups):
                need.met.clear()
                need.condition.report(reason)
            else:
                need.met.set()
        # Whoever waits goes on first, and says that it is joining, so the worker never looks ready.
        await asyncio.sleep(0)
        for need in needs:
            if need.met.is_set():
                need.condition.resolve()

    async def _cleanups_of(
        self, admin: Admin, specs: dict[str, TopicSpec], listing: Listing
    ) -> dict[str, str]:
        """Read cleanup.policy. Answers are large, so sound topics are re-read in turns."""
        guarded = {
            name: listing.ids.get(name) for name in listing.partitions if specs[name].cleanup
        }
        rested = [(name, id) for name, id in self._sound.items() if guarded.get(name, ()) == id]
        sound = dict(rested[POLICIES_A_LOOK:])
        asked = guarded.keys() - sound.keys()
        cleanups = await admin.setting("cleanup.policy", asked)
        self._sound = sound | {
            name: guarded[name]
            for name in asked
            if cleanups.get(name) in (None, specs[name].cleanup)
        }
        return cleanups

    async def _create(
        self, admin: Admin, specs: dict[str, TopicSpec], listing: Listing
    ) -> dict[str, str]:
        missing = [name for name in specs if name not in listing.partitions]
        refusals = await create_missing(admin, specs.values(), listing)
        if created := [name for name in missing if name in listing.partitions]:
            log.info("Created on %s: %s", self.connection, ", ".join(created))
        return refusals

    def _warn(self, need: Need, listing: Listing) -> None:
        absent = {s.name for s in need.specs if not (s.essential or s.name in listing.partitions)}
        for name in sorted(absent - need.warned_of):
            state = "an ACL denies" if name in listing.denied else "does not exist"
            log.warning("%s writes to %s on %s, which %s", need.who, name, self.connection, state)
        need.warned_of = absent

    def _shortfall(self, need: Need, listing: Listing, refusals: dict[str, str]) -> str | None:
        absent = [s.name for s in need.specs if s.essential and s.name not in listing.partitions]
        if not absent:
            return None
        if denied := [name for name in absent if name in listing.denied]:
            absent = denied
            fix = "An ACL denies access. `metroline topics` lists the rights needed."
        elif refused := [refusals[name] for name in absent if name in refusals]:
            fix = f"Creating failed: {refused[0]}."
        else:
            fix = f"Create {'them' if absent[1:] else 'it'}, or run `metroline topics --create`."
        topics = f"{'topics' if absent[1:] else 'topic'} {', '.join(absent)}"
        return f"{need.who} is waiting for {topics} on {self.connection}. {fix}"

    def _misfit(self, need: Need, cleanups: dict[str, str]) -> str | None:
        for spec in need.specs:
            if why := spec.misfit(self.partitions, cleanups.get(spec.name), self.broker):
                return f"{need.who} cannot use {spec.name} on {self.connection}: {why}"
        return None
