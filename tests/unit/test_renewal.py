"""Secrets and certificates that change on disk, and those who use them."""

import asyncio
import ssl
from base64 import b64encode
from contextlib import closing

import pytest
import trustme
from aiohttp import web
from yarl import URL

from metroline.config.project import Project
from metroline.config.renewal import watched_in
from metroline.connectors.engine.rest import Rest
from metroline.connectors.registry.server import Server
from metroline.connectors.service.service import Service
from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED
from metroline.http import Http, Reply, Request

from harness.mounted import Mounted
from harness.project import HEAD
from harness.token_issuer import TokenIssuer

CRM = "services: {crm: {url: 'https://a', token: 'v-${file:secrets/one}'}}"


class Disk(Mounted):
    def load(self, text, head=HEAD):
        (file := self.folder.parent / "metroline.yaml").write_text(head + text)
        project = Project.load(file)
        self.watched = watched_in(project)
        assert self.look() == []
        return project.config

    def look(self):
        """Twice, for the files to have settled. Gives the troubles."""
        self.renewed = [one.name for _ in range(2) for one in self.watched if one.look()]
        return [one.trouble for one in self.watched if one.trouble]


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path).put(one="first\n", two="ada\n")


class Caller:
    async def call(self, request):
        self.headers = request.headers
        return Reply(200, b'{"schema": "\\"int\\""}')


def get(url):
    return Request("GET", URL(url), {}, None, 30)


def test_services_the_engine_and_the_registry_send_what_the_files_hold_now(disk):
    login = "url: 'http://a', username: '${file:secrets/two}', password: '${file:secrets/one}'"
    head = f"id: t\nbrokers: {{main: {{servers: a, schema-registry: {{{login}}}}}}}\n"
    key = "headers: {x-key: '${file:secrets/one}'}"
    config = disk.load(f"bpms: {{{login}}}\nservices: {{crm: {{{login}, {key}}}}}", head)
    http = Caller()
    engine, crm = Rest(config.bpms, http), Service("crm", config.services["crm"], http)
    registry = Server("registry", config.brokers["main"].schema_registry, http)
    disk.put(one="\ufeffsecond\r\n", two="bob")
    assert disk.look() == []
    assert disk.renewed == ["brokers.main.schema-registry", "bpms", "services.crm"]
    for call in (engine.get("a"), registry.by_id(1, "", UNSCHEDULED), crm.call(get("http://a"))):
        asyncio.run(call)
        assert http.headers["Authorization"] == f"Basic {b64encode(b'bob:second').decode()}"
    assert http.headers["X-Key"] == "second"


def test_an_oauth_client_uses_its_new_secret(disk):
    async def calls(issuer):
        url, client = f"{issuer.url}/keys", issuer.client("a")
        oauth2 = f"{{token-url: '{issuer.url}/token', client-id: a, client-secret: '{secret}'}}"
        config = disk.load(f"services: {{crm: {{url: '{url}', oauth2: {oauth2}}}}}")
        crm = Service("crm", config.services["crm"], http := Http())
        try:
            with pytest.raises(Failure, match="invalid_client"):
                await crm.call(get(url))
            disk.put(one=client.secret).look()
            await asyncio.sleep(0.6)  # A refusal stands for half a second.
            return await crm.call(get(url))
        finally:
            await http.close()

    secret = "${file:secrets/one}"
    with closing(TokenIssuer().start()) as issuer:
        assert asyncio.run(calls(issuer)).status == 200


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "one: cannot be read: No such file"),
        (b"", "one is empty"),
        (b" \n", "one is empty"),
        (b"\xffsecond", "not UTF-8"),
        (b"sec\nond", "the token holds a line break"),
        pytest.param(b"x" * (2 << 20), "larger than 1 MB", id="large"),
    ],
)
def test_a_file_that_is_no_good_leaves_the_old_value_and_says_so(disk, content, words):
    crm, file = disk.load(CRM).services["crm"], (disk.folder / "one").resolve()
    file.unlink() if content is None else file.write_bytes(content)
    [trouble] = disk.look()
    assert trouble.startswith("services.crm keeps what it has: ") and words in trouble
    assert "ond" not in trouble.replace(str(disk.folder), "")
    assert crm.token.get_secret_value() == "v-first"
    file.write_text("third")
    assert (disk.look(), crm.token.get_secret_value()) == ([], "v-third")


def test_a_file_is_not_taken_while_it_grows_and_the_same_content_renews_nothing(disk):
    crm = disk.load(CRM).services["crm"]
    for text in ("s", "sec", "first"):
        (disk.folder / "one").write_text(text)
        assert not disk.watched[0].look()
    disk.look()
    assert (disk.renewed, crm.token.get_secret_value()) == ([], "v-first")


@pytest.mark.parametrize(
    ("text", "old", "new", "words"),
    [
        ("services: {a: {url: '${file:secrets/one}'}}", "http://a", "http://b", "Restart."),
        (
            "consumers: {c: {topic: t, steps: [http: {url: 'http://a/${file:secrets/one}'}]}}",
            *("a", "b", "consumers.c.steps[0].http.url keeps what it has"),
        ),
        (
            "databases: {a: {url: '${file:secrets/one}'}}",
            *("postgresql://u:p@a/d", "postgresql://u:q@b/d", "names another database"),
        ),
        (
            "web: {users: [{name: a, token: '${file:secrets/one}'}, {name: b, token: bs}]}",
            *("as", "bs", "web.users[0] keeps what it has: another user has that token"),
        ),
    ],
)
def test_a_change_that_cannot_be_followed_is_named(disk, text, old, new, words):
    disk.put(one=old).load(text)
    [trouble] = disk.put(one=new).look()
    assert words in trouble and not disk.renewed
    assert disk.put(one=old).look() == []


def test_a_service_changes_to_new_certificates_only_once_they_are_whole(disk):
    def files_of(authority):
        ours = authority.issue_cert("us")
        pems = (authority.cert_pem, ours.cert_chain_pems[0], ours.private_key_pem)
        return {name: pem.bytes().decode() for name, pem in zip(names, pems, strict=True)}

    async def answer(_):
        return web.Response()

    async def is_served_under(authority):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
        await (runner := web.ServerRunner(web.Server(answer))).setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        try:
            return await crm.call(get(f"https://127.0.0.1:{runner.addresses[0][1]}"))
        finally:
            await runner.cleanup()

    async def calls():
        for change, words in (
            ({"ca": new["ca"][:300]}, "the ca-file cannot be loaded"),
            ({"ca": new["ca"], "cert": new["cert"][:300]}, "the cert-file holds no certificate"),
            ({"cert": new["cert"]}, "the key does not belong to the cert-file"),
        ):
            assert words in disk.put(**change).look()[0]
            assert await is_served_under(first)
        assert disk.put(key=new["key"]).look() == []
        assert await is_served_under(second)
        with pytest.raises(Failure, match="not trusted"):
            await is_served_under(first)
        await http.close()

    names, first, second = ("ca", "cert", "key"), trustme.CA(), trustme.CA()
    files, new = ", ".join(f"{name}-file: secrets/{name}" for name in names), files_of(second)
    config = disk.put(**files_of(first)).load(f"services: {{crm: {{url: 'https://a', {files}}}}}")
    crm = Service("crm", config.services["crm"], http := Http())
    asyncio.run(calls())
