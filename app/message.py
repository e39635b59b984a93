"""The message that a flow works on."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import UNSET, UnsetType

from metroline.core import clock
from metroline.core.errors import UndecodableValue
from metroline.core.limits import DEFAULT_LIMITS, Limits
from metroline.core.secret_references import NO_SECRETS, SecretReferences
from metroline.formats import charsets
from metroline.formats.documents import (
    InvalidJson,
    InvalidXml,
    NoMatch,
    Xml,
    about_path,
    read_json,
    read_short_json,
    write_json,
)
from metroline.formats.json_outline import Fields, Outline
from metroline.formats.parse_cache import is_parsed, parsed, read_once

Headers = Sequence[tuple[str, bytes | None]]

Render = Callable[["Message"], str | None]

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class EscapedBytes(str):
    """The text of a key or a header that is not UTF-8. Written back, it is the same bytes again."""

    data: bytes


def as_text(data: bytes | None) -> str | None:
    """Read a key or a header. Bytes that are not UTF-8 become `\\xNN`, and so stay distinct."""
    return None if data is None else data.decode(errors="backslashreplace")


def as_bytes(data: str | bytes | None) -> bytes | None:
    if data is None or isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.data if type(data) is EscapedBytes else data.encode(errors="backslashreplace")
    raise TypeError(f"a key, value or attribute is text, bytes or None, not {type(data).__name__}")


def size_of(
    key: bytes | None, value: bytes | None, headers: Sequence[tuple[str | bytes, bytes | None]]
) -> int:
    """What limits count: all of a record, unpacked."""
    size = len(key or b"") + len(value or b"")
    return size + sum(len(name) + len(data or b"") for name, data in headers) if headers else size


def _without_mark(data: bytes | None) -> str | None:
    if data is None:
        return None
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        text = EscapedBytes(data.decode(errors="backslashreplace"))
        text.data = data
        return text


def framing_of(message: "Message") -> str:
    """More words for why a value cannot be read, if it starts with a zero and a schema's id."""
    value = message.raw_value or b""
    if message.decoded is not UNSET:
        return ""
    if len(value) < 5 or value[:2] != b"\0\0" or b"\0" in "a".encode(message.encoding):
        return ""
    return (
        f". It starts like a schema registry's record (Avro, Protobuf or JSON Schema, schema id "
        f"{int.from_bytes(value[1:5])}). Set `format: registry` on {message.flow or 'its flow'}"
    )


def json_with(message: "Message", fields: Fields) -> Any:
    """For a large value: its `json`, which may lack all but these fields."""
    is_plain = message.encoding == "utf-8" and message.decoded is UNSET
    if is_plain and not is_parsed(message, "json"):
        with suppress(InvalidJson):  # Then `json` either reads it after all, or says why not.
            return message._outline.pick(fields)
    return message.json


def xml_of(message: "Message") -> Xml:
    return message._xml


def xml_source_of(message: "Message") -> str | bytes | None:
    """Text if its encoding is known. Otherwise bytes, which are read as they declare."""
    is_known = message.encoding_is_set or message.encoding != "utf-8"
    return message._text() if is_known else message.raw_value


def headers_with(message: "Message", added: Sequence[tuple[str, Render]]) -> Headers:
    """Its headers, with these in the place of any that have their names. A None sets nothing."""
    headers: Any = []
    for name, render in added:
        if (text := render(message)) is not None:
            headers.append((name, text.encode("utf-8", "backslashreplace")))
    if message.headers:
        names = dict(headers)
        headers[:0] = [header for header in message.headers if header[0] not in names]
    return headers  # type: ignore[no-any-return]


def with_headers(message: "Message", headers: Headers) -> "Message":
    copy = msgspec.structs.replace(message, headers=headers)
    copy.__dict__.update(message.__dict__)  # What has been read of the value.
    copy.__dict__.pop("attributes", None)
    return copy


def errors_of(message: "Message") -> tuple["Error", ...]:
    """Of all the `catch` steps that it is in, outermost first."""
    return (*message.outer_errors, message.error) if message.error else ()


def with_errors(message: "Message", errors: Sequence["Error"]) -> "Message":
    error = errors[-1] if errors else None
    return msgspec.structs.replace(message, error=error, outer_errors=tuple(errors[:-1]))


class Part(msgspec.Struct, frozen=True):
    """Where a message stands among those that a `split` has made."""

    #: Counts from 0.
    index: int
    count: int
    #: The end of its id. Other systems store it, so it must be the same in every release.
    suffix: str


class Error(NamedTuple):
    """Why the flow failed, as its `catch` and `on-failure` steps see it."""

    type: str
    message: str
    step: str


