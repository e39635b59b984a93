"""`$each` and `$when` in a JSON block, and in headers."""

import json
import random
from textwrap import indent

import pytest

from metroline.check.offline import warnings_of
from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.core.errors import Failure
from metroline.core.limits import LimitExceeded, Limits
from metroline.flow.templates import DataTemplate, JsonTemplate
from metroline.message import Message
from metroline.testing.runner import run_cases

from harness.project import HEAD, load

ITEMS = [{"sku": "a", "n": 1, "tags": ["x", "y"]}, {"sku": "b", "n": 0, "tags": []}]
ORDER = Message().replace(json={"id": 7, "items": ITEMS, "none": None}, vars={"rates": [0.1]})


def each(value, of="json.items", **more):
    return {"$each": of, "$value": value} | {f"${key}": one for key, one in more.items()}


def when(condition, value, *otherwise):
    return dict(zip(("$when", "$value", "$else"), (condition, value, *otherwise), strict=False))


def made(block, message=ORDER):
    text = JsonTemplate(block).render(message)
    assert json.loads(text) == json.loads(
        message.replace(json=DataTemplate(block).fill(message)).value
    )
    return json.loads(text)


@pytest.mark.parametrize(
    ("block", "result"),
    [
        ({"$each": "json.items", "$when": "item.n > 0", "s": "{{ item.sku }}"}, [{"s": "a"}]),
        (each("{{ item.sku }}", when="item.n > 0") | {"$else": None}, ["a", None]),
        (each("{{ json.id }}-{{ item.sku | upper }}"), ["7-A", "7-B"]),
        (each("{% for t in item.tags %}{{ t }}{{ item.n }}{% endfor %}"), ["x1y1", ""]),
        (each("{% for item in item.tags %}{{ item }}{% endfor %}"), ["xy", ""]),
        (each("{{ item.tags | map('upper') | join }}"), ["XY", ""]),
        (each(each("{{ item.sku }}{{ t }}", "item.tags", **{"as": "t"})), [["ax", "ay"], []]),
        (each([each("{{ item }}", "item.tags"), "{{ item.n }}"]), [[["x", "y"], 1], [[], 0]]),
        (each({"{{ item.sku }}": when("item.n", 1)}), [{"a": 1}, {}]),
        (each("{{ item + 0.2 }}", "vars.rates"), [0.3]),
        (each("{{ item }}", "range(50)", when="item > 47"), [48, 49]),
        (each(1, "json.absent | default([])"), []),
        ({"a": when("json.no is defined", "{{ json.no }}"), "b": "{{ json.id }}"}, {"b": 7}),
        (
            [when("false", 1), when("true", when("false", 2)), when("false", 3, when("true", 4))],
            [4],
        ),
        (when("json.id == 7", {}, []), {}),
    ],
)
def test_a_block_is_repeated_or_left_out(block, result):
    assert made(block) == result


def test_the_keys_of_other_systems_stay_fields():
    block = {"$schema": "s", "$ref": "r", "$value": 1, "$values": [], "$search": 1, "$where": 2}
    assert made(block) == block
    assert made({"$each": "[1]", "$ref": "r", "$id": "i"}) == [{"$ref": "r", "$id": "i"}]
    assert made({"{{ '$each' }}": [1]}) == {"$each": [1]}


def test_random_blocks_give_what_a_plain_reading_gives():
    chance, absent = random.Random(26), object()

    def some(depth):
        """A block, and its result for an item."""
        kind = chance.choice(["path", "when", "each", "list", "object"] if depth else ["path"])
        if kind == "path":
            paths = [("{{ json.id }}", lambda _: 7), ("{{ item.sku }}", lambda item: item["sku"])]
            return chance.choice(paths)
        (a, of_a), (b, of_b) = some(depth - 1), some(depth - 1)
        if kind == "when" and chance.random() < 0.5:
            return when("item.n > 0", a), lambda item: of_a(item) if item["n"] else absent
        if kind == "when":
            return when("item.n > 0", a, b), lambda item: (of_a if item["n"] else of_b)(item)
        if kind == "each":
            return each(a), lambda _: [it for it in map(of_a, ITEMS) if it is not absent]
        if kind == "list":
            return [a, b], lambda item: [it for it in (of_a(item), of_b(item)) if it is not absent]
        return {"a": a, "b": b}, lambda item: {
            key: it for key, it in (("a", of_a(item)), ("b", of_b(item))) if it is not absent
        }

    for _ in range(40):
        block, result = some(3)
        assert made(each(block)) == [it for it in map(result, ITEMS) if it is not absent]


@pytest.mark.parametrize(
    ("block", "said"),
    [
        (each("{{ item.tags[0] }}"), "item 2 of 2 (index 1) in json.items: item.tags[0] is undef"),
        (each("{{ [item.no] }}"), "item 1 of 2 (index 0) in json.items: item.no is undefined"),
        (each("{{ 1 // (item - 20) }}", "range(40)"), "item 21 of 40 (index 20) in range(40): "),
        (
            each(each("{{ item.no }}", "item.tags")),
            "item 1 of 2 (index 0) in json.items: item 1 of 2 (index 0) in item.tags: item.no is",
        ),
        (each(1, "json.no"), "json.no is undefined"),
        (each(1, "json.none"), "$each needs a list, and json.none is null. To allow that"),
        (each(1, "json.items[0].sku"), "$each needs a list, and json.items[0].sku is text"),
    ],
)
def test_a_failure_names_its_item(block, said):
    with pytest.raises(Failure) as failure:
        JsonTemplate(block).render(ORDER)
    assert failure.value.discreet.startswith(said)


