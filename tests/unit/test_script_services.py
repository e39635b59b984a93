"""`api.service(NAME).request(...)`, against a server of the test's own."""

import asyncio
from contextlib import closing
from textwrap import dedent

import pytest
from aiohttp import web

from metroline import Message
from metroline.config.problems import ConfigError
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.http import Http

from harness.endpoint import Endpoint
from harness.project import load
from harness.worker import metroline

MESSAGE = Message(b"k", b"v", [], "t", 1, 7, 1798215478294, "c")


@pytest.fixture
def flow(tmp_path, endpoint):
    def flow(body, library=""):
        (tmp_path / "a.js").write_text(f"function callService(context) {{ {body} }}")
        (tmp_path / "lib.js").write_text(library)
        config = f"""
            scripts: {{libraries: lib.js}}
            services:
              crm: {{url: "{endpoint.url}/api/", token: secret, reject: [422]}}
              erp: {{url: "{endpoint.url}/erp"}}
            consumers: {{c: {{topic: t, script: a.js}}}}"""
        return load(tmp_path, config)[1]["c"]

    return flow


@pytest.fixture
def run_flow():
    async def run(built):
        http = Http()
        for service in built.services.possible:
            service._http = http
        try:
            return (await built.stages[0].step.run(MESSAGE, RunContext())).value
        finally:
            await http.close()

    return lambda built: asyncio.run(run(built))


@pytest.fixture
def run(flow, run_flow):
    return lambda body: run_flow(flow(f"const crm = api.service('crm'); {body}"))


def answer(endpoint, **reply):
    async def route(request, call):
        return web.Response(**reply)

    endpoint.routes["/api/a"] = route


def test_a_request_has_the_services_login_and_its_data_stays_data(run, endpoint):
    run("""crm.request({method: 'put', path: ['a b', 'x/y?z#ż', 7], json: {n: Decimal('0.10')},
        query: {q: 'a&b=c', many: [1, 2], none: null}, headers: {'x-note': 'a\\r\\nb'}})""")
    [call] = endpoint.calls
    assert (call.method, call.body) == ("PUT", b'{"n":0.1}')
    assert call.path == "/api/a%20b/x%2Fy%3Fz%23%C5%BC/7?q=a%26b%3Dc&many=1&many=2"
    assert [call.headers[name] for name in ("Authorization", "X-Note", "Content-Type")] == [
        "Bearer secret",
        "a%0D%0Ab",
        "application/json",
    ]


def test_a_reply_keeps_every_digit(run, endpoint):
    answer(endpoint, text='{"id":4611686018427387905,"a":90071992547409.93}', headers={"ETag": "7"})
    body = "const r = crm.request({path: '/a'}); return [r.status, r.headers.ETag, r.json]"
    assert run(body) == '[200,"7",{"id":4611686018427387905,"a":90071992547409.93}]'
    assert endpoint.calls[0].method == "GET"


@pytest.mark.parametrize(("status", "retryable"), [(404, True), (422, False)])
def test_a_refusal_can_be_caught_accepted_or_left_to_the_services_rules(
    run, endpoint, status, retryable
):
    answer(endpoint, status=status, text='{"why": "Kowalski"}')
    with pytest.raises(Failure, match=rf"a\.js:1: HttpRefused: crm answers {status}") as caught:
        run("crm.request({path: 'a'})")
    assert caught.value.retryable == retryable and "Kowalski" not in caught.value.discreet
    body = "try { crm.request({path: 'a'}) } catch (e) { return [e.status, e.reply.json.why] }"
    assert run(body) == f'[{status},"Kowalski"]'
    assert run(f"return crm.request({{path: 'a', accept: [{status}]}}).status") == str(status)


def test_each_call_has_a_key_of_its_own_that_is_the_same_in_every_delivery(run, endpoint):
    for _ in range(2):
        run("crm.request({path: 'a'}); crm.request({path: 'a'}); crm.request({path: 'b'})")
    keys = [call.headers["Idempotency-Key"] for call in endpoint.calls]
    assert keys[:3] == keys[3:] and len(set(keys)) == 3


