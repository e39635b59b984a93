"""Messages whose parts share a batch end as they would have alone."""

import asyncio
import json
import random
from collections import Counter, defaultdict
from functools import partial
from itertools import count

import pytest

from metroline.flow.batch import Order
from metroline.flow.batch_plan import can_pipeline
from metroline.flow.outcome import HANDLED
from metroline.flow.steps import split
from metroline.kafka.producer import NotWritten, Producer
from metroline.kafka.records import Record

from harness.project import load

ONE, TWO = "{publish: {topic: one}}", "{publish: {topic: two}}"
#: On its first attempt, it fails for every 41st part.
SHAKY = "{set: {n: '{{ 1 // (json % 41 + attempt - 1) }}'}}"
INNER = [
    ONE,
    f"{SHAKY}, {ONE}",
    f"{{when: json % 4 == 0, stop: true}}, {SHAKY}, {ONE}",
    f"{{if: json % 2 == 0, then: [{SHAKY}, {ONE}], else: [{ONE}]}}",
    f"{{script: odd.js}}, {ONE}",
    f"{{try: [{SHAKY}], catch: [{{value: caught}}]}}, {ONE}",
]
ODD = """function callService(context) {
    const { value, attempt } = context.getMessage();
    if (value % 43 === 0 && attempt === 1) throw new Error("no");
}"""
OUTER = [
    "{SPLIT}",
    "{set: {n: '{{ 1 // (offset % 17 + attempt - 1) }}'}}, {SPLIT}",
    f"{{SPLIT}}, {TWO}",
    f"{{SPLIT}}, {{set: {{n: '{{{{ 1 // (offset % 13 + attempt - 1) }}}}'}}}}, {TWO}",
    f"{{when: offset % 3 > 0, SPLIT}}, {TWO}",
    f"{{if: offset % 3 > 0, then: [{{SPLIT}}], else: [{TWO}]}}",
    f"{{try: [{{SPLIT}}], catch: [{TWO}]}}",
]


class Broker(Producer):
    """It is the pipeline too. It refuses every 59th part once, and is slow now and then."""

    def __init__(self, dice=None):
        self.written, self._refused, self._dice = defaultdict(list), set(), dice

    def _refuses(self, record):
        is_due = record.value.isdigit() and int(record.value) % 59 == 0
        return is_due and record.value not in self._refused

    def send(self, topic, record):
        confirmed = asyncio.Future()
        if self._refuses(record):
            self._refused.add(record.value)
            confirmed.set_exception(NotWritten("no"))
        else:
            self.written[topic, record.key].append(record.value)
            confirmed.set_result(None)
        return confirmed

    async def send_all(self, records):
        """Like the pipeline, it writes nothing behind a failure. Without dice, it sends nothing."""
        left, has_stopped = {}, not self._dice
        for index, (topic, record) in records.items():
            if has_stopped := has_stopped or self._refuses(record) or self._dice.random() < 0.01:
                left[index] = None
            elif (confirmed := self.send(topic, record)) and self._dice.random() < 0.03:
                left[index] = confirmed
        return left


def flow_of(folder, steps, broker):
    (folder / "odd.js").write_text(ODD)
    text = f"consumers: {{f: {{topic: t, steps: [{steps}]}}}}"
    flow = load(folder, text, senders={"main": broker})[1]["f"]
    for cluster in flow.services:
        cluster.pipeline = type("Pipeline", (), {"send": staticmethod(broker.send_all)})
    return flow


def random_case(dice):
    inner = f"split: {{json: json, steps: [{dice.choice(INNER)}]}}"
    keys, numbers, records = dice.choice([1, 3, 60]), iter(range(1, 10_000)), []
    for offset in range(60):
        parts = [next(numbers) for _ in range(dice.choice([0, 1, 3, 3, 5, 40]))]
        value = json.dumps(parts if dice.random() > 0.03 else {}).encode()
        records.append(Record(b"%d" % (offset % keys), value, (), offset, size=200))
    return dice.choice(OUTER).replace("SPLIT", inner), records


