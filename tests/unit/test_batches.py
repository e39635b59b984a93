"""Messages that run together end as they would have alone."""

import asyncio
import gc
import json
import random
import sys
from collections import defaultdict

import msgspec
import pytest

from metroline.core.secret_references import NO_SECRETS
from metroline.flow.batch import GROUP_MESSAGES, Order
from metroline.flow.batch_plan import can_pipeline
from metroline.flow.outcome import HANDLED
from metroline.flow.stored_progress import read_progress
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Inlet
from metroline.kafka.producer import NotWritten, Producer
from metroline.kafka.records import Record
from metroline.testing.lanes import start

from harness.lanes import Log, settle
from harness.project import load

STEPS = [
    "attributes: {n: '{{ json.n }}', twice: '{{ json.n * 2 }}'}",
    "remove-attributes: [n]",
    "set: {was: '{{ json.n }}'}",
    "value: {json: {n: '{{ json.n + 1 }}'}}",
    "publish: {topic: one}",
    "publish: {topic: 'to-{{ json.n % 3 }}', json: {was: '{{ vars.was }}'}}",
    "publish: {topic: two, key: '{{ json.n }}', headers: {flow: '{{ flow }}'}}",
    "put-metro: {line: l, correlation: '{{ key }}'}",
]
SLOW_STEPS = ["validate: {json-schema: rules.json}", "script: next.js"]
FILES = {
    "rules.json": '{"properties": {"n": {"not": {"multipleOf": 23}}}}',
    "next.js": """function callService(context) {
        const { n } = JSON.parse(context.getMessage().value);
        if (n % 31 === 0) throw new Error("no");
        context.setVar("was", n);
        return { n: n + 2 };
    }""",
}
ENDINGS = ["stop: true", "reject: no", "get-metro: {line: l, correlation: c, to: a, failure: b}"]
SLOW_EVERY = 7


def is_refused(topic, record):
    return topic == "to-1" or record.value == b'{"n": 4}'


class Broker(Producer):
    """It refuses some records, and is slow with others."""

    def __init__(self):
        self.sent = defaultdict(list)

    def send(self, topic, record):
        self.sent[topic].append(repr(record))
        confirmed = asyncio.Future()
        if is_refused(topic, record):
            confirmed.set_exception(NotWritten("no"))
        else:
            confirmed.set_result(None)
        return confirmed

    async def send_all(self, records):
        sent = {index: self.send(*addressed) for index, addressed in records.items()}
        return {at: one for at, one in sent.items() if one.exception() or at % SLOW_EVERY == 0}


def cases(count):
    """Seeds, of which some have slow steps."""
    return [(seed, ()) for seed in range(count)] + [(seed, SLOW_STEPS) for seed in range(16)]


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


def random_flow(dice, more=()):
    steps = [f"{{{step}}}" for step in dice.choices(STEPS, k=dice.randint(1, 5))]
    for step in dice.choices(STEPS + ENDINGS, k=dice.randrange(4)):
        when = f"json.n % {dice.randint(2, 4)} == 0"
        steps.insert(dice.randint(0, len(steps)), f"{{when: {when}, {step}}}")
    for _ in range(dice.randrange(4)):
        start = dice.randrange(len(steps))
        inner, other = ", ".join(steps[start : start + 2]), f"{{{dice.choice(STEPS + ENDINGS)}}}"
        when = dice.choice(["", "when: json.n % 5 > 0, "])
        branches = [f"if: json.n % 2 == 0, then: [{inner}], else: [{other}]"]
        branches += [f"try: [{inner}], catch: [{other}]"]
        steps[start : start + 2] = [f"{{{when}{dice.choice(branches)}}}"]
    for step in dice.sample(more, len(more)):
        forms = [
            step,
            f"when: json.n % 3 > 0, {step}",
            f"try: [{{{step}}}], catch: [{{set: {{n: 1}}}}]",
        ]
        steps.insert(0, f"{{{dice.choice(forms)}}}")
    lines = "".join(f"      - {step}\n" for step in steps)
    return f"metro: {{lines: {{l: {{}}}}}}\nconsumers:\n  f:\n    topic: t\n    steps:\n{lines}"


