"""`split`, and the small steps: `stop`, `reject`, `set` and `remove-attributes`."""

import asyncio
import json
import re
from textwrap import dedent

import jsonschema
import pytest
from msgspec.structs import replace

from metroline import Message
from metroline.check.checking import check_project
from metroline.check.offline import scripts_of
from metroline.check.schema import config_schema
from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.connectors.connector import NotTried
from metroline.core.waiting import MESSAGES_PER_YIELD
from metroline.flow.flow import BURST
from metroline.flow.outcome import HANDLED, Rejected, TryLater
from metroline.flow.steps import split
from metroline.http import Reply
from metroline.tables.metro.commands import read_command

from harness.project import HEAD, load

MESSAGE = Message(b"k", None, [("a", b"1")], "t", 0, 5, 1000, "f", xml_namespaces={"p": "urn:p"})
TOP = HEAD + "xml-namespaces: {p: 'urn:p'}\nmetro: {lines: {a: {}}}\n"
OUT = "publish: {topic: out}"
EXACT = b'[{"amount":90071992547409.93,"id":4611686018427387905},1.10,18446744073709551617]'


def config(*steps):
    return "consumers:\n  f:\n    topic: t\n    steps:\n" + "".join(f"    - {s}\n" for s in steps)


class Run(list):
    """The records that a flow has sent, and how it ended. Its calls get `answers` in turn."""

    def __init__(self, folder, value, *steps, answers=(), **fields):
        self.calls, self._answers = [], iter(answers)
        flow = load(folder, config(*steps), TOP, senders={"main": self}, http=self)[1]["f"]
        message = replace(MESSAGE, raw_value=value, **fields)
        self.outcome = asyncio.run(flow.attempt(message))

    def send(self, topic, record):
        self.append(record)
        return asyncio.sleep(0)

    async def call(self, request):
        self.calls.append(request.headers["Idempotency-Key"])
        if isinstance(answer := next(self._answers, 200), Exception):
            raise answer
        return Reply(answer, b"", "utf-8", {})

    @property
    def values(self):
        assert self.outcome is HANDLED, self.outcome.cause.describe()
        return [record.value for record in self]


@pytest.mark.parametrize(
    ("how", "value", "parts"),
    [
        ("json: json.items", b'{"items": [{"n": 1}, "x", null]}', [b'{"n":1}', b'"x"', b"null"]),
        ("json: '{{ json | items }}'", b'\xef\xbb\xbf{"a": 1}', [b'["a",1]']),
        ("json: json", b"[]", []),
        ("json: json | batch(2)", b"[1, 2, 3]", [b"[1,2]", b"[3]"]),
        ("json: json | reverse | map('reverse')", b'["ab", [1, 2]]', [b"[2,1]", b'"ba"']),
        ("json: json", EXACT, re.findall(rb"\{.*\}|[\d.]+", EXACT)),
        (
            "lines: true",
            "\ufeffa\r\n\r\n b\u2028c\rd\n \n".encode(),
            [b"a", " b\u2028c".encode(), b"d"],
        ),
        ("lines: true", b"", []),
        (
            "xml: //p:b",
            b'<a xmlns="urn:p"><b n="1">x</b>tail<b/></a>',
            [b'<b xmlns="urn:p" n="1">x</b>', b'<b xmlns="urn:p"/>'],
        ),
        ("xml: //b/@n", b'<a><b n="1"/><b n="2"/></a>', [b"1", b"2"]),
        ("xml: '//b[. > 0.1]'", b"<a><b>0.10</b><b>0.11</b></a>", [b"<b>0.11</b>"]),
        ("xml: //p:b", b'<a xmlns="urn:p"/>', []),
        (
            "xml: //b",
            '<?xml version="1.0" encoding="cp1250"?><a><b>ż</b></a>'.encode("cp1250"),
            ["<b>ż</b>".encode()],
        ),
    ],
)
def test_each_part_becomes_the_value_and_the_whole_goes_on(tmp_path, how, value, parts):
    assert Run(tmp_path, value, f"split: {{{how}, steps: [{OUT}]}}", OUT).values == [*parts, value]


