"""Parts that run side by side: however a split ends, its next attempt repeats no effect."""

import asyncio
import json
import random
from collections import Counter

import pytest

from metroline.config.problems import ConfigError
from metroline.core.run_context import RunContext
from metroline.flow.outcome import HANDLED, Rejected
from metroline.flow.replay_start import progress_for_replay
from metroline.http import Reply
from metroline.kafka.lane import LaneClosed
from metroline.kafka.producer import NotWritten, Producer
from metroline.kafka.records import Record
from metroline.tables.dead_letters.commands import Restart

from harness.lanes import settle
from harness.project import load


def call(name, body="{{ value }}", **options):
    return {"name": name, "http": {"url": f"http://127.0.0.1:9/{name}", "body": body, **options}}


def split(concurrency, *steps):
    return {"split": {"json": "json", "concurrency": concurrency, "steps": steps}}


class Service:
    """It answers with the body that it got, after a few turns of the event loop."""

    def __init__(self, dice, trouble=lambda name, body: None):
        self.served, self.running, self.most = Counter(), 0, 0
        self._dice, self._trouble = dice, trouble

    async def call(self, request):
        self.running += 1
        self.most = max(self.most, self.running)
        for _ in range(self._dice.randrange(1, 8)):
            await asyncio.sleep(0)
        self.running -= 1
        name, body = request.url.name, request.body.decode()
        if (trouble := self._trouble(name, body)) is LaneClosed:
            raise LaneClosed
        self.served[name, body] += not trouble
        return Reply(trouble or 200, request.body)

    def flow(self, folder, *steps, **settings):
        text = f"consumers: {json.dumps({'f': {'topic': 't', 'steps': steps, **settings}})}"
        return load(folder, text, http=self)[1]["f"]


def attempt(flow, value, progress=None, most_attempts=float("inf")):
    """Gives the outcome, or None if it is cut off, and the progress to go on from."""
    message = flow.first_delivery(0, Record(b"k", json.dumps(value).encode()))
    context = RunContext()
    try:
        outcome = asyncio.run(flow.attempt(message, context, most_attempts, progress=progress))
    except LaneClosed:
        return None, context.bookmark.progress if context.bookmark else progress
    return outcome, getattr(outcome, "progress", None)


@pytest.mark.parametrize("seed", range(12))
def test_no_step_of_any_part_is_repeated_or_left_out_through_failures_stops_and_deploys(
    tmp_path, seed
):
    dice = random.Random(seed)
    service = Service(dice, lambda *_: dice.choice([500, 303, LaneClosed, *[None] * 16]))
    value = [[10 * outer + inner for inner in range(4)] for outer in range(8)]

    def deploy(outer, inner, *first):
        second = {"if": "true", "then": [call("book", "{{ vars.held.text }}")]}
        each = split(inner, *first, call("hold", **{"save-as": "held"}), second)
        parts = split(
            outer, call("open", **{"save-as": "was"}), each, call("shut", "{{ vars.was.text }}")
        )
        return service.flow(tmp_path, call("begin"), parts, call("end"))

    flows = [deploy(3, 2), deploy(1, 4), deploy(5, 1, {"set": {"new": 1}}), deploy(1, 1)]
    outcome, progress, attempts = None, None, 0
    while outcome is not HANDLED:
        outcome, progress = attempt(flows[attempts and dice.randrange(4)], value, progress)
        attempts += 1
        assert attempts < 200
        assert outcome in (None, HANDLED) or "answers" in outcome.cause.message
    wanted = [(name, json.dumps(value)) for name in ("begin", "end")]
    for items in value:
        wanted += [(name, json.dumps(items).replace(" ", "")) for name in ("open", "shut")]
        wanted += [(name, str(item)) for name in ("hold", "book") for item in items]
    assert service.served == Counter(wanted) and attempts > 1


def test_so_many_run_at_once_and_none_starts_after_the_first_failure_which_is_named(tmp_path):
    service = Service(random.Random(1), lambda _, body: 500 if body in ("20", "21") else None)
    outcome, _ = attempt(service.flow(tmp_path, split(5, call("book"))), list(range(100)))
    assert "part 21 of 100 (index 20)" in outcome.cause.message
    assert service.most == 5 and 22 <= len(service.served) < 50


