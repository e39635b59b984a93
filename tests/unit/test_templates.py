import json

import pytest

from metroline import Message
from metroline.config.document import Unquoted
from metroline.core.errors import Failure
from metroline.flow.templates import Condition, HeaderTemplate, JsonTemplate, Template, UrlTemplate
from metroline.formats import documents

ORDER = Message(
    b"k-1",
    b'{"id": 123456789012345678901234567890, "items": [{"n": 1}, {"n": 2}], "price": 10.50,'
    b' "gone": null, "paid": true, "name": "Ann"}',
    [("Trace-Id", b"t1")],
    "orders",
)
XML = Message(
    raw_value='\ufeff<?xml version="1.0" encoding="utf-16"?><o:order xmlns:o="urn:o" no="7">'
    "<o:line>Zażółć <b>it</b></o:line><o:line>two</o:line></o:order>".encode(),
    xml_namespaces={"x": "urn:o"},
)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ json.id }}", "123456789012345678901234567890"),
        ("{{ json.id + 1 }}", "123456789012345678901234567891"),
        ("{{ json.price }} {{ json.price * 2 }} {{ json.paid }}", "10.50 21.00 true"),
        (
            "{{ (json.price * 0.1 + 0.2) | round(1) }} {{ ('19.99' | float * 100) | int }}",
            "1.3 1999",
        ),
        (
            "{{ [json.paid, 1] | join('-') }} {{ '%s/%05.1f' % (json.paid, json.price) }}",
            "true-1 true/010.5",
        ),
        ("{{ 'x' if json.gone != null }}{{ 'a' | int(7) }}", "7"),
        ("{{ json.items }}", '[{"n":1},{"n":2}]'),
        ("{{ json.items[1].n }}/{{ json.items | length }}/{{ json['name'][:1] }}", "2/2/A"),
        ("{% for item in json.items %}{{ loop.index }}={{ item.n }};{% endfor %}", "1=1;2=2;"),
        (
            "{% for key, value in attributes | items %}{{ key }}:{{ value }}{% endfor %}",
            "Trace-Id:t1",
        ),
        ("{{ key.split('-')[1] ~ topic | upper }}", "1ORDERS"),
        ("{{ json.a.b | default('none') }}{{ json.gone | default('', true) }}", "none"),
        ("{{ json.name | tojson }} {{ json.gone | tojson }}", '"Ann" null'),
        ("{{ attributes['Trace-Id'] }} {{ id }} {{ on_start }}\n", "t1 orders/0/0/0 false\n"),
        ("", ""),
    ],
)
def test_a_template_gives_text(source, text):
    assert Template(source).render(ORDER) == text


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ jsn.id }}", "jsn is undefined"),
        ("{{ json.customer.id }}", "json.customer is undefined"),
        ("{{ json.keys }}", "json.keys is undefined"),
        ("{% if json.nope %}x{% endif %}", "json.nope is undefined"),
        ("{{ json.items[5] | int }}", r"json.items\[5\] is undefined"),
        ("{{ vars.reply.status }}", "vars.reply is undefined"),
        ("a {{ json.gone }}", "json.gone is null"),
        ("{{ 'a' ~ json.gone }}", "json.gone is null"),
        ("{{ json.gone | upper }}", "json.gone is null"),
        ("{% if true %}{{ json.gone }}{% endif %}", "json.gone is null"),
        ("{{ [1, json.gone] | join }}", "is null"),
        ("{{ '%s' % json.gone }}", "is null"),
        ("{{ '12,50' | float }}", "not a number"),
        ("{{ json.keys() }}", "is not data"),
        ("{{ xml('/a') }}", "the value is not XML"),
    ],
)
def test_what_is_missing_is_named(source, cause):
    with pytest.raises(Failure, match=cause):
        Template(source).render(ORDER)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b'{"a": 1,, }', r"not JSON: .*\(byte 8\)"),
        (b'{"a": ', r"ends too early \(byte 6\)"),
        (None, "the value is null"),
        (b"[" * 257 + b"]" * 257, "more than 256 levels"),
        (b"[" * 500_000, "more than 256 levels"),
    ],
    ids=range(5),
)
def test_broken_json_says_where(value, cause):
    with pytest.raises(Failure, match=cause):
        Template("{{ json }}").render(Message(raw_value=value))


