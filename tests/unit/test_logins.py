"""OAuth and Kerberos for brokers, as far as that needs no broker."""

import asyncio
import json
from contextlib import closing

import pytest
import requests
import trustme
from confluent_kafka import Producer
from cryptography.hazmat.primitives import serialization

from metroline.config.brokers import Broker
from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.kafka.auth.login import login_of
from metroline.kafka.auth.tickets import lack_of_kerberos
from metroline.kafka.client import settings_of

from harness.oauth import OAuthServer
from harness.token_issuer import TokenIssuer
from harness.worker import metroline

OAUTH2 = {"token-url": "https://a/token", "client-id": "a", "client-secret": "b"}
OAUTH = {"protocol": "SASL_PLAINTEXT", "mechanism": "OAUTHBEARER", "oauth2": OAUTH2}
KERBEROS = {"protocol": "SASL_PLAINTEXT", "mechanism": "gssapi", "kerberos": {"principal": "a/b@C"}}


def file_with(folder, *securities):
    brokers = {f"b{n}": {"servers": "127.0.0.1:9", "security": s} for n, s in enumerate(securities)}
    (file := folder / "metroline.yaml").write_text(json.dumps({"id": "a", "brokers": brokers}))
    return file


def login_with(oauth2):
    return login_of(Broker.model_validate({"servers": "a", "security": OAUTH | {"oauth2": oauth2}}))


@pytest.mark.parametrize(
    ("securities", "words"),
    [
        ([OAUTH | {"oauth2": None}], "OAUTHBEARER needs the block oauth2"),
        ([OAUTH | {"mechanism": None}], "oauth2 needs `mechanism: OAUTHBEARER`"),
        ([OAUTH | {"protocol": "SSL"}], "OAUTHBEARER needs the protocol SASL_SSL"),
        ([OAUTH | {"oauth2": OAUTH2 | {"extensions": {"a": "b,c=d"}}}], "no space, comma"),
        ([OAUTH | {"oauth2": OAUTH2 | {"extensions": {"auth": "b"}}}], '"auth" cannot be sent'),
        ([OAUTH | {"oauth2": OAUTH2 | {"ca-file": "metroline.yaml"}}], "must be a PEM file"),
        ([KERBEROS | {"password": "p"}], "GSSAPI takes no username or password"),
        ([KERBEROS | {"kerberos": {"principal": "a\0b"}}], "must be one line of text"),
        ([KERBEROS | {"kerberos": {"principal": "a", "keytab": "none"}}], "there is no file"),
        ([KERBEROS, KERBEROS | {"kerberos": {"principal": "b"}}], "has one Kerberos login"),
    ],
)
def test_a_mistake_is_named(tmp_path, securities, words):
    with pytest.raises(ConfigError, match=words):
        Project.load(file_with(tmp_path, *securities))


@pytest.mark.parametrize("label", [b"CERTIFICATE", b"TRUSTED CERTIFICATE"])
@pytest.mark.parametrize("order", [1, -1])
def test_certificates_as_they_are_saved_are_taken_by_the_client(tmp_path, label, order):
    ours = (authority := trustme.CA()).issue_cert("us")
    key = serialization.load_pem_private_key(ours.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"secret"),
    )
    files = {
        "ca-file": [authority.cert_pem.bytes().replace(b"CERTIFICATE", label)],
        "cert-file": [ours.cert_chain_pems[0].bytes(), key][::order],
    }
    for name, blocks in files.items():
        text = b"# Bank \xc5\x9al\xb9ski\n".join([b"", *blocks, b""])
        (tmp_path / name).write_bytes(text.replace(b"\n", b"\r\n"))
    security = {"protocol": "SSL", "key-password": "secret"} | {name: name for name in files}
    broker = Project.load(file_with(tmp_path, security)).config.brokers["b0"]
    assert len(Producer(settings_of(broker) | {"bootstrap.servers": ""})) == 0


def test_only_our_own_clients_are_given_the_token():
    with closing(TokenIssuer().start()) as issuer:
        settings = login_with(issuer.settings("a")).settings()
        url = settings["sasl.oauthbearer.token.endpoint.url"]
        user, secret = (settings[f"sasl.oauthbearer.client.{part}"] for part in ("id", "secret"))
        answers = [requests.post(url, auth=auth) for auth in (None, (user, "x"), (user, secret))]
    assert [answer.status_code for answer in answers] == [401, 401, 200]
    assert [answers[2].json()["access_token"]] == issuer.client("a").tokens
    assert url.startswith("http://127.0.0.1:")


def test_a_token_that_is_no_jwt_is_named():
    with OAuthServer() as server, pytest.raises(ConnectionError, match="is not a JWT"):
        asyncio.run(login_with(server.settings).require())


@pytest.mark.skipif(not lack_of_kerberos(), reason="this confluent-kafka has Kerberos")
def test_without_kerberos_the_build_to_install_is_named(tmp_path):
    file = file_with(tmp_path, KERBEROS)
    for command, status in (("worker", 2), ("check", 1)):
        ended = metroline(command, "-c", file)
        assert ended.returncode == status
        assert "--no-binary confluent-kafka" in ended.stdout + ended.stderr
    assert metroline("check", "--offline", "-c", file).returncode == 0
