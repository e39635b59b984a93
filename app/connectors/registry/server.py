"""Schemas from a registry with Confluent's API.

Its two routes are called as a service, so that they have our logins, proxies and outages.
"""

import re
from contextlib import suppress
from urllib.parse import quote

import msgspec
from yarl import URL

from metroline.config.schemas import RegistrySettings
from metroline.connectors.circuit_breaker import Evidence
from metroline.connectors.connector import NotTried
from metroline.connectors.service.service import Service
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.printable import quoted
from metroline.core.run_context import RunContext
from metroline.formats.schemas.codec import BadSchema, Kind, Rule, SchemaSource, UnknownSchema
from metroline.http import Caller, NoReply, Reply, Request

MOST_REFERENCES = 200
#: A chunk of records asks for its schema all at once.
REUSE_SECONDS = 2.0
MOST_REUSED = 100
_CONTEXT = re.compile(r":\.[^:]+:")
_ACCEPT = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Rule(msgspec.Struct):
    name: str | None = None
    kind: str | None = None
    mode: str | None = None
    type: str | None = None
    disabled: bool | None = None


class _RuleSet(msgspec.Struct):
    domainRules: list[_Rule] | None = None
    encodingRules: list[_Rule] | None = None
    enableAt: str | None = None

    def for_clients(self) -> tuple[Rule, ...]:
        """Migration rules are left out: they run only for a reader that asks for one version."""
        return tuple(
            Rule(one.name or "", one.type or "", one.mode or "WRITEREAD", one.kind != "CONDITION")
            for one in (*(self.domainRules or ()), *(self.encodingRules or ()))
            if not one.disabled and self.enableAt in (None, "ALL", "CLIENT")
        )


class _SchemaResponse(msgspec.Struct):
    subject: str | None = None
    ruleSet: _RuleSet | None = None
    schema: str | None = None
    schemaType: Kind | None = None
    id: int = 0
    references: list[_Reference] | None = None
    error_code: int | None = None
    message: str | None = None


_read = msgspec.json.Decoder(_SchemaResponse).decode


def _beside(parent: str | None, subject: str) -> str:
    """A reference that names no context is in that of the schema that lists it."""
    context = _CONTEXT.match(parent or "")
    return context[0] + subject if context and not _CONTEXT.match(subject) else subject


class _Screen:
    """Whatever is not a registry's own word on a schema is an outage.

    A proxy's 404 would otherwise make a dead letter of every record.
    """

    def __init__(self, http: Caller) -> None:
        self._http = http
        self._recent: dict[URL, tuple[float, Reply]] = {}

    async def call(self, request: Request) -> Reply:
        if request.headers.get("Accept") != _ACCEPT["Accept"]:  # For a token.
            return await self._http.call(request)
        at, reply = self._recent.get(request.url, (0.0, None))
        if reply and clock.monotonic() < at + REUSE_SECONDS:
            return reply
        reply = await self._http.call(request)
        if reply.status in (401, 429, 503):
            return reply
        try:
            answer = _read(reply.body)
        except (msgspec.DecodeError, UnicodeError):
            answer = _SchemaResponse()
        if not (
            answer.schema if reply.status == 200 else 40401 <= (answer.error_code or 0) <= 40403
        ):
            why = quoted(answer.message or "not as a schema registry. Check its url")
            raise NoReply(f"{request.url.origin()} answers {reply.status}: {why}")
        if len(self._recent) >= MOST_REUSED:
            self._recent.clear()
        self._recent[request.url] = (clock.monotonic(), reply)
        return reply


class Server:
    def __init__(self, name: str, settings: RegistrySettings, http: Caller) -> None:
        self.service = Service(name, settings, _Screen(http))
        self.service.evidence = Evidence.CERTAIN  # No record's content reaches it.
        self._settings = settings

    async def by_id(self, id: int, subject: str, context: RunContext) -> SchemaSource:
        """Each context counts its own ids, and the subject tells the registry which is meant."""
        if id >= 2**31:  # Its route would not match, which looks like a wrong url.
            raise UnknownSchema(f"no schema registry has the schema id {id}")
        query = f"?subject={quote(subject, safe='')}" if subject else ""
        answer = await self._get(f"schemas/ids/{id}{query}", f"the schema id {id}", context)
        return await self._source(id, answer, subject, context)

    async def by_subject(
        self, subject: str, version: int | None, context: RunContext
    ) -> SchemaSource:
        answer = await self._version(subject, version, context)
        return await self._source(answer.id, answer, subject, context)

    async def _version(
        self, subject: str, version: int | None, context: RunContext, query: str = ""
    ) -> _SchemaResponse:
        path = f"subjects/{quote(subject, safe='')}/versions/{version or 'latest'}{query}"
        return await self._get(
            path, f"{f'version {version} of ' if version else ''}the subject {subject}", context
        )

    async def _source(
        self, id: int, answer: _SchemaResponse, subject: str, context: RunContext
    ) -> SchemaSource:
        texts: dict[str, str] = {}
        wanted = [(answer.subject or subject, one) for one in answer.references or ()]
        for parent, reference in wanted:
            if reference.name not in texts:
                if len(texts) == MOST_REFERENCES:
                    raise BadSchema(f"the schema {id} has more than {MOST_REFERENCES} references")
                its = _beside(parent, reference.subject)
                if reference.version > 0:  # Records outlive a version that is soft-deleted.
                    found = await self._version(its, reference.version, context, "?deleted=true")
                else:
                    found = await self._version(its, None, context)
                texts[reference.name] = found.schema or ""
                wanted += [(found.subject or its, one) for one in found.references or ()]
        rules = answer.ruleSet.for_clients() if answer.ruleSet else ()
        return SchemaSource(id, answer.schemaType or "AVRO", answer.schema or "", texts, rules)

    async def _get(self, path: str, what: str, context: RunContext) -> _SchemaResponse:
        url, seconds = URL(f"{self._settings.url}/{path}", encoded=True), self._settings.timeout
        request = Request(
            "GET", url, _ACCEPT, None, seconds.total_seconds(), context=context, is_query=True
        )
        while True:
            with suppress(NotTried):  # It has waited for the outage's end.
                reply = await self.service.call(request)
                break
        if reply.status == 200:
            return _read(reply.body)
        if reply.status == 404:
            raise UnknownSchema(f"the schema registry does not know {what}")
        failure: Failure = self.service.failure_of(reply)
        failure.add_context(self.service.name)
        raise failure
