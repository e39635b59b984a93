"""A template sees only data, and gives the right value or fails with the cause."""

import pytest

from metroline import Message
from metroline.core.errors import Failure
from metroline.core.suggestions import nearest
from metroline.flow.steps.sql import SqlOptions
from metroline.flow.templates import (
    DataTemplate,
    HeaderTemplate,
    JsonTemplate,
    LogTemplate,
    Template,
    UrlTemplate,
)
from metroline.formats.documents import is_json

ORDER = Message(
    raw_value=b'{"l": [{"values": 1, "p": {"n": 2}}, {"p": {"n": 3}}], "n": 7, "t": "a\\u0000",'
    b' "units": [{"unit": "kg"}, {"unit": "LB"}], "zero": "0"}',
    vars={"units": {"kg": 1}},
)
XML = Message(raw_value=b"<a><amount>0</amount><x>9</x><y>10</y><ok>true</ok></a>")
LONG = (1234).to_bytes(8)
BINARY = Message(LONG, b"{}", [("h", LONG), ("text", b"t")])


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("json.l | selectattr('values', 'defined') | length", "1"),
        ("json.l | map(attribute='items', default='-') | join", "--"),
        ("json.l | groupby('keys', default=0) | length", "1"),
        ("[json.n.real is defined, json | attr('items') is defined]", "[false,false]"),
        ("json.l | join(0, attribute='p.n')", "203"),
        ("[[1, 2], [3, 4]] | join(attribute=1)", "24"),
        ("['0x1F' | int(base=16), '11' | int(0, 2), 'x' | int(none)]", "[31,3,null]"),
        ("'%(a)s-%(b)d' | format(a='x', b=2)", "x-2"),
        ("[('a', 1), ('a', 'b&')] | urlencode", "a=1&a=b%26"),
        ("[1] | tojson(indent=none)", "[1]"),
        ("[true] | map('upper') | first", "TRUE"),
        ("{'a': true, 'b': none, 'c': '<'} | xmlattr", ' a="true" c="&lt;"'),
        ("'{0.p.n} {1}'.format(json.l[0], true)", "2 true"),
        (
            "['abc' == 0, json.zero | float == 0, '1' in [1, '1'], 1 < json.n < 9]",
            "[false,true,true,true]",
        ),
    ],
)
def test_filters_take_their_arguments_and_see_only_data(expression, text):
    assert Template(f"{{{{ {expression} }}}}").render(ORDER) == text


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("'{0.__class__}'.format(1)", "is undefined"),
        ("json.__setitem__('n', 1)", "is undefined"),
        *((call, r"message\.replace") for call in ("json.pop('n')", "json.l.append(1)")),
        *((call, r"message\.replace") for call in ("json.l[0].clear()", "vars.update(a=1)")),
        *((f"json.t | {name}", r"U\+0000") for name in ("e", "escape", "forceescape")),
        *((use, r"U\+0000") for use in ("{'a': json.t} | xmlattr", "[json.t] | map('e')")),
        ("[json.zero] | select('eq', 0)", r"\| float"),
        ("json.zero is even", r"\| float"),
        ("[json.zero, 1] | max", r"\| float"),
        ("['9', '10'] | max", r"map\('float'\)"),
        ("'a' | replace('a', none)", "is null"),
    ],
)
def test_what_would_be_wrong_fails(expression, cause):
    with pytest.raises(Failure, match=cause):
        Template(f"{{{{ {expression} }}}}").render(ORDER)


def test_a_template_may_change_its_own_list():
    source = "{% set l = [] %}{% for i in json.l %}{% set _ = l.append(i.p.n) %}{% endfor %}{{ l }}"
    assert Template(source).render(ORDER) == "[2,3]"


def test_autoescape_escapes_once_and_refuses_a_nul():
    template = Template(
        "{% autoescape true %}{{ key }}{{ key | e }}{{ key | safe }}{% endautoescape %}"
    )
    assert template.render(Message(b"<")) == "&lt;&lt;<"
    with pytest.raises(Failure, match=r"U\+0000"):
        template.render(Message(b"\0"))


@pytest.mark.parametrize(
    "rest", ["== 0", "!= 0.0", "< 5", "in [0, 1]", "not in [0]", "+ xml('/a/x')", ">= '0.0'"]
)
def test_a_number_that_is_text_is_named(rest):
    with pytest.raises(Failure, match=r"xml\('/a/amount'\).*\| float"):
        Template(f"{{{{ xml('/a/amount') {rest} }}}}").render(XML)


@pytest.mark.parametrize("expression", ["xml('/a/x') < xml('/a/y')", "xml('/a/ok') == true"])
def test_text_is_not_compared_as_what_it_is_not(expression):
    with pytest.raises(Failure, match="compares"):
        Template(f"{{{{ {expression} }}}}").render(XML)