@pytest.mark.parametrize(("seed", "more"), cases(80))
def test_a_batch_writes_fails_and_counts_as_its_messages_would_alone(tmp_path, seed, more):
    dice = random.Random(seed)
    text = random_flow(dice, more)
    odd = [None, b"{", b"{}", b'{"n": null}', b"x" * (2 << 20)]
    values = [json.dumps({"n": n}).encode() if n % 9 else dice.choice(odd) for n in range(100)]
    records = [
        Record(b"%d" % n, value, [("n", b"0")] * (n % 2), n, size=200 + len(value or b""))
        for n, value in enumerate(values)
    ]

    async def run(together):
        flow = load(tmp_path, text, senders={"main": (broker := Broker())})[1]["f"]
        assert flow.can_batch
        left = await flow.attempt_all(0, records) if together else dict.fromkeys(range(100))
        failures = {}
        for index, rest in left.items():
            message = flow.first_delivery(0, records[index])
            if (outcome := await flow.attempt(message, rest=rest)) is not HANDLED:
                plain = msgspec.structs.replace(message, secrets=NO_SECRETS)  # Of no one load.
                cause, progress = outcome.cause, read_progress(outcome.progress).restored(plain)
                failures[index] = type(outcome), cause.step, cause.message, progress
        # Only a failure or a slow write takes a message out, unless a slow step ends early.
        if together and "try" not in text and not more:
            assert [index for index in left.keys() - failures.keys() if index % SLOW_EVERY] == []
        counts = [(one["runs"], one["skipped"], one["failures"]) for one in flow.figures()]
        sent = {topic: sorted(its) for topic, its in broker.sent.items()}
        return failures, sent, counts, flow.stats.outcomes["handled"], flow.stats.stops

    assert asyncio.run(run(together=True)) == asyncio.run(run(together=False))


class Pipeline:
    """It stops at a record that is refused, or now and then for no reason."""

    def __init__(self, broker, dice):
        self._broker, self._dice = broker, dice

    async def send(self, records):
        left = {}
        for index, (topic, record) in records.items():
            if left or is_refused(topic, record) or self._dice.random() < 0.02:
                left[index] = self._dice.choice([None, given_up := asyncio.Future()])
                given_up.set_result(False)
            else:
                self._broker.send(topic, record)
        return left


@pytest.mark.parametrize(("seed", "more"), cases(60))
def test_each_topic_gets_one_keys_records_in_the_order_they_would_have_alone(tmp_path, seed, more):
    dice, broker = random.Random(seed), Broker()
    while True:
        flow = load(tmp_path, random_flow(dice, more), senders={"main": broker})[1]["f"]
        if can_pipeline(flow.stages, is_strict=False):
            break
    assert_in_order(flow, broker, dice)


ONE, TWO = "{publish: {topic: one}}", "{publish: {topic: two}}"
PUT, GET = f"{{{STEPS[-1]}}}", f"{{when: json.n % 3 == 0, {ENDINGS[-1]}}}"
EITHER = f"{{if: json.n % 2 == 0, then: [{ONE}], else: [{{value: '{{{{ json.n }}}}'}}, {ONE}]}}"


