"""What steps ask of a server, what each protocol provides, and how that can fail."""

from dataclasses import dataclass
from email.message import EmailMessage
from typing import Any, ClassVar

from metroline.core.errors import Failure


class Refused(Failure):
    """The server has answered, and has not done all that was asked."""

    may_have_had_effect = False


class RefusedForGood(Refused):
    retryable = False


class ServerUnavailable(Failure):
    """Several in a row are an outage. The request may have arrived."""


class ServerDown(ServerUnavailable):
    """It cannot be reached, or does not let us in. Nothing was sent."""


class Request:
    has_effect = True

    @property
    def target(self) -> str:
        raise NotImplementedError

    def fields(self) -> dict[str, Any]:
        """For a case to compare, and for a trial to show."""
        raise NotImplementedError


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


@dataclass(repr=False)
class WriteFile(Request):
    folder: str
    name: str
    content: bytes
    replace: bool

    @property
    def target(self) -> str:
        return f"the file {self.folder}/{self.name}"

    def fields(self) -> dict[str, Any]:
        return {"file": self.name, "value": _text(self.content)}


@dataclass(repr=False)
class SendMail(Request):
    mail: EmailMessage

    @property
    def target(self) -> str:
        return "a mail"

    def fields(self) -> dict[str, Any]:
        mail, body = self.mail, self.mail.get_body(("plain",))
        assert isinstance(body, EmailMessage)
        return {
            "to": str(mail["To"]),
            "subject": str(mail["Subject"]),
            "value": body.get_content().replace("\r\n", "\n").removesuffix("\n"),
            "attached": [one.get_filename() for one in mail.iter_attachments()],
        }


@dataclass(repr=False)
class PublishMqtt(Request):
    topic: str
    payload: bytes
    retain: bool

    @property
    def target(self) -> str:
        return f"the MQTT topic {self.topic}"

    def fields(self) -> dict[str, Any]:
        return {"topic": self.topic, "value": _text(self.payload)}


@dataclass(repr=False)
class UseNodes(Request):
    """In this order. Its result has the values of `read` by their names, and a call's `outputs`."""

    write: dict[str, Any]
    #: The object, its method, and the arguments.
    call: tuple[str, str, list[Any]] | None
    read: dict[str, str]

    def __post_init__(self) -> None:
        self.has_effect = bool(self.write or self.call)

    @property
    def target(self) -> str:
        nodes = [*self.write, *(self.call[1:2] if self.call else ()), *self.read.values()]
        return f"the nodes {', '.join(nodes)}"

    def fields(self) -> dict[str, Any]:
        called = {"call": self.call[1], "arguments": self.call[2]} if self.call else {}
        return {"write": self.write, **called, "read": list(self.read.values())}


class Session:
    """One logged-in connection. A protocol's module has its subclass as `SESSION`."""

    #: What its library raises when the connection or the login fails.
    ERRORS: ClassVar[tuple[type[Exception], ...]] = (OSError,)
    #: False if each request gets a connection of its own.
    IS_SHARED = True

    async def open(self) -> None:
        """Connect, and log in."""

    @property
    def is_open(self) -> bool:
        return True

    async def perform(self, request: Any) -> Any:
        """Raises Refused."""
        raise NotImplementedError

    async def close(self) -> None:
        """It may be called on one that is half open, and more than once."""
