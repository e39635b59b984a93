import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from metroline.cli.connection import broker_option, connection_for, registry_for
from metroline.cli.options import config_option, json_option
from metroline.cli.output import show_line, text_of

if TYPE_CHECKING:
    from metroline.connectors.registry.registry import Registry
    from metroline.kafka.records import Record, TopicPartition


@click.command()
@click.argument("topic")
@config_option
@broker_option
@json_option
@click.option(
    "--last", type=click.IntRange(0), default=20, help="Begin this many offsets back. Default: 20."
)
@click.option("--from-start", is_flag=True, help="Begin at the earliest record.")
@click.option("--exit", "then_exit", is_flag=True, help="End at the end of the topic.")
def tail(
    topic: str,
    config_file: Path | None,
    broker: str | None,
    as_json: bool,
    last: int,
    from_start: bool,
    then_exit: bool,
) -> None:
    """Watch a topic's committed records. It joins no group."""
    import asyncio

    from metroline.connectors.registry.registry import id_of
    from metroline.formats.number_keys import SIZES, read_number
    from metroline.kafka.admin.admin import reach
    from metroline.kafka.reader import read_topic

    name, settings, number_format = connection_for(config_file, broker, topic)

    async def watch() -> None:
        async with reach(name, settings) as admin, registry_for(name, settings) as registry:
            records = read_topic(
                admin, topic, last=None if from_start else last, follow=not then_exit
            )
            async for tp, record in records:
                shown = _as_data(tp, record)
                key = record.key
                if key and number_format and len(key) == SIZES[number_format]:
                    shown["key"]["decoded"], key = read_number(key, number_format), None
                for part, data in (("key", key), ("value", record.value)):
                    if registry and data and id_of(data) is not None:
                        its = registry.about(f"{_first_topic(record) or topic}-{part}")
                        shown[part] |= await _decoded(its, part, data)
                click.echo(json.dumps(shown)) if as_json else _show(shown)

    with suppress(KeyboardInterrupt):
        asyncio.run(watch())


def _first_topic(record: "Record") -> str | None:
    """A retry or a dead letter has the schema id that it had on its source."""
    from metroline.kafka.retry_headers import TOPIC

    first = next((value for name, value in record.headers if name == TOPIC), None)
    return first.decode(errors="replace") if first else None


async def _decoded(registry: "Registry", part: str, data: bytes) -> dict[str, str]:
    from metroline.core.errors import Failure

    try:
        return {"decoded": await registry.read_text(data, f"the {part}")}
    except Failure as failure:
        return {"undecoded": failure.message}


def _as_data(topic_partition: "TopicPartition", record: "Record") -> Any:
    import msgspec

    from metroline.flow.progress_words import progress_in_words
    from metroline.kafka.records import not_unpacked
    from metroline.kafka.retry_headers import PROGRESS, readable
    from metroline.tables.browse import Bytes, as_time

    headers = []
    for name, value in record.headers:
        shown = progress_in_words(value).encode() if name == PROGRESS else value
        header: dict[str, Any] = {"name": name, "value": Bytes.of(shown)}
        if (meaning := readable(name, value)) is not None:
            header["time" if isinstance(meaning, datetime) else "number"] = meaning
        headers.append(header)
    content: dict[str, Any] = {
        "key": Bytes.of(record.key),
        "value": Bytes.of(record.value),
        "headers": headers,
    }
    where = {
        **topic_partition._asdict(),
        "offset": record.offset,
        "timestamp": as_time(record.timestamp),
    }
    if not_unpacked(record.headers):
        content |= {"headers": [], "unread": "its batch is damaged, or over max-batch"}
    return msgspec.to_builtins(where | content)


def _show(record: Any) -> None:
    key = f"  key {text_of(record['key'])}" if record["key"] else ""
    show_line(
        f"{record['timestamp'][:19]}Z  {record['partition']}/{record['offset']}{key}", dim=True
    )
    if cause := record.get("unread"):
        show_line(f"  It cannot be read: {cause}.", fg="yellow")
        return
    for header in record["headers"]:
        meaning = header.get("time", header.get("number", text_of(header["value"])))
        show_line(f"  {header['name']}: {meaning}", dim=True)
    show_line(f"  {text_of(record['value'])}")