@pytest.mark.parametrize(
    ("steps", "plainly", "strictly"),
    [
        (EITHER, True, True),
        (f"{GET}, {PUT}", True, True),
        (f"{{if: json.n > 50, then: [{GET}, {PUT}], else: [{EITHER}]}}", True, False),
        (
            f"{{if: json.n > 50, then: [{ONE}], else: [{{try: [{TWO}], catch: [{ONE}]}}]}}",
            False,
            False,
        ),
        (f"{TWO}, {EITHER}", True, False),
        (f"{GET}, {PUT}, {{set: {{n: '{{{{ 1 // (json.n % 7) }}}}'}}}}", True, False),
        (f"{ONE}, {EITHER}", False, False),
        (f"{EITHER}, {{set: {{n: 1}}}}", False, False),
        (f"{PUT}, {GET}", False, False),
    ],
)
def test_writes_that_end_their_branches_are_sent_together(tmp_path, steps, plainly, strictly):
    text = f"metro: {{lines: {{l: {{}}}}}}\nconsumers: {{f: {{topic: t, steps: [{steps}]}}}}"
    flow = load(tmp_path, text, senders={"main": (broker := Broker())})[1]["f"]
    assert [can_pipeline(flow.stages, one) for one in (False, True)] == [plainly, strictly]
    for seed in range(5 * plainly):
        assert_in_order(flow, broker, random.Random(seed), strictly and seed % 2 == 0)


def assert_in_order(flow, broker, dice, is_strict=False):
    for cluster in flow.services:
        cluster.pipeline = Pipeline(broker, dice)
    values = [json.dumps({"n": n}).encode() if n % 19 else b"{" for n in range(100)]
    records = [Record(b"k", value, (), n, size=200) for n, value in enumerate(values)]

    async def run(most):
        waiting, broker.sent = records, defaultdict(list)
        while batch := waiting[:most]:
            order = Order([b"k"] * len(batch), is_strict)
            left = await flow.attempt_all(0, batch, order) if most > 1 else {0: None}
            left = [(batch[index], rest) for index, rest in sorted(left.items())]
            begun = 1 + max((at for at, (_, rest) in enumerate(left) if rest), default=0)
            for record, rest in left[:begun]:
                await flow.attempt(flow.first_delivery(0, record), rest=rest)
            waiting = [*(record for record, _ in left[begun:]), *waiting[most:]]
        return broker.sent

    assert asyncio.run(run(most=40)) == asyncio.run(run(most=1))


@pytest.mark.parametrize(
    ("last", "can_batch"),
    [
        ("{publish: {topic: to-1}}", True),
        ("{if: json.n >= 0, then: [{publish: {topic: to-1}}]}", True),
        ("{try: [{reject: no}], catch: [{publish: {topic: to-1}}]}", True),
        ("{split: {lines: true, steps: [{publish: {topic: to-1}}]}}", False),
    ],
)
def test_a_failure_after_a_publish_does_not_publish_again(tmp_path, last, can_batch):
    steps = f"[{{publish: {{topic: one}}}}, {{set: {{n: '{{{{ json.n }}}}'}}}}, {last}]"
    text = f"consumers:\n  f: {{topic: t, steps: {steps}}}\n"
    records = [Record(b"%d" % n, b'{"n": %d}' % n, (), n, size=200) for n in range(5, 25)]

    async def run():
        flow = load(tmp_path, text, senders={"main": (broker := Broker())})[1]["f"]
        assert flow.can_batch == can_batch
        left = await flow.attempt_all(0, records) if can_batch else dict.fromkeys(range(20))
        for index, rest in left.items():
            message = flow.first_delivery(0, records[index])
            outcome = await flow.attempt(message, rest=rest)
            await flow.attempt(message, progress=outcome.progress)
        return {topic: len(its) for topic, its in broker.sent.items()}

    assert asyncio.run(run()) == {"one": 20, "to-1": 40}


