"""A case gives and expects JSON, also where a topic has a schema; and text, in any encoding."""

from collections.abc import Sequence
from contextlib import suppress

from metroline.config.flows import FlowSettings
from metroline.config.schemas import Subject
from metroline.connectors.registry.registry import as_key, id_of
from metroline.core.errors import Failure, UndecodableValue
from metroline.formats import charsets
from metroline.formats.documents import write_json
from metroline.formats.number_keys import SIZES, read_number, write_number
from metroline.kafka.records import Record
from metroline.message import as_bytes
from metroline.testing.model import Send
from metroline.testing.simulator import Simulator


async def content_of(
    simulator: Simulator, home: str, send: Send
) -> tuple[bytes | None, bytes | None]:
    """Its key and value. Raises a Failure."""
    flows = [flow for _, flow in simulator.config.flows() if flow.topic == send.topic]
    key, value = as_bytes(send.key), send.raw_value
    has_key = any(flow.key_format == "registry" for flow in flows)
    has_value = any(flow.format == "registry" for flow in flows)
    if value and not (has_value or send.schema_):
        value = _in_their_encoding(simulator, flows, send.value or value.decode()) or value
    for format in sorted(SIZES.keys() & {flow.key_format for flow in flows})[:1]:
        if send.key is not None and not send.key_schema:
            key = write_number(send.key, format)
            simulator.texts[key] = send.key
    if not (registry := simulator.resources.registries.get(home)):
        return key, value
    if send.key is not None and (send.key_schema or has_key):
        subject = send.key_schema or Subject(f"{send.topic}-key")
        key = (await registry.of(subject)).write_text(send.key, "the key", subject)
    if value is not None and (send.schema_ or (has_value and send.value is None)):
        subject = send.schema_ or Subject(f"{send.topic}-value")
        value = (await registry.of(subject)).write_text(value.decode(), "the value", subject)
    return key, value


def _in_their_encoding(
    simulator: Simulator, flows: Sequence[FlowSettings], text: str
) -> bytes | None:
    for flow in flows:
        if "encoding" in flow.model_fields_set:
            try:
                data = text.encode(flow.encoding)
            except UnicodeEncodeError as error:
                lacks = f"which has no {text[error.start]}"
                raise Failure(f"{flow.topic} is read as {flow.encoding}, {lacks}") from None
            simulator.texts[data] = text
            return data
    return None


def text_of(simulator: Simulator, data: bytes | None) -> str | None:
    return None if data is None else simulator.texts.get(data) or charsets.decode(data)


def _as_digits(simulator: Simulator, key: bytes | None) -> bytes | None:
    """A topic does not say how its keys are written, so this goes by the flows that write them."""
    read = (flow.key_format for _, flow in simulator.config.flows())
    written = (one.key_formats for one in simulator.resources.clusters.values())
    for format in SIZES.keys() & set[str](read).union(*written):
        if key and len(key) == SIZES[format]:
            digits, text = read_number(key, format), key.decode(errors="replace")
            if simulator.texts.get(key) == digits or "\ufffd" in text or not text.isprintable():
                return digits.encode()
    return None


def decoded(simulator: Simulator, record: Record) -> Record:
    key, value = _as_digits(simulator, record.key) or record.key, record.value
    for registry in simulator.resources.registries.values():
        with suppress(UndecodableValue):  # Its bytes are shown.
            if key and (schema := registry.known.get(id_of(key))):
                key = as_key(schema.read(key, "it")).encode()
            if value and (schema := registry.known.get(id_of(value))):
                value = write_json(schema.read(value, "it"))
    return record._replace(key=key, value=value)
