"""Tables of codes, and `lookup` in templates."""

import json

import pytest

from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.core.errors import Failure
from metroline.flow.lookup_files import load_lookups
from metroline.flow.templates import JsonTemplate
from metroline.flow.templates.lookups import Lookups
from metroline.flow.templates.scope import Scope, compiling_in
from metroline.message import Message

from harness.project import load

CSV = "{file: t.csv, key: code}"


@pytest.fixture
def flows(tmp_path):
    def of(table, content="", template="{{ lookup('t', key) }}"):
        for suffix in ("csv", "yaml", "json"):
            (tmp_path / f"t.{suffix}").write_text(content)
        flow = f'consumers:\n  c: {{topic: a, steps: [log: "{template}"]}}\n'
        return load(tmp_path, f"lookups:\n  t: {table}\n{flow}  d: {{topic: b, steps: [log: a]}}")[
            1
        ]

    return of


@pytest.fixture
def find(flows, tmp_path):
    def of(table, content, codes, template="{{ lookup('t', item) }}"):
        flows(table, content)
        tables = load_lookups(Project.load(tmp_path / "metroline.yaml"), [])
        with compiling_in(Scope(Lookups(tables), {})):
            block = JsonTemplate({"$each": "json", "$value": template})
        return json.loads(block.render(Message().replace(json=codes)))

    return of


@pytest.mark.parametrize(
    ("table", "content"),
    [
        (CSV, "Units;\n\nName;CODE\nbond;007\nnorway;NO\n"),
        ("{file: t.yaml}", "007: {name: bond}\nNO: {name: norway}\n"),
        ("{file: t.json}", '\ufeff{\r\n\t"007": {"name": "bond"}, "NO": {"name": "norway"}}'),
        ("{values: {007: {name: bond}, NO: {name: norway}}}", ""),
    ],
)
def test_each_kind_of_table_keeps_zeros_and_is_found_by_a_number(find, table, content):
    found = find(table, content, ["007", 7, 7.0, "NO"], "{{ lookup('t', item).name }}")
    assert found == ["bond", "bond", "bond", "norway"]


def test_an_unknown_code_is_named_with_its_item_but_not_in_the_log(find):
    with pytest.raises(Failure) as failure:
        find("{values: {a: 1}}", "", ["a", "secret"])
    said = "item 2 of 2 (index 1) in json: the table t has no code {}. Add it"
    assert failure.value.message.startswith(said.format('"secret"'))
    assert failure.value.discreet.startswith(said.format("***"))


@pytest.mark.parametrize(
    "template",
    ["{{ lookup('t', item, default=0) }}", "{{ lookup('t', item, {'n': 0}.n) }}"],
)
def test_a_default_stands_for_an_unknown_or_null_code(find, template):
    assert find("{values: {a: 1, 'null': 2}}", "", ["a", "b", None], template) == [1, 0, 0]


def test_a_near_miss_fails_in_spite_of_a_default_until_the_table_settles_it(find):
    table, template = "{values: {7: a, KG: b}%s}", "{{ lookup('t', item, default='no') }}"
    for code in ("007", "kg", "KG "):
        with pytest.raises(Failure, match="`codes: loose`"):
            find(table % "", "", [code], template)
    assert find(table % ", codes: loose", "", ["007", "kg"], template) == ["a", "b"]
    assert find(table % ", codes: exact", "", ["007", "kg"], template) == ["no", "no"]


def test_a_number_that_fits_two_codes_is_not_guessed(find):
    with pytest.raises(Failure, match="fits several codes"):
        find("{values: {07: a, 007: b}}", "", [7])


@pytest.mark.parametrize(
    ("table", "content", "said"),
    [
        (CSV, "code\na\nb\n\na\n", 't.csv: "a" on line 2 and "a" on line 5 are the same code'),
        ("{file: t.csv, key: code, codes: loose}", "code\n07\n7\n", '"07" on line 2 and "7" on'),
        ("{file: t.yaml}", "a: 1\nb: 2\na: 3", "t.yaml:3: a: repeats the key on line 1"),
        ("{file: t.json}", '{"a": {"b": "}"},\n"b": 1,\n"a": 2}', '"a" is on line 1 and line 3'),
        ("{values: {a: 1, a: 2}}", "", "repeats the key on line 4"),
        (CSV, "code,name\n,a\n", "t.csv:2: the row has no code"),
        (CSV, "PK\x03\x04", "t.csv:1: this is a workbook"),
        ("{file: t.csv, key: code, columns: name}", "code\n", "no header with the column name"),
        pytest.param(CSV, "x" * ((4 << 20) + 1), "larger than 4 MB", id="large"),
        ("{file: t.json}", "{", "the file is not JSON"),
        ("{file: t.yaml}", "- a", "must be a mapping"),
        ("{file: t.csv}", "", "needs `key`"),
        ("{file: t.yaml, key: code}", "", "only for a CSV file"),
        ("{file: no.csv, key: code}", "", "there is no file"),
    ],
)
def test_a_wrong_table_is_one_error_of_the_configuration(flows, table, content, said):
    with pytest.raises(ConfigError, match=f"^[^\n]*metroline.yaml:4: lookups.t.*{said}[^\n]*$"):
        flows(table, content)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ lookup('tt', key) }}", 'no table "tt" under lookups. Did you mean "t"'),
        ("{% if key %}{{ lookup('tt', key) }}{% endif %}", 'no table "tt"'),
        ("{{ lookup('t', key).Name }}", 'no column "Name". Did you mean "name"'),
        ("{{ lookup(key, key) }}", "name of a table in quotes"),
        ("{{ lookup('t') }}", "name of a table in quotes"),
    ],
)
def test_a_wrong_call_is_an_error_of_the_configuration(flows, template, said):
    with pytest.raises(ConfigError, match=f"metroline.yaml:6: .*{said}"):
        flows(CSV, "code,name\n", template)


def test_a_template_may_have_its_own_lookup(find):
    template = "{% macro lookup(x) %}<{{ x }}>{% endmacro %}{{ lookup(item) }}"
    assert find("{values: {}}", "", ["a"], template) == ["<a>"]


def test_a_version_follows_the_content_of_the_tables_that_its_flow_uses(flows):
    first, resaved, changed = (
        flows(CSV, text) for text in ("code,n\na,1\n", "N;Code\r\n1;a\r\n", "code,n\na,2\n")
    )
    assert first["c"].version == resaved["c"].version != changed["c"].version
    assert first["d"].version == changed["d"].version
    assert flows("{values: {a: 1}}")["c"].version != flows("{values: {a: 2}}")["c"].version
