"""A record's framing, which is a zero and four bytes of a schema's id; and the compiled schemas."""

import asyncio
import contextvars
import copy
import hashlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from metroline.config.schemas import RegistrySettings, Subject, registry_name
from metroline.connectors.registry.files import Files
from metroline.connectors.registry.server import Server
from metroline.core import clock, logs
from metroline.core.errors import Failure, UndecodableValue
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.formats.documents import InvalidJson, is_json, read_json, write_json
from metroline.formats.schemas.codec import (
    BadSchema,
    Branches,
    Codec,
    Damaged,
    Misfit,
    SchemaSource,
    TooManyTries,
    UnknownSchema,
)
from metroline.http import Caller

_rarely = logs.Rarely(logging.getLogger(__name__))

MOST_SCHEMAS = 1000
#: How soon a subject's new version is taken up.
LATEST_SECONDS = 60.0
KEY = "the key"
_NAMES = {"AVRO": "Avro", "PROTOBUF": "Protobuf", "JSON": "JSON Schema"}


class DoesNotFit(Failure):
    pass


class UnsupportedRule(BadSchema):
    pass


class MissingExtra(Failure):
    pass


class NotAtHand(Exception):
    """The schema has to be asked for first."""

    def __init__(self, fetch: Callable[[RunContext], Awaitable[object]]) -> None:
        self.fetch = fetch


def id_of(data: bytes | None) -> int | None:
    return int.from_bytes(data[1:5]) if data and len(data) >= 5 and not data[0] else None


def as_key(content: Any) -> str:
    """A key that is a string is that string, with no quotes."""
    return content if isinstance(content, str) else write_json(content).decode()


class Schema:
    def __init__(self, source: SchemaSource, codec: Codec) -> None:
        self.id, self.kind, self.rules = source.id, _NAMES[source.kind], source.rules
        self.codec = codec
        #: Equal for two schemas that give the same bytes the same meaning.
        self.identity = _identity(source)

    def check_rules(self, mode: str) -> None:
        """For READ or WRITE. Without ENCRYPT, for one, a field would be written in clear."""
        for rule in self.rules:
            if rule.changes_value and mode in rule.mode:
                raise UnsupportedRule(
                    f"the schema {self.id} has the {rule.type} rule {rule.name}, which Metroline "
                    f"cannot run. {mode.capitalize()} its records with Confluent's own client"
                )

    def read(self, data: bytes, what: str) -> Any:
        if self.rules:
            self.check_rules("READ")
        try:
            return self.codec.read(data[5:])
        except Damaged as damage:
            text = f"{what} is not {self.kind} of the schema {self.id}: {damage}"
            raise UndecodableValue(text) from None

    def branches_of(self, data: bytes) -> Branches:
        """A damaged record has none to keep."""
        try:
            return self.codec.branches_of(data[5:])
        except Damaged:
            return {}

    def write(
        self, content: Any, what: str, subject: Subject, earlier: Branches | None = None
    ) -> bytes:
        if self.rules:
            self.check_rules("WRITE")
        try:
            return b"\0" + self.id.to_bytes(4) + self.codec.write(content, subject.message, earlier)
        except Misfit as misfit:
            text = f"{misfit.field[:300] or 'it'} {misfit.text}"
        except TooManyTries as enough:
            text = f"it was given up after {enough.args[0]:,} references or alternatives"
        except RecursionError:
            text = "it, or the schema, is nested too deeply"
        name = f"{subject.subject} (schema {self.id})" if subject.subject else f"schema {self.id}"
        raise DoesNotFit(f"{what} does not fit {name}: {text}")

    def write_text(
        self, text: str, what: str, subject: Subject, earlier: Branches | None = None
    ) -> bytes:
        """A key is shown without quotes if it is any kind of text, such as an enum or a date."""
        if what != KEY:
            return self.write(read_json(text, what), what, subject, earlier)
        if not self.codec.is_text and is_json(text.encode(errors="replace")):
            try:
                return self.write(read_json(text, what), what, subject, earlier)
            except DoesNotFit:
                if text.lstrip()[0] in "{[":
                    raise
        return self.write(text, what, subject, earlier)


def _identity(source: SchemaSource) -> bytes:
    return hashlib.sha256(repr(source).encode()).digest()


