"""The settings of a source, which brings something from outside onto a topic."""

import re
import ssl
from datetime import timedelta
from functools import cached_property
from itertools import combinations, zip_longest
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from yarl import URL

from metroline.config.csv import CsvSettings
from metroline.config.values import (
    Duration,
    Encoding,
    File,
    Name,
    OneOrMore,
    Section,
    Size,
    Text,
    Timeout,
)
from metroline.config.web import NotEmpty, WebTls

SourceKind = Literal["http", "files", "mqtt", "opcua"]
_NODE = re.compile(r"(ns=\d{1,5};|nsu=[^;]+;)?(i=\d{1,10}|[sb]=.+|g=[0-9a-fA-F-]{36})")


def _listen(text: str) -> str:
    try:
        url = URL(f"tcp://{text}")
    except ValueError:
        url = URL()
    if not (url.host and url.port) or url.path.strip("/"):
        raise ValueError("must be an address and a port, such as 127.0.0.1:8443.")
    return text


def _path(text: str) -> str:
    if not text.startswith("/") or "?" in text:
        raise ValueError("must be a path such as /hooks/partner.")
    return text.rstrip("/")


def _topic_filter(text: str) -> str:
    *levels, last = text.split("/")
    if any(re.search("[+#]", one) and one != "+" for one in (*levels, last.replace("#", "+"))):
        raise ValueError("must have + only as a whole level, and # only as the last.")
    return text


def filters_overlap(one: str, other: str) -> bool:
    """Whether some MQTT topic matches both. A topic is a filter that matches only itself."""
    for pair in zip_longest(one.split("/"), other.split("/")):
        if "#" in pair:
            return True
        if None in pair or ("+" not in pair and pair[0] != pair[1]):
            return False
    return True


def _apart(filters: tuple[str, ...]) -> tuple[str, ...]:
    for one, other in combinations(filters, 2):
        if filters_overlap(one, other):
            raise ValueError(f"a message can match both {one} and {other}, and would come twice.")
    return filters


def _no_login(header: str) -> str:
    if header.lower() in ("authorization", "proxy-authorization", "cookie"):
        raise ValueError("would put the sender's login on the topic. Remove it.")
    return header


def node_id(text: str) -> str:
    if not _NODE.fullmatch(text):
        raise ValueError("must be a node's id, such as ns=2;s=Press.Temperature or ns=3;i=1001.")
    return text


NodeId = Annotated[str, AfterValidator(node_id)]


class Hmac(Section):
    header: Text
    """The request's header that has the SHA-256 HMAC of the body, in hex or base64."""
    secret: NotEmpty
    """The key that the sender signs with."""
    prefix: str = "sha256="
    """What may stand before the signature."""


class HookUser(Section):
    name: Text
    """For HTTP Basic. It becomes the attribute http.user."""
    token: NotEmpty
    """The password, or the Bearer token."""


