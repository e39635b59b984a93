"""The request to Kafka's administrators: in words, as commands, or carried out."""

import asyncio
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from metroline.config.brokers import Broker
from metroline.config.model import Config
from metroline.core.errors import CommandFailed
from metroline.kafka.admin.admin import reach
from metroline.kafka.admin.create_topics import create_missing
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.topology.inventory import Inventory


def as_data(broker: Broker, inventory: Inventory) -> dict[str, Any]:
    topics = [
        {
            "name": name,
            "uses": inventory.purposes(name),
            "partitions": spec.partitions,
            "partitions-as": spec.like if spec.is_alike else None,
            "settings": spec.settings_on(broker),
        }
        for name, spec in inventory.topics.items()
    ]
    return {
        "topics": topics,
        "groups": sorted(inventory.groups),
        "transactional-ids": inventory.transactional_ids,
        "acls": [acl._asdict() for acl in inventory.acls],
    }


def in_words(name: str, broker: Broker, inventory: Inventory) -> Iterator[str]:
    """The words are comments, so that the whole is a shell script."""
    servers = ",".join(broker.servers)
    yield f"# The connection {name} ({servers}) needs:"
    yield "#"
    width = max(map(len, inventory.uses), default=0)
    for kind, resource, operations, _ in inventory.acls:
        if kind == "topic":
            uses, spec = "; ".join(inventory.purposes(resource)), inventory.topics.get(resource)
            if spec and spec.partitions:
                uses += f"; exactly {spec.partitions} partition{'s' * (spec.partitions > 1)}"
            elif spec and spec.is_alike:
                uses += f"; exactly as many partitions as {spec.like}"
            yield f"#   topic {resource:{width}}  {', '.join(operations)}  ({uses})"
        elif kind == "group":
            yield f"#   group {resource:{width}}  {', '.join(operations)}"
    for prefix in dict.fromkeys(one.rpartition("-")[0] for one in inventory.transactional_ids):
        ids = [one for one in inventory.transactional_ids if one.startswith(prefix)]
        yield f"#   transactional ids {' to '.join(dict.fromkeys([ids[0], ids[-1]]))}  Write"
    for prefix in inventory.id_prefixes:
        yield f"#   transactional ids that start with {prefix}  Write"
    yield "#"
    yield "# A topic whose name comes from a template needs Write too."
    yield "# Retry topics and the DLT must take records 10 KB larger than their source's."
    yield "# With Kafka's own tools (add --command-config FILE if they must log in):"
    yield ""
    address = ["--bootstrap-server", servers]
    for spec in inventory.topics.values():
        tool = ["kafka-topics.sh", *address]
        command = shlex.join([*tool, "--create", "--if-not-exists", *_options(spec, broker)])
        if spec.is_alike and spec.like:
            describe = shlex.join([*tool, "--describe", "--topic", spec.like])
            command += f" --partitions $({describe} | grep -c 'Partition: ')"
        yield command
    yield from _grants(address, broker, inventory)
    yield ""


def _options(spec: TopicSpec, broker: Broker) -> Iterator[str]:
    yield from ("--topic", spec.name)
    if spec.partitions:
        yield from ("--partitions", str(spec.partitions))
    if spec.replicas:
        yield from ("--replication-factor", str(spec.replicas))
    for setting, value in spec.settings_on(broker).items():
        yield from ("--config", f"{setting}={value}")


def _grants(address: list[str], broker: Broker, inventory: Inventory) -> Iterator[str]:
    user = broker.security.user
    alike: dict[tuple[str, tuple[str, ...], str], list[str]] = defaultdict(list)
    for kind, name, operations, pattern in inventory.acls:
        resource = ["--cluster"] if kind == "cluster" else [f"--{kind}", name]
        alike[kind, operations, pattern] += resource
    for (_, operations, how), resources in alike.items():
        resources += ["--resource-pattern-type", how] if how != "literal" else []
        allowed = [word for operation in operations for word in ("--operation", operation)]
        principal = ["--allow-principal", f"User:{user}"]
        yield shlex.join(["kafka-acls.sh", *address, "--add", *principal, *allowed, *resources])


def create_topics(config: Config, inventories: Mapping[str, Inventory]) -> dict[str, list[str]]:
    """Return what was created on each connection."""
    problems: list[str] = []

    async def create(name: str) -> list[str]:
        wanted = inventories[name].topics
        async with reach(name, config.brokers[name]) as admin:
            listing = await admin.list(wanted)
            missing = [topic for topic in wanted if topic not in listing.partitions]
            refusals = await create_missing(admin, wanted.values(), listing)
        refusals |= dict.fromkeys(listing.denied, "an ACL denies it")
        problems.extend(
            f"Cannot create {topic} on {name}: {why}." for topic, why in refusals.items()
        )
        return [topic for topic in missing if topic not in refusals]

    created = {name: asyncio.run(create(name)) for name in inventories}
    if problems:
        raise CommandFailed(
            "\n".join(
                [*problems, "Hand the output of `metroline topics` to Kafka's administrators."]
            )
        )
    return created