class Framed:
    """A decoder for values that are JSON behind a byte which is no UTF-8."""

    def decode_at_hand(self, message):
        return msgspec.structs.replace(message, decoded=json.loads(message.raw_value[1:]))

    async def decode(self, message, context):
        return self.decode_at_hand(message)


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_a_message_that_has_left_its_batch_is_still_decoded_when_it_goes_on(tmp_path, is_cut_off):
    shaky = "{value: '{{ json.n // (attempt - 1) }}'}"
    text = f"consumers: {{f: {{topic: t, steps: [{ONE}, {shaky}, {TWO}]}}}}"
    flow = load(tmp_path, text, senders={"main": (broker := Broker())})[1]["f"]
    flow.decoder, record = Framed(), Record(b"k", b'\xff{"n": 7}', (), 0, size=200)

    async def run():
        rest = (await flow.attempt_all(0, [record, record]))[1]
        ended = await flow.attempt(flow.first_delivery(0, record), rest=rest)
        progress = (flow.bookmark_for(0, record, rest) if is_cut_off else ended).progress
        return await flow.attempt(flow.first_delivery(0, record, 2), progress=progress)

    assert asyncio.run(run()) is HANDLED
    assert len(broker.sent["one"]) == 2 and "value=b'7'" in broker.sent["two"][0]


@pytest.mark.parametrize("before", ["", f"{ONE},"])
def test_slow_templates_end_a_batch_before_they_hold_the_worker_for_long(
    tmp_path, monkeypatch, before
):
    text = f"consumers: {{f: {{topic: t, steps: [{before} {{set: {{n: 1}}}}]}}}}"
    flow, cpu = load(tmp_path, text, senders={"main": Broker()})[1]["f"], []
    monkeypatch.setattr(flow.stages[-1].step, "apply", lambda message: cpu.append(0.1) or message)
    monkeypatch.setattr("metroline.flow.batch.thread_time", lambda: sum(cpu))
    records = [Record(b"%d" % n, b"{}", (), n, size=200) for n in range(500)]
    left = asyncio.run(flow.attempt_all(0, records))
    assert len(cpu) == GROUP_MESSAGES == 500 - len(left)


class Steps:
    """Every fifth record leaves its batch, and one whose key is `slow` waits."""

    def __init__(self, gate):
        self.events, self.running, self.most = defaultdict(list), 0, 0
        self.sizes, self.slow = [], asyncio.Event()

        async def agent(chunks):
            async for chunk in chunks:
                gate.admit(chunk, DeliveryMode(self.attempt, batch=self.together))

        self.inlet = Inlet("flow", "t", agent)
        self.task = start(self.inlet)

    def lane(self, partition=0):
        (lane := Log(partition)).open(self.inlet.serve)
        return lane

    def note(self, lane, record, change):
        self.events[lane, record.key or record.offset].append(record.offset)
        self.running += change
        self.most = max(self.most, self.running)

    async def attempt(self, lane, record, context):
        self.note(lane, record, 1)
        await self.rest(lane, record, context)

    async def rest(self, lane, record, context):
        await (self.slow.wait() if record.key == b"slow" else asyncio.sleep(0))
        self.note(lane, record, -1)

    async def together(self, lane, records):
        self.sizes.append(len(records))
        left = {i for i, one in enumerate(records) if one.offset % 5 == 0 or one.key == b"slow"}
        for record in records:
            self.note(lane, record, 1)
        await asyncio.sleep(0)
        for index in {*range(len(records))} - left:
            self.note(lane, records[index], -1)
        return dict.fromkeys(left, self.rest)


@pytest.mark.parametrize("concurrency", [3, 40, 1000])
def test_batches_keep_each_keys_order_and_the_concurrency(concurrency):
    async def main():
        dice, steps = random.Random(concurrency), Steps(gate := Gate(concurrency, 1 << 20))
        lanes = [steps.lane(number) for number in range(2)]
        for lane in lanes:
            lane.append(*(dice.choice([None, *(b"%d" % n for n in range(30))]) for _ in range(400)))
        await settle()
        assert [lane.offsets.safe for lane in lanes] == [400, 400] and gate.running == 0
        assert all(line == sorted(line) for line in steps.events.values())
        assert sum(map(len, steps.events.values())) == 2 * 800
        assert 1 < max(steps.sizes) <= steps.most <= concurrency

    asyncio.run(main())


