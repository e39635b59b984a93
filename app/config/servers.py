"""The settings of an SFTP, MQTT, OPC UA or mail server, for sources and for steps."""

import ssl
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator
from yarl import URL

from metroline.config.services import Limited, OutageSettings
from metroline.config.values import AnyCase, File, Secured, Text, Timeout
from metroline.config.web import is_loopback

Protocol = Literal["sftp", "mqtt", "opcua", "smtp"]

#: By scheme, with the usual port.
_SCHEMES: dict[str, tuple[Protocol, int]] = {
    "sftp": ("sftp", 22),
    "mqtt": ("mqtt", 1883),
    "mqtts": ("mqtt", 8883),
    "opc.tcp": ("opcua", 4840),
    "smtp": ("smtp", 587),
    "smtps": ("smtp", 465),
}
#: The schemes that a key means something for, unless that is all of them.
_ONLY_FOR = {
    "host_key": ("sftp",),
    "key_file": ("sftp", "mqtts", "opc.tcp", "smtp", "smtps"),
    "cert_file": ("mqtts", "opc.tcp", "smtp", "smtps"),
    "ca_file": ("mqtts", "smtp", "smtps"),
    "server_cert_file": ("opc.tcp",),
    "policy": ("opc.tcp",),
    "mqtt_version": ("mqtt", "mqtts"),
    "from_": ("smtp", "smtps"),
}
#: For commands that reach no server.
SERVER_LOGINS: tuple[str, ...] = ("username", "password", "key-password", "host-key")
SERVER_LOGINS += ("ca-file", "cert-file", "key-file", "server-cert-file")


def _server_url(text: str) -> str:
    try:
        url = URL(text.strip())
    except ValueError:
        raise ValueError("its host or its port is not valid.") from None
    if url.scheme not in _SCHEMES or not url.host:
        raise ValueError(f"must start with one of {', '.join(f'{s}://' for s in _SCHEMES)}.")
    if url.password:
        raise ValueError("must not hold a password. Use the key `password`.")
    if url.query or (url.path.strip("/") and url.scheme != "opc.tcp"):
        raise ValueError("must end after its host and port. A source or a step names the rest.")
    return text.strip()


class ServerSettings(Limited, Secured):
    url: Annotated[str, AfterValidator(_server_url)]
    """Starts with sftp://, mqtt://, mqtts://, opc.tcp://, smtp:// or smtps://."""
    username: Text | None = None
    """By default, the user in the url."""
    password: SecretStr | None = None
    """That user's."""
    allow_unencrypted: bool = False
    """Send the password to another host, even if the connection is not encrypted."""
    host_key: Text | None = None
    """For SFTP: the server's public key, its SHA256: fingerprint, or a file with its keys."""
    key_file: File | None = None
    """Our private key: for SSH, or that of `cert-file`."""
    key_password: SecretStr | None = None
    """If the key is encrypted."""
    cert_file: File | None = None
    """Our certificate, as PEM. With it, OPC UA is signed and encrypted."""
    ca_file: File | None = None
    """For MQTT and mail: whom to trust, as PEM. By default, whom the system trusts."""
    server_cert_file: File | None = None
    """For OPC UA: the certificate that the server must have, as PEM or DER."""
    policy: Annotated[
        Literal["basic256sha256", "aes128sha256rsaoaep", "aes256sha256rsapss"], AnyCase
    ] = "basic256sha256"
    """For OPC UA with a `cert-file`: the security policy."""
    mqtt_version: Literal["5", "3.1.1"] = "5"
    """For a broker that does not speak MQTT 5."""
    from_: Annotated[Text | None, Field(alias="from")] = None
    """For mail: the sender's address, unless a step has its own."""
    timeout: Timeout = timedelta(seconds=30)
    """For connecting, and for each call without the wait for its turn."""
    outage: OutageSettings | None = Field(default_factory=OutageSettings)
    """When its flows stop and wait for it. `false` turns that off."""

    @model_validator(mode="after")
    def _fits_its_protocol(self) -> Self:
        scheme = self.place.scheme
        for name in sorted(self.model_fields_set & _ONLY_FOR.keys()):
            if scheme not in _ONLY_FOR[name]:
                key, schemes = type(self).model_fields[name].alias, ":// and ".join(_ONLY_FOR[name])
                raise ValueError(f"has `{key}`, which is only for {schemes}://. Remove it.")
        if self.password and not self.user:
            raise ValueError("has a password, but no username. Add it.")
        if self.key_file and not self.cert_file and scheme != "sftp":
            raise ValueError("a key-file needs its cert-file. Add it.")
        if scheme == "opc.tcp" and bool(self.cert_file) != bool(self.server_cert_file):
            raise ValueError("encryption needs both cert-file and server-cert-file. Add the other.")
        if self.needs_encryption and (scheme, self.cert_file) in (
            ("mqtt", None),
            ("opc.tcp", None),
        ):
            fix = "Use mqtts://" if scheme == "mqtt" else "Add cert-file and server-cert-file"
            raise ValueError(
                f"the password would travel unprotected. {fix}, or `allow-unencrypted: true` "
                "if the network is trusted."
            )
        _ = self.pems, self.tls
        return self

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        return super().tls if self.protocol in ("mqtt", "smtp") else None

    @property
    def place(self) -> URL:
        return URL(self.url)

    @property
    def protocol(self) -> Protocol:
        return _SCHEMES[self.place.scheme][0]

    @property
    def host(self) -> str:
        return self.place.host or ""

    @property
    def port(self) -> int:
        return self.place.explicit_port or _SCHEMES[self.place.scheme][1]

    @property
    def user(self) -> str | None:
        return self.username or self.place.user

    @property
    def secret(self) -> str | None:
        """The password as it is now."""
        return self.password.get_secret_value() if self.password else None

    @property
    def key_secret(self) -> str | None:
        return self.key_password.get_secret_value() if self.key_password else None

    @property
    def needs_encryption(self) -> bool:
        return bool(self.password) and not (self.allow_unencrypted or is_loopback(self.host))
