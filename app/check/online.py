"""The checks of brokers and topics. They change nothing."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from metroline.check.cluster import look_at_cluster
from metroline.check.letters import look_at_letters
from metroline.check.retries import retry_warnings
from metroline.check.runs import look_at_runs
from metroline.check.topic_fit import fit_warnings
from metroline.cluster.offset_backup import backed_up
from metroline.config.flows import FlowSettings
from metroline.config.model import Config
from metroline.core import clock
from metroline.core.errors import CommandFailed
from metroline.core.findings import Finding
from metroline.flow.flow import Flow
from metroline.kafka.admin.admin import Admin, reach
from metroline.kafka.admin.create_topics import would_refuse
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.tables.topics import control_topic
from metroline.topology.inventory import Inventory
from metroline.topology.retention import risks
from metroline.topology.topology import Topology


async def look_outside(config: Config, flows: Mapping[str, Flow]) -> list[Finding]:
    async def collect(findings: AsyncIterator[Finding]) -> list[Finding]:
        return [finding async for finding in findings]

    inventories = Topology(config, flows).inventories
    looks = [_connection(config, flows, name, one) for name, one in inventories.items()]
    return [one for part in await asyncio.gather(*map(collect, looks)) for one in part]


async def _connection(
    config: Config, flows: Mapping[str, Flow], name: str, inventory: Inventory
) -> AsyncIterator[Finding]:
    try:
        async with reach(name, config.brokers[name]) as admin:
            yield Finding("ok", f"{name} answers.")
            async for finding in _topics(config, name, inventory, admin):
                yield finding
            async for risk in risks(name, inventory, admin):
                yield Finding("problem" if risk.is_ours else "warning", risk.text)
            async for finding in look_at_cluster(config, name, inventory, admin):
                yield finding
            for path, flow in config.flows():
                if config.broker_of(flow) == name:
                    async for finding in _flow(config, str(path[-1]), flow, admin):
                        yield finding
            async for text in retry_warnings(config, name, admin):
                yield Finding("warning", text)
            async for finding in look_at_letters(config, name, admin):
                yield finding
            if name == config.tables_broker:
                async for finding in look_at_runs(config, flows, admin):
                    yield finding
    except CommandFailed as failure:
        yield Finding("problem", str(failure))


async def _topics(
    config: Config, name: str, inventory: Inventory, admin: Admin
) -> AsyncIterator[Finding]:
    listing = await admin.list(inventory.topics)
    settings, creates = await admin.settings(listing.partitions), admin.broker.create_topics
    refusals = await would_refuse(admin, inventory.topics.values(), listing, counts_acls=creates)
    to_be_created = 0
    for topic, spec in inventory.topics.items():
        about = f"{topic} on {name} ({'; '.join(inventory.purposes(topic))})"
        if topic in listing.partitions:
            cleanup = settings.get(topic, {}).get("cleanup.policy")
            trouble = spec.misfit(listing.partitions, cleanup, admin.broker)
        elif topic in listing.denied:
            trouble = "an ACL denies it. `metroline topics` lists the rights needed."
        elif topic in refusals:
            trouble = f"it does not exist, and the cluster would not create it: {refusals[topic]}."
        elif faults := spec.faults_of_retention(spec.settings_on(admin.broker), admin.broker):
            trouble = f"{'; '.join(faults.values())}. Change `topic-settings` before it is created."
        elif creates:
            trouble, to_be_created = None, to_be_created + 1
        else:
            trouble = "it does not exist. Run `metroline topics --create`."
        if trouble:
            # Flows can run without the control topic, but not with one that loses their pauses.
            is_misfit = topic == control_topic(config).name and topic in listing.partitions
            is_optional = inventory.is_optional(topic) and not is_misfit
            yield Finding("warning" if is_optional else "problem", f"{about}: {trouble}")
    kept = (topic for topic in listing.partitions if inventory.topics[topic].cleanup)
    if hidden := sorted(topic for topic in kept if topic not in settings):
        text = f"{len(hidden)} topics on {name} hide their settings, such as {hidden[0]}"
        yield Finding("warning", f"{text}, so their retention is unknown. Grant DescribeConfigs.")
    if to_be_created:
        yield Finding("ok", f"The worker will create {to_be_created} topics on {name}.")
    for text in fit_warnings(name, admin.broker, inventory.topics, listing, settings):
        yield Finding("warning", text)


async def _flow(
    config: Config, name: str, flow: FlowSettings, admin: Admin
) -> AsyncIterator[Finding]:
    group = config.group_of(flow)
    try:
        progress = (await admin.progress(group, [flow.topic])).values()
        lag = sum(one.lag for one in progress)
        if schedule := config.schedules.get(name):
            first = schedule.due_after(int(clock.time() * 1000))
            times = (schedule.local(at).isoformat(" ") for at in (first, schedule.due_after(first)))
            text = f"{name} ({schedule.rule}) is next due at {', and then at '.join(times)}."
            yield Finding("ok", text)
            return
        if any(one.committed is not None for one in progress):
            start = f"from the offsets of the group {group}, which are {lag:,} behind"
        elif await backed_up(admin, config, group, flow.topic):
            start = f"from the backup of its expired offsets on {control_topic(config).name}"
        elif config.offset_reset_of(flow) == "earliest":
            start = f"from its start, as the group {group} is new there: {lag:,} records"
        else:
            start = f"from its end, as the group {group} is new there: it skips {lag:,} records"
        yield Finding("ok", f"{name} reads {flow.topic} {start}.")
    except BROKER_ERRORS as error:
        yield Finding(
            "problem",
            f"The offsets of {name}, in the group {group}, cannot be read: {describe(error)}.",
        )
