"""The manual's payment file: split, sent to a service part by part, and merged into one report."""

import asyncio
import json
from collections import Counter
from decimal import Decimal

import pytest
from aiohttp import web
from ruamel.yaml import YAML

from payment_file import amount_of, payment_file

from harness import eventually
from harness.manual import examples


class Screening:
    """The example under topics of its own, and the service that it calls."""

    def __init__(self, app):
        self.app, self.kafka = app.with_tables(), app.kafka
        [text] = [one.text for one in examples("yaml") if "payment-reports" in one.text]
        for name in ("payment-files", "payment-reports", "screening-answers"):
            text = text.replace(name, self.kafka.topic(1, f"{app.id}-{name}"))
        for name in ("unclaimed-answers", "unreported-files"):
            text = text.replace(name, f"{app.id}-{name}")
        app.config |= YAML(typ="safe").load(text.replace("http://127.0.0.1:9000", app.endpoint.url))
        self.files, self.reports = f"{app.id}-payment-files", f"{app.id}-payment-reports"
        self.flow = app.config["consumers"]["payment-file"]
        #: By a transaction's number, the statuses of its first calls. With None the call hangs.
        self.statuses = {}
        self.calls = app.endpoint.calls
        app.endpoint.routes["/payments"] = self._answer

    async def _answer(self, _, call):
        number = int(json.loads(call.body)["id"].removeprefix("E2E-"))
        if (status := (self.statuses.get(number) or [200]).pop(0)) is None:
            self.app.endpoint.held.add(call.value)
            while call.value in self.app.endpoint.held:
                await asyncio.sleep(0.02)
        return web.Response(status=status or 200, body=call.body, content_type="application/json")

    def report(self):
        """Its headers and its answers, once nothing is left to run."""
        [report] = self.kafka.await_records(self.reports)
        self.app.drain(self.files, f"{self.files}-retry-0", f"{self.files}-retry-1")
        commands = f"{self.app.id}-metro-commands"
        eventually(lambda: self.kafka.is_drained(f"{self.app.id}-metro-table", commands))
        assert len(self.kafka.read(self.reports)) == 1
        return dict(report.headers), json.loads(report.value, parse_float=Decimal)


def answers(numbers):
    return [
        {"file": "F", "id": f"E2E-{n}", "amount": amount_of(n), "creditor": f"Żuraw & Syn {n}"}
        for n in numbers
    ]


@pytest.fixture
def screening(app):
    return Screening(app)


@pytest.mark.slow
def test_a_failure_in_the_middle_and_a_kill_park_no_part_twice(kafka, app, screening):
    size, failing, hanging = 1000, 500, 750
    screening.statuses = {failing: [500], hanging: [None]}
    first = app.start()
    kafka.send(screening.files, payment_file("F", size))
    eventually(lambda: not screening.statuses[hanging])
    [retry] = kafka.read(f"{screening.files}-retry-0")
    assert f"part {failing + 1} of {size}" in retry.error and "500" in retry.error
    app.drain(screening.files)
    first.kill()
    second = app.start()  # With an empty disk.
    headers, report = screening.report()
    assert report == [*answers(range(size)), {"file": "F", "transactions": size}]
    assert (headers["merge.complete"], headers["merge.count"]) == (b"true", b"%d" % (size + 1))
    metrics = second.get("/metrics").text
    assert 'metroline_metro_parked{line="answers"} 0.0' in metrics
    assert f'metroline_split_parts_total{{flow="payment-file"}} {size - failing}.0' in metrics
    calls = Counter((call.headers["Idempotency-Key"], call.body) for call in screening.calls)
    assert len(calls) == len(dict(calls.keys())) == size
    assert Counter(calls.values()) == {3: 1, 2: hanging - failing, 1: failing + size - hanging - 1}


@pytest.mark.parametrize("size", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_when_one_answer_never_comes_the_report_has_the_rest(kafka, app, screening, size):
    late, lost = 3, size // 2
    screening.statuses = {late: [202], lost: [202]}
    screening.flow["steps"][-1]["merge-metro"]["wait"] = "1s"
    app.start()
    # Before the file, so that it cannot miss the short wait.
    kafka.send(f"{app.id}-screening-answers", '{"file": "F", "id": "late"}')
    app.drain(f"{app.id}-screening-answers")
    kafka.send(screening.files, payment_file("F", size))
    headers, [first, *rest, _] = screening.report()
    assert first == {"file": "F", "id": "late"}
    assert rest == answers(n for n in range(size) if n not in (late, lost))
    assert headers["merge.complete"] == b"false" and len(screening.calls) == size
    assert kafka.read(f"{app.id}-unreported-files") == []


@pytest.mark.slow
def test_a_waiting_merge_outlasts_a_kill_and_ends_with_the_last_answer(kafka, app, screening):
    screening.statuses = {7: [202]}
    first = app.start()
    kafka.send(screening.files, payment_file("F", 1000))
    eventually(lambda: 'metro_waiting{line="answers"} 1.0' in first.get("/metrics").text)
    app.drain(screening.files)
    first.kill()
    app.start()
    kafka.send(f"{app.id}-screening-answers", '{"file": "F", "id": "late"}')
    headers, [*rest, last, _] = screening.report()
    assert rest == answers(n for n in range(1000) if n != 7) and last["id"] == "late"
    assert headers["merge.complete"] == b"true" and len(screening.calls) == 1000


@pytest.mark.slow
def test_a_file_that_died_in_the_middle_is_finished_by_a_replay(kafka, app, screening):
    screening.statuses = {500: [500] * 3}
    worker = app.start()
    whole = payment_file("F", 1000)
    kafka.send(screening.files, whole.replace(b"<NbOfTxs>1000", b"<NbOfTxs>999"), whole)
    letters = {one["attempts"]: one for one in worker.await_letters(2)}
    assert "does not have the 999 transactions" in letters[1]["error"]["message"]
    assert "part 501 of 1000" in letters[3]["error"]["message"]
    worker.post("/api/dead-letters/replay", {"ids": [letters[3]["id"]]})
    assert screening.report()[1][:-1] == answers(range(1000))
    assert len(screening.calls) == 3 + 1000
