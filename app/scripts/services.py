"""A script's `api.service(NAME).request(...)`. Nothing in a call can lead it to another address."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

from multidict import CIMultiDict
from yarl import URL

from metroline.config.services import ENGINE, HTTP_TOKEN, ServiceSettings
from metroline.connectors.connector import Connector, NotTried
from metroline.connectors.dependencies import Dependencies
from metroline.connectors.service.service import Service
from metroline.core.errors import Failure
from metroline.core.redaction import redact_echo
from metroline.core.run_context import RunContext
from metroline.core.suggestions import suggest
from metroline.http import Reply, Request
from metroline.http.replies import SavedReply, lenient_text, noted_call, refusal
from metroline.scripts.rhino import without_comments
from metroline.scripts.sandbox.errors import ScriptSource, WithProperties
from metroline.scripts.saved import fields_of

#: These say where a request goes, or where it ends.
_NOT_A_SCRIPTS = ("Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
#: Servers differ in what they decode, and in what they take for the end of a segment.
_ONLY_DOTS = re.compile(r"(^|[/\\])\.\.?($|[/\\;])")
_NAMED_SERVICE = re.compile(r"""(?<![\w$])api\.service\(\s*(['"`])([^'"`$\\\n]*)\1\s*\)""")


class WrongRequest(Failure):
    pass


class ServiceCall(NamedTuple):
    service: Service
    method: str
    #: What follows the service's address.
    target: str
    headers: CIMultiDict[str]
    body: bytes | None
    accept: Collection[int]
    reject: Collection[int]


class ServiceCalls:
    """One script step's way to other systems. Its flow depends on each from the first call on."""

    def __init__(
        self,
        declared: Mapping[str, ServiceSettings],
        connectors: Mapping[str, Connector],
        dependencies: Dependencies,
    ) -> None:
        self._declared = declared
        self._connectors = {n: connectors[n] for n in (*declared, ENGINE) if n in connectors}
        self._dependencies = dependencies
        dependencies.possible.update(self._connectors.values())

    async def depend_on(self, name: str, context: RunContext) -> None:
        """Call this before each call to a service or to the engine."""
        if connector := self._connectors.get(name):
            self._dependencies.add(connector)
            # A real outage stops the call itself. One that a case plays only shuts the gate.
            if connector.hold.reason and connector.state == "up":
                with context.uncounted():
                    await context.wait_until_open()

    def prepare(self, name: str, options: Mapping[str, Any]) -> ServiceCall:
        service = self._find(name)
        body, kind = options["json"], "application/json"
        if options["body"] is not None:
            if body is not None:
                raise WrongRequest("request has both body and json. Keep one of them")
            body, kind = options["body"], "text/plain; charset=utf-8"
        method = (options["method"] or ("GET" if body is None else "POST")).upper()
        if not HTTP_TOKEN.fullmatch(method) or method in ("CONNECT", "TRACE"):
            raise WrongRequest("method must be a word such as GET or PUT, but no CONNECT or TRACE")
        headers = _headers(options["headers"])
        if body is not None:
            headers.setdefault("Content-Type", kind)
        reject = self._declared[name].reject if options["reject"] is None else options["reject"]
        if not all(type(status) is int for status in (*options["accept"], *reject)):
            raise WrongRequest("accept and reject must be statuses, such as [404]")
        target = _target(options["path"], options["query"])
        content = None if body is None else body.encode(errors="replace")
        return ServiceCall(service, method, target, headers, content, options["accept"], reject)

    def _find(self, name: str) -> Service:
        if name in self._declared and isinstance(service := self._connectors[name], Service):
            return service
        failure = WrongRequest(_no_such_service(name, self._declared))
        failure.discreet = "api.service was given a name that is not under services"
        raise failure

    async def send(self, asked: ServiceCall, key: str, context: RunContext) -> dict[str, Any]:
        settings = asked.service.settings
        headers = asked.headers.copy()
        headers.setdefault("Idempotency-Key", key)
        request = Request(
            asked.method,
            URL(settings.url + asked.target, encoded=True),
            headers,
            asked.body,
            settings.timeout.total_seconds(),
            expected=(*asked.accept, *asked.reject),
            context=context,
            accepted=asked.accept,
            is_query=asked.method in ("GET", "HEAD"),
        )
        # If the script's own time ran out first, a service that hangs would never count as down.
        with context.uncounted():
            reply = await _until_tried(asked.service, request)
        saved = SavedReply(reply, {})
        if 200 <= reply.status < 300 or reply.status in asked.accept:
            return fields_of(saved, saved.text)
        cause = refusal(asked.service.name, request, reply, asked.reject)
        failure = WithProperties(cause.message, type=cause.type)
        failure.discreet, failure.retryable = cause.discreet, cause.retryable
        failure.must_not_repeat = cause.must_not_repeat
        failure.properties = {
            "status": reply.status,
            "reply": fields_of(saved, redact_echo(lenient_text(reply))),
        }
        raise failure


def check_service_names(script: ScriptSource, declared: Collection[str]) -> None:
    """Raise a ValueError for a misspelt name in quotes, before any message fails on it."""
    for source in (script, *script.libraries):
        for call in _NAMED_SERVICE.finditer(code := without_comments(source.text)):
            if call[2] not in declared:
                line = code.count("\n", 0, call.start()) + 1
                raise ValueError(f"{source.filename}:{line}: {_no_such_service(call[2], declared)}")


def _no_such_service(name: str, declared: Collection[str]) -> str:
    return f'there is no service "{name}" under services. {suggest(name, declared)}'


async def _until_tried(service: Service, request: Request) -> Reply:
    """The script stays where it is, so an outage repeats only this call, under the same key."""
    while True:
        try:
            return await noted_call(service, request)
        except NotTried:
            continue


def _headers(given: list[list[str]]) -> CIMultiDict[str]:
    headers: CIMultiDict[str] = CIMultiDict()
    for name, text in given:
        if not HTTP_TOKEN.fullmatch(name):
            raise WrongRequest("the name of a header may hold only letters, digits and hyphens")
        if name.title() in _NOT_A_SCRIPTS:
            raise WrongRequest(f"a script cannot set the header {name.title()}")
        text = _CONTROLS.sub(lambda match: quote(match[0], errors="replace"), text)
        headers[name] = f"{headers[name]}, {text}" if name in headers else text
    return headers


def _target(path: str | list[str], query: list[list[str]]) -> str:
    if isinstance(path, list):
        path = "/".join(quote(part, safe="", errors="replace") for part in path)
    elif re.match(r"\s*(\w+:)?[/\\]{2}", path):
        raise WrongRequest("path must be one such as /customers/7. The service has the address")
    path = quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", path), "!$%&'()*+,/:;=?@", errors="replace")
    if _ONLY_DOTS.search(unquote(path.partition("?")[0])):
        raise WrongRequest("a part of the path is only dots, and would lead elsewhere")
    if query:
        pairs = [(name, text) for name, text in query]
        path += ("&" if "?" in path else "?") + urlencode(pairs, errors="replace", quote_via=quote)
    return path if path[:1] in "/?" else f"/{path}"


def may_call(script: ScriptSource, service: str) -> bool:
    """One that works out a service's name may call any."""
    for source in (script, *script.libraries):
        code = without_comments(source.text)
        names = [call[2] for call in _NAMED_SERVICE.finditer(code)]
        if service in names or len(re.findall(r"\bservice\b", code)) > len(names):
            return True
    return False


def uses_api(script: ScriptSource) -> bool:
    """Whether it names the only way to other systems."""
    sources = (script, *script.libraries)
    return any(re.search(r"\bapi\b", without_comments(source.text)) for source in sources)
