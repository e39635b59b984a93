"""Showing and mending what a schema registry's framing holds."""

from collections.abc import Collection
from contextlib import suppress
from copy import copy
from typing import Protocol

from msgspec import UNSET

from metroline.config.schemas import Subject
from metroline.connectors.registry.registry import DoesNotFit, Registry, as_key, id_of
from metroline.connectors.service.service import Service
from metroline.core.errors import Failure, UndecodableValue
from metroline.flow.decoding import Decoder
from metroline.formats.documents import InvalidJson, write_json
from metroline.formats.number_keys import SIZES, read_number, write_number
from metroline.formats.schemas.codec import BadSchema, UnknownSchema
from metroline.message import Message
from metroline.operations.errors import InvalidInput, Unavailable
from metroline.tables.browse import Bytes

#: The registry as a topic's keys mean it, and as its values do.
Origin = tuple[Registry, Registry]


class ShownRecord(Protocol):
    key: Bytes | None
    value: Bytes | None
    cut: bool


class Showing:
    """For one request, which waits only once for a registry that is down."""

    def __init__(self) -> None:
        self._trouble: dict[Service | None, str] = {}

    async def add(self, registry: Registry, shown: Bytes | None, what: str) -> None:
        if not shown:
            return
        data = bytes(shown)
        if registry.service in self._trouble and id_of(data) not in registry.known:
            shown.undecoded = self._trouble[registry.service]
            return
        try:
            shown.decoded = await registry.read_text(data, what)
        except Failure as failure:
            shown.undecoded = failure.message
            if failure.retryable:
                self._trouble[registry.service] = failure.message

    async def of_flow(self, decoder: Decoder | None, record: ShownRecord) -> None:
        await self.key_of_flow(decoder, record.key)
        if decoder and decoder.values and not record.cut:
            await self.add(decoder.values, record.value, "the value")

    async def key_of_flow(self, decoder: Decoder | None, shown: Bytes | None) -> None:
        _add_number(decoder, shown)
        if decoder and decoder.keys:
            await self.add(decoder.keys, shown, "the key")

    async def if_framed(self, origins: Collection[Origin], record: ShownRecord) -> None:
        """Where the record does not say which flow it came from, and so which schema it means."""
        parts = {"the key": record.key, "the value": None if record.cut else record.value}
        for at, (what, shown) in enumerate(parts.items()):
            if not shown or id_of(bytes(shown)) is None:
                continue
            readings = []
            for registry in {origin[at] for origin in origins}:
                await self.add(registry, reading := copy(shown), what)
                readings.append(reading)
            texts = {one.decoded for one in readings if one.decoded is not UNSET}
            if len(texts) > 1:
                shown.undecoded = "its schema id means different schemas to the flows that park it"
            elif texts:
                shown.decoded = texts.pop()
            elif readings:
                shown.undecoded = readings[0].undecoded


def _add_number(decoder: Decoder | None, shown: Bytes | None) -> None:
    if shown and decoder and decoder.number_format:
        try:
            shown.decoded = read_number(bytes(shown), decoder.number_format)
        except UndecodableValue as failure:
            shown.undecoded = failure.message


def add_known(decoder: Decoder | None, record: ShownRecord, message: Message, most: int) -> None:
    """For a message that a flow has just read, so that there is nothing to wait for."""
    _add_number(decoder, record.key)
    if not (decoder and decoder.origin):
        return
    for registry, shown, data, as_text in (
        (decoder.origin[0], None if decoder.number_format else record.key, message.raw_key, as_key),
        (decoder.origin[1], record.value, message.raw_value, _as_value),
    ):
        if shown and data and (schema := registry.known.get(id_of(data))):
            try:
                shown.decoded = (text := as_text(schema.read(data, "it")))[:most]
                record.cut |= len(text) > most
            except (UndecodableValue, BadSchema) as failure:
                shown.undecoded = failure.message


def _as_value(content: object) -> str:
    return write_json(content).decode()


def mended_number(format: str, new: bytes) -> bytes:
    """From its digits or, as a client that read it in base64 sends it back, from its bytes."""
    try:
        return write_number(new.decode(errors="replace"), format)
    except UndecodableValue as failure:
        if len(new) == SIZES[format] and not (new.isascii() and new.decode().isprintable()):
            return new
        raise InvalidInput(f"edit.key: {failure.message}.") from None


async def mended(
    registry: Registry, topic: str, field: str, old: bytes | None, new: bytes
) -> bytes:
    """By the schema that it was written with or, if that is unknown, by its topic's subject."""
    if id_of(new) is not None:
        return new
    schema, subject, earlier = None, Subject(f"{topic}-{field}"), None
    registry = registry.about(subject.subject)
    try:
        with suppress(UnknownSchema):
            if old and (id := id_of(old)) is not None:
                schema = await registry.by_id(id)
                subject, earlier = Subject(""), schema.branches_of(old)
        schema = schema or await registry.of(subject)
        return schema.write_text(new.decode("utf-8-sig"), f"the {field}", subject, earlier)
    except UnicodeDecodeError:
        raise InvalidInput(f"edit.{field}: It is neither JSON nor a registry's record.") from None
    except Failure as failure:
        is_final = isinstance(failure, DoesNotFit | InvalidJson | UnknownSchema | BadSchema)
        raise (InvalidInput if is_final else Unavailable)(
            f"edit.{field}: {failure.message}."
        ) from None