class Registry:
    """Asks for each schema once. In a flow, any of its waits can raise Interrupted."""

    def __init__(self, connection: str, settings: RegistrySettings, http: Caller) -> None:
        #: By id, as the records of `subject` mean it.
        self.known: dict[int | None, Schema] = {}
        self.subject = ""
        #: By id, until when it is taken to be unknown.
        self._unknown: dict[int | None, float] = {}
        self._views: dict[str, Registry] = {}
        #: Equal for two connections that share a registry.
        self.address = settings.url or settings.files
        #: By the flows' steps.
        self.written: set[Subject] = set()
        server = Server(registry_name(connection), settings, http) if settings.url else None
        self.service = server.service if server else None
        self._sources = server or Files(settings)
        #: By identity. A schema that is no good stays here, with its failure.
        self._compiled_by: dict[bytes, asyncio.Task[Schema]] = {}
        #: With when it is asked for again.
        self._subjects: dict[Subject, tuple[Schema, float]] = {}
        self._renewals: set[asyncio.Task[None]] = set()

    def about(self, subject: str) -> "Registry":
        """The same registry, for the records of one subject, such as `payments-value`.

        An id counts only within a context, and Confluent's clients find that by the subject too.
        """
        if not self.service:  # A file's id is its checksum, which means the same everywhere.
            return self
        if not (view := self._views.get(subject)):
            if len(self._views) >= MOST_SCHEMAS:
                self._views.clear()
            view = self._views[subject] = copy.copy(self)
            view.subject, view.known, view._unknown = subject, {}, {}
        return view

    def find_at_hand(self, id: int) -> Schema | None:
        """None if the registry does not know it. Raises NotAtHand."""
        if not (schema := self.known.get(id)) and clock.monotonic() > self._unknown.get(id, 0):
            raise NotAtHand(partial(self._find, id))
        return schema

    async def _find(self, id: int, context: RunContext) -> None:
        try:
            await self.by_id(id, context)
        except UnknownSchema:
            if len(self._unknown) >= MOST_SCHEMAS:
                self._unknown.clear()
            self._unknown[id] = clock.monotonic() + LATEST_SECONDS

    async def read(self, data: bytes, what: str) -> Any:
        """Raises an UndecodableValue if the record is at fault."""
        return (await self._named_by(data, what)).read(data, what)

    def schema_of(self, data: bytes, what: str) -> Schema:
        """The one that a record names. Raises NotAtHand."""
        if not (schema := self.known.get(id_of(data))):
            raise NotAtHand(partial(self._named_by, data, what))
        return schema

    async def _named_by(self, data: bytes, what: str, context: RunContext = UNSCHEDULED) -> Schema:
        if (id := id_of(data)) is None:
            fault = "is too short for" if len(data) < 5 else "does not start with"
            raise UndecodableValue(f"{what} {fault} a schema registry's zero byte and schema id")
        try:
            return await self.by_id(id, context)
        except UnknownSchema as unknown:
            raise UndecodableValue(f"{what} cannot be read: {unknown}") from None

    async def read_text(self, data: bytes, what: str) -> str:
        content = await self.read(data, what)
        return as_key(content) if what == KEY else write_json(content).decode()

    async def by_id(self, id: int, context: RunContext = UNSCHEDULED) -> Schema:
        if not (schema := self.known.get(id)):
            schema = await self._compiled(await self._sources.by_id(id, self.subject, context))
            if len(self.known) >= MOST_SCHEMAS:
                self.known.clear()
            self.known[id] = schema
        return schema

    async def of(self, subject: Subject) -> Schema:
        return self.at_hand(subject) if subject in self._subjects else await self._look_up(subject)

    def at_hand(self, subject: Subject) -> Schema:
        """While the registry is down, the version that was last seen stays in use."""
        if not (found := self._subjects.get(subject)):
            raise NotAtHand(partial(self._look_up, subject))
        if not subject.version and clock.monotonic() > found[1]:
            self._subjects[subject] = (found[0], clock.monotonic() + LATEST_SECONDS)
            self._renewals.add(task := _apart(self._renew(subject)))
            task.add_done_callback(self._renewals.discard)
        return found[0]

    async def _look_up(self, subject: Subject, context: RunContext = UNSCHEDULED) -> Schema:
        source = await self._sources.by_subject(subject.subject, subject.version, context)
        schema = await self._compiled(source)
        if not self.service:
            self.known[schema.id] = schema
        if subject in self.written:
            schema.check_rules("WRITE")
            schema.codec.prepare_to_write(subject.message)
        self._subjects[subject] = (schema, clock.monotonic() + LATEST_SECONDS)
        return schema

    async def _renew(self, subject: Subject) -> None:
        try:
            await self._look_up(subject)
        except UnsupportedRule:  # The last version would write in clear what is now encrypted.
            self._subjects.pop(subject, None)
        except Failure as failure:
            _rarely.error(f"{subject.subject} is written by its last known version: {failure}")

    async def _compiled(self, source: SchemaSource) -> Schema:
        identity, tasks = _identity(source), self._compiled_by
        if identity not in tasks:
            if len(tasks) >= MOST_SCHEMAS:
                tasks.clear()
            tasks[identity] = _apart(self._compile(source))
        task = tasks[identity]
        return task.result() if task.done() else await asyncio.shield(task)

    async def _compile(self, source: SchemaSource) -> Schema:
        try:
            return Schema(source, await _codec_of(source))
        except (InvalidJson, ValueError, LookupError, TypeError, RecursionError) as error:
            why = {RecursionError: "it is nested too deeply", KeyError: f"{error} is missing"}
            kind = _NAMES[source.kind]
            text = f"the schema {source.id} is not {kind}: {why.get(type(error), error)}"
            raise BadSchema(text) from None
        except BaseException:
            self._compiled_by.pop(_identity(source), None)
            raise


def _apart(work: Any) -> asyncio.Task[Any]:
    """As no message's work."""
    return asyncio.create_task(work, context=contextvars.Context())


async def _codec_of(source: SchemaSource) -> Codec:
    """Each library is loaded only once it is needed."""
    if source.kind == "AVRO":
        from metroline.formats.schemas.avro import Avro

        return Avro(source)
    if source.kind == "JSON":
        from metroline.formats.schemas.json_schema import JsonSchema

        return JsonSchema(source)
    if not (find_spec("grpc_tools") and find_spec("google.type")):
        raise MissingExtra("Protobuf needs an extra. Run: pip install 'metroline[protobuf]'")
    from metroline.formats.schemas.protobuf import Protobuf
    from metroline.formats.schemas.protoc import compile_file

    return Protobuf(await compile_file(source))
