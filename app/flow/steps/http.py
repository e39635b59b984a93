"""`http`: call another system."""

import re
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import Field

from metroline.config.values import File, OneOrMore, Section, Text, Timeout, Uppercase, trusting
from metroline.documents import read_json
from metroline.failure import Failure
from metroline.flow.step import Site
from metroline.flow.templates import HeaderTemplate, JsonTemplate, Template, UrlTemplate
from metroline.http import Reply, Request
from metroline.message import Message, as_bytes

QUOTED_CHARACTERS = 300
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_JSON = "application/json"

Status = Annotated[int, Field(ge=100, le=599)]


class HttpOptions(Section):
    url: UrlTemplate
    """What is inserted is percent-encoded."""
    method: Annotated[str, Uppercase] = "POST"
    """Any HTTP method."""
    headers: dict[str, HeaderTemplate] = Field(default_factory=dict)
    """By name."""
    body: Template | None = None
    """By default the value is sent."""
    json_: Annotated[JsonTemplate | None, Field(alias="json")] = None
    """A block that is sent as JSON."""
    timeout: Timeout = timedelta(seconds=30)
    """For the whole call."""
    accept: Annotated[tuple[Status, ...], OneOrMore] = ()
    """Statuses besides 2xx that count as success."""
    save_as: Text | None = None
    """The reply becomes vars.NAME."""
    ca_file: File | None = None
    """Whom to trust, as PEM."""


class HttpRefused(Failure):
    pass


class SavedReply:
    """What `save-as` puts in `vars`."""

    def __init__(self, reply: Reply) -> None:
        self.status = reply.status
        self._reply = reply

    @cached_property
    def text(self) -> str:
        try:
            return self._reply.body.decode(self._reply.charset, "replace").removeprefix("\ufeff")
        except LookupError:  # Such as charset=binary.
            return self._reply.body.decode(errors="replace")

    @cached_property
    def json(self) -> Any:
        return read_json(self.text, "the reply")


class CallHttp:
    """Calls another system."""

    def __init__(self, options: HttpOptions, site: Site) -> None:
        if options.body and options.json_:
            raise ValueError("has both body and json. Keep one of them.")
        for word in (options.method, *options.headers):
            if not _TOKEN.fullmatch(word):
                raise ValueError(f'"{word}" cannot be the name of a method or a header.')
        self._options = options
        self._caller = site.outside.http
        self._tls = trusting(options.ca_file)
        self._seconds = options.timeout.total_seconds()
        self._step = quote(f"{site.flow}/{site.identity()}")
        self._headers = {name.title(): text for name, text in options.headers.items()}

    async def run(self, message: Message) -> Message:
        options = self._options
        headers = {"Idempotency-Key": f"{message.id}/{self._step}"}
        body, kind = self._content(message)
        if body is not None:
            headers["Content-Type"] = kind
        for name, template in self._headers.items():
            headers[name] = template.render(message)
        url = options.url.render(message)
        request = Request(options.method, url, headers, body, self._seconds, self._tls)
        reply = await self._caller.call(request)
        if not (200 <= reply.status < 300 or reply.status in options.accept):
            answer = f"{url.origin()} answers {reply.status}"
            quoted = SavedReply(reply).text[:QUOTED_CHARACTERS].strip()
            failure = HttpRefused(f"{answer}: {quoted}" if quoted else answer)
            failure.discreet = answer  # A reply can echo the payload.
            raise failure
        if options.save_as:
            return message.replace(vars={options.save_as: SavedReply(reply)})
        return message

    def _content(self, message: Message) -> tuple[bytes | None, str]:
        options = self._options
        if options.json_:
            return options.json_.render(message), _JSON
        if options.body:
            return as_bytes(options.body.render(message)), "text/plain; charset=utf-8"
        return None if options.method in ("GET", "HEAD") else message.raw_value, _JSON
