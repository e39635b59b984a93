"""A session with an OPC UA server. It never reconnects by itself, so no gap goes unnoticed."""

import ssl
from pathlib import Path
from typing import Any

from asyncua import Client, Node, ua
from asyncua.client.ua_client import UaClientState
from asyncua.common.ua_utils import data_type_to_variant_type
from asyncua.crypto import security_policies
from asyncua.crypto.uacrypto import CertProperties
from asyncua.ua.uaerrors import UaError, UaStatusCodeError
from cryptography import x509

from metroline.config.servers import ServerSettings
from metroline.connectors.servers.opcua_values import as_json, as_variant
from metroline.connectors.servers.session import Refused, ServerDown, Session, UseNodes

#: A server has room for few sessions, and keeps that of a dead worker for so long.
SESSION_SECONDS = 60
_POLICIES: dict[str, Any] = {
    "basic256sha256": security_policies.SecurityPolicyBasic256Sha256,
    "aes128sha256rsaoaep": security_policies.SecurityPolicyAes128Sha256RsaOaep,
    "aes256sha256rsapss": security_policies.SecurityPolicyAes256Sha256RsaPss,
}
#: In the name of a status, these say that the session has failed, and not the one request.
_OF_THE_SESSION = ("Session", "SecureChannel", "Connection", "Timeout", "Shutdown", "ServerHalted")


def is_of_the_session(error: UaStatusCodeError) -> bool:
    return any(word in name_of(error) for word in _OF_THE_SESSION)


def name_of(error: UaStatusCodeError) -> str:
    return ua.StatusCode(error.code).name


class Opcua(Session):
    ERRORS = (OSError, UaError)

    def __init__(self, settings: ServerSettings, _: Path | None = None) -> None:
        self._settings = settings
        seconds = settings.timeout.total_seconds()
        self.client = Client(
            str(settings.place.with_user(None).with_port(settings.port)), seconds, seconds
        )
        self.client.session_timeout = SESSION_SECONDS * 1000
        self.client.name = self.client.description = "Metroline"
        self._namespaces: list[str] = []
        self._types: dict[str, ua.VariantType] = {}
        self._was_opened = False

    async def open(self) -> None:
        client, settings = self.client, self._settings
        if settings.user:
            client.set_user(settings.user)
            client.set_password(settings.secret or "")
        try:
            await self._secure()
        except (ValueError, TypeError, x509.ExtensionNotFound, IndexError):
            raise ServerDown(
                "its certificates cannot be used. The cert-file and its key must be PEM, with the "
                "application's URI as a subjectAltName"
            ) from None
        await client.connect()
        self._was_opened = True
        await self.read_namespaces()

    async def _secure(self) -> None:
        settings = self._settings
        if not (settings.cert_file and settings.server_cert_file):
            return
        ours, theirs = settings.cert_file.read_bytes(), settings.server_cert_file.read_bytes()
        extensions = x509.load_pem_x509_certificate(ours).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        self.client.application_uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
        key = (settings.key_file or settings.cert_file).read_bytes()
        await self.client.set_security(
            _POLICIES[settings.policy],
            CertProperties(ours, "pem"),
            CertProperties(key, "pem", settings.key_secret),
            server_certificate=CertProperties(
                theirs, "pem" if ssl.PEM_HEADER.encode() in theirs else "der"
            ),
        )

    async def read_namespaces(self) -> None:
        self._namespaces = await self.client.get_namespace_array()

    @property
    def is_open(self) -> bool:
        return self._was_opened and self.client.uaclient.state is UaClientState.CONNECTED

    def node(self, id: str) -> Node:
        """A namespace's number can change when the server restarts, and its URI cannot."""
        if id.startswith("nsu="):
            uri, _, rest = id.removeprefix("nsu=").partition(";")
            if uri not in self._namespaces:
                raise Refused(f"it has no namespace {uri}")
            id = f"ns={self._namespaces.index(uri)};{rest}"
        try:
            return self.client.get_node(id)
        except (UaError, ValueError):
            raise Refused(f"{id} is no node's id") from None

    async def perform(self, request: UseNodes) -> dict[str, Any]:
        result: dict[str, Any] = {}
        has_begun, id = False, ""
        try:
            # All values are converted first, so that one which does not fit changes nothing.
            variants = {}
            for id, value in request.write.items():
                if id not in self._types:
                    self._types[id] = await self.node(id).read_data_type_as_variant_type()
                variants[id] = as_variant(value, self._types[id], id)
            arguments = (
                await self._arguments(id := request.call[1], request.call[2])
                if request.call
                else []
            )
            # One by one, since a server may do those of one request in any order.
            for id, variant in variants.items():
                # With no time stamp, which many controllers refuse.
                await self.node(id).write_attribute(ua.AttributeIds.Value, ua.DataValue(variant))
                has_begun = True
            if request.call:
                owner, id, _ = request.call
                has_begun, method = (
                    True,
                    ua.CallMethodRequest(self.node(owner).nodeid, self.node(id).nodeid, arguments),
                )
                [answer] = await self.client.uaclient.call([method])
                answer.StatusCode.check()
                result["outputs"] = as_json(answer.OutputArguments or [])
            for name, id in request.read.items():
                result[name] = as_json((await self.node(id).read_data_value()).Value)
        except UaStatusCodeError as error:
            if is_of_the_session(error):
                raise
            self._types.pop(id, None)  # A new program may have given it another.
            refusal = Refused(f"it answers {name_of(error)} for {id}")
            refusal.may_have_had_effect = has_begun
            raise refusal from None
        except Refused as other:
            other.may_have_had_effect = has_begun
            raise
        return result

    async def _arguments(self, method: str, values: list[Any]) -> list[ua.Variant]:
        if not values:
            return []
        declared = await (await self.node(method).get_child("0:InputArguments")).read_value()
        if len(declared) != len(values):
            raise Refused(f"{method} takes {len(declared)} arguments, and not {len(values)}")
        return [
            as_variant(
                value,
                await data_type_to_variant_type(self.client.get_node(one.DataType)),
                f"the argument {one.Name or number}",
            )
            for number, (one, value) in enumerate(zip(declared, values, strict=True), 1)
        ]

    async def close(self) -> None:
        was_opened, self._was_opened = self._was_opened, False
        transport = getattr(self.client.uaclient.protocol, "transport", None)
        try:
            if was_opened:
                await self.client.disconnect()
        finally:
            self.client.disconnect_socket()
            if transport:  # The library leaves it open if the server has frozen.
                transport.abort()


SESSION = Opcua