def test_nothing_leads_to_another_address(run, endpoint):
    with closing(Endpoint()) as other:
        place = other.url.removeprefix("http://")
        for options, cause in [
            (f"url: '{other.url}'", "has no option url"),
            (f"path: '{other.url}/a'", "The service has the address"),
            (f"path: '//{place}/a'", "The service has the address"),
            ("path: '/../erp'", "only dots"),
            ("path: '/%2e%2E/erp'", "only dots"),
            ("path: ['..', 'erp']", "only dots"),
            ("path: ['a', undefined]", "each part of a path needs a text"),
            (f"headers: {{host: '{place}'}}", "cannot set the header Host"),
            ("method: 'CONNECT'", "no CONNECT"),
            ("method: 'GET /erp'", "must be a word"),
        ]:
            with pytest.raises(Failure, match=cause):
                run(f"crm.request({{{options}}})")
        assert endpoint.calls == []
        run(f"crm.request({{path: '@{place}'}})")
        assert endpoint.calls[0].path == f"/api/@{place}"
        answer(endpoint, status=307, headers={"Location": other.url})
        with pytest.raises(Failure, match="crm answers 307"):
            run("crm.request({path: 'a'})")
        with pytest.raises(Failure, match="there is no service"):
            run(f"const url = '{other.url}'; api.service(url).request()")
        assert other.calls == []


@pytest.mark.parametrize(
    ("body", "used"),
    [
        ("if (false) api.service('crm').request()", []),
        ("book()", ["erp"]),
        ("api['ser' + 'vice']('c' + 'rm').request(); book()", ["crm", "erp"]),
    ],
)
def test_a_flow_stops_for_the_services_that_its_script_has_called(flow, run_flow, body, used):
    built = flow(body, "function book() { api.service('erp').request() }")
    assert built.services == []
    run_flow(built)
    assert [service.name for service in built.services] == used
    for service in built.services.possible:
        service.hold.set("down")
        assert bool(built.services.hold.reason) == (service.name in used)
        service.hold.set(None)


def test_a_wrong_name_is_found_before_anything_runs(flow):
    with pytest.raises(ConfigError, match=r'a\.js:2: there is no service "cmr".*"crm"'):
        flow("\napi.service('cmr').request()")


@pytest.mark.parametrize(
    ("body", "service"),
    [("api.service('crm').request()", "crm"), ("api.process.v1.startProcess('p')", "bpms")],
)
def test_a_scripts_first_call_waits_for_an_outage_that_a_case_plays(tmp_path, body, service):
    (tmp_path / "a.js").write_text(f"function callService() {{ {body} }}")
    text = """
    bpms: {url: 'http://127.0.0.1:1', outage: true}
    services: {crm: {url: 'http://127.0.0.1:1'}}
    consumers: {c: {topic: t, script: a.js}}
    """
    load(tmp_path, text)
    (cases := tmp_path / "cases.yaml").write_text(
        dedent(f"""
        - name: it waits
          stubs: {{bpms: ok, services: {{crm: 200}}}}
          steps:
            - outage: {{service: {service}, for: 1m}}
            - send: {{topic: t, key: a, value: x}}
            - send: {{topic: t, key: b, value: x}}
            - expect: {{calls: [], started: []}}
            - advance: 1m
          expect: {{{"calls" if service == "crm" else "started"}: [{{}}, {{}}]}}
        """)
    )
    ran = metroline("test", "-c", tmp_path / "metroline.yaml", cases)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_a_script_gets_each_cookie_of_a_reply(run, endpoint):
    answer(endpoint, headers=[("Set-Cookie", "a=1; Path=/"), ("Set-Cookie", "b=2")])
    assert run("return crm.request({path: 'a'}).cookies") == '{"a":"1","b":"2"}'