@pytest.mark.parametrize("seed", range(20))
def test_records_of_one_key_share_a_batch_and_have_their_effects_once_and_in_order(seed):
    dice, effects, sizes = random.Random(seed), defaultdict(list), []

    async def alone(lane, record, context):
        await asyncio.sleep(0)
        effects[record.key].append(record.offset)

    async def confirm(lane, record, context):
        await asyncio.sleep(0)

    async def together(lane, records):
        """As a pipeline does: of each key it writes a start, and confirms some of that late."""
        sizes.append(len(records))
        left, late, refused = {}, set(), set()
        for index, record in enumerate(records):
            late.update([record.key] * (dice.random() < 0.01))
            refused.update([record.key] * (dice.random() < 0.01))
            if record.key in refused:
                left[index] = None
            else:
                effects[record.key].append(record.offset)
                left.update({index: confirm} if record.key in late else {})
        await asyncio.sleep(0)
        return left

    async def main():
        lane = Steps(gate := Gate(400, 8 << 20)).lane()
        mode, admit = DeliveryMode(alone, batch=together, pipelines=True), gate.admit
        gate.admit = lambda chunk, _: admit(chunk, mode)
        lane.append(*(keys := dice.choices([b"a", b"b", b"c"][: 1 + seed % 3], k=2000)))
        async with asyncio.timeout(30):
            while lane.offsets.safe < 2000:
                await settle()
        assert effects == {key: [n for n in range(2000) if keys[n] == key] for key in {*keys}}
        assert 30 < max(sizes) <= 400 and gate.running == 0

    asyncio.run(main())


@pytest.mark.parametrize(
    ("steps", "in_any_flow", "with_keep_order"),
    [
        ("{set: {a: 1}}, {publish: {topic: '{{ key }}'}}", True, True),
        ("{publish: {topic: a}}, {set: {a: 1}}", True, False),
        ("{publish: {topic: a}}, {publish: {topic: b}}", True, False),
        ("{publish: {topic: a}}, {publish: {topic: a}}", False, False),
        ("{publish: {topic: a}}, {try: [set: {a: 1}], catch: [publish: {topic: a}]}", False, False),
        ("{try: [publish: {topic: a}], catch: [publish: {topic: a}]}", False, False),
        ("{try: [publish: {topic: a}], catch: [publish: {topic: b}]}", True, True),
        ("{publish: {topic: a}}, {publish: {topic: '{{ key }}'}}", False, False),
    ],
)
def test_which_flows_may_write_ahead(tmp_path, steps, in_any_flow, with_keep_order):
    stages = load(tmp_path, f"consumers: {{f: {{topic: t, steps: [{steps}]}}}}")[1]["f"].stages
    assert can_pipeline(stages, is_strict=False) == in_any_flow
    assert can_pipeline(stages, is_strict=True) == with_keep_order


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_one_that_leaves_its_batch_holds_up_only_its_key_and_the_offset(is_cut_off):
    async def main():
        steps = Steps(gate := Gate(100, 1 << 20))
        (lane := steps.lane()).append(b"a", b"slow", b"slow", *(b"%d" % n for n in range(500)))
        await settle()
        assert (lane.offsets.safe, len(lane.offsets), gate.running) == (1, 2, 1)
        await lane.close(0) if is_cut_off else steps.slow.set()
        await settle()
        assert (lane.offsets.safe, gate.running) == (1 if is_cut_off else 503, 0)

    asyncio.run(main())


def test_a_large_record_that_waits_holds_up_no_key_that_was_released_with_it():
    async def main():
        lane = Steps(gate := Gate(100, 8 << 20)).lane()
        lane.append(b"first", b"a", b"b")
        lane.append(b"a", b"b", size=300 << 10)
        started = []

        async def attempt(lane, record, context):
            started.append(record.key)
            await asyncio.Future()

        async def together(lane, records):
            await asyncio.sleep(0.01)
            return {}

        mode, admit = DeliveryMode(attempt, batch=together), gate.admit
        gate.admit = lambda chunk, _: admit(chunk, mode)
        async with asyncio.timeout(30):
            while started != [b"a", b"b"]:
                await settle()

    asyncio.run(main())