@pytest.mark.parametrize("restart", [Restart(skip=True), Restart(at="book")])
def test_a_replay_chooses_only_for_the_part_that_failed(tmp_path, restart):
    failing = {("book", "3"), ("book", "4")}
    service = Service(random.Random(2), lambda *its: 500 if its in failing else None)
    flow = service.flow(tmp_path, split(8, call("hold"), call("book")))
    _, progress = attempt(flow, list(range(20)))
    failing.clear()
    outcome, _ = attempt(flow, list(range(20)), progress_for_replay(flow, progress, restart))
    wanted = Counter((name, str(n)) for name in ("hold", "book") for n in range(20))
    wanted["book", "3"] -= restart.skip
    assert outcome is HANDLED and service.served == wanted


def test_a_call_that_must_not_repeat_outweighs_an_earlier_parts_failure(tmp_path):
    statuses = {"0": 500, "2": 303, "3": 303}
    service = Service(random.Random(4), lambda _, body: statuses.pop(body, None))
    flow = service.flow(tmp_path, split(4, call("book")))
    outcome, progress = attempt(flow, list(range(9)))
    assert isinstance(outcome, Rejected) and "part 3 of 9" in outcome.cause.message
    assert outcome.cause.message.endswith("also repeats such a call of part 4")
    outcome, _ = attempt(
        flow, list(range(9)), progress_for_replay(flow, progress, Restart(skip=True))
    )
    assert outcome is HANDLED
    assert +service.served == Counter(("book", str(n)) for n in range(9) if n != 2)


def test_plain_python_functions_run_side_by_side_whatever_the_flows_concurrency(tmp_path):
    (tmp_path / "meeting.py").write_text(
        "import threading\nall_five = threading.Barrier(5)\ndef meet(message): all_five.wait(20)"
    )
    flow = Service(None).flow(tmp_path, split(5, {"python": "meeting:meet"}), concurrency=1)
    assert attempt(flow, list(range(5)))[0] is HANDLED


def test_each_part_catches_its_own_failure(tmp_path):
    service = Service(random.Random(3), lambda name, body: 500 * (name == "book" and body < "3"))
    flow = service.flow(tmp_path, split(4, {"try": [call("book")], "catch": [call("note")]}))
    assert attempt(flow, list(range(6)), most_attempts=1)[0] is HANDLED
    assert sorted(+service.served) == [*(("book", n) for n in "345"), *(("note", n) for n in "012")]


def test_a_part_that_is_on_its_way_when_another_fails_is_awaited_and_not_repeated(tmp_path):
    sent = []

    class RefusingOnce(Producer):
        def send(self, topic, record):
            sent.append(record.value)
            confirmed = asyncio.Future()
            confirmed.set_result(None) if sent[1:] else confirmed.set_exception(NotWritten("no"))
            return confirmed

    class Pipeline:
        """It leaves the first part to the ordinary producer, and is slow to confirm the second."""

        async def send(self, records):
            self.second = asyncio.Future()
            return {0: None, 1: self.second}

    steps = [split(1, {"publish": {"topic": "out", "key": "{{ value }}"}})]
    text = f"consumers: {json.dumps({'f': {'topic': 't', 'steps': steps}})}"
    flow = load(tmp_path, text, senders={"main": RefusingOnce("main", None)})[1]["f"]
    [cluster] = flow.services
    cluster.pipeline = Pipeline()

    async def main():
        message = flow.first_delivery(0, Record(b"k", b"[0, 1]"))
        first = asyncio.create_task(flow.attempt(message))
        await settle()
        assert sent == [b"0"] and not first.done()
        cluster.pipeline.second.set_result(True)
        assert await flow.attempt(message, progress=(await first).progress) is HANDLED

    asyncio.run(main())
    assert sent == [b"0", b"0"]


def test_a_durable_flow_refuses_it_and_says_what_to_do(tmp_path):
    with pytest.raises(ConfigError, match="Publish the parts"):
        Service(None).flow(tmp_path, split(2, call("book")), durable=True)
