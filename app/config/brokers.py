"""The settings of a connection to Kafka."""

import re
import ssl
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from metroline.config.logins import Issuer, Kerberos
from metroline.config.schemas import RegistrySettings
from metroline.config.topic_settings import TopicSettings
from metroline.config.values import (
    AnyCase,
    File,
    Section,
    Secured,
    Size,
    Switch,
    Text,
    Timeout,
    Uppercase,
)

OffsetReset = Annotated[Literal["earliest", "latest"], AnyCase]
RetryGroups = Annotated[Literal["shared", "suffixed"], AnyCase]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"]
LARGEST_BATCH = 2000 << 20
#: A record that is past its flow's limit is copied to the DLT only up to this size.
MOST_COPIED_BYTES = 32 << 20
_SERVER = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?")


class Security(Secured):
    protocol: Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], Uppercase] = (
        "PLAINTEXT"
    )
    """With SSL or SASL_SSL, the brokers' certificates and host names are checked."""
    mechanism: Annotated[Mechanism, Uppercase] = "PLAIN"
    """For SASL."""
    username: Text | None = None
    """For PLAIN and SCRAM."""
    password: SecretStr | None = None
    """For PLAIN and SCRAM."""
    oauth2: Issuer | None = None
    """For OAUTHBEARER."""
    kerberos: Kerberos | None = None
    """For GSSAPI."""
    ca_file: File | None = None
    """Whom to trust, as PEM. By default, whom the system trusts."""
    cert_file: File | None = None
    """Our certificate, for mutual TLS. It may also hold the key."""
    key_file: File | None = None
    """Its key."""
    key_password: SecretStr | None = None
    """If the key is encrypted."""

    @model_validator(mode="after")
    def _has_the_login_of_its_mechanism(self) -> Self:
        is_sasl, has_password = self.protocol.startswith("SASL"), self.username or self.password
        for mechanism, key in (("OAUTHBEARER", "oauth2"), ("GSSAPI", "kerberos")):
            if getattr(self, key) and self.mechanism != mechanism:
                raise ValueError(f"{key} needs `mechanism: {mechanism}`. Set it.")
            if self.mechanism == mechanism and not getattr(self, key):
                raise ValueError(f"{mechanism} needs the block {key}. Add it.")
        if self.oauth2 or self.kerberos:
            if not is_sasl:
                text = "needs the protocol SASL_SSL or SASL_PLAINTEXT. Set it."
                raise ValueError(f"{self.mechanism} {text}")
            if has_password:
                raise ValueError(f"{self.mechanism} takes no username or password. Remove them.")
        elif is_sasl and not (self.username and self.password):
            raise ValueError(f"{self.protocol} needs a username and a password. Add them.")
        elif has_password and not is_sasl:
            raise ValueError("a username needs the protocol SASL_SSL or SASL_PLAINTEXT. Set it.")
        return self

    @model_validator(mode="after")
    def _certificates_can_be_used(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("a key-file needs its cert-file. Add it.")
        if self.pems and self.tls is None:
            raise ValueError("certificates need the protocol SSL or SASL_SSL. Set it.")
        return self

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        if not self.protocol.endswith("SSL"):
            return None
        return super().tls or ssl.create_default_context()

    @property
    def user(self) -> str:
        """As an ACL names us, if the brokers' rules for names are the default ones."""
        if self.kerberos:
            return re.split(r"[/@]", self.kerberos.principal)[0]
        if self.oauth2:
            return "SUBJECT-OF-THE-TOKEN"
        return self.username or ("SUBJECT-OF-THE-CERTIFICATE" if self.cert_file else "ANONYMOUS")


class Broker(Section):
    servers: Annotated[list[str], Field(min_length=1)]
    """host:port, or several in a list or with commas."""
    wait_for_transfer: Annotated[Literal["active", "inactive"], Switch] = "active"
    """What `default` means for this connection's triggers. Also true or false."""
    offset_reset: OffsetReset = "earliest"
    """Where a group starts that has no offset on a topic."""
    session_timeout: Timeout = timedelta(seconds=30)
    """How long a dead worker keeps its partitions."""
    heartbeat: Timeout = timedelta(milliseconds=400)
    """How soon a worker notices a rebalance. A quarter of `session-timeout` counts if less."""
    create_topics: bool = False
    """Create the topics that are missing. None is ever altered."""
    topic_settings: TopicSettings = Field(default_factory=dict)
    """Kafka's settings for every new topic, over Metroline's own. `default` leaves one out."""
    max_message_bytes: Annotated[Size, Field(ge=512 << 10, le=2**31 - 1)] | None = None
    """The most that the cluster allows a topic to take. No new topic asks for more."""
    retry_groups: RetryGroups = "shared"
    """`suffixed` reads each retry topic in the group GROUP-retry-N, as Spring does."""
    compression: Annotated[Literal["zstd", "lz4", "snappy", "gzip", "none"], AnyCase] = "zstd"
    """Of all that is written. Azure Event Hubs takes only `none`, or `gzip` from Premium on."""
    max_batch: Annotated[Size, Field(ge=4 << 20, le=LARGEST_BATCH)] = 64 << 20
    """A zstd batch that unpacks to this much is always read. Unpacking stops at three times as
    much. It is raised to what Metroline may write: 33MB, or 1MB over any `limits.record`."""
    security: Security = Field(default_factory=Security)
    """TLS and the login."""
    schema_registry: RegistrySettings | None = None
    """For `format: registry`, and for `publish` with a schema."""

    @field_validator("servers", mode="before")
    @classmethod
    def _split(cls, value: object) -> list[str]:
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        servers = text.replace(",", " ").split()
        for server in servers:
            match = _SERVER.fullmatch(server)
            if not match or int(match["port"] or 0) > 65535:
                raise ValueError("must be host:port, or several of them in a list or with commas.")
        return servers

    @field_validator("session_timeout")
    @classmethod
    def _in_range(cls, timeout: timedelta) -> timedelta:
        if not timedelta(seconds=1) <= timeout <= timedelta(hours=1):
            raise ValueError("must be from 1s to 1h. A bare number means milliseconds.")
        return timeout
