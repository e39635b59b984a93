import asyncio
import logging
import sys
import threading
import uuid

import pytest
from aiohttp import web

from metroline import Message
from metroline.config.problems import ConfigError
from metroline.failure import Failure
from metroline.http import Http

from harness.project import load

MESSAGE = Message(b"k", b'{"n": 1}', [("a", b"1"), ("b", None)], "t", 0, 5, 1000, "f")


class Outbox(list):
    def send(self, topic, record):
        self.append((topic, record.key, record.value, record.headers))
        return asyncio.sleep(0)


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def build(*steps, python="", settings="", **outside):
        module = f"m{uuid.uuid4().hex}"
        (tmp_path / f"{module}.py").write_text(python)
        lines = "".join(f"      - {step}\n" for step in steps).replace("MODULE", module)
        text = f"consumers:\n  f:\n    topic: t\n    steps:\n{lines}    {settings}"
        return load(tmp_path, text, **outside)[1]["f"]

    return build


@pytest.fixture
def run(build):
    def run(*steps, **options):
        sent, http = Outbox(), Http()
        flow = build(*steps, senders={"main": sent}, http=http, **options)

        async def main():
            try:
                await flow.run(MESSAGE)
            finally:
                await http.close()

        asyncio.run(main())
        return sent

    return run


def test_each_step_hands_its_message_to_the_next(run, caplog):
    with caplog.at_level(logging.INFO):
        sent = run(
            "publish: {topic: untouched}",
            "attributes: {a: '{{ json.n + 1 }}'}",
            "value: {json: {n: '{{ attributes.a | int }}'}}",
            "{value: never, when: json.n == 1}",
            "publish: {topic: 'out-{{ key }}', key: '{{ json.n }}', headers: {c: '{{ flow }}'}}",
            "log: 'n is {{ json.n }}'",
        )
    assert sent == [
        ("untouched", b"k", b'{"n": 1}', MESSAGE.headers),
        ("out-k", b"2", b'{"n":2}', [("b", None), ("a", b"2"), ("c", b"f")]),
    ]
    assert caplog.messages == ["n is 2"]


def test_http_sends_the_value_and_saves_the_reply(run, endpoint):
    endpoint.fail('{"n": 1}', times=1)
    sent = run(
        f"http: {{url: '{endpoint.url}/a', accept: 503, save-as: r}}",
        f"http: {{url: '{endpoint.url}/b', method: get}}",
        "publish: {topic: out, value: '{{ vars.r.status }} {{ vars.r.text }}'}",
    )
    assert sent[0][2] == b"503 out of order"
    assert [(c.method, c.body, c.headers["Idempotency-Key"]) for c in endpoint.calls] == [
        ("POST", b'{"n": 1}', "t/0/5/1000/f/http"),
        ("GET", b"", "t/0/5/1000/f/http%20%232"),
    ]


def test_a_refusal_gives_the_step_the_status_and_the_start_of_the_reply(run, endpoint):
    endpoint.fail('{"n": 1}')
    with pytest.raises(Failure) as raised:
        run(f"{{name: notify, http: {{url: '{endpoint.url}/a?token=secret'}}}}")
    assert raised.value.describe() == f"step notify: {endpoint.url} answers 503: out of order"


def test_a_reply_that_is_too_large_is_refused(run, endpoint):
    async def large(request, call):
        return web.Response(body=bytes(9 << 20))

    endpoint.routes["/"] = large
    with pytest.raises(Failure, match="larger than 8 MB"):
        run(f"http: {{url: '{endpoint.url}'}}")


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_python_gets_a_message_and_may_return_one(run, kind):
    python = f"{kind} f(m):\n    return m.replace(json=[m.json['n'], m.id], vars={{'v': 3}})"
    [sent] = run("python: MODULE:f", "publish: {topic: o, key: '{{ vars.v }}'}", python=python)
    assert sent[1:3] == (b"3", b'[1,"t/0/5/1000"]')


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("int(m.value)", r"\.py:3: ValueError: invalid literal"),
        ("raise SystemExit(1)", "SystemExit"),
        ("next(iter([]))", "StopIteration"),
        ("raise asyncio.CancelledError", "CancelledError"),
        ("return {}", "returned a dict"),
    ],
)
def test_whatever_a_function_raises_fails_only_its_message(run, kind, body, cause):
    with pytest.raises(Failure, match=cause) as raised:
        run("python: MODULE:f", python=f"import asyncio\n{kind} f(m):\n    {body}")
    assert '"n"' not in raised.value.describe(sensitive=False)


def test_an_async_function_is_stopped_at_the_timeout(run):
    python = "import asyncio\nasync def f(m): await asyncio.Event().wait()"
    with pytest.raises(Failure, match=r"ran for more than 0\.05 s"):
        run("python: MODULE:f", python=python, settings="limits: {timeout: 50ms}")


def test_a_plain_function_has_ended_before_its_message_runs_again(build):
    python = """def f(m):
    m.vars['events'].append('start')
    m.vars['gate'].wait(10)
    m.vars['events'].append('end')"""
    flow, events, gate = build("python: MODULE:f", python=python), [], threading.Event()
    message = MESSAGE.replace(vars={"events": events, "gate": gate})

    async def main():
        first = asyncio.create_task(flow.run(message))
        while not events:
            await asyncio.sleep(0.01)
        first.cancel()
        second = asyncio.create_task(flow.run(message))
        await asyncio.sleep(0.1)
        gate.set()
        await second

    asyncio.run(main())
    assert events == ["start", "end", "start", "end"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("log: '{{ key'", "steps[0].log: the template does not compile"),
        ("log: '{% if key %}{{ key | uper }}{% endif %}'", 'Did you mean "upper"?'),
        ("log: '{{ xml(\"/a[\") }}'", "is not an XPath"),
        ("http: {url: 'http://e:99999'}", "no valid host and port"),
        ("value: {json: {a: '{% if %}'}}", "steps[0].value.json: the template does not compile"),
        ("{log: a, when: 'a b'}", "steps[0].when: the template does not compile"),
        ("http: {url: 'http://e', methd: GET}", 'Did you mean "method"?'),
        ("{http: {url: 'http://e'}, method: GET}", "is an option of http. Indent it further."),
        ("http: {url: '{{ key }}'}", "must start with http://"),
        ("http: {url: 'http://e', json: '{\"a\": 1}'}", "Remove the outer quotes"),
        ("publish: {topic: a, broker: mian}", 'Did you mean "main"?'),
        ("publish: {topic: a b}", "must be 1 to 249"),
        ("python: nowhere:f", "No module named 'nowhere'"),
        ("python: MODULE:sav", 'Did you mean "save"?'),
        ("python: MODULE.py:save", "must be module:function"),
    ],
)
def test_a_mistake_in_a_step_stops_the_start(build, step, expected):
    with pytest.raises(ConfigError) as raised:
        build(step, python="def save(m): ...")
    assert "metroline.yaml:7: " in str(raised.value) and expected in str(raised.value)
