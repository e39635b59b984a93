"""Which cluster `send` and `tail` mean."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from metroline.core.errors import UsageError

if TYPE_CHECKING:
    from metroline.config.brokers import Broker
    from metroline.connectors.registry.registry import Registry

broker_option = click.option(
    "--broker", metavar="NAME", help="The connection, if there are several."
)


def connection_for(
    config_file: Path | None, name: str | None, topic: str
) -> "tuple[str, Broker, str | None]":
    """With the `key-format` of the topic's flows, if that is `long` or `int`."""
    from metroline.config.project import Project
    from metroline.config.rules import unknown_broker
    from metroline.config.values import topic_name
    from metroline.formats.number_keys import SIZES
    from metroline.local.running import overrides_for

    try:
        topic_name(topic)
    except ValueError as error:
        raise UsageError(f"TOPIC {error}") from None
    config = Project.load(config_file, overrides_for(config_file)).config
    flows = [f for _, f in config.flows() if topic in (f.topic, *f.failure_topics(config))]
    homes = set(map(config.broker_of, flows))
    name = name or (homes.pop() if len(homes) == 1 else None)
    if not (found := config.find_broker(name)):
        raise UsageError(f"--broker {unknown_broker(config, name)}")
    formats = (one.key_format for one in flows if config.broker_of(one) == found)
    return found, config.brokers[found], next((one for one in formats if one in SIZES), None)


@asynccontextmanager
async def registry_for(name: str, broker: "Broker") -> "AsyncIterator[Registry | None]":
    from metroline.connectors.registry.registry import Registry
    from metroline.http import Http

    http = Http()
    try:
        yield Registry(name, broker.schema_registry, http) if broker.schema_registry else None
    finally:
        await http.close()
