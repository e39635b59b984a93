"""`http`: call another system."""

from collections.abc import Callable
from datetime import timedelta
from email.message import Message as MimeHeaders
from functools import lru_cache
from typing import Annotated
from urllib.parse import quote

from msgspec import UNSET
from multidict import CIMultiDict
from pydantic import Field
from yarl import URL

from metroline.config.services import HTTP_TOKEN, Remote, Statuses
from metroline.config.values import File, OneOrMore, Section, Text, Timeout, Uppercase, trusting
from metroline.connectors.service.login import fixed_headers
from metroline.core.run_context import RunContext
from metroline.core.suggestions import suggest
from metroline.flow.step import StepContext
from metroline.flow.steps.forwarded_headers import ForwardedHeaders
from metroline.flow.templates import (
    JsonTemplate,
    PathTemplate,
    Template,
    UrlTemplate,
)
from metroline.flow.templates.json import NotNullBlock
from metroline.flow.templates.optional import OptionalHeader, OptionalText
from metroline.formats import charsets
from metroline.http import Caller, Reply, Request
from metroline.http.replies import SavedReply, WrongEncoding, noted_call, refusal
from metroline.message import Message

_JSON = "application/json"


class HttpOptions(Section):
    url: UrlTemplate | None = None
    """What is inserted is percent-encoded."""
    service: Text | None = None
    """In place of `url`: one of `services`."""
    path: PathTemplate | None = None
    """After the service's address. What is inserted is percent-encoded."""
    query: dict[str, OptionalText] = Field(default_factory=dict)
    """Parameters that are added to the address."""
    method: Annotated[str, Uppercase] = "POST"
    """Any HTTP method."""
    headers: dict[str, OptionalHeader] = Field(default_factory=dict)
    """By name."""
    forward_headers: Annotated[tuple[Text, ...], OneOrMore] = ()
    """The record's headers to send too. `*` stands for any characters, as in `ce_*`."""
    body: Template | None = None
    """By default the value is sent. With null, nothing is."""
    json_: Annotated[JsonTemplate | None, NotNullBlock, Field(alias="json")] = None
    """A block that is sent as JSON."""
    timeout: Timeout = timedelta(seconds=30)
    """For the whole call. A service's own is the default."""
    accept: Statuses = ()
    """Statuses besides 2xx that count as success."""
    reject: Statuses = ()
    """Statuses that no retry can help, in place of the service's."""
    save_as: Text | None = None
    """The reply becomes vars.NAME."""
    ca_file: File | None = None
    """Whom to trust, as PEM."""