@pytest.mark.parametrize("step", ["reject: no", "log: '{{ json.n / 0 }}'", "log: '{{ json.a.b }}'"])
def test_a_failed_message_is_freed_at_once(tmp_path, step):
    _, flows = load(tmp_path, f"consumers: {{f: {{topic: t, steps: [{step}]}}}}")
    flow, value = flows["f"], json.dumps({"n": 1}).encode()

    async def attempt():
        return await flow.attempt(flow.first_delivery(0, Record(None, value)))

    gc.disable()
    try:
        before = sys.getrefcount(value)
        assert asyncio.run(attempt()) is not HANDLED
        assert sys.getrefcount(value) == before
    finally:
        gc.enable()


def through_a_script(tmp_path, body, count=4):
    """The flow, and what its batch of one key has left."""
    (tmp_path / "a.js").write_text(f"function callService(context) {{ {body} }}")
    text = "consumers: {f: {topic: t, steps: [{script: a.js}, {publish: {topic: one}}]}}"
    flow = load(tmp_path, text, senders={"main": Broker()})[1]["f"]
    records = [Record(b"k", b"%d" % n, (), n, size=200) for n in range(count)]

    async def run():
        for cluster in flow.services:
            cluster.pipeline = Pipeline(cluster.sender, random.Random(0))
        left = await flow.attempt_all(0, records, Order([b"k"] * count)) if flow.can_batch else {}
        alone = (flow.attempt(flow.first_delivery(0, records[n]), rest=left[n]) for n in left)
        return {index: await attempt for index, attempt in zip(left, alone, strict=True)}

    return flow, asyncio.run(run())


def test_a_script_that_fails_in_a_batch_runs_once_and_so_do_those_behind_it(tmp_path, caplog):
    body = """const { value } = context.getMessage();
    Logger.warn("at {}", nonsensitive(value));
    if (value === "1") throw new Error("no");"""
    _, outcomes = through_a_script(tmp_path, body)
    assert [line[-4:] for line in caplog.messages] == ["at 0", "at 1", "at 2", "at 3"]
    assert {n: one is HANDLED for n, one in outcomes.items()} == {1: False, 2: True, 3: True}


def test_a_script_makes_no_call_from_a_batch_even_if_it_hides_it_and_catches_errors(tmp_path):
    call = ".process.v1.startProcess('p')"
    assert not through_a_script(tmp_path, f"api{call}")[0].can_batch
    body = f"try {{ globalThis['a' + 'pi']{call} }} catch (error) {{ throw error.name }}"
    flow, outcomes = through_a_script(tmp_path, body)
    assert flow.can_batch
    assert ["NoEngine" in one.cause.message for one in outcomes.values()] == [True] * 4


def test_slow_scripts_leave_their_batch(tmp_path):
    body = "for (const end = Date.now() + 130; Date.now() < end; );"
    _, outcomes = through_a_script(tmp_path, body)
    assert {2, 3} <= outcomes.keys()
    assert all(one is HANDLED for one in outcomes.values())


@pytest.mark.parametrize("step", SLOW_STEPS)
@pytest.mark.parametrize(
    ("flow", "can_batch"),
    [
        ("steps: [SLOW, ONE]", True),
        ("steps: [{if: json.n, then: [ONE], else: [SLOW, ONE]}]", True),
        ("steps: [ONE, SLOW]", False),
        ("steps: [SLOW, ONE], limits: {cpu: 2s}", False),
    ],
)
def test_no_batch_waits_for_a_slow_step_for_long_or_after_a_write(tmp_path, step, flow, can_batch):
    flow = flow.replace("SLOW", f"{{{step}}}").replace("ONE", ONE)
    flows = load(tmp_path, f"consumers: {{f: {{topic: t, {flow}}}}}", senders={"main": Broker()})[1]
    assert flows["f"].can_batch == can_batch
