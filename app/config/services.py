"""The settings of another system that flows call."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from metroline.config.values import (
    AnyCase,
    File,
    HttpUrl,
    OneOrMore,
    Section,
    Secured,
    Text,
    Timeout,
    parse_http_url,
)
from metroline.config.web import is_private

#: The name of the engine among the services.
ENGINE = "bpms"
HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_RATE = re.compile(r"(?P<count>\d{1,9}(\.\d{1,2})?) */ *(?P<of>[1-9]\d{0,3})?(?P<unit>s|m|min|h)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


def per_second(value: object) -> float:
    match = _RATE.fullmatch(str(value).strip().lower())
    if not match or not float(match["count"]):
        raise ValueError("must be a rate above 0, such as 20/s, 100/m or 500/h.")
    return float(match["count"]) / _SECONDS[match["unit"]] / int(match["of"] or 1)


def _token_url(text: str) -> str:
    if parse_http_url(text).user:
        raise ValueError("must not hold a user or a password. Use client-id and client-secret.")
    return text


def _proxy(text: str) -> str:
    url = parse_http_url(text)
    if max(f"{url.user}{url.password}") > "\xff":
        raise ValueError("its user and password can hold only Latin-1 characters. Change them.")
    return text


Proxy = Annotated[str, AfterValidator(_proxy)]
Rate = Annotated[float, BeforeValidator(per_second), WithJsonSchema({"format": "rate"})]
Statuses = Annotated[tuple[Annotated[int, Field(ge=100, le=599)], ...], OneOrMore]


class OAuth2(Section):
    """The client credentials grant."""

    token_url: Annotated[str, AfterValidator(_token_url)]
    """Where tokens are fetched. It must be https://, unless it is on loopback."""
    allow_http: bool = False
    """Take an http:// token-url on another host, though the secret then travels in clear."""
    client_id: Text
    """Who we are there."""
    client_secret: SecretStr
    """Its secret."""
    scope: Text | None = None
    """Several have spaces between them."""
    audience: Text | None = None
    """For servers that ask for one."""
    resource: Text | None = None
    """What the token is for, as AD FS, Entra's v1 endpoint and RFC 8707 ask."""
    client_auth: Annotated[Literal["basic", "post"], AnyCase] = "basic"
    """Whether the secret goes in a Basic header, or in the form."""

    @model_validator(mode="after")
    def _keeps_its_secret(self) -> Self:
        if not (self.allow_http or is_private(self.token_url)):
            raise ValueError(
                "the token-url would get the client-secret in clear. Use https://, or add "
                "`allow-http: true` if the network is trusted."
            )
        return self


class OutageSettings(Section):
    after: Annotated[int, Field(ge=2, le=100)] = 5
    """Calls in a row, for different messages, that find the service down."""
    probe_every: Timeout = timedelta(seconds=5)
    """How often one waiting message is tried."""


class Limited(Section):
    """What all systems that flows call have in common."""

    rate: Rate | None = None
    """The most calls of all workers together, such as 20/s, 100/m or 500/h."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The most calls that one worker has under way."""
    timeout: Timeout
    outage: OutageSettings | None

    @field_validator("outage", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        word = str(value).lower()
        if word in ("false", "no", "off"):
            return None
        return {} if word in ("true", "yes", "on") else value


class Remote(Limited, Secured):
    """What services and the engine have in common."""

    username: Text | None = None
    """For HTTP Basic."""
    password: SecretStr | None = None
    """For HTTP Basic."""
    token: SecretStr | None = None
    """A Bearer token instead."""
    oauth2: OAuth2 | None = None
    """Or tokens that are fetched."""
    ca_file: File | None = None
    """Whom to trust, as PEM."""
    cert_file: File | None = None
    """Our certificate, for mutual TLS. It may also hold the key."""
    key_file: File | None = None
    """Its key."""
    key_password: SecretStr | None = None
    """If the key is encrypted."""
    proxy: Proxy | None = Field(default=None, repr=False)
    """An HTTP proxy. Its address may hold a user and a password."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Sent with every call."""
    url: HttpUrl

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not HTTP_TOKEN.fullmatch(name):
                raise ValueError(f'"{name}" cannot be the name of a header.')
            if not value.get_secret_value().strip().isprintable():
                raise ValueError(f"{name} holds a line break. Write it on one line.")
        return headers

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("a username and a password go together. Add the other.")
        logins = {"a username": self.username, "a token": self.token, "oauth2": self.oauth2}
        if (given := [name for name, login in logins.items() if login])[1:]:
            raise ValueError(f"has both {given[0]} and {given[1]}. Keep one of them.")
        if self.token and not self.token.get_secret_value().strip().isprintable():
            raise ValueError("the token holds a line break. Write it on one line.")
        if self.key_file and not self.cert_file:
            raise ValueError("a key-file needs its cert-file. Add it.")
        urls = (self.url, self.oauth2.token_url if self.oauth2 else "")
        if self.pems and self.tls and not any(url.startswith("https") for url in urls):
            file = "ca-file" if self.ca_file else "cert-file"
            raise ValueError(f"a {file} needs a url that starts with https://.")
        return self


class ServiceSettings(Remote):
    url: HttpUrl
    """A step's `path` is added to it."""
    timeout: Timeout = timedelta(seconds=30)
    """For each call, without the wait for its turn."""
    outage: OutageSettings | None = Field(default_factory=OutageSettings)
    """When its flows stop and wait for it. `false` turns that off."""
    reject: Statuses = ()
    """Statuses that no retry can help, so the message goes straight to the DLT."""


class Bpms(Remote):
    url: HttpUrl
    """The engine's REST API. It usually ends in /engine-rest."""
    timeout: Timeout = timedelta(seconds=10)
    """For each request."""
    outage: OutageSettings | None = Field(default_factory=OutageSettings)
    """When its flows stop and wait for it. `false` turns that off."""
    delivery: Annotated[Literal["once", "direct"], AnyCase] = "once"
    """`once` leaves a marker, so that a repeated message has no second effect."""
    tenant: Text | None = None
    """The tenant whose processes are started, and found by business key."""

    @property
    def is_a_service(self) -> bool:
        """Otherwise it is called plainly, and a 429 is a failure like any other."""
        ours = (self.oauth2, self.proxy, self.headers, self.rate, self.concurrency, self.outage)
        return any(ours)