async def first_attempts(flow, records, most, most_attempts):
    """In batches, as a gate would run them. Gives the outcomes of those that fail, by offset."""
    failed, waiting = {}, records
    while batch := waiting[:most]:
        keys = [record.key for record in batch]
        order = Order(keys) if len({*keys}) < len(keys) else None
        left = await flow.attempt_all(0, batch, order) if most > 1 else {0: None}
        again = []
        for index, rest in sorted(left.items()):
            line = [at for at in left if keys[at] == keys[index]]
            if index == min(line) or any(left[at] for at in line if at >= index):
                message = flow.first_delivery(0, batch[index])
                outcome = await flow.attempt(message, None, most_attempts, rest)
                failed |= {} if outcome is HANDLED else {batch[index].offset: outcome}
            else:
                again.append(batch[index])
        waiting = [*again, *waiting[most:]]
    return failed


@pytest.mark.parametrize("seed", range(120))
def test_each_key_gets_the_same_records_and_errors_and_a_retry_the_same_rest(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(split, "MOST_TOGETHER", 50 if seed % 2 else 2048)
    steps, records = random_case(dice := random.Random(seed))

    async def run(most, broker):
        flow = flow_of(tmp_path, steps, broker)
        assert flow.can_batch and can_pipeline(flow.stages, is_strict=False)
        failed = await first_attempts(flow, records, most, 2 if seed % 3 else 1)  # 1 for `catch`.
        errors = {at: (type(one), one.cause.step, one.cause.message) for at, one in failed.items()}
        # A part that is stopped has no effect, so it may end ahead of one that fails.
        counts = "stop" in steps or flow.stats.parts, flow.stats.outcomes["handled"]
        first, broker.written = broker.written, defaultdict(list)
        for offset, outcome in sorted(failed.items()):
            retry = flow.first_delivery(0, records[offset], attempt=2)
            await flow.attempt(retry, progress=outcome.progress)
        return errors, counts, first, broker.written

    assert asyncio.run(run(40, Broker(dice))) == asyncio.run(run(1, Broker()))


@pytest.mark.parametrize("seed", range(40))
def test_a_message_that_is_cut_off_after_its_batch_repeats_no_part(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(split, "MOST_TOGETHER", 50)
    monkeypatch.setattr(Broker, "_refuses", lambda *_: False)
    broker = Broker(dice := random.Random(seed))
    records = [one for one in random_case(dice)[1] if one.value != b"{}"]
    flow = flow_of(tmp_path, f"{{split: {{json: json, steps: [{ONE}]}}}}, {TWO}", broker)

    async def run():
        left = await flow.attempt_all(0, records, Order([record.key for record in records]))
        assert len(left) < len(records) or any(left.values())
        for index, rest in sorted(left.items()):
            mark = rest and flow.bookmark_for(0, records[index], rest)
            message = flow.first_delivery(0, records[index])
            assert await flow.attempt(message, progress=mark and mark.progress) is HANDLED

    asyncio.run(run())
    wanted = [b"%d" % part for one in records for part in json.loads(one.value)]
    written = Counter(value for its in broker.written.values() for value in its)
    assert written == Counter([*wanted, *(one.value for one in records)])


def test_lists_that_are_slow_to_make_end_a_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(split, "perf_counter", partial(next, count(0, 0.1)))
    flow = flow_of(tmp_path, f"{{split: {{json: json, steps: [{ONE}]}}}}", Broker())
    records = [Record(b"%d" % n, b"[]", (), n, size=200) for n in range(100)]
    assert sorted(asyncio.run(flow.attempt_all(0, records))) == list(range(3, 100))


@pytest.mark.parametrize(
    ("steps", "can_batch", "in_any_flow"),
    [
        ("SPLIT", True, True),
        (f"SPLIT, {TWO}", True, True),
        (f"SPLIT, {ONE}", True, False),
        (f"{{try: [SPLIT], catch: [{ONE}]}}", True, False),
        (f"{TWO}, SPLIT", False, False),
        ("SPLIT, SPLIT", False, False),
        ("{split: {json: json, steps: [SPLIT]}}", False, False),
        (f"{{split: {{json: json, steps: [{ONE}, {TWO}]}}}}", False, False),
    ],
)
def test_which_splits_share_batches(tmp_path, steps, can_batch, in_any_flow):
    steps = steps.replace("SPLIT", f"{{split: {{json: json, steps: [{ONE}]}}}}")
    flow = flow_of(tmp_path, steps, Broker())
    assert flow.can_batch == can_batch
    assert (can_batch and can_pipeline(flow.stages, is_strict=False)) == in_any_flow
    assert not can_pipeline(flow.stages, is_strict=True)
