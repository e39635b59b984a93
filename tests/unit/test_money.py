"""No way from a payload through a template rounds a number in binary."""

import random
from decimal import Decimal
from fractions import Fraction

import pytest
from lxml import etree

from metroline import Message
from metroline.core.errors import Failure
from metroline.flow.templates import JsonTemplate, Template
from metroline.formats.exact_float import ExactFloat

ORDER = Message(
    raw_value=b'{"a": 10.10, "b": 20.20, "tie": 2.675, "big": 12345678901234567.89,'
    b' "next": 12345678901234567.88, "cents": 1234567890123456789,'
    b' "lines": [{"price": {"net": 0.1}}, {"price": {"net": 0.2}}]}'
).replace(vars={"floats": [0.1, 0.2], "decimal": Decimal("0.10")})
INVOICE = Message(
    raw_value=b'<i big="12345678901234567.89"><amount>10.10</amount><amount> 20.20 </amount>'
    b'<div n="3">1.005</div><or>x</or><a-b>2</a-b><!-- 5 --></i>'
)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("0.1 + 0.2", "0.3"),
        ("0.1 + 0.2 == 0.3", "true"),
        ("12345678901234567.89 + 0", "12345678901234567.89"),
        ("-json.a + 0.2", "-9.90"),
        ("+json.big", "12345678901234567.89"),
        ("(-json.big) | abs", "12345678901234567.89"),
        ("json.a * -0", "0.00"),
        ("json.cents / 100", "12345678901234567.89"),
        ("1 / 10 * 3", "0.3"),
        ("10 / 2", "5.0"),
        ("10 / 0.1", "100"),
        ("json.a % 0.1", "0.00"),
        ("0.3 // 0.1", "3"),
        ("[-json.a // 3, -json.a % 3]", "[-4,1.90]"),
        ("1.1 ** 2", "1.21"),
        ("3 * 10 ** -1", "0.3"),
        ("json.big > json.next and json.big != json.next", "true"),
        ("[json.next, json.big] | max", "12345678901234567.89"),
        ("[json.big, json.next] | min", "12345678901234567.88"),
        ("[json.big, json.next, 1, 1.0] | unique | length", "3"),
        ("json.lines | sum(attribute='price.net')", "0.3"),
        ("[0.1, 0.2] | sum(start=0.3)", "0.6"),
        ("vars.floats | sum + vars.decimal", "0.40"),
        ("json.tie | round(2)", "2.68"),
        ("(5 / 2) | round", "3"),
        ("25 | round(-1)", "30"),
        ("1.1 | round(2, 'ceil')", "1.1"),
        ("json.big | round(1, 'floor')", "12345678901234567.8"),
        ("'%.2f|%-8.2f|%+08.1f' % (json.tie, json.a, json.b)", "2.68|10.10   |+00020.2"),
        ("'%.2f %d%%' | format(json.big, json.big)", "12345678901234567.89 12345678901234567%"),
        ("'%.2f' % json.cents", "1234567890123456789.00"),
        ("'%(tie).2f %(tie).2e %(tie).3g' % json", "2.68 2.68e+00 2.68"),
        ("'{:,.2f} {:>6}'.format(json.big, json.a)", "12,345,678,901,234,567.89  10.10"),
        ("'{:,.2f}'.format(json.cents)", "1,234,567,890,123,456,789.00"),
        ("'{:.0f} {:.1%}'.format(2.5, 0.0285)", "3 2.9%"),
        ("'0.0000001' | float", "0.0000001"),
        ("0.3 is divisibleby 0.1", "true"),
        ("'0' * (5 - json.lines | length) ~ 2 * '-'", "000--"),
    ],
)
def test_a_template_reckons_in_decimal(expression, text):
    assert Template(f"{{{{ {expression} }}}}").render(ORDER) == text
    assert Template(f"{{% set x = {expression} %}}{{{{ x }}}}").render(ORDER) == text


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("json.a / (1 - 1)", r"json.a / \(1 - 1\) cannot be worked out: division by zero"),
        ("json.a + '1'", r"from a number and text. Make a number of text with `\| float`"),
        ("json.a | string * 100", r"from text and a number. Make a number of text with `\| float`"),
        ("json.cents * (json.a | string)", "from a number and text"),
        ("json.a * json.nope", "json.nope is undefined"),
        ("'%.2f' % '1'", "needs a number"),
        ("'%s' % (1, 2)", "more values than slots"),
    ],
)
def test_what_cannot_be_reckoned_says_why(expression, cause):
    with pytest.raises(Failure, match=cause):
        Template(f"{{{{ {expression} }}}}").render(ORDER)


