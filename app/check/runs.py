"""The check for runs that this configuration could not take further. It needs no worker."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping

from metroline.config.model import Config
from metroline.core.findings import Finding
from metroline.flow.flow import Flow
from metroline.flow.replay_plan import plan_of
from metroline.flow.resumption import PlaceIsGone
from metroline.flow.stored_progress import CannotGoOn, read_progress
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.reader import read_topic
from metroline.runs.failures import outline_of
from metroline.tables.dead_letters.commands import Restart
from metroline.tables.format import Unreadable
from metroline.tables.runs import keys
from metroline.tables.runs.records import ENDED_STATES, read_journal, read_run
from metroline.tables.storage.checkpoint import NewerFormat
from metroline.tables.topics import RUNS, TableTopics

PATIENCE_SECONDS = 120.0
_UNKNOWN = "Whether each run can go on is not known: {}. Try `metroline run counts`."


async def look_at_runs(
    config: Config, flows: Mapping[str, Flow], admin: Admin
) -> AsyncIterator[Finding]:
    """Also if no flow is durable, since one may have been."""
    changelog = TableTopics.of(config, RUNS).changelog.name
    try:
        async with asyncio.timeout(PATIENCE_SECONDS) as timeout:
            if changelog not in (await admin.list([changelog])).partitions:
                return
            places = await _unended_runs(admin, changelog)
    except (*BROKER_ERRORS, TimeoutError) as error:
        why = "they take too long to read" if timeout.expired() else describe(error)
        yield Finding("warning", _UNKNOWN.format(why))
    except (NewerFormat, Unreadable):
        yield Finding("warning", _UNKNOWN.format("this release cannot read them"))
    else:
        for text in _warnings(config, flows, places):
            yield Finding("warning", text)


async def _unended_runs(admin: Admin, changelog: str) -> Counter[tuple[str, bytes]]:
    """By their flow and their outline, of which there are few."""
    flows: dict[bytes, str] = {}
    outlines: dict[bytes, bytes] = {}
    names: dict[str, str] = {}
    shared: dict[bytes, bytes] = {}
    async for _, record in read_topic(admin, changelog, is_ours=True):
        kind, id = (record.key or b"")[:1], (record.key or b"")[1:]
        if kind == keys.RUN:
            if record.value and (run := read_run(record.value)).state not in ENDED_STATES:
                flows[id] = names.setdefault(run.flow, run.flow)
            else:
                flows.pop(id, None)
        elif kind == keys.JOURNAL:
            journal = read_journal(record.value) if record.value else None
            if journal and (journal.begun or journal.progress) and journal.reason is None:
                outline = outline_of((), journal).encode()
                outlines[id] = shared.setdefault(outline, outline)
            else:
                outlines.pop(id, None)
    return Counter((flow, outlines.get(id, b"")) for id, flow in flows.items())


def _warnings(
    config: Config, flows: Mapping[str, Flow], places: Counter[tuple[str, bytes]]
) -> Iterator[str]:
    unserved, at_gone_steps = Counter[str](), Counter[tuple[str, str]]()
    for (name, outline), count in places.items():
        if name not in config.all_consumers:
            unserved[name] += count
        elif outline and name in flows and (step := _gone_step(flows[name], outline)):
            at_gone_steps[name, step] += count
    for name, count in sorted(unserved.items()):
        yield (
            f"{name} has {_runs(count)} that would never go on, as no consumer or schedule has "
            "that name any more. Put it back until its runs have ended or are cancelled."
        )
    for (name, step), count in sorted(at_gone_steps.items()):
        yield (
            f"{name} has {_runs(count)} at the step {step}, which this file no longer has in that "
            "place. Each becomes a dead letter when it is next due. Put the step back, or then "
            "use `metroline run resume --from STEP`."
        )


def _gone_step(flow: Flow, outline: bytes) -> str | None:
    try:
        plan_of(flow, outline, Restart())
    except CannotGoOn as refusal:  # For any other cause, it is a dead letter already.
        place = read_progress(outline)
        return place.label_of(place.place) if isinstance(refusal, PlaceIsGone) else None
    return None


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"
