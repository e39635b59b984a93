"""`send --source`: what a source would write, with no server and no login."""

import asyncio
from collections import Counter
from pathlib import Path

import click

from metroline.config.model import Config
from metroline.config.project import WITHOUT_LOGINS, Project
from metroline.core.errors import CommandFailed, Failure, UsageError
from metroline.core.suggestions import suggest
from metroline.kafka.admin.admin import reach
from metroline.kafka.producer import Producer
from metroline.local.running import overrides_for
from metroline.sources.build import source_named
from metroline.sources.source import Arrival, Records


def play(
    config_file: Path | None,
    source: str,
    contents: list[bytes],
    name: str | None,
    headers: dict[str, str],
) -> None:
    unneeded = {at: new for at, new in WITHOUT_LOGINS.items() if at[0] in ("servers", "sources")}
    project = Project.load(config_file, {**unneeded, **overrides_for(config_file)})
    config = project.config
    if source not in config.sources:
        raise UsageError(f"There is no source {source}. {suggest(source, config.sources)}")
    played = source_named(project, source)
    try:
        records = [one for it in contents for one in played.play(Arrival(it, name, headers))]
        asyncio.run(_write(config, config.broker_of(played.settings), records))
    except Failure as failure:
        raise CommandFailed(f"{source} cannot take that: {failure.message}.") from None
    for topic, count in (Counter(topic for topic, _ in records) or {played.settings.to: 0}).items():
        click.echo(f"Sent {count:,} to {topic}.")


async def _write(config: Config, connection: str, records: Records) -> None:
    producer = Producer(connection, broker := config.brokers[connection])
    try:
        async with reach(connection, broker):
            await asyncio.gather(*(producer.send(*one) for one in records))
    finally:
        await producer.close()
