"""What `http` steps and scripts send, and what they make of odd replies."""

import asyncio
import gzip
import json
import socket
import struct
import zlib
from contextlib import suppress
from urllib.parse import parse_qs

import pytest
import uvloop

from metroline.config.problems import ConfigError
from metroline.flow.outcome import Handled, Rejected, TryLater
from metroline.http import Http
from metroline.kafka.records import Record

from harness.project import load

POST = "{http: {service: crm, path: /a, save-as: reply}}"
SCRIPT = "{script: a.js}"
AMOUNTS = b"".join(b"%d\n" % (number * 7919) for number in range(5000))
RAW = zlib.compress(AMOUNTS, wbits=-15)
PACKED = [("gzip", gzip.compress(AMOUNTS)), ("deflate", zlib.compress(AMOUNTS)), ("deflate", RAW)]


def reply(status=200, body=b"", *headers, framing="length"):
    lines = [f"HTTP/1.1 {status} X", *headers]
    if framing == "length":
        lines.append(f"Content-Length: {len(body)}")
    elif framing == "chunks":
        lines.append("Transfer-Encoding: chunked")
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    return "\r\n".join([*lines, "", ""]).encode() + body


@pytest.fixture
def run(tmp_path):
    """Runs steps against a server that sends `replies` in turn, and closes after the last one."""

    async def run(steps, *replies, script="crm.request({body: 'x'})", service="", resets=False):
        requests = []

        async def serve(reader, writer):
            with suppress(asyncio.IncompleteReadError):
                while True:
                    head = (await reader.readuntil(b"\r\n\r\n")).decode()
                    size = int(head.partition("Length: ")[2].split("\r")[0] or 0)
                    requests.append(head + (await reader.readexactly(size)).decode())
                    writer.write(replies[min(len(requests), len(replies)) - 1])
                    if len(requests) >= len(replies):
                        break
            if resets:
                linger = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                writer.get_extra_info("socket").setsockopt(*linger)
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url, http = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", Http()
            code = f"function callService(context) {{ const crm = api.service('crm'); {script} }}"
            (tmp_path / "a.js").write_text(code)
            text = f"services: {{crm: {{url: '{url}', timeout: 20s, {service}}}}}\n"
            text += f"consumers: {{c: {{topic: t, steps: [{steps}]}}}}"
            flow = load(tmp_path, text.replace("URL", url), http=http)[1]["c"]
            for one in (*flow.services, *flow.services.possible):
                one._http = http
                if one._tokens:
                    one._tokens._http = http
            try:
                return await flow.attempt(flow.first_delivery(0, Record(None, b"{}"))), requests
            finally:
                await http.close()

    return lambda *given, **options: uvloop.run(run(*given, **options))


def shown(expression):
    return f'{{reject: "{{{{ {expression} }}}}"}}'


@pytest.mark.parametrize("step", [POST, SCRIPT])
@pytest.mark.parametrize("status", [302, 303])
def test_a_post_that_is_sent_elsewhere_may_have_acted_and_is_not_tried_again(run, step, status):
    outcome, requests = run(step, reply(status, b"", "Location: /orders/7?ticket=ST-1"))
    assert isinstance(outcome, Rejected) and len(requests) == 1
    assert f"add {status} to `accept`" in outcome.cause.message
    assert "/orders/7" in outcome.cause.message and "ST-1" not in outcome.cause.message
    assert "/orders/7" not in outcome.cause.discreet


@pytest.mark.parametrize(
    ("method", "status", "kind"),
    [
        ("POST", 301, Rejected),
        ("GET", 308, Rejected),
        ("POST", 307, TryLater),
        ("GET", 302, TryLater),
    ],
)
def test_only_a_temporary_redirect_of_a_call_that_had_no_effect_is_tried_again(
    run, method, status, kind
):
    outcome, requests = run(f"{{http: {{url: 'URL', method: {method}}}}}", reply(status))
    assert isinstance(outcome, kind) and len(requests) == 1
    assert "Redirects are not followed" in outcome.cause.message


def test_an_accepted_redirect_is_success(run):
    assert isinstance(run("{http: {service: crm, accept: 303}}", reply(303))[0], Handled)


@pytest.mark.parametrize("step", [POST, SCRIPT, "{http: {url: 'URL', method: PUT}}"])
def test_one_attempt_is_one_call_though_its_connection_closes(run, step):
    outcome, requests = run(f"{POST}, {step}", reply(), b"")
    assert isinstance(outcome, TryLater) and len(requests) == 2
    assert "closed the connection" in outcome.cause.message


