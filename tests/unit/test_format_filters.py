"""Filters for regular expressions, signatures, and the columns of Debezium's rows."""

import base64
import random
from decimal import Decimal

import pytest

from metroline import Message
from metroline.core.errors import Failure
from metroline.core.limits import LimitExceeded, Limits
from metroline.flow.templates import JsonTemplate, Template

EMPTY = Message()


def render(expression, message=EMPTY):
    return Template(f"{{{{ {expression} }}}}").render(message)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("{'scale': 2, 'value': 'B88='} | b64decimal", "19.99"),
        ("{'scale': 2, 'value': 'B88='} | b64decimal(4)", "19.99"),
        ("'+DE=' | b64decimal(2)", "-19.99"),
        ("'B88=' | b64decimal(2) * 100 == 1999", "true"),
        ("'B88=' | b64decimal(-2)", "199900"),
        ("'AA==' | b64decimal(2)", "0.00"),
        ("-1 | int | format_time(unit='days')", "1969-12-31"),
        ("21915 | format_time('%d.%m.%Y', 'America/Chicago', unit='days')", "01.01.2030"),
        ("(-719162) | format_time('%d.%m.%Y %%Y', unit='days')", "01.01.0001 %Y"),
        ("1893456000.25 | format_time(unit='seconds')", "2030-01-01T00:00:00.250Z"),
        ("(-1) | format_time(unit='nanos')", "1969-12-31T23:59:59.999999999Z"),
        ("45296000000 | format_time('%H:%M:%S', unit='micros')", "12:34:56"),
        ("('{\"a\": 0.10}' | fromjson).a", "0.10"),
        ("'a1' | regex_match('a')", "false"),
        ("'a\\n' | regex_match('a$')", "false"),
        ("'ab' | regex_search('c') is none", "true"),
        ("'żółć 12' | regex_search('(?P<n>[0-9]+)', 'n')", "12"),
        (r"'ab' | regex_replace('(?P<x>a)(c)?', 'ż\\g<x>\\2\\$1')", "ża$1b"),
        ("'ab' | regex_replace('$', '!')", "ab!"),
        ("('a' * 50000 ~ '!') | regex_match('(a+)+')", "false"),
        (  # The second case of RFC 4231.
            "'what do ya want for nothing?' | hmac('Jefe')",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
    ],
)
def test_gives(expression, text):
    assert render(expression) == text


def test_a_decimal_keeps_every_digit():
    chance, template = random.Random(1), JsonTemplate("{{ json | b64decimal }}")
    for _ in range(200):
        number, scale = chance.randint(-(10**70), 10**70), chance.randint(0, 80)
        data = base64.b64encode(number.to_bytes(30, signed=True)).decode()
        written = template.render(EMPTY.replace(json={"scale": scale, "value": data}))
        assert Decimal(written.decode()) == Decimal(f"{number}e-{scale}")


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("value | regex_match('(a')", "regex_match: the pattern is wrong: .*missing \\)"),
        ("value | regex_search('(?<=a)b')", "no lookaround"),
        ("value | regex_search('(a)', 2)", 'no group "2"'),
        (r"value | regex_replace('(a)', '\1')", "control character"),
        ("value | regex_replace('(a)', '$1')", "a group is written"),
        ("value | regex_replace('a')", "needs its replacement"),
        ("value | hmac('k', 'md5')", "one of sha1"),
        ("1 | format_time(unit='weeks')", "one of days"),
        ("value | parse_time(unit='days')", "has no argument unit"),
    ],
)
def test_is_refused_at_load(expression, words):
    with pytest.raises(ValueError, match=words):
        Template(f"{{{{ {expression} }}}}")


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("1999 | b64decimal(2)", "was given a number"),
        ("'19.99' | b64decimal(2)", "not base64"),
        ("'199' | b64decimal(0)", "decimal.handling.mode"),
        ("'-199' | b64decimal(0)", "not base64"),
        ("'NaN' | b64decimal(2)", "not base64"),
        ("'__debezium_unavailable_value' | b64decimal(2)", "not base64"),
        ("'B88=' | b64decimal", "needs the column's scale"),
        ("('f' * 9000) | b64decimal(2)", "more than 1,000 digits"),
        ("'{' | fromjson", "what fromjson is given is not JSON"),
        ("{} | fromjson", "was given an object"),
        ("'a' | hmac('')", "key of hmac is empty"),
        ("'a' | regex_match(value)", "pattern is wrong"),
    ],
)
def test_fails_without_the_payload_in_the_log(expression, words):
    with pytest.raises(Failure, match=words) as raised:
        render(expression, Message(raw_value=b"(private"))
    assert "private" not in raised.value.discreet


def test_a_replacement_keeps_to_the_limits():
    message = Message(raw_value=b"a" * 5000, limits=Limits(memory=2 << 20))
    with pytest.raises(LimitExceeded, match=r"limits\.memory"):
        render("value | regex_replace('a', value)", message)
