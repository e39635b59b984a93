"""The settings of a worker's web server, and who may use it."""

import ipaddress
import socket
import ssl
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator
from yarl import URL

from metroline.config.masks import MaskSettings
from metroline.config.values import (
    AnyCase,
    File,
    HttpUrl,
    OneOrMore,
    Section,
    Secured,
    Text,
    Timeout,
    load_certificate,
    not_null,
    trusting,
)

DISCOVERY = "/.well-known/openid-configuration"


def _not_empty(secret: SecretStr) -> SecretStr:
    if not secret.get_secret_value().strip():
        raise ValueError("must not be empty.")
    return secret


NotEmpty = Annotated[SecretStr, AfterValidator(_not_empty)]
#: Each may do all that the one before it may.
Role = Literal["monitor", "viewer", "operator"]
_Limit = Annotated[tuple[Text, ...] | None, OneOrMore, not_null("List names, or remove it.")]


class Permission(Section):
    role: Annotated[Role, AnyCase] = "viewer"
    """A monitor sees states and counts, a viewer also messages, and only an operator acts."""
    flows: _Limit = None
    """Only these flows, such as sales-*. With this, only the `lines` that are listed too."""
    lines: _Limit = None
    """Only these lines of Metro. With this, only the `flows` that are listed too."""
    reveal: bool = False
    """May have one message at a time shown with no mask, which the audit log notes."""

    @model_validator(mode="after")
    def _sees_what_it_reveals(self) -> Self:
        if self.reveal and self.role == "monitor":
            raise ValueError("has `reveal`, but a monitor sees no message. Make it a viewer.")
        return self


class Group(Permission):
    name: Text
    """As the token's `roles-claim` has it."""


class User(Permission):
    name: Text
    """For the login page, HTTP Basic and the audit log."""
    token: NotEmpty
    """The password, or the Bearer token."""

    @property
    def password(self) -> str:
        """The token as it is now."""
        return self.token.get_secret_value().strip()


class _Serving(ssl.SSLContext):
    #: Made from the same files, and so renewed with it.
    client: ssl.SSLContext


class WebTls(Secured):
    cert_file: File
    """As PEM. It may also hold the key."""
    key_file: File | None = None
    """Its key."""
    key_password: SecretStr | None = None
    """If the key is encrypted."""
    ca_file: File | None = None
    """Whom to trust when asking other workers."""

    @model_validator(mode="after")
    def _can_be_loaded(self) -> Self:
        assert self.pems and self.tls
        return self

    @cached_property
    def tls(self) -> _Serving:
        context = _Serving(ssl.PROTOCOL_TLS_SERVER)
        load_certificate(context, self.cert_file, self.key_file, self.key_password)
        context.client = trusting(self.ca_file) or ssl.create_default_context()
        context.client.load_verify_locations(self.cert_file)
        context.client.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    @cached_property
    def server(self) -> ssl.SSLContext:
        """To listen with. Each connection is handed to the certificate of its time."""
        context = self.tls
        context.sni_callback = lambda connection, *_: setattr(connection, "context", self.tls)
        return context

    @property
    def client(self) -> ssl.SSLContext:
        """For asking the other workers."""
        return self.tls.client


class Oidc(Secured):
    issuer: HttpUrl
    """Such as https://login.bank.example/realms/staff."""
    client_id: Text
    """As it is registered at the issuer."""
    client_secret: NotEmpty
    """Sessions end when it changes."""
    roles_claim: Text = "groups"
    """The claim that lists a user's groups. Dots lead into it, as in realm_access.roles."""
    operator: Annotated[tuple[Text, ...], OneOrMore] = ()
    """The groups that may look and act."""
    viewer: Annotated[tuple[Text, ...], OneOrMore] = ()
    """The groups that may only look."""
    monitor: Annotated[tuple[Text, ...], OneOrMore] = ()
    """The groups that may see only states and counts."""
    groups: tuple[Group, ...] = ()
    """Groups that are limited to some flows or lines, or may reveal."""
    name_claim: Text = "preferred_username"
    """The user's name in the audit log. In a token without it, that is `sub`."""
    scope: Text = "openid profile"
    """What the login asks for. Some issuers need `groups` or `offline_access` too."""
    audience: Text | None = None
    """The `aud` that a program's token must have. By default, the client-id."""
    ca_file: File | None = None
    """Whom to trust at the issuer, as PEM. By default, whom the system trusts."""

    @field_validator("issuer")
    @classmethod
    def _is_private(cls, issuer: str) -> str:
        if not is_private(issuer):
            raise ValueError("must start with https://, unless it is on loopback.")
        return issuer.removesuffix(DISCOVERY)

    @model_validator(mode="after")
    def _can_be_used(self) -> Self:
        if not self.all_groups:
            raise ValueError("lets nobody in. Name a group under operator, viewer or groups.")
        if self.pems and self.tls and not self.issuer.startswith("https"):
            raise ValueError("a ca-file needs an issuer that starts with https://.")
        return self

    @property
    def all_groups(self) -> list[Group]:
        plain = ((name, role) for role in get_args(Role) for name in getattr(self, role))
        return [*(Group(name=name, role=role) for name, role in plain), *self.groups]

    @property
    def secret(self) -> str:
        """As it is now."""
        return self.client_secret.get_secret_value().strip()


class Web(Section):
    bind: Text = "127.0.0.1"
    """Any address but loopback needs `users`, `oidc` or `auth`."""
    port: Annotated[int, Field(ge=1, le=65535)] = 6066
    """Of the console, the API and the probes."""
    url: HttpUrl | None = None
    """How other workers reach this one. By default, from `bind` and `port`."""
    hosts: Annotated[tuple[Text, ...], OneOrMore] = ()
    """Other host names by which it is reached."""
    users: tuple[User, ...] = ()
    """Who may look, and who may act."""
    mask: MaskSettings = Field(default_factory=MaskSettings)
    """What is hidden in the messages of all flows and lines."""
    oidc: Oidc | None = None
    """Single sign-on with OpenID Connect, beside `users`."""
    session_lifetime: Timeout = timedelta(hours=12)
    """How long a login to the console lasts."""
    auth: Annotated[Literal["none"], AnyCase] | None = None
    """Says that a proxy controls access."""
    tls: WebTls | None = None
    """Serve HTTPS."""

    @model_validator(mode="after")
    def _users_are_distinct(self) -> Self:
        if self.has_logins and self.auth:
            logins = "users" if self.users else "oidc"
            raise ValueError(f"has both {logins} and `auth: none`. Keep one of them.")
        if len({user.password for user in self.users}) < len(self.users):
            raise ValueError("two users have the same token. Give each their own.")
        return self

    @property
    def has_logins(self) -> bool:
        return bool(self.users or self.oidc)

    def address(self, bind: str, port: int) -> str:
        """Where other workers reach this one."""
        host = socket.getfqdn() if bind in ("0.0.0.0", "::") else bind
        return self.url or str(
            URL.build(scheme="https" if self.tls else "http", host=host, port=port)
        )

    def refusal_to_bind(self, address: str) -> str | None:
        if self.has_logins or self.auth == "none" or is_loopback(address):
            return None
        return (
            f"{address} can be reached from other machines. Add web.users, bind to 127.0.0.1, or "
            "set `web.auth: none` if a proxy controls access."
        )


def is_private(address: str) -> bool:
    """Whether nobody on the way can read or change what is sent there."""
    try:
        url = URL(address)
    except ValueError:
        return False
    host = url.host or ""
    return bool(host) and (url.scheme == "https" or (url.scheme == "http" and is_loopback(host)))


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
