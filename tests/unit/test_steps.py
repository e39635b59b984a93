import asyncio
import json
import logging
import sys
import threading
import uuid

import pytest
from aiohttp import web

from metroline import Message
from metroline.config.problems import ConfigError
from metroline.core.errors import Failure
from metroline.flow.outcome import HANDLED
from metroline.http import Http
from metroline.kafka.records import Record

from harness.project import load

MESSAGE = Message(b"k", b'{"n": 1}', [("a", b"1"), ("b", None)], "t", 0, 5, 1000, "f")


class Outbox(list):
    def send(self, topic, record):
        self.append((topic, record.key, record.value, record.headers))
        return asyncio.sleep(0)


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def build(*steps, python="", settings="", **resources):
        module = f"m{uuid.uuid4().hex}"
        (tmp_path / f"{module}.py").write_text(python)
        lines = "".join(f"      - {step}\n" for step in steps).replace("MODULE", module)
        text = f"consumers:\n  f:\n    topic: t\n    steps:\n{lines}    {settings}"
        return load(tmp_path, text, **resources)[1]["f"]

    return build


@pytest.fixture
def run(build):
    def run(*steps, **options):
        sent, http = Outbox(), Http()
        flow = build(*steps, senders={"main": sent}, http=http, **options)

        async def main():
            try:
                if (outcome := await flow.attempt(MESSAGE)) is not HANDLED:
                    raise outcome.cause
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
        ("POST", b'{"n": 1}', "t/0/5/1000/f/http%20b5fa50dc"),
        ("GET", b"", "t/0/5/1000/f/http%2024f2e517"),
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
    m.vars['note']('start')
    m.vars['gate'].wait(10)
    m.vars['note']('end')"""
    flow, events, gate = build("python: MODULE:f", python=python), [], threading.Event()
    message = MESSAGE.replace(vars={"note": events.append, "gate": gate})

    async def main():
        first = asyncio.create_task(flow.attempt(message))
        while not events:
            await asyncio.sleep(0.01)
        first.cancel()
        second = asyncio.create_task(flow.attempt(message))
        await asyncio.sleep(0.1)
        gate.set()
        assert await second is HANDLED

    asyncio.run(main())
    assert events == ["start", "end", "start", "end"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("log: '{{ key'", "steps[0].log: the template does not compile"),
        ("log: '{% if key %}{{ key | uper }}{% endif %}'", 'Did you mean "upper"?'),
        ("log: '{{ xml(\"/a[\") }}'", "is not an XPath"),
        ("http: {url: 'http://e:99999'}", "no valid host and port"),
        ("value: {json: {a: '{% if %}'}}", "steps[0].value.json.a: the template does not compile"),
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


def test_null_is_not_the_same_as_absent(run, endpoint):
    sent = run(
        "publish: {topic: a, tombstone: true}",
        "publish: {topic: b, key: null, tombstone: false}",
        "publish: {topic: c, json: '{{ null }}'}",
        f"http: {{url: '{endpoint.url}', body: null}}",
    )
    assert [one[1:3] for one in sent] == [(b"k", None), (None, b'{"n": 1}'), (b"k", b"null")]
    assert [call.body for call in endpoint.calls] == [b""]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("publish: {topic: a, value: null}", "value: is null. For a null value write `tombstone"),
        ("publish: {topic: a, json: ~}", "publish.json: is null"),
        ("publish: {topic: a, tombstone: true, value: x}", "a tombstone has no value"),
        ("http: {url: 'http://e', json: null}", "http.json: is null"),
        ("value: null", "value: is null"),
        ("value: {json: null}", "its json is null"),
        ("attributes: {a: null}", "attributes.a: is null"),
        ("put-metro: {line: a, correlation: null}", "correlation: is null"),
    ],
)
def test_a_null_that_could_be_meant_in_two_ways_stops_the_start(build, step, expected):
    with pytest.raises(ConfigError, match=expected):
        build(step)


@pytest.mark.parametrize("secret", ["a{{7*7}}b", "{% x", "{# a #}", "'\"}}\\n", "{{ key }}"])
def test_what_a_variable_holds_is_never_a_template(run, endpoint, monkeypatch, secret):
    monkeypatch.setenv("SECRET", secret)
    monkeypatch.setenv("BASE", f"{endpoint.url}/{{{{7}}}}")
    sent = run(
        'http: {url: "${BASE}/x/{{ key }}", headers: {X-Token: "${SECRET}"}, json: ["${SECRET}"]}',
        "value: ${SECRET}",
        'attributes: {a: "{% if key %}${SECRET}{% endif %}", b: "{{ key ~ \'${SECRET}\' }}"}',
        "{when: \"value == '${SECRET}'\", publish: {topic: out, key: '{{ key }} ${SECRET}'}}",
    )
    [call], held = endpoint.calls, secret.encode()
    assert (call.path, call.headers["X-Token"]) == ("/%7B%7B7%7D%7D/x/k", secret)
    assert json.loads(call.body) == [secret]
    assert sent == [("out", b"k " + held, held, [("a", held), ("b", b"k" + held)])]


def test_a_variable_may_give_an_expression_a_constant_but_no_code(run, monkeypatch):
    for name, text in {"N": "0.5", "KEYS": "['j', 'k']", "FIELD": "n", "TOPIC": "out"}.items():
        monkeypatch.setenv(name, text)
    when = "json.${FIELD} > ${N} and key in ${KEYS} and ${UNSET:key == 'k'}"
    [sent] = run(f'when: "{when}"\n        publish:\n          topic: ${{TOPIC}}')
    assert sent[0] == "out"
    monkeypatch.setenv("N", "7*7")
    with pytest.raises(ConfigError, match="what it holds is never run"):
        run("log: '{{ ${N} }}'")


XML = '<?xml version="1.0" encoding="{}"?><a>Łódź</a>'


@pytest.mark.parametrize(
    ("kind", "text", "encoding"),
    [
        ("text/plain; charset=windows-1250", "Łódź", "cp1250"),
        ("text/xml; charset=utf-8", XML.format("ISO-8859-2"), "utf-8"),
        ("text/plain", "Łódź", "utf-8-sig"),
        ("application/json; charset=utf-16", '"Łódź"', "utf-16"),
        ("text/plain; charset=binary", "Łódź", "utf-8"),
        ("text/plain", None, "cp1250"),
    ],
)
def test_a_reply_is_read_as_it_declares_and_never_garbled(run, endpoint, kind, text, encoding):
    async def reply(request, call):
        return web.Response(body=(text or "Łódź").encode(encoding), headers={"Content-Type": kind})

    endpoint.routes["/"] = reply
    call = f"http: {{url: '{endpoint.url}', save-as: r}}"
    steps = (call, "publish: {topic: o, key: '{{ vars.r.text }}'}")
    if text:
        assert run(*steps)[0][1].decode() == text
    else:
        with pytest.raises(Failure, match="the reply is not utf-8 text: byte 0xA3"):
            run(*steps)


@pytest.mark.parametrize(
    ("kind", "encoding"), [("text/xml", "iso-8859-2"), ("text/xml; charset=utf-8", "utf-8")]
)
def test_a_reply_in_xml_is_read_as_it_declares(run, endpoint, kind, encoding):
    async def reply(request, call):
        body = XML.format("ISO-8859-2").encode(encoding)
        return web.Response(body=body, headers={"Content-Type": kind})

    endpoint.routes["/"] = reply
    call = f"http: {{url: '{endpoint.url}', save-as: r}}"
    [sent] = run(call, """publish: {topic: o, key: "{{ vars.r.xml('/a') }}"}""")
    assert sent[1].decode() == "Łódź"


@pytest.mark.parametrize(("settings", "written"), [("", "latin2"), ("encoding: utf-8", "utf-8")])
def test_only_an_encoding_that_is_set_overrules_a_declaration(build, settings, written):
    flow = build("log: a", settings=settings)
    record = Record(None, XML.format("ISO-8859-2").encode(written))
    assert flow.first_delivery(0, record).xml("/a") == "Łódź"


def test_a_request_is_written_as_its_content_type_says(run, endpoint):
    latin, url = XML.format("ISO-8859-2"), f"url: '{endpoint.url}'"
    run(
        f"value: '{latin}'",
        f"http: {{{url}}}",
        f"http: {{{url}, body: '{{{{ value }}}}'}}",
        f"http: {{{url}, headers: {{content-type: 'text/xml; charset=UTF-8'}}}}",
        f"http: {{{url}, body: Łódź, headers: {{Content-Type: 'a/b; charset=cp1250'}}}}",
    )
    assert [(call.headers["Content-Type"], call.body) for call in endpoint.calls] == [
        ("application/json; charset=iso-8859-2", latin.encode("iso-8859-2")),
        ("text/plain; charset=iso-8859-2", latin.encode("iso-8859-2")),
        ("text/xml; charset=UTF-8", XML.format("utf-8").encode()),
        ("a/b; charset=cp1250", "Łódź".encode("cp1250")),
    ]


def test_an_error_in_a_when_blames_the_when(run):
    with pytest.raises(Failure) as raised:
        run("{log: a, when: json.nope > 1}")
    assert raised.value.describe() == "step log: its `when` failed: json.nope is undefined"


@pytest.mark.parametrize("line", ["import nowhere", "import json; json.loads('')"])
def test_a_module_that_fails_in_its_own_import_gives_that_line(build, tmp_path, monkeypatch, line):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))  # As after `python -m venv .`
    with pytest.raises(ConfigError, match=r"fails as it is imported: m\w+\.py:2: \w+Error: "):
        build("python: MODULE:f", python=f"\n{line}")
