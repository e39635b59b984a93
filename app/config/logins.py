"""The settings of logins to Kafka that are neither a password nor a certificate."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from metroline.config.services import OAuth2, Proxy
from metroline.config.values import File, Section, Secured, Text


class Issuer(OAuth2, Secured):
    """The client credentials grant, for brokers."""

    ca_file: File | None = None
    """Whom to trust at the token-url, as PEM. By default, whom the system trusts."""
    proxy: Proxy | None = Field(default=None, repr=False)
    """An HTTP proxy on the way to the token-url."""
    extensions: dict[str, str] = Field(default_factory=dict)
    """Sent to the broker with the token, such as Confluent Cloud's logicalCluster."""

    @field_validator("extensions")
    @classmethod
    def _can_be_sent(cls, extensions: dict[str, str]) -> dict[str, str]:
        for name, value in extensions.items():
            if not re.fullmatch(r"[A-Za-z]+", name) or name == "auth":
                raise ValueError(f'"{name}" cannot be sent. A name is letters, and not "auth".')
            if not re.fullmatch(r"[!-~]+", value) or {",", "\\"} & set(value):
                raise ValueError(f"{name} must be ASCII, with no space, comma or backslash.")
        return extensions

    @model_validator(mode="after")
    def _can_be_loaded(self) -> Self:
        if self.pems and self.tls and not self.token_url.startswith("https"):
            raise ValueError("a ca-file needs a token-url that starts with https://.")
        return self

    def __hash__(self) -> int:
        return hash((self.token_url, self.client_id))


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text.")
    return text


class Kerberos(Section):
    principal: Annotated[Text, AfterValidator(_one_line)]
    """Who we are, such as loans@BANK.EXAMPLE."""
    keytab: File | None = None
    """Its keys. Without it, the ticket is used that someone else has got with `kinit`."""
    service_name: Annotated[Text, AfterValidator(_one_line)] = "kafka"
    """The first part of the brokers' principals."""
