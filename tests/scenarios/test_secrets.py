"""Every kind of server echoes every secret, and nothing that a worker writes holds one."""

import json
from base64 import b64decode
from contextlib import closing
from urllib.parse import quote

import pytest
from aiohttp import web

from harness import eventually
from harness.collector import Collector
from harness.mounted import Mounted
from harness.secrets import MARKS, SPELLINGS, Planted, marked
from harness.worker import metroline

pytestmark = pytest.mark.xdist_group("secrets")
SCRIPT = """function callService(context) {
    try { api.service('oauth2').request({body: 'x'}) }
    catch (error) { Logger.warn(error.reply.text); throw new Error(error.reply.text) }
}"""
PYTHON = "import os\ndef fail(message):\n    raise ValueError(os.environ['PARTNER_TOKEN'])\n"


class Echo:
    """Refuses each request with its credentials, as they came and decoded."""

    def __init__(self, endpoint):
        self.logins = set()
        self.url = endpoint.url
        endpoint.routes = self

    def get(self, path):
        return self.answer

    def words(self, request, body):
        sent = [request.headers.get(name) for name in ("Authorization", "Proxy-Authorization")]
        logins = [one.partition(" ")[2] for one in sent if one and one.startswith("Basic ")]
        self.logins.update(logins)
        sent += [b64decode(one).decode("latin-1" if sent[1] else "utf-8") for one in logins]
        sent += [request.headers.get("apiKey"), request.query.get("q"), body.decode("latin-1")[:99]]
        return "echo " + " ".join(spell(one) for spell in SPELLINGS for one in sent if one)

    async def answer(self, request, call):
        words = self.words(request, call.body)
        if request.path == "/token":
            return web.json_response({"access_token": f"{MARKS[0]}AccessToken1.{MARKS[1]}"})
        if request.path == "/issuer/.well-known/openid-configuration":
            found = {"issuer": f"{self.url}/issuer", "jwks_uri": f"{self.url}/keys"}
            ends = dict.fromkeys(
                ("authorization_endpoint", "token_endpoint"), f"{self.url}/refused"
            )
            return web.json_response(found | ends)
        if request.path == "/keys":
            return web.json_response({"keys": [{"kty": "oct", "k": "a" * 43}]})
        if request.path == "/refused":
            refusal = {"error": "invalid_client", "error_description": words}
            return web.json_response(refusal, status=400)
        # As the engine and a registry word their errors.
        return web.json_response({"message": words, "type": "Echo"}, status=500)


class EchoingCollector(Collector):
    async def _take(self, request, call):
        await super()._take(request, call)
        words = f"echo {quote(request.headers['apiKey'])}"
        return web.Response(status=400, reason=words, text=words)


def test_no_secret_is_written_anywhere(kafka, app, endpoint, postgres, monkeypatch):
    echo, (database, url) = Echo(endpoint), postgres.new_database()
    planted = Planted(app.folder, endpoint.url, url.replace(":s3cret%2Fp%40ss", "_app"))
    blocks, password = planted.blocks, planted.blocks["databases"]["db"]["password"]
    postgres.execute(
        database,
        f"""CREATE ROLE plant_app LOGIN PASSWORD '{password}';
        CREATE FUNCTION refuse() RETURNS int LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'echo %', '{password}'; END $$""",
    )
    monkeypatch.setenv("PARTNER_TOKEN", marked("variable"))
    header = f"apiKey={MARKS[0]}Collector1{MARKS[1]},{MARKS[0]} with no name"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", header)
    disk = Mounted(app.folder).put(token=marked("old"))
    blocks["services"]["bearer"]["token"] = "${file:secrets/token}"
    # The unit test covers these. They would only be connected to, in vain.
    del blocks["web"]["tls"], blocks["brokers"]["password"], blocks["databases"]["unused"]
    blocks["brokers"]["oauth2"]["servers"] = kafka.address
    other = blocks.pop("brokers")["oauth2"]
    app.with_tables().broker["schema-registry"] = planted.registry
    app.write("partner.py", PYTHON)
    steps = {name: {"http": {"service": name}} for name in blocks["services"]} | {
        "url": {"http": {"url": endpoint.url, "query": {"q": "${PARTNER_TOKEN}"}}},
        "script": {"script": app.write("echo.js", SCRIPT)},
        "engine": {"script": "call.js"},
        "python": {"python": "partner:fail"},
        "database": {"sql": {"database": "db", "statement": "SELECT refuse()"}},
        "registry": {"publish": {"topic": kafka.topic(), "schema": "orders"}},
    }
    topic = kafka.family()
    flow = {"topic": topic, "steps": [{"when": f"key == '{n}'"} | s for n, s in steps.items()]}
    with closing(EchoingCollector()) as collector:
        app.config |= blocks | {"consumers": {"flow": flow}, "tracing": {"endpoint": collector.url}}
        worker = app.start(log={"level": "debug", "sensitive": True})
        worker.http.auth = ("ola", blocks["web"]["users"][0]["token"].encode())
        for name in steps:
            kafka.send(topic, "{}", key=name)
        worker.await_letters(len(steps))
        disk.put(token=marked("new"))
        eventually(lambda: "Renewed services.bearer" in worker.log)
        kafka.send(topic, "{}", key="bearer")
        letters = worker.await_letters(len(steps) + 1)
        eventually(lambda: "takes no spans" in worker.log)
        checked = metroline("check", "-c", app.file())
        paths = ("/readyz", "/metrics", "/api/flows", "/api/services", "/api/flows/flow/steps")
        written = {
            "letters": json.dumps(letters),
            "api": "".join(worker.get(path).text for path in paths),
            "check": checked.stdout + checked.stderr,
            "spans": repr([call.body for call in collector.calls]),
        }
        monkeypatch.setenv("METROLINE_TOKEN", blocks["web"]["users"][0]["token"])
        written["cli"] = worker.cli("dlt", "list", "--json").stdout
        for name in ("retry-0", "retry-1", "dlt"):
            written[name] = repr([one.headers for one in kafka.read(f"{topic}-{name}")])
        written["log"] = worker.log
        worker.kill()
        app.config["brokers"] = {"main": other}
        second = app.start(
            ready=False, web={}, consumers={"flow": {"topic": topic, "script": "call.js"}}
        )
        eventually(lambda: "echo" in second.reasons)
        written["broker's login"] = second.reasons + second.log
    for letter in letters:  # Or the search below would prove nothing.
        assert "***" in letter["error"]["message"], letter
    assert "Single sign-on does not work" in written["check"]
    for place, text in written.items():
        assert "***" in text or place == "spans", place
        for piece in (*MARKS, *(login[4:14] for login in echo.logins)):
            at = text.find(piece)
            assert at < 0, f"{place}: {text[max(at - 200, 0) : at + 50]}"