class HookTls(WebTls):
    ca_file: File | None = None
    """With it, a sender must show a certificate that this authority has signed."""

    @cached_property
    def tls(self) -> Any:
        context = super().tls
        if self.ca_file:
            context.load_verify_locations(self.ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class HttpSource(Section):
    listen: Annotated[str, AfterValidator(_listen)]
    """The address and port. Several sources may share them."""
    path: Annotated[str, AfterValidator(_path), Field(validate_default=True)] = "/"
    """What senders POST to."""
    token: NotEmpty | None = None
    """A Bearer token that senders must have."""
    users: tuple[HookUser, ...] = ()
    """Or a token for each sender."""
    hmac: Hmac | None = None
    """A signature that each request must have."""
    tls: HookTls | None = None
    """Serve HTTPS, and perhaps ask for a certificate."""
    headers: Annotated[tuple[Annotated[Text, AfterValidator(_no_login)], ...], OneOrMore] = ()
    """The request's headers that become attributes, beside Content-Type and the trace's."""
    max_body: Annotated[Size, Field(ge=1, le=32 << 20)] = 1_000_000
    """A larger request is refused."""
    reply_within: Annotated[Timeout, Field(le=timedelta(minutes=5))] | None = None
    """How long a request waits for a flow's `respond` step."""

    @property
    def has_login(self) -> bool:
        return bool(self.token or self.users or self.hmac or (self.tls and self.tls.ca_file))

    @property
    def address(self) -> tuple[str, int]:
        url = URL(f"tcp://{self.listen}")
        return url.host or "", url.port or 0


class FileSource(Section):
    folder: Text
    """Where files arrive. Its subfolders are not read."""
    server: Text | None = None
    """One of `servers`, for SFTP. By default, the folder is on each worker's disk."""
    pattern: Text = "*"
    """Only such names are read, in any letter case."""
    done: Text | None = None
    """The folder for files that were read. By default, `done` within `folder`."""
    failed: Text | None = None
    """The folder for files that cannot be read. By default, `failed` within `folder`."""
    settle: Duration = timedelta(seconds=5)
    """A file is complete once it has not changed for so long."""
    ready: Text | None = None
    """Or once there is another whose name has this suffix, such as .ok."""
    every: Timeout = timedelta(seconds=1)
    """How often the folder is looked at."""
    lines: bool = False
    """Make a record of each line that is not blank."""
    encoding: Encoding = "utf-8"
    """With `lines`: that of a file that has no byte order mark."""

    @model_validator(mode="after")
    def _matches_names(self) -> Self:
        if "/" in self.pattern:
            raise ValueError("its pattern is for names, and cannot have a /. Use `folder`.")
        return self

    @property
    def done_folder(self) -> str:
        return self.done or f"{self.folder}/done"

    @property
    def failed_folder(self) -> str:
        return self.failed or f"{self.folder}/failed"


class MqttSource(Section):
    server: Text
    """One of `servers`."""
    topic: Annotated[
        tuple[Annotated[Text, AfterValidator(_topic_filter)], ...],
        OneOrMore,
        Field(min_length=1),
        AfterValidator(_apart),
    ]
    """One or more filters, such as plant/+/reading."""
    client_id: Text | None = None
    """That of the kept session. By default, the application's id and the source's name."""


class OpcuaSource(Section):
    server: Text
    """One of `servers`."""
    nodes: Annotated[tuple[NodeId, ...], OneOrMore, Field(min_length=1, max_length=10_000)]
    """Such as ns=2;s=Press.Temperature, or with nsu= and the namespace's URI."""
    deadband: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """A number must change by more than this."""
    every: Annotated[Timeout, Field(le=timedelta(seconds=5))] = timedelta(milliseconds=100)
    """How often the server samples the nodes, and reports."""


class CsvSource(CsvSettings):
    bad_rows: Name | None = None
    """The topic for rows that do not fit their columns. By default, such a row fails its file."""


class SourceSettings(Section):
    http: HttpSource | None = None
    """A webhook."""
    files: FileSource | None = None
    """Or a folder."""
    mqtt: MqttSource | None = None
    """Or an MQTT subscription."""
    opcua: OpcuaSource | None = None
    """Or nodes of an OPC UA server."""
    csv: CsvSource | None = None
    """Beside `files`: make a JSON object of each row."""
    to: Name
    """The topic for its records."""
    key: Text | None = None
    """A template. By default, the file's name, the MQTT topic, the node or the Idempotency-Key."""
    finished: Name | None = None
    """Beside `files`: the topic that is told when all rows of a file are written."""
    broker: Text | None = None
    """The connection of those topics, if there are several."""
    description: Text | None = None
    """For the console."""
    owner: Text | None = None
    """Whom to ask about it."""

    @classmethod
    def normalize(cls, data: Any) -> Any:
        """`lines` and `bad-rows` may stand beside their blocks."""
        for key, block in (("lines", "files"), ("bad-rows", "csv")):
            if isinstance(data, dict) and key in data and isinstance(data.get(block), dict):
                data = {**data, block: {**data[block], key: data[key]}}
                del data[key]
        return data

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.http, self.files, self.mqtt, self.opcua].count(None) != 3:
            raise ValueError("needs exactly one of http, files, mqtt and opcua.")
        if (self.csv or self.finished) and not self.files:
            raise ValueError("csv and finished are only for `files`. A flow has `split: {csv: …}`.")
        if self.csv and self.files and self.files.model_fields_set & {"lines", "encoding"}:
            raise ValueError("has csv, so `files` takes no lines or encoding. Set csv.encoding.")
        return self

    @property
    def kind(self) -> SourceKind:
        return "http" if self.http else "files" if self.files else "mqtt" if self.mqtt else "opcua"

    @property
    def server(self) -> str | None:
        block = self.files or self.mqtt or self.opcua
        return block.server if block else None

    @property
    def topics(self) -> list[str]:
        return list(filter(None, [self.to, self.finished, self.csv.bad_rows if self.csv else None]))