def test_a_part_starts_from_the_message_and_keeps_its_changes_to_itself(tmp_path):
    show = (
        "publish: {topic: out, value: '{{ id }} {{ vars.n }} {{ attributes.a }} "
        "{{ part.index | default(9) }}/{{ part.count | default(9) }} {{ value }}'}"
    )
    change = "set: {n: 8}, attributes: {a: 2}"
    inner = f"split: {{json: json, steps: [{show}, {change}]}}"
    run = Run(
        tmp_path, b"[[1,2],[3]]", "set: {n: 7}", f"split: {{json: json, steps: [{inner}]}}", show
    )
    assert run.values == [
        b"t/0/5/1000#0#0 7 1 0/2 1",
        b"t/0/5/1000#0#1 7 1 1/2 2",
        b"t/0/5/1000#1#0 7 1 0/1 3",
        b"t/0/5/1000 7 1 9/9 [[1,2],[3]]",
    ]


def test_each_part_is_its_own_operation_and_the_same_one_on_a_retry(tmp_path):
    call = "http: {url: 'http://127.0.0.1:1'}"
    steps = f"split: {{lines: true, steps: [{call}, put-metro: {{line: a, correlation: c}}]}}"
    first, again = (Run(tmp_path, b"x\nx", steps, call, attempt=n) for n in (1, 2))
    steps = ["#0/f/split%20http", "#1/f/split%20http", "/f/http"]
    keys = [f"t/0/5/1000{step}%20534c108c" for step in steps]
    assert first.calls == again.calls == keys
    assert first.values == again.values
    assert len({read_command(value).operation for value in first.values}) == 2


def test_an_outage_repeats_one_step_of_one_part_and_a_failure_names_both(tmp_path):
    steps = f"split: {{lines: true, steps: [{OUT}, {{name: ask, http: {{url: 'http://127.0.0.1:1'}}}}]}}"
    run = Run(tmp_path, b"a\nb\nc\nd", steps, answers=[200, NotTried(), 200, 500])
    assert [record.value for record in run] == [b"a", b"b", b"c"]
    assert [key.split("/")[3] for key in run.calls] == ["1000#0", "1000#1", "1000#1", "1000#2"]
    assert isinstance(run.outcome, TryLater)
    text = "step ask: part 3 of 4 (index 2): http://127.0.0.1:1 answers 500"
    assert run.outcome.cause.describe() == run.outcome.cause.describe(sensitive=False) == text


@pytest.mark.parametrize(
    ("how", "value", "said"),
    [
        ("json: json", b"{}", "json is an object, not a list. For its names and values, add"),
        ("json: json.a", b'{"a": "xy"}', "json.a is text, not a list"),
        ("json: json.a", b'{"a": null}', "json.a is null, not a list"),
        ("json: json.itmes", b"{}", "json.itmes is undefined"),
        ("lines: true", None, "the value is null"),
        ("xml: //b", b"{}", "the value is not XML"),
        ("xml: count(//b)", b"<a/>", "must find elements"),
        ("xml: //b", b'<a xmlns="urn:p"><b/></a>', "b is in a namespace. Write p:b"),
        ("xml: //p:b", b'<a xmlns="urn:v2"><b/></a>', "b is in urn:v2, and p stands for urn:p"),
    ],
)
def test_what_cannot_be_split_fails_and_says_why(tmp_path, how, value, said):
    run = Run(tmp_path, value, f"split: {{{how}, steps: [{OUT}]}}")
    assert run == [] and run.outcome.cause.step == "split" and said in run.outcome.cause.message


@pytest.mark.parametrize(
    ("how", "make"),
    [
        ("lines: true", lambda n: b"x\n" * n),
        ("json: json", lambda n: json.dumps([0] * n).encode()),
        ("xml: //b", lambda n: b"<a>%s</a>" % (b"<b/>" * n)),
    ],
)
def test_too_many_parts_are_rejected_before_any_runs(tmp_path, monkeypatch, how, make):
    monkeypatch.setattr(split, "MOST_PARTS", 3)
    at_it, past_it = (Run(tmp_path, make(n), f"split: {{{how}, steps: [{OUT}]}}") for n in (3, 4))
    assert len(at_it.values) == 3 and past_it == []
    assert isinstance(past_it.outcome, Rejected) and "the 3 parts" in past_it.outcome.cause.message