@pytest.mark.parametrize("name", ["key", "attributes.h"])
@pytest.mark.parametrize(
    "use",
    [
        "_",
        "_ ~ 'x'",
        "_ | upper",
        "_[:4]",
        "[_] | join",
        "'%s' % _",
        "_ | tojson",
        "_ | default('x')",
    ],
)
def test_bytes_that_are_not_text_never_become_other_bytes(name, use):
    source = f"{{{{ {use.replace('_', name)} }}}}"
    url = UrlTemplate(f"http://127.0.0.1/{source}")
    for template in (Template(source), HeaderTemplate(source), JsonTemplate([source]), url):
        with pytest.raises(Failure, match="not UTF-8 text"):
            template.render(BINARY)


def test_bytes_that_are_not_text_are_no_sql_parameter():
    options = SqlOptions(database="d", statement="SELECT :k", params={"k": "{{ key }}"})
    with pytest.raises(Failure, match="not UTF-8 text"):
        options.params["k"](BINARY)


def test_what_a_template_saves_cannot_be_changed_by_the_next():
    message = Message(vars={"l": DataTemplate("{{ 'a-b'.split('-') }}").fill(ORDER)})
    with pytest.raises(Failure, match=r"message\.replace"):
        Template("{% set _ = vars.l.pop() %}").render(message)


def test_bytes_that_are_not_text_can_be_encoded_compared_and_written_back():
    source = (
        "{{ key | b64encode }} {{ key == attributes.h }} {{ key == 'a' }} {{ attributes.text }}"
    )
    assert Template(source).render(BINARY) == "AAAAAAAABNI= true false t"
    assert LogTemplate("{{ key }}").render(BINARY).endswith("\x04\\xd2")
    copy = Message().replace(key=BINARY.key, attributes=BINARY.attributes)
    assert (copy.raw_key, copy.headers) == (LONG, BINARY.headers)


@pytest.mark.parametrize(
    ("escaped", "text"),
    [
        (r"Rent \ud83c", "Rent \ufffd"),
        (r"\uDFE0 \ud83c\ud83c\udfe0", "\ufffd \ufffd\U0001f3e0"),
        (r"\\ud83c \ud83c\n", "\\ud83c \ufffd\n"),
    ],
)
def test_half_an_emoji_does_not_stop_a_message(escaped, text):
    value = f'{{"id": 7, "title": "{escaped}"}}'.encode()
    assert (
        Template("{{ json.id }} {{ json.title }}").render(Message(raw_value=value)) == f"7 {text}"
    )
    assert is_json(value)


@pytest.mark.parametrize("word", ["NaN", "Infinity", "-Infinity"])
def test_a_number_that_json_lacks_is_named(word):
    with pytest.raises(Failure, match=f"a bare {word.lstrip('-')}"):
        Template("{{ json.a }}").render(Message(raw_value=f'{{"a": {word}}}'.encode()))


def test_a_missing_code_is_named_with_its_item_but_not_in_the_log():
    template = Template("{% for i in json.units %}{{ vars.units[i.unit] }}{% endfor %}")
    with pytest.raises(Failure, match=r'vars.units\[i.unit\] .* no "LB" \(item 2 ') as raised:
        template.render(ORDER)
    assert "LB" not in raised.value.discreet


def test_another_word_is_not_taken_for_a_slip():
    assert nearest("description", ["script", "steps"]) is None
    with pytest.raises(ValueError, match=r"no filter from_json\. `json` is the value"):
        Template("{{ value | from_json }}")


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("['9.5', '100'] | sort(reverse=true)", "sort compares numbers as text"),
        ("[{'n': '9', 'm': 1}, {'n': '10', 'm': 1}] | sort(attribute='n,m')", "numbers as text"),
        ("null | length", "length was given null"),
        ("'2030111' | parse_time('%Y%m%d', 'UTC')", "not a time in the format"),
        ("'2030-01-15 130' | parse_time('%Y-%m-%d %H%M', 'UTC')", "not a time in the format"),
        ("'2030 01:00 PM' | parse_time('%Y %H:%M %p', 'UTC')", "AM or PM"),
        ("'2030 12:30' | parse_time('%Y %I:%M', 'UTC')", "AM or PM"),
    ],
)
def test_an_order_or_a_time_is_not_guessed(expression, cause):
    with pytest.raises(Failure, match=cause):
        Template(f"{{{{ {expression} }}}}").render(XML)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("xml('/a/x | /a/y', all=true) | map('float') | max", "10"),
        ("['010', '009'] | sort | join(' ')", "009 010"),
        ("['9', '10', 'b', 'A'] | sort(true) | join(' ')", "b A 9 10"),
        ("'203001110130 PM' | parse_time('%Y%m%d%I%M %p', 'UTC')", "1894368600000"),
        ("'1.1.2030' | parse_time('%d.%m.%Y', 'UTC')", "1893456000000"),
    ],
)
def test_a_clear_order_or_time_is_taken(expression, text):
    assert Template(f"{{{{ {expression} }}}}").render(XML) == text