class Message(msgspec.Struct, frozen=True, dict=True):
    """A Kafka record on its way through a flow. On a retry, its place is the first delivery's.

    It never changes: `replace` makes the message for the next step. To test a function of your
    own, write `Message().replace(key="7", json={"id": 7})`.
    """

    raw_key: bytes | None = None
    raw_value: bytes | None = None
    #: In order, with repeats, and without the retry and exception headers.
    headers: Headers = ()
    topic: str = ""
    partition: int = 0
    offset: int = 0
    #: Milliseconds since 1970.
    timestamp: int = 0
    #: The name of the consumer or trigger.
    flow: str = ""
    encoding: str = "utf-8"
    #: Counts from 1.
    attempt: int = 1
    xml_namespaces: Mapping[str, str] = _NOTHING
    #: What earlier steps have saved.
    vars: Mapping[str, Any] = _NOTHING
    #: True for the run that `trigger-on-start` makes.
    on_start: bool = False
    #: Set only in the steps of `catch` and `on-failure`.
    error: Error | None = None
    #: If so, even an `encoding` of UTF-8 overrules what XML declares.
    encoding_is_set: bool = False
    #: The end of the id of a message that an operator has sent again as new.
    renewal: str = ""
    #: What `json` and `key` are with `format: registry` and `key-format: registry`. For a
    #: large value it is a function that decodes it, so that the message does not hold the result.
    decoded: Any = UNSET
    decoded_key: str | None = None
    #: Set only in the steps of a `split`.
    part: Part | None = None
    #: For `now`, if that is not the real time.
    clock: Callable[[], int] | None = None
    #: For each run of a template or an XPath.
    limits: Limits = DEFAULT_LIMITS
    #: True during a Python step, whose changes to a large `json` must not vanish from the cache.
    keeps_parsed: bool = False
    #: For steps that it knew by another key before its flow was changed: that key, by today's.
    step_keys: Mapping[str, str] = _NOTHING
    #: In a `catch` inside another: the errors that `error` hides for now, outermost first.
    outer_errors: tuple[Error, ...] = ()
    #: Those of its flow's configuration, which are never stored with it.
    secrets: SecretReferences = NO_SECRETS
    #: The id in its record's header, and the one that its steps go by. See `flow/message_id.py`.
    carried_id: str = ""
    given_id: str = ""

    @property
    def id(self) -> str:
        """The same for every delivery of this message."""
        if not self.given_id:
            return self.record_id
        return self.given_id + self.renewal + (self.part.suffix if self.part else "")

    @property
    def record_id(self) -> str:
        """By its record's place. It holds nothing of the payload, so logs name it by this."""
        whole = f"{self.topic}/{self.partition}/{self.offset}/{self.timestamp}{self.renewal}"
        return whole + self.part.suffix if self.part else whole

    @property
    def now(self) -> int:
        """Milliseconds since 1970. In `metroline test`, by the case's clock."""
        return self.clock() if self.clock else clock.time_ns() // 1_000_000

    @property
    def size(self) -> int:
        """The bytes of its key, value and headers."""
        return size_of(self.raw_key, self.raw_value, self.headers)

    @property
    def key(self) -> str | None:
        """The key as text."""
        return _without_mark(self.raw_key) if self.decoded_key is None else self.decoded_key

    @read_once
    def value(self) -> str | None:
        """The value as text, without a byte order mark."""
        return self._text()

    def _text(self) -> str | None:
        if self.raw_value is None:
            return None
        if self.decoded is not UNSET:
            return write_json(self.json).decode()
        try:
            return charsets.read(self.raw_value, self.encoding)
        except UnicodeDecodeError as error:
            fix = f". If its producer uses another encoding, set `encoding` on {self.flow}"
            raise UndecodableValue(
                f"the value is not {self.encoding} text: byte 0x{error.object[error.start]:02X} at "
                f"position {error.start}{framing_of(self) or fix}"
            ) from None

    @parsed
    def json(self) -> Any:
        """The value as JSON. Numbers keep every digit when they are written out."""
        if self.decoded is not UNSET:
            return self.decoded() if callable(self.decoded) else self.decoded
        if self.encoding == "utf-8" and (content := read_short_json(self.raw_value)) is not None:
            return content
        try:
            return read_json(self._text())
        except InvalidJson as failure:
            failure.add_advice(framing_of(self))
            raise

    @parsed
    def _outline(self) -> Outline:
        return Outline(self.raw_value or b"")

    def xml(self, path: str, default: Any = UNSET, *, all: bool = False) -> Any:
        """The text of an XPath's first match in the value or, with `all`, a list of each."""
        found = self._xml.find(path, may_miss=default is not UNSET)
        if all or found:
            return found if all else found[0]
        if default is UNSET:
            raise about_path(NoMatch, path, "has no match")
        return default

    @parsed
    def _xml(self) -> Xml:
        content = xml_source_of(self)
        try:
            return Xml(content, self.xml_namespaces, self.limits)
        except (InvalidXml, UndecodableValue) as failure:
            failure.add_advice(framing_of(self))
            raise

    @read_once
    def attributes(self) -> dict[str, str | None]:
        """The headers as text. Of repeated headers the last counts."""
        return {name: _without_mark(value) for name, value in self.headers}

    def replace(
        self,
        *,
        key: str | bytes | UnsetType | None = UNSET,
        value: str | bytes | UnsetType | None = UNSET,
        json: Any = UNSET,
        attributes: Mapping[str, str | bytes | None] = _NOTHING,
        vars: Mapping[str, Any] = _NOTHING,
        headers: Headers | None = None,
    ) -> Self:
        """A copy with these changes. `attributes` and `vars` are added to those that it has."""
        changes: dict[str, Any] = {}
        if key is not UNSET:
            changes["raw_key"], changes["decoded_key"] = as_bytes(key), None
        if json is not UNSET:
            changes |= {"raw_value": write_json(json), "encoding": "utf-8"}
        elif isinstance(value, str):
            encoding = charsets.encoding_for(value)
            changes |= {"raw_value": charsets.write(value, encoding), "encoding": encoding}
        elif not isinstance(value, UnsetType):
            changes["raw_value"] = as_bytes(value)
        if "raw_value" in changes:
            changes["decoded"] = UNSET
        if attributes or headers is not None:
            kept = [
                h for h in (self.headers if headers is None else headers) if h[0] not in attributes
            ]
            added = [(name, as_bytes(text)) for name, text in attributes.items()]
            changes["headers"] = kept + added
        if vars:
            changes["vars"] = {**self.vars, **vars}
        copy = msgspec.structs.replace(self, **changes)
        if "raw_value" not in changes:
            copy.__dict__.update(self.__dict__)
            copy.__dict__.pop("attributes", None)
        return copy

    def __repr__(self) -> str:
        return f"<Message {self.record_id}>"  # No payload, wherever this is printed.
