"""What a flow makes of a reply: a failure, or something that later steps can read."""

import re
from collections.abc import Awaitable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import UNSET
from multidict import CIMultiDict

from metroline.core.errors import Failure, UndecodableValue
from metroline.core.printable import excerpt
from metroline.core.run_context import Exchange
from metroline.formats import charsets
from metroline.formats.documents import read_json
from metroline.formats.parse_cache import parsed
from metroline.http import SAFE_METHODS, Caller, Reply, Request
from metroline.http.credentials import remember_credentials
from metroline.message import Message

QUOTED_CHARACTERS = 300
MOST_FAULT_CHARACTERS = 1 << 20
_ENVELOPE = re.compile(r"<((?:[\w.-]{1,40}:)?Envelope)\s")
_FAULT = "/*/*[local-name()='Body']/*[local-name()='Fault']/*"
#: The code, the reason and the detail, as SOAP 1.1 and 1.2 name them.
_FAULT_PARTS = (
    f"{_FAULT}[local-name()='faultcode' or local-name()='Code']//text()",
    f"{_FAULT}[local-name()='faultstring' or local-name()='Reason']//text()",
    f"{_FAULT}[local-name()='detail' or local-name()='Detail']//text()",
)


class HttpRefused(Failure):
    pass


class WrongEncoding(Failure):
    pass


class SavedReply:
    """What `save-as` puts in `vars`."""

    def __init__(self, reply: Reply, namespaces: Mapping[str, str]) -> None:
        self.raw_value, self.keeps_parsed = reply.body, False
        self._namespaces = namespaces
        self.status = reply.status
        self._reply = reply

    @cached_property
    def headers(self) -> Mapping[str, str]:
        """The case of a name does not count. Repeated lines are joined with commas."""
        joined: CIMultiDict[str] = CIMultiDict()
        for name, value in self._reply.headers.items():
            joined[name] = f"{joined[name]}, {value}" if name in joined else value
        return joined

    @cached_property
    def cookies(self) -> dict[str, str]:
        """By name. Joined Set-Cookie lines are hard to take apart, as a date holds a comma."""
        lines = (v for name, v in self._reply.headers.items() if name.lower() == "set-cookie")
        pairs = (line.partition(";")[0].partition("=") for line in lines)
        return {name.strip(): value.strip() for name, is_pair, value in pairs if is_pair}

    @cached_property
    def text(self) -> str:
        return self._text()

    def _text(self) -> str:
        charset = self._reply.charset or "utf-8"
        try:
            return charsets.read(self._reply.body, charset)
        except UnicodeDecodeError as error:
            raise WrongEncoding(
                f"the reply is not {charset} text: byte 0x{error.object[error.start]:02X} at "
                f"position {error.start}. Its Content-Type must name its charset. XML that "
                "declares its own can be read with .xml()"
            ) from None

    def xml(self, path: str, default: Any = UNSET, *, all: bool = False) -> Any:
        try:
            return self._as_message.xml(path, default, all=all)
        except UndecodableValue:  # That would blame the record, and skip its retries.
            raise WrongEncoding("the reply is not XML in the encoding that it declares") from None

    @cached_property
    def _as_message(self) -> Message:
        charset = self._reply.charset
        return Message(
            raw_value=self._reply.body,
            encoding=charset or "utf-8",
            encoding_is_set=bool(charset),
            xml_namespaces=self._namespaces,
        )

    @parsed
    def json(self) -> Any:
        return read_json(self._text(), "the reply")

    def reply(self) -> Reply:
        return self._reply

    def unparsed(self, keeps_parsed: bool) -> "SavedReply":
        """A copy that shares no parsed value with this one."""
        copy = SavedReply(self._reply, self._namespaces)
        copy.keeps_parsed = keeps_parsed
        return copy


def noted_call(caller: Caller, request: Request) -> Awaitable[Reply]:
    """Makes the call, and notes it for a run's history if that keeps values."""
    exchanges = request.context.exchanges
    return caller.call(request) if exchanges is None else _noted(caller, request, exchanges)


async def _noted(caller: Caller, request: Request, exchanges: list[Exchange]) -> Reply:
    """Headers are left out, since logins are in them."""
    sent = Exchange(f"{request.method} {request.url.with_user(None)}", request.body)
    at = len(exchanges)
    exchanges.append(sent)
    reply = await caller.call(request)
    exchanges[at] = sent._replace(status=reply.status, got=lenient_text(reply))
    return reply


def refusal(who: str, request: Request, reply: Reply, reject: Collection[int]) -> HttpRefused:
    remember_credentials(request.url, request.headers, request.body)  # It may have waited since.
    answer, status = f"{who} answers {reply.status}", reply.status
    advice, is_final = _about_redirect(request.method, status)
    if advice:  # Its query can hold a ticket.
        words = re.split("[?#;]", reply.headers.get("Location", ""))[0]
        words = words and f"see {words}"
    else:
        text = lenient_text(reply)
        words = _soap_fault(text) or text
    quoted = excerpt(words, QUOTED_CHARACTERS)
    failure = HttpRefused(f"{answer}: {quoted}" if quoted else answer)
    failure.discreet = answer  # A reply can echo the payload.
    failure.add_advice(advice)
    failure.retryable = not is_final and status not in reject
    failure.must_not_repeat = is_final and status in (302, 303)
    return failure


def _about_redirect(method: str, status: int) -> tuple[str, bool]:
    """What to do about it, and whether another attempt would be useless or do harm."""
    if status in (302, 303) and method not in SAFE_METHODS:
        # Servers answer so once they have done the work, and so does a login page.
        advice = f"If that means success, add {status} to `accept`. If not, check the login"
        return f". The {method} may have taken effect. {advice}", True
    if status in (301, 302, 303, 307, 308):
        return ". Redirects are not followed. Check the address and the login", status in (301, 308)
    return "", False


def _soap_fault(text: str) -> str:
    """An envelope's namespaces alone would fill an excerpt. MTOM puts MIME around the envelope."""
    if len(text) > MOST_FAULT_CHARACTERS or not (start := _ENVELOPE.search(text)):
        return ""
    inside, end, _ = text[start.start() :].rpartition(f"</{start[1]}>")
    with suppress(Failure):  # Then it is no fault, and is quoted as it came.
        envelope = Message(raw_value=(inside + end).encode(errors="replace"))
        code, reason, detail = (
            " ".join(filter(None, (str(one).strip() for one in envelope.xml(path, [], all=True))))
            for path in _FAULT_PARTS
        )
        if reason or code:
            return f"{reason} (SOAP fault {code}) {detail}"
    return ""


def lenient_text(reply: Reply) -> str:
    return charsets.read(reply.body, reply.charset, "backslashreplace")