def test_arithmetic_and_order_agree_with_fractions():
    draw = random.Random(13)
    for _ in range(500):
        texts = [f"{draw.randint(-(10**16), 10**16)}.{draw.randint(1, 99):02}" for _ in "ab"]
        (a, b), (x, y) = map(ExactFloat, texts), map(Fraction, texts)
        ours = [a + b, a - b, a * b, a // b, a % b, -a, abs(a)]
        assert [Fraction(repr(n)) for n in ours] == [x + y, x - y, x * y, x // y, x % y, -x, abs(x)]
        assert (a < b, a >= b) == (x < y, x >= y)


@pytest.mark.parametrize(
    ("path", "json"),
    [
        ("sum(//amount)", "30.3"),
        ("sum(//none)", "0"),
        ("//amount[1] + //amount[2]", "30.3"),
        ("sum(//amount)*100", "3030"),
        ("-/i/@big - -0.01", "-12345678901234567.88"),
        ("number(/i/@big)", "12345678901234567.89"),
        ("round(/i/div * 100) div 100", "1.01"),
        ("floor(0.3 div 0.1) + ceiling(1.1 * 100)", "113"),
        ("//amount mod 0.1", "0"),
        ("sum(//amount) = 30.3", "true"),
        ("/i/@big > 12345678901234567.88", "true"),
        ("concat(sum(//amount) * 1000000000, ' PLN')", '"30300000000 PLN"'),
        ("count(//amount[. * 3 = 30.3])", "1"),
    ],
)
def test_an_xpath_reckons_in_decimal(path, json):
    assert JsonTemplate([f'{{{{ xml("{path}") }}}}']).render(INVOICE).decode() == f"[{json}]"


@pytest.mark.parametrize(
    "path",
    [
        *("/i/*[last() - 1]", "/i/*[4 div 2]", "/i/*[position() mod 2 = 0]", "/i/div/@n * 2"),
        *("/i/or | /i/div", "(//amount)[2]", "/i/a-b - 1", "count(/i/*) * 2", "//*[@n]/../or"),
        *("/i/child::div/attribute::n", "//comment()", "//*[number() = 2]/text()", "not(0.0)"),
        *("//or != 1", "//or = 'x' and 0.5", "//none < 1", "//amount > //div", "true() + 1"),
        *("substring('12345', 1.5, 2.6)", "round(-2.5)", "-7 mod 2", "string(1 div 0)", "name(/*)"),
        *("//amount = true()", "1 < 2 = 1", "'a]' = \"a]\"", "2 - 1 - 1", "sum(//@n)", "*/* [ 1 ]"),
        *(
            "/ < 1",
            "boolean(number(//or))",
            "string(number('1,5'))",
            "/i/*[1.0]",
            "count(//node())",
        ),
    ],
)
def test_an_xpath_means_what_it_means_to_libxml2(path):
    expected = etree.fromstring(INVOICE.raw_value).getroottree().xpath(path)
    expected = expected if isinstance(expected, list) else [expected]
    texts = [getattr(one, "text", one) for one in expected]
    assert INVOICE.xml(path, all=True) == texts


@pytest.mark.parametrize("path", ["sum(/i/*)", "number(//none)", "1 div 0"])
def test_an_xpath_that_gives_no_number_is_not_written_as_one(path):
    with pytest.raises(Failure, match="gives no number"):
        INVOICE.xml(path)
    assert INVOICE.xml(path, default=7) == 7


def test_only_nodes_are_summed():
    with pytest.raises(Failure, match="is wrong"):
        INVOICE.xml("sum('1')")


def test_a_sum_over_another_version_of_a_standard_is_not_zero():
    namespaces = {"old": "urn:pain:03", "new": "urn:pain:09"}
    known = Message(
        raw_value=b'<D xmlns="urn:pain:09"><Amt>1.10</Amt></D>', xml_namespaces=namespaces
    )
    newer = known.replace(value=known.value.replace("09", "11"))
    with pytest.raises(Failure, match="Amt is in urn:pain:11, and old stands for urn:pain:03"):
        newer.xml("sum(//old:Amt)")
    assert (newer.xml("sum(//old:Amt)", default=0), newer.xml("count(/old:D)")) == (0, 0)
    assert known.xml("sum(//old:Amt)") == 0  # Its flow knows of both.


@pytest.mark.parametrize("element", ["<a>&minus;1.10</a>", '<a b="&minus;1.10"/>'])
def test_an_entity_of_an_outer_dtd_is_not_left_out(element):
    head = '<!DOCTYPE a SYSTEM "a.dtd">'
    with pytest.raises(Failure, match="Entity 'minus' not defined"):
        Message().replace(value=head + element).xml("sum(/a/text() | /a/@b)")
    assert Message().replace(value=head + "<a>&lt;&#49;</a>").xml("/a") == "<1"
