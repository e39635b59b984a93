"""`email`: send a mail, with the same Message-ID whenever it is sent again."""

import mimetypes
import re
from datetime import UTC, datetime
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from hashlib import sha256
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from metroline.config.values import OneOrMore, Section, Text
from metroline.connectors.servers.session import SendMail
from metroline.core.errors import UndecodableValue
from metroline.flow.step import StepContext
from metroline.flow.steps.server_step import ServerStep, server_for
from metroline.flow.steps.write_file import NamedContent
from metroline.flow.templates import Template
from metroline.message import Message

#: No =? is let through, for the reason in `_inert`.
_ADDRESS = re.compile(
    r'(?:"?(?P<name>[^<>@"\x00-\x1f\x7f\x85\u2028\u2029]*?)"? ?<)?'
    r"(?P<user>(?![^@]*=\?)[A-Za-z0-9!#$&'*+/=?^_`{|}~.-]+)@(?P<domain>[\w.-]+)>?"
)
_LONGEST_ADDRESS = 320
#: Any server takes this, whatever the text's letters and the length of its lines.
_POLICY = policy.SMTP.clone(cte_type="7bit")
_Addresses = Annotated[tuple[Template, ...], OneOrMore]


def _attachments(written: Any) -> Any:
    every = written if isinstance(written, list) else [written]
    return [{"name": one} if isinstance(one, str) else one for one in every]


class EmailOptions(Section):
    server: Text
    """One of `servers`."""
    to: Annotated[_Addresses, Field(min_length=1)]
    """An address, or a list of them. Each template gives exactly one."""
    cc: _Addresses = ()
    """Likewise."""
    from_: Annotated[Template | None, Field(alias="from")] = None
    """By default, the server's `from`, or else its user if that is an address."""
    subject: Template
    """Its line breaks become spaces."""
    text: Template | None = None
    """The body, as plain text. By default, the value."""
    attach: Annotated[
        tuple[NamedContent, ...],
        BeforeValidator(
            _attachments, json_schema_input_type=str | NamedContent | list[str | NamedContent]
        ),
    ] = ()
    """Files, each as in `write-file`. A name alone attaches the value."""


def _address(text: str, what: str) -> Address:
    try:
        if len(text) <= _LONGEST_ADDRESS and (parts := _ADDRESS.fullmatch(text.strip())):
            domain = parts["domain"].encode("idna").decode()
            return Address(_inert(parts["name"] or ""), parts["user"], domain)
    except UnicodeError:
        pass  # It is explained below, like any other mistake.
    raise UndecodableValue(f"`{what}` is not one address. Write several as a list")


def _inert(text: str) -> str:
    """The library would decode =?…?= in a header, and so bring back the line breaks in it."""
    return " ".join(text.split()).replace("=?", "= ?")


class SendEmail(ServerStep):
    """Sends a mail."""

    acts_on = ("server", "to", "subject")

    def __init__(self, options: EmailOptions, context: StepContext) -> None:
        self.server = server = server_for(context, options.server, "smtp")
        settings, self._application = server.settings, context.project.config.id
        user = settings.user if "@" in (settings.user or "") else None
        default = settings.from_ or user or f"{self._application}@{settings.host}"
        self._options, self._key = options, context.key
        self._sender = options.from_ or Template(default)
        for what, templates in (("to", options.to), ("cc", options.cc), ("from", [self._sender])):
            for text in filter(None, (one.constant for one in templates)):
                try:
                    _address(text, what)
                except UndecodableValue as failure:
                    raise ValueError(f"{failure.message}.") from None

    def request(self, message: Message) -> SendMail:
        options, mail = self._options, EmailMessage(_POLICY)
        mail["From"] = sender = _address(self._sender.render(message), "from")
        for header, templates in (("To", options.to), ("Cc", options.cc)):
            if templates:
                mail[header] = [_address(one.render(message), header.lower()) for one in templates]
        mail["Subject"] = _inert(options.subject.render(message))
        mail["Date"] = datetime.fromtimestamp(message.now / 1000, UTC)
        step = message.step_keys.get(self._key, self._key)
        identity = f"{self._application} {message.id} {message.flow} {step}"
        mail["Message-ID"] = f"<{sha256(identity.encode()).hexdigest()[:32]}@{sender.domain}>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(options.text.render(message) if options.text else message.value or "")
        for file in options.attach:
            name = _inert(file.name_for(message))
            main, _, kind = (mimetypes.guess_type(name)[0] or "").partition("/")
            if main in ("", "message", "multipart"):
                main, kind = "application", "octet-stream"
            mail.add_attachment(file.of(message), maintype=main, subtype=kind, filename=name)
        return SendMail(mail)
