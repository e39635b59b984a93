import codecs
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from metroline.cli.connection import broker_option, connection_for, registry_for
from metroline.cli.options import config_option
from metroline.core.errors import CommandFailed, Failure, UsageError
from metroline.core.printable import printable

if TYPE_CHECKING:
    from metroline.config.brokers import Broker

MOST_BYTES = 8 << 20


@click.command()
@click.argument("topic")
@click.argument("values", nargs=-1)
@config_option
@broker_option
@click.option(
    "-k", "--key", help="The key of each record, as text or as the number that its flow reads."
)
@click.option(
    "-H", "--header", "headers", multiple=True, metavar="NAME=VALUE", help="May be repeated."
)
@click.option("--file", type=click.File("rb"), help="Send this file as one value, byte for byte.")
@click.option("--null", is_flag=True, help="Send a null value.")
@click.option("--schema", metavar="SUBJECT", help="Write each value, given as JSON, by its schema.")
@click.option("--key-schema", metavar="SUBJECT", help="Likewise for the key.")
@click.option(
    "--source", is_flag=True, help="TOPIC names a source. Write what it would make of each value."
)
@click.option("--name", help="With --source: the name of the file, the MQTT topic or the node.")
def send(
    topic: str,
    values: tuple[str, ...],
    config_file: Path | None,
    broker: str | None,
    key: str | None,
    headers: tuple[str, ...],
    file: IO[bytes] | None,
    null: bool,
    schema: str | None,
    key_schema: str | None,
    source: bool,
    name: str | None,
) -> None:
    """Put records on a topic: the VALUES, or each line of standard input."""
    import asyncio

    from metroline.formats.number_keys import write_number
    from metroline.kafka.admin.admin import reach
    from metroline.kafka.producer import NotWritten, Producer
    from metroline.kafka.records import Outgoing

    if not all("=" in header for header in headers):
        raise click.UsageError("A header is written NAME=VALUE.")
    pairs = [(name, os.fsencode(text)) for name, _, text in (h.partition("=") for h in headers)]
    given: list[bytes | None] = [*map(os.fsencode, values), *[None] * null]
    given += [_bounded(file.read(MOST_BYTES + 1))] if file else []
    if source:
        from metroline.cli.play import play

        name = name or (Path(str(file.name)).name if file else None)
        sent_headers = {header: os.fsdecode(text) for header, text in pairs}
        contents = given or [line for lines in _lines() for line in lines]
        play(config_file, topic, [one or b"" for one in contents], name, sent_headers)
        return
    name, settings, number_format = connection_for(config_file, broker, topic)
    raw_key, sent = None if key is None else os.fsencode(key), 0

    if key is not None and number_format and not key_schema:
        try:
            raw_key = write_number(key, number_format)
        except Failure as failure:
            raise UsageError(f"Nothing is sent: {failure.message}.") from None
    frame = asyncio.run(_framer(name, settings, schema, "the value"))
    raw_key = asyncio.run(_framer(name, settings, key_schema, "the key"))(raw_key)

    async def write(batch: list[bytes | None]) -> None:
        try:
            batch = list(map(frame, batch))
        except CommandFailed as refusal:
            raise CommandFailed(f"{refusal} {sent:,} were sent before.") from None
        await asyncio.gather(*(producer.send(topic, Outgoing(raw_key, v, pairs)) for v in batch))

    async def connect() -> None:
        async with reach(name, settings):
            pass  # It says why a cluster cannot be reached, which a producer cannot.

    producer = Producer(name, settings)
    with asyncio.Runner() as runner:
        runner.run(connect())
        try:
            for batch in [given] if given else _lines():
                runner.run(write(batch))
                sent += len(batch)
        except NotWritten as refusal:
            done = f"Sent at least {sent:,}, but" if sent else "The command"
            raise CommandFailed(f"{done} {refusal}.") from None
        finally:
            runner.run(producer.close())
    click.echo(f"Sent {sent:,} to {topic}.")


async def _framer(
    name: str, broker: "Broker", subject: str | None, what: str
) -> Callable[[bytes | None], bytes | None]:
    from metroline.config.schemas import Subject

    if not subject:
        return lambda data: data
    async with registry_for(name, broker) as registry:
        if not registry:
            raise UsageError(f"A schema needs a registry. Add `schema-registry` to brokers.{name}.")
        try:
            schema = await registry.of(Subject(subject))
        except Failure as failure:
            raise CommandFailed(f"Nothing is sent: {failure.message}.") from None

    def frame(data: bytes | None) -> bytes | None:
        try:
            if data is None:
                return None
            return schema.write_text(data.decode("utf-8-sig"), what, Subject(subject))
        except (Failure, UnicodeDecodeError) as error:
            cause = error.message if isinstance(error, Failure) else f"{what} is not UTF-8"
            raise CommandFailed(printable(f"{cause[0].upper()}{cause[1:]}.")) from None

    return frame


def _lines() -> Iterator[list[bytes | None]]:
    """As many as have arrived, without blank ones."""
    rest = b""
    while True:
        piece = os.read(sys.stdin.fileno(), 64 << 10)
        *lines, rest = (rest + (piece or b"\n")).split(b"\n")
        _bounded(rest)
        cleaned = (line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\r") for line in lines)
        yield [line for line in cleaned if line.strip()]
        if not piece:
            return


def _bounded(value: bytes) -> bytes:
    if len(value) > MOST_BYTES:
        raise UsageError(f"A value may be up to {MOST_BYTES >> 20} MB.")
    return value
