"""The checks for dead letters with no flow, or no payload. They need no worker, and no disk."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator

from metroline.check.letter_payloads import payloads_at_risk
from metroline.config.model import Config
from metroline.config.retry import dead_letter_topic
from metroline.core.findings import Finding
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.reader import read_topic
from metroline.kafka.records import TopicPartition
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Location, Source, earlier_id, read_add
from metroline.tables.dead_letters.counts import strays
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.format import Unreadable
from metroline.tables.storage.checkpoint import NewerFormat
from metroline.tables.topics import DEAD_LETTERS, TableTopics
from metroline.topology.tables import copier_group

PATIENCE_SECONDS = 30.0
_UNKNOWN = "Whether a flow has each dead letter on {} is not known: {}. Try `metroline status`."
_OPEN = keys.summaries("open")


async def look_at_letters(config: Config, name: str, admin: Admin) -> AsyncIterator[Finding]:
    """Those on one connection."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS) as timeout:
            texts = await _left_on_dlts(config, name, admin)
            if name == config.tables_broker:
                changelog = TableTopics.of(config, DEAD_LETTERS).changelog.name
                sources, pointers = await _open_letters(admin, changelog)
                texts += strays(sources, Owners(config))
                texts += await payloads_at_risk(config, pointers, admin)
    except (*BROKER_ERRORS, TimeoutError) as error:
        why = "they take too long to read" if timeout.expired() else describe(error)
        texts = [_UNKNOWN.format(name, why)]
    except (NewerFormat, Unreadable):
        texts = [_UNKNOWN.format(name, "this release cannot read them")]
    for text in texts:
        yield Finding("warning", text)


async def _left_on_dlts(config: Config, name: str, admin: Admin) -> list[str]:
    """A flow can be removed before its last letters have been copied to the table."""
    flows = [f for _, f in config.flows() if config.is_one_cluster(config.broker_of(f), name)]
    topics, group = (await admin.list()).partitions, copier_group(config)
    unread = topics.keys() - {dead_letter_topic(flow.topic) for flow in flows}
    dlts = [topic for topic in unread if topic.endswith(dead_letter_topic(""))]
    places = [TopicPartition(topic, number) for topic in dlts for number in range(topics[topic])]
    behind: Counter[str] = Counter()
    if ours := {place.topic for place in await admin.committed_if_allowed(group, places) or ()}:
        for place, progress in (await admin.progress(group, ours)).items():
            behind[place.topic] += progress.lag
    return [
        f"{count:,} records on {topic} are not among the dead letters, as no flow has that DLT "
        f"any more. Read them with `metroline tail {topic}`, or put the consumer back."
        for topic, count in sorted((+behind).items())
    ]


async def _open_letters(admin: Admin, changelog: str) -> tuple[Counter[Source], list[Location]]:
    """Their sources, and where the payloads are that the table does not have."""
    if changelog not in (await admin.list([changelog])).partitions:
        return Counter(), []
    #: By id.
    sources: dict[bytes, Source] = {}
    pointers: dict[bytes, Location] = {}
    open_places: set[bytes] = set()
    shared: dict[Source, Source] = {}
    async for _, record in read_topic(admin, changelog, is_ours=True):
        key = record.key or b""
        if key.startswith(_OPEN):
            (open_places.add if record.value else open_places.discard)(key[keys.PLACE])
        elif key.startswith(keys.BODY) and record.value:
            add = read_add(record.value)
            source, earlier = add.source, sources.get(earlier_id(add.id) or b"")
            if earlier and add.lacks_its_group:
                source = source._replace(group=earlier.group)
            sources[key[-16:]] = shared.setdefault(source, source)
            if add.content is None:
                pointers[key.removeprefix(keys.BODY)] = add.location
    # A transaction that is committed during the read can be seen in part.
    counts = Counter(filter(None, (sources.get(place[-16:]) for place in open_places)))
    return counts, [pointers[place] for place in open_places & pointers.keys()]
