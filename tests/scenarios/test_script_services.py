"""The manual's script, with its library and its services, in a real worker."""

import json

import pytest
from aiohttp import web
from ruamel.yaml import YAML

from harness import eventually
from harness.manual import ROOT, save_files

IBAN = "PL61109010140000071219812874"


def test_the_manuals_payments_are_booked_through_an_outage(kafka, endpoint, app):
    is_down = True

    async def rate(request, call):
        return web.json_response({"mid": 4.25})

    async def book(request, call):
        call.status = 503 if is_down else 201
        return web.json_response({"id": "B-1"}, status=call.status)

    endpoint.routes = {"/rates/EUR": rate, f"/accounts/{IBAN}/bookings": book}
    save_files(ROOT / "docs/scripts.md", app.folder)
    shown = YAML(typ="safe").load(app.folder / "metroline.yaml")
    topic, booked, flow = kafka.family(retries=0), kafka.topic(), shown["consumers"]["payments"]
    flow |= {"topic": topic, "retry": {"max-attempts": 1}, "limits": {"timeout": "1s"}}
    flow["steps"][-1]["publish"]["topic"] = booked
    service = {"url": endpoint.url, "outage": {"probe-every": "500ms"}}
    services = dict.fromkeys(shown["services"], service)
    worker = app.start(scripts=shown["scripts"], services=services, consumers={"flow": flow})

    payment = '{"iban": "%s", "amount": 90071992547409.93, "currency": "EUR"}'
    kafka.send(topic, payment % IBAN.replace("61", "62", 1), *[payment % IBAN] * 8)
    eventually(lambda: worker.service("ledger")["state"] == "down")
    # Four probes outlast the script's timeout.
    eventually(lambda: sum(call.status == 503 for call in endpoint.calls) >= 8 + 4)
    is_down = False
    app.drain(topic)

    records = [(one.key.decode(), json.loads(one.value)) for one in kafka.read(booked)]
    assert records == [(IBAN, {"booking": "B-1"})] * 8
    [letter] = kafka.read(f"{topic}-dlt")
    assert "the IBAN is wrong" in letter.error
    posts = [call for call in endpoint.calls if call.method == "POST"]
    assert {call.body for call in posts} == {b'{"amount":382805968326492.2}'}
    assert len({call.headers["Idempotency-Key"] for call in posts}) == 8
    assert len(endpoint.calls) - len(posts) == 9


@pytest.mark.slow
def test_a_service_that_hangs_holds_up_no_stop_and_cannot_be_caught(kafka, endpoint, app):
    script = """function callService(context) {
        const body = context.getMessage().value;
        try { api.service('crm').request({body}) } catch (e) { throw MessageRejectedException(e) }
    }"""
    topic, values = kafka.family(retries=0), [str(number) for number in range(20)]
    flow = {"steps": [{"script": app.write("crm.js", script)}], "retry": {"max-attempts": 1}}
    app.call_service(topic, {"timeout": "2s"}, flow | {"limits": {"timeout": "1s"}})
    endpoint.held.update(values)
    kafka.send(topic, *values)
    worker = app.start()
    eventually(lambda: worker.service("crm")["state"] == "down")
    worker.stop()
    assert "cut off" not in worker.log and app.committed(topic) == 0
    endpoint.held.clear()
    app.start()
    app.drain(topic)
    assert kafka.read(f"{topic}-dlt") == [] and set(endpoint.done) == set(values)
    assert len({call.headers["Idempotency-Key"] for call in endpoint.calls}) == len(values)
