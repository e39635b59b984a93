"""How a connection's clients prove who they are, and when they have to be made anew for that."""

import asyncio
import ssl
from typing import Any

from metroline.config.brokers import Broker, Security
from metroline.core.health import Health
from metroline.kafka.auth.credential import Credential
from metroline.kafka.auth.tickets import Tickets, lack_of_kerberos
from metroline.kafka.auth.tokens import BrokerTokens

LOOK_SECONDS = 0.5


class BrokerLogin:
    def __init__(self, security: Security) -> None:
        self._security = security
        #: librdkafka reads certificates only once. A client of an earlier edition must be replaced.
        self.edition = 0
        #: What has to be installed first.
        self.lack = lack_of_kerberos() if security.kerberos else None
        self._credential: Credential | None = None
        if security.oauth2:
            self._credential = BrokerTokens(security.oauth2)
        elif security.kerberos:
            self._credential = Tickets(security.kerberos)
        self._was_refused = False

    def settings(self) -> dict[str, Any]:
        security = self._security.model_copy()  # Another thread may be renewing it.
        settings: dict[str, Any] = {"security.protocol": security.protocol}
        if security.protocol.startswith("SASL"):
            settings["sasl.mechanism"] = security.mechanism
        if security.password:
            settings["sasl.username"] = security.username
            settings["sasl.password"] = security.password.get_secret_value()
        if self._credential:
            self._credential.start()
            settings |= self._credential.settings()
        return settings | (_tls_settings(security) if security.protocol.endswith("SSL") else {})

    async def require(self) -> None:
        """Raises a ConnectionError if there is nothing to log in with."""
        if self.lack:
            raise ConnectionError(0, self.lack)
        if credential := self._credential:
            await credential.first_attempt()
            if not credential.is_valid:
                raise ConnectionError(0, _failing(credential))

    def refused(self) -> None:
        if self._credential:
            self._credential.is_refused = True
            self._was_refused = self._credential.is_valid

    def accepted(self) -> None:
        if self._was_refused and self._security.oauth2:
            self.edition += 1  # Clients would keep the refused token for most of its life.
        self._was_refused = False

    async def outlast(self, edition: int) -> None:
        while self.edition == edition:
            await asyncio.sleep(LOOK_SECONDS)

    async def watch(self, connection: str, health: Health) -> None:
        security, credential = self._security, self._credential
        ended, ending = health.condition(), health.optional().condition()
        known = (security.username, security.password, security.pems)
        while security.protocol != "PLAINTEXT":
            await asyncio.sleep(LOOK_SECONDS)
            if known != (known := (security.username, security.password, security.pems)):
                self.edition += 1
            if not (credential and (trouble := credential.trouble)):
                ended.resolve()
                ending.resolve()
            elif credential.is_valid:
                ending.report(f"The login to {connection} works, but is not renewed: {trouble}.")
            else:
                ending.withdraw()
                ended.report(f"Cannot reach {connection}: {_failing(credential)}.")


#: By the identity of their settings, whose values change. Each keeps its settings alive.
_logins: dict[int, BrokerLogin] = {}


def login_of(broker: Broker) -> BrokerLogin:
    key = id(broker.security)
    return _logins.get(key) or _logins.setdefault(key, BrokerLogin(broker.security))


def _failing(credential: Credential) -> str:
    return f"its login fails: {credential.trouble or 'it has ended before it was renewed'}"


def _tls_settings(security: Security) -> dict[str, str]:
    """The files' last sound content, since the files themselves may be half written."""
    pems, system = security.pems, ssl.get_default_verify_paths()
    settings = {
        "ssl.ca.pem": pems.get("ca_file"),
        "ssl.ca.location": None if security.ca_file else system.cafile or system.capath,
        "ssl.certificate.pem": pems.get("cert_file"),
        "ssl.key.pem": pems.get("key_file") or pems.get("cert_file"),
        "ssl.key.password": security.key_password and security.key_password.get_secret_value(),
    }
    if "TRUSTED CERTIFICATE-" in pems.get("ca_file", ""):  # That form is read only from a file.
        settings |= {"ssl.ca.pem": None, "ssl.ca.location": str(security.ca_file)}
    return {name: value for name, value in settings.items() if value}