def test_a_split_that_never_waits_lets_others_run(tmp_path):
    flow = load(tmp_path, config("split: {lines: true, steps: [set: {a: 1}]}"))[1]["f"]

    async def turns():
        run, count = asyncio.create_task(flow.attempt(replace(MESSAGE, raw_value=b"x\n" * 800))), 0
        while not run.done():
            count += await asyncio.sleep(0, 1)
        return count

    assert asyncio.run(turns()) >= 800 // MESSAGES_PER_YIELD


def test_steps_inside_a_split_count_for_the_flow(tmp_path):
    def flow(step):
        inner = f"split: {{lines: true, steps: [{step}]}}"
        return load(tmp_path, config(f"split: {{lines: true, steps: [{inner}]}}"))[1]["f"]

    assert (flow(OUT).burst, flow(OUT).targets) == (BURST, {("main", "out")})
    assert flow("script: ok.js").burst == 0
    assert scripts_of(Project.load(tmp_path / "metroline.yaml")) == ["ok.js"]


def test_stop_ends_the_flow_or_only_its_part(tmp_path):
    stop = "{when: value == 'b', stop: true}"
    assert Run(tmp_path, b"b", stop, OUT).values == []
    run = Run(tmp_path, b"a\nb\nc", f"split: {{lines: true, steps: [{stop}, {OUT}]}}", stop, OUT)
    assert run.values == [b"a", b"c", b"a\nb\nc"]


def test_a_rejections_reason_is_filled_in_but_not_for_the_log(tmp_path):
    steps = ("{when: json.n < 0, reject: '{{ json.who }} owes'}", OUT)
    assert Run(tmp_path, b'{"n": 1}', *steps).values == [b'{"n": 1}']
    named, nameless = (Run(tmp_path, v, *steps) for v in (b'{"n":-1,"who":"Ann"}', b'{"n":-1}'))
    assert named == nameless == []
    assert type(named.outcome) is type(nameless.outcome) is Rejected
    assert named.outcome.cause.describe() == "step reject: Ann owes"
    assert named.outcome.cause.describe(sensitive=False) == "step reject: {{ json.who }} owes"
    assert "json.who is undefined" in nameless.outcome.cause.message


def test_set_keeps_types_and_digits(tmp_path):
    run = Run(
        tmp_path,
        EXACT,
        "set: {all: '{{ json }}', more: '{{ json[0].amount + 0.01 }}', n: 5, text: '[{{ key }}]'}",
        "set: {n: '{{ vars.n + 1 }}', block: {old: '{{ vars.n }}'}}",
        "publish: {topic: out, json: '{{ vars }}'}",
    )
    rest = b'"more":90071992547409.94,"n":6,"text":"[k]","block":{"old":5}'
    assert run.values == [b'{"all":%s,%s}' % (EXACT, rest)]


def test_remove_attributes_takes_names_and_stars_and_nothing_else(tmp_path):
    gone, kept = ["a", "a", "x-", "x-1\n", "[b]?"], ["ab", "X-1", "ax-1", "b1", "\udcff"]
    headers = [(name, b"") for name in gone + kept]
    run = Run(
        tmp_path,
        b"",
        "remove-attributes: [a, 'x-*', '[b]?']",
        OUT,
        "remove-attributes: '*'",
        OUT,
        headers=headers,
    )
    assert [[name for name, _ in record.headers] for record in run] == [kept, []]


MERGE = "merge-metro: {line: a, correlation: c, to: x, failure: y, %s}"