def test_the_value_is_parsed_once_and_only_if_it_is_used(monkeypatch):
    texts = []
    decode = documents._decode
    monkeypatch.setattr(documents, "_decode", lambda text: texts.append(text) or decode(text))
    template = Template("{% if key %}{{ json.a }}{{ json.a + 1 }}{% endif %}")
    assert template.render(Message(raw_value=b"not JSON")) == ""
    message = Message(b"k", b'{"a": 1}')
    assert (
        template.render(message) == template.render(message.replace(attributes={"a": "b"})) == "12"
    )
    assert template.render(message.replace(json={"a": 2})) == "23"
    assert texts == [b'{"a": 1}', b'{"a":2}']


def test_xml_is_searched_with_the_declared_prefixes():
    source = "{{ xml('/x:order/@no') }} {{ xml('//x:line') }} {{ xml('count(//x:line)') }} "
    source += "{{ xml('//none', default='-') }} {{ xml('//x:line', all=true) | last }}"
    assert Template(source).render(XML) == "7 Zażółć it 2 - two"
    with pytest.raises(Failure, match="the XPath //none has no match"):
        XML.xml("//none")
    with pytest.raises(Failure, match="xml-namespaces"):
        XML.xml("//o:line")


def test_xml_reads_no_file_and_is_bounded(tmp_path):
    (tmp_path / "secret").write_text("secret")
    entity = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]><a>&e;</a>'
    for value, cause in [(entity, "declares entities"), ("<a>" * 300 + "</a>" * 300, "256 levels")]:
        with pytest.raises(Failure, match=cause):
            Message().replace(value=value).xml("/a")


def test_json_keeps_types_and_digits():
    block = {"id": "{{ json.id }}", "text": "no {{ json.items[0].n }}", "list": ["{{ json.gone }}"]}
    block |= {"price": "{{ json.price }}", "quoted": "7", "{{ key }}": None}
    block |= {name: Unquoted(name) for name in ("1.10", "True", "007", "no")}
    assert JsonTemplate(block).render(ORDER).decode() == (
        '{"id":123456789012345678901234567890,"text":"no 1","list":[null],"price":10.50,'
        '"quoted":"7","k-1":null,"1.10":1.10,"True":true,"007":"007","no":"no"}'
    )


@pytest.mark.parametrize("source", ["{{ [json.nope] }}", "{{ json.nope }}"])
def test_json_names_what_is_undefined(source):
    with pytest.raises(Failure, match=r"json\.nope is undefined"):
        JsonTemplate({"a": source}).render(ORDER)


@pytest.mark.parametrize(
    "insert", ["{{ key }}", "{{ key | urlencode }}", "{% set x %}{{ key }}{% endset %}{{ x }}"]
)
def test_what_is_inserted_stays_data(insert):
    message = Message(b'a/../b?c=d#e "q" {{ 7*7 }}\r\nX: y')
    encoded = "a%2F..%2Fb%3Fc%3Dd%23e%20%22q%22%20%7B%7B%207%2A7%20%7D%7D%0D%0AX%3A%20y"
    url = UrlTemplate(f"http://127.0.0.1/ż a/{insert}?q={insert}").render(message)
    assert url.raw_path_qs == f"/%C5%BC%20a/{encoded}?q={encoded}"
    assert HeaderTemplate("{{ key }}").render(message) == 'a/../b?c=d#e "q" {{ 7*7 }}%0D%0AX: y'
    assert json.loads(JsonTemplate(["<{{ key }}>"]).render(message)) == [f"<{message.key}>"]


@pytest.mark.parametrize("key", [b"..", b""])
def test_no_key_leads_to_another_path(key):
    with pytest.raises(Failure, match="would lead elsewhere"):
        UrlTemplate("http://127.0.0.1/a/{{ key }}/b").render(Message(key))


@pytest.mark.parametrize(
    ("source", "holds"),
    [
        ("json.price > 10", True),
        ("{{ json.gone }}", False),
        ("json.items | selectattr('n', 'gt', 5)", False),
        ("json.nope is defined", False),
        ("not on_start and key == 'k-1'", True),
    ],
)
def test_a_condition(source, holds):
    assert bool(Condition(source).holds(ORDER)) is holds


@pytest.mark.parametrize("call", ["'/a/b'", "'sum(//b)'", "'string(//b)'", "'//b', all=true"])
def test_a_forgotten_namespace_is_named_and_does_not_pass_for_nothing(call):
    template, value = Template(f"{{{{ xml({call}) }}}}"), b'<a xmlns="urn:a"><b>1</b></a>'
    with pytest.raises(Failure, match=r'Add `xml-namespaces: {n: "urn:a"}`. Write n:[ab]$'):
        template.render(Message(raw_value=value))
    with pytest.raises(Failure, match=r"in a namespace. Write x:[ab]$"):
        template.render(Message(raw_value=value, xml_namespaces={"x": "urn:a"}))