@pytest.mark.parametrize("kind", [JsonTemplate, DataTemplate])
@pytest.mark.parametrize(
    ("block", "limits", "said"),
    [
        (each("{{ json }}", "json"), Limits(5, 1 << 20), "limits.memory"),
        (each(each(1, "json"), "json"), Limits(5, 1 << 16), "limits.memory"),
        (each(each(each(1, "json", when="false"), "json"), "json"), Limits(0.02), "limits.cpu"),
    ],
)
def test_loops_keep_to_the_limits(kind, block, limits, said):
    with pytest.raises(LimitExceeded, match=said):
        kind(block).fill(Message(raw_value=str([*range(5000)]).encode(), limits=limits))


def flow_with(block):
    """The block starts on line 9."""
    head = "consumers:\n  c:\n    topic: t\n    steps:\n    - value:\n        json:\n"
    return head + indent(block, " " * 10)


@pytest.mark.parametrize(
    ("block", "line", "said"),
    [
        ("a:\n  b: 1\n  $eahc: json.x", 11, r'a.\$eahc: unknown key. Did you mean "\$each"'),
        ("$each: json.x\n$wen: item\na: 1", 10, r'Did you mean "\$when"'),
        ("$value: 1\n$if: json.x", 10, r'Did you mean "\$when"'),
        ("a: 1\n$as: x", 10, r"needs \$each beside it"),
        ("$each: json.x\na: 1\n$else: 2", 11, r"needs \$when beside it"),
        ("$each: json.x\n$value: 1\na: 1", 11, r"cannot stand beside \$value"),
        ("a:\n  $each: [1]", 10, r"needs fields or a \$value.*\{\{ '\$each' \}\}"),
        ("a: 1\n$each: [1]", 10, "must be an expression"),
        ("$each: json.x\n$as: json\na: 1", 10, "has a meaning in templates"),
        ("$each: json.x\n$as: my-item\na: 1", 10, "must be a name"),
        ("$each: json.x\na:\n- b: 1\n  $when: item >", 12, "does not compile"),
        ("$each: json.x\na: 1\nb: '{{ item | no }}'", 11, "there is no filter no"),
        ("a: 1\n$when: json.x", 10, "cannot leave out the whole block"),
    ],
)
def test_a_mistake_is_named_at_its_line(tmp_path, block, line, said):
    with pytest.raises(ConfigError, match=f"^[^\n]*metroline.yaml:{line}: .*{said}[^\n]*$"):
        load(tmp_path, flow_with(block))


def test_check_knows_where_an_item_has_its_name(tmp_path):
    block = "a:\n  $each: line.x\n  $as: line\n  $when: lime.n\n  b: '{{ line }}'\nc: '{{ line }}'"
    load(tmp_path, flow_with(block))
    warnings = warnings_of(Project.load(tmp_path / "metroline.yaml"))
    assert [text.split(":")[1] for text in warnings] == ["10", "12", "14"]
    assert 'lime will be undefined. Did you mean "line"?' in warnings[1]


def test_a_secret_under_when_is_known_by_its_header(tmp_path, monkeypatch):
    def flow(key):
        header = f"X-Api-Key: {{$when: key, $value: '{key}'}}"
        step = f"publish: {{topic: out, headers: {{{header}}}}}"
        return load(tmp_path, f"consumers: {{c: {{topic: t, steps: [{step}]}}}}")[1]["c"]

    assert flow("one").version == flow("another").version
    monkeypatch.setenv("PARTNER", "k7-only-under-when")
    flow("${PARTNER}")
    assert "only-under" not in Failure("refused k7-only-under-when").message


FLOW = """
lookups: {names: {values: {1: one}}}
consumers:
  c:
    topic: in
    durable: DURABLE
    steps:
      - set: {list: [1], flag: true, rows: {$each: "[1]", name: "{{ lookup('names', item) }}"}}
      - attributes: {kept: {$when: "false", $value: new}, added: {$when: "true", $value: a}}
      - name: call
        http:
          url: http://127.0.0.1:9/
          query:
            a: {$when: json.a is defined, $value: "{{ json.a }}"}
            b: {$when: json.b, $value: x y}
          headers:
            A: {$when: json.a is defined, $value: "{{ json.a }}"}
            B: {$when: not json.b, $value: x, $else: z}
      - name: tell
        publish:
          topic: out
          headers: {kept: {$when: "false", $value: new}, b: {$when: json.b, $value: b}}
          json: {$each: vars.list, $when: vars.flag, rows: "{{ vars.rows }}"}
"""
CASE = """
- name: after a retry
  stubs: {http: [500, 200]}
  steps:
    - send: {topic: in, json: {b: true}, headers: {kept: old}}
    - advance: 1m
  expect:
    calls: [{url: "http://127.0.0.1:9/?b=x+y", headers: {B: z}}, {}]
    topics: {out: [{json: [{rows: [{name: one}]}], headers: {kept: old, added: a, b: b}}]}
"""


@pytest.mark.parametrize("durable", ["false", "true"])
def test_headers_and_parameters_are_left_out_and_a_retry_keeps_the_vars(tmp_path, durable):
    (tmp_path / "metroline.yaml").write_text(HEAD + FLOW.replace("DURABLE", durable))
    (tmp_path / "case.yaml").write_text(CASE)
    outcomes = run_cases(tmp_path / "metroline.yaml", tmp_path / "case.yaml")
    assert [outcome.failure for outcome in outcomes] == [[]]