def test_expect_comes_from_the_message_and_an_array_needs_json_of_the_asker(tmp_path):
    step = MERGE % "expect: '{{ attributes.a }}', as: json-array"
    assert read_command(Run(tmp_path, b"{}", step).values[0]).expect == 1
    assert "Put a `value` step before" in Run(tmp_path, b"<a/>", step).outcome.cause.message
    for wrong in (b"-1", b"100001", b"1.5", b"many", b""):
        cause = Run(tmp_path, b"{}", step, headers=[("a", wrong)]).outcome.cause
        assert cause.discreet == "expect is ***, and must be a whole number from 0 to 100,000"


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (f"split: {{steps: [{OUT}]}}", "split: needs exactly one of"),
        (f"split: {{lines: true, xml: /a, steps: [{OUT}]}}", "split: needs exactly one of"),
        ("split: {lines: true}", "split.steps: is required"),
        ("split: {lines: true, steps: []}", "split.steps: must not be empty"),
        (f"{{split: {{lines: true}}, steps: [{OUT}]}}", "steps: is an option of split"),
        (f"split: {{xml: '//a[', steps: [{OUT}]}}", "is not an XPath"),
        (f"split: {{xml: '//q:a', steps: [{OUT}]}}", "the prefix q is unknown"),
        (f"split: {{json: '{{{{ a }}}} b', steps: [{OUT}]}}", "one expression, such as json.items"),
        ("split: {lines: true, steps: [publsh: {}]}", "split.steps[0].publsh: unknown step"),
        (f"split: {{lines: true, steps: [stop: true, {OUT}]}}", "after split stop would never run"),
        ("stop: false", "stop: must be true"),
        ("reject: ''", "needs a reason"),
        ("{http: {url: 'http://127.0.0.1:1'}, reject: [400]}", "reject: is an option of http"),
        ("remove-attributes: ['{{ key }}']", "no templates"),
        ("set: {vars.a: 1}", "Write a."),
        ("set: {a: '{{ 1 + }}'}", "set.a: the template does not compile"),
        (MERGE % "expect: many", "merge-metro.expect: must be a whole number"),
        (MERGE % "expect: 100001", "merge-metro.expect: must be less than or equal to 100000"),
        (MERGE % "as: json-array, header: '['", "writes its own brackets"),
    ],
)
def test_a_mistake_is_named_at_load(tmp_path, step, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        load(tmp_path, config(step), TOP)


def test_check_looks_inside_a_split_and_at_rejections_that_lead_nowhere(tmp_path):
    text = """
    consumers:
      c:
        topic: c
        steps:
          - log: "{% for part in json %}{{ part }}{% endfor %}"
          - when: part.index == 0
            split:
              json: jsn.items
              steps:
                - {when: prt.index, log: "{{ part.count }}"}
                - split: {json: vrs.a, steps: [stop: true]}
        on-failure: [reject: again]
    triggers:
      blocks: {topic: a, steps: [reject: x]}
      means-to: {topic: b, rejected: block, steps: [reject: x]}
      hasty: {topic: d, wait-for-transfer: false, rejected: dead-letter, steps: [reject: x]}
    """
    (tmp_path / "metroline.yaml").write_text(HEAD + dedent(text))
    findings, status = check_project(tmp_path / "metroline.yaml", lambda _: {}, offline=True)
    found = [" ".join(text.split()[1:4]) for level, text in findings if level == "warning"]
    assert status == 0 and found == [
        "consumers.c.steps[1].when: part will",
        "consumers.c.steps[1].split.json: jsn will",
        "consumers.c.steps[1].split.steps[0].when: prt will",
        "consumers.c.steps[1].split.steps[1].split.json: vrs will",
        "consumers.c.on-failure[0].reject: is only",
        "triggers.blocks.steps[0].reject: will block",
        "triggers.hasty.rejected: has no",
        "triggers.hasty.steps[0].reject: makes no",
    ]


def test_the_editors_schema_knows_the_steps_inside_a_split():
    validator = jsonschema.Draft7Validator(config_schema())

    def fits(step):
        for _ in range(2):
            step = {"split": {"lines": True, "steps": [step]}}
        consumers = {"c": {"topic": "t", "steps": [step]}}
        return validator.is_valid(
            {"id": "a", "brokers": {"b": {"servers": "c:1"}}, "consumers": consumers}
        )

    assert fits({"publish": {"topic": "t"}, "when": "part.index"}) and fits({"set": {"a": [1]}})
    assert not fits({"publish": {"topik": "t"}}) and not fits({"publsh": {"topic": "t"}})