class CallHttp:
    """Calls another system."""

    acts_on = ("method", "service", "path", "url")

    def __init__(self, options: HttpOptions, context: StepContext) -> None:
        if options.body and options.json_:
            raise ValueError("has both body and json. Keep one of them.")
        for word in (options.method, *options.headers):
            if not HTTP_TOKEN.fullmatch(word):
                raise ValueError(f'"{word}" cannot be the name of a method or a header.')
        self._options = options
        self._caller: Caller = context.resources.http
        self._tls = trusting(options.ca_file)
        self._seconds = options.timeout.total_seconds()
        self._reject = options.reject
        self._typed_by: Remote | None = None
        self._url: Callable[[Message], URL]
        if options.service:
            self._use_service(options.service, context)
        elif not options.url or options.path:
            raise ValueError("needs either a url, or a service with a path.")
        else:
            self._url = options.url.render
        service = context.project.config.services.get(options.service or "")
        own, patterns = (
            (*options.headers, *(service.headers if service else ())),
            options.forward_headers,
        )
        self._forwarded = ForwardedHeaders(patterns, own) if patterns else None
        self._expected = frozenset((*options.accept, *self._reject))
        self._key, self._step = context.key, quote(f"{context.flow}/{context.key}")
        self.has_effect = options.method not in ("GET", "HEAD")

    def _use_service(self, name: str, context: StepContext) -> None:
        options, known = self._options, context.project.config.services
        if name not in known:
            raise ValueError(f'there is no service "{name}" under services. {suggest(name, known)}')
        if options.url or options.ca_file:
            raise ValueError("has a service, so its url and ca-file belong there. Use `path` here.")
        self._caller = service = context.resources.services[name]
        context.services.add(service)
        if "content-type" in map(str.lower, known[name].headers):
            self._typed_by = service.settings
        self._url = (options.path or PathTemplate("")).after(known[name].url)
        if "timeout" not in options.model_fields_set:
            self._seconds = known[name].timeout.total_seconds()
        if "reject" not in options.model_fields_set:
            self._reject = known[name].reject

    async def run(self, message: Message, context: RunContext) -> Message:
        options, step = self._options, self._step
        if self._key in message.step_keys:
            step = quote(f"{message.flow}/{message.step_keys[self._key]}")
        headers = CIMultiDict({"Idempotency-Key": f"{message.id}/{step}"})
        if self._typed_by:  # Or the body's default would replace it.
            headers["Content-Type"] = fixed_headers(self._typed_by)["Content-Type"]
        for name, template in options.headers.items():
            if (text := template.render(message)) is not None:
                headers[name] = text
        if self._forwarded:
            is_replaced = options.json_ or options.body or message.decoded is not UNSET
            headers.update(self._forwarded.of(message.headers, not is_replaced))
        body, kind = self._content(message, _charset_of(headers.get("Content-Type", "")))
        if body is not None:
            headers.setdefault("Content-Type", kind)
        url = self._url(message)
        if options.query:
            query = {name: template.render(message) for name, template in options.query.items()}
            url = url.extend_query({n: text for n, text in query.items() if text is not None})
        request = Request(
            options.method,
            url,
            headers,
            body,
            self._seconds,
            self._tls,
            False,
            None,
            self._expected,
            context,
            options.accept,
        )
        reply = await noted_call(self._caller, request)
        if not (200 <= reply.status < 300 or reply.status in options.accept):
            raise refusal(options.service or str(url.origin()), request, reply, self._reject)
        return self._with_reply(message, reply) if options.save_as else message

    def with_result(self, message: Message, result: bytes) -> Message:
        """It is the body of a reply with the status 200."""
        return self._with_reply(message, Reply(200, result))

    def _with_reply(self, message: Message, reply: Reply) -> Message:
        name, saved = self._options.save_as, SavedReply(reply, message.xml_namespaces)
        return message.replace(vars={name: saved}) if name else message

    def _content(self, message: Message, charset: str | None) -> tuple[bytes | None, str]:
        """The body, in the `charset` that the step's own header names; and its default type."""
        options = self._options
        if options.json_:
            body = options.json_.render(message)
            return _written(body.decode(), charset) if charset else body, _JSON
        if options.body:
            text = options.body.render(message)
            charset = charset or charsets.encoding_for(text)
            return _written(text, charset), f"text/plain; charset={charsets.label(charset)}"
        value = message.raw_value
        if value is None or options.method in ("GET", "HEAD") or "body" in options.model_fields_set:
            return None, _JSON
        own = charsets.codec(message.encoding) or "utf-8"
        # A value that is only assumed to be UTF-8 is sent as it is: the header may know better.
        if message.decoded is not UNSET or (charset and own not in (charset, "utf-8")):
            return _written(message.value or "", charset or "utf-8"), _JSON
        return value, _JSON if own == "utf-8" else f"{_JSON}; charset={charsets.label(own)}"


@lru_cache(maxsize=100)
def _charset_of(content_type: str) -> str | None:
    header = MimeHeaders()
    header["Content-Type"] = content_type
    return charsets.codec(header.get_content_charset())


def _written(text: str, charset: str) -> bytes:
    try:
        return charsets.write(text, charset)
    except UnicodeEncodeError as error:
        raise WrongEncoding(
            f"character {error.start} of the body does not exist in {charsets.label(charset)}, "
            "which its Content-Type names"
        ) from None