@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
@pytest.mark.parametrize(("encoding", "packed"), PACKED, ids=["gzip", "deflate", "raw"])
def test_a_packed_reply_counts_only_if_it_is_whole(run, encoding, packed, framing):
    steps, header = f"{POST}, {shown('vars.reply.text | length')}", f"Content-Encoding: {encoding}"
    outcome, _ = run(steps, reply(200, packed, header, framing=framing))
    assert outcome.cause.message == str(len(AMOUNTS))
    for end in (1, len(packed) // 2, -1):
        outcome, _ = run(steps, reply(200, packed[:end], header, framing=framing))
        assert outcome.cause.type == "NoReply" and "cut short" in outcome.cause.message


@pytest.mark.parametrize("cut", [1, 5, 7, 1000])
@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_a_reply_that_ends_before_it_said_is_no_reply(run, framing, cut):
    outcome, _ = run(POST, reply(200, AMOUNTS, framing=framing)[:-cut])
    assert outcome.cause.type == "NoReply"


def test_a_reset_is_not_the_end_of_a_reply_with_no_length(run):
    outcome, _ = run(POST, reply(200, b"4772", framing="close"), resets=True)
    assert outcome.cause.type == "NoReply"


def test_a_reply_is_bounded_by_what_it_unpacks_to(run):
    outcome, _ = run(POST, reply(200, gzip.compress(bytes(9 << 20), 1), "Content-Encoding: gzip"))
    assert outcome.cause.type == "ReplyTooLarge"


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize("is_script", [False, True])
def test_headers_go_out_as_written_and_once(run, is_script, size):
    headers = json.dumps({"SOAPAction": "a", "x-tenant": "own", "idempotency-key": "k"})
    options = f"headers: {headers}, body: '{'x' * size}'"
    _, [request] = run(
        SCRIPT if is_script else f"{{http: {{service: crm, {options}}}}}",
        reply(),
        script=f"crm.request({{{options}}})",
        service="headers: {apiKey: b, X-Tenant: shared}",
    )
    lines = request.split("\r\n")
    assert {"SOAPAction: a", "apiKey: b", "x-tenant: own", "idempotency-key: k"} <= set(lines)
    assert request.lower().count("x-tenant") == request.lower().count("idempotency-key") == 1


def test_every_set_cookie_line_reaches_scripts_and_templates(run):
    lines = ["a=1; Expires=Wed, 21 Oct 2037 07:28:00 GMT", "b=x=2; Path=/"]
    answer = reply(200, b"", f"Set-Cookie: {lines[0]}", f"set-cookie: {lines[1]}")
    script = "return crm.request({}).headers['Set-Cookie']"
    assert run(f"{SCRIPT}, {shown('value')}", answer, script=script)[0].cause.message == ", ".join(
        lines
    )
    script = "return crm.request({}).cookies"
    outcome, _ = run(f"{SCRIPT}, {shown('value')}", answer, script=script)
    assert json.loads(outcome.cause.message) == {"a": "1", "b": "x=2"}
    for expression, text in [("headers['set-cookie']", ", ".join(lines)), ("cookies.b", "x=2")]:
        assert run(f"{POST}, {shown(f'vars.reply.{expression}')}", answer)[0].cause.message == text


FAULTS = {
    "http://www.w3.org/2003/05/soap-envelope": "<s:Code><s:Value>s:Sender</s:Value></s:Code>"
    "<s:Reason><s:Text xml:lang='pl'>Konto zamknięte &amp; puste</s:Text></s:Reason>"
    "<s:Detail><code>E17</code></s:Detail>",
    "http://schemas.xmlsoap.org/soap/envelope/": "<faultcode>s:Sender</faultcode><faultstring>"
    "<![CDATA[Konto zamknięte & puste]]></faultstring><detail><code>E17</code></detail>",
}


@pytest.mark.parametrize("around", ["<?xml version='1.0'?>{}", "--mime\r\n\r\n{}\r\n--mime--"])
@pytest.mark.parametrize("namespace", FAULTS)
@pytest.mark.parametrize("step", [POST, SCRIPT])
def test_a_soap_fault_is_quoted_by_its_reason(run, step, namespace, around):
    head = f"<s:Envelope xmlns:s='{namespace}'><s:Header><id>{'x' * 400}</id></s:Header>"
    fault = f"{head}<s:Body><s:Fault>{FAULTS[namespace]}</s:Fault></s:Body></s:Envelope>"
    outcome, _ = run(step, reply(500, around.format(fault).encode()))
    assert outcome.cause.message.endswith("500: Konto zamknięte & puste (SOAP fault s:Sender) E17")
    assert "Konto" not in outcome.cause.discreet


def test_a_proxys_password_that_cannot_be_sent_is_refused_at_the_start(tmp_path):
    with pytest.raises(ConfigError, match="only Latin-1"):
        load(
            tmp_path, "services: {a: {url: 'http://127.0.0.1:1', proxy: 'http://u:ż@127.0.0.1:1'}}"
        )


def test_a_resource_is_sent_to_the_token_url(run):
    login = "oauth2: {token-url: 'URL/t', client-id: a, client-secret: b, resource: 'urn:crm'}"
    _, [asked, called] = run(POST, reply(200, b'{"access_token": "t"}'), service=login)
    assert parse_qs(asked.partition("\r\n\r\n")[2])["resource"] == ["urn:crm"]
    assert "Authorization: Bearer t\r\n" in called


@pytest.mark.parametrize(
    "block",
    [
        "services: {crm: {url: 'https://a.example', oauth2: LOGIN}}",
        "bpms: {url: 'https://a.example', oauth2: LOGIN}",
        "schema-registry: {url: 'https://a.example', oauth2: LOGIN}",
        "security: {protocol: SASL_SSL, mechanism: OAUTHBEARER, oauth2: LOGIN}",
    ],
)
def test_a_secret_goes_to_another_host_in_clear_only_if_the_file_says_so(tmp_path, block):
    def read(url, more=""):
        text = block.replace(
            "LOGIN", f"{{token-url: '{url}', client-id: a, client-secret: b, {more}}}"
        )
        inner, outer = ("", text) if text.startswith(("services", "bpms")) else (text, "")
        head = f"id: a\nbrokers: {{main: {{servers: '127.0.0.1:1', {inner}}}}}\n{outer}\n"
        return load(tmp_path, "consumers: {c: {topic: t, script: ok.js}}", head)

    for url in ("http://login.example/t", "HTTP://127.0.0.1.example/t"):
        with pytest.raises(ConfigError, match=r"in clear.*allow-http: true"):
            read(url)
        read(url, "allow-http: true")
    for url in ("https://login.example/t", "http://localhost:1/t", "http://[::1]/t"):
        read(url)
