"""`now`, and the filters for times, base64 and SHA-256."""

import hashlib
import random
import re
import time

import pytest

from metroline import Message
from metroline.core.errors import Failure
from metroline.flow.templates import Template

from harness.manual import ROOT

MESSAGE = Message(raw_value=b"\xff\x00", headers=[("zone", b"../secret"), ("n", b"1893456000000")])
IN_THE_MANUAL = re.findall(
    r"^\| `(.* \\\| (?:\w+_time|b64\w+|sha256).*)` \| `(.*)` \|$",
    (ROOT / "docs/steps.md").read_text(encoding="utf-8"),
    re.MULTILINE,
)
WARSAW = "zone='Europe/Warsaw'"


def render(expression, message=MESSAGE):
    return Template(f"{{{{ {expression} }}}}").render(message)


def test_the_manuals_expressions_give_what_it_says():
    assert len(IN_THE_MANUAL) == 9
    assert [(one, render(one.replace("\\|", "|"))) for one, _ in IN_THE_MANUAL] == IN_THE_MANUAL


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (
            f"'2030-10-27 02:30' | parse_time({WARSAW}, ambiguous='earlier') | format_time",
            "2030-10-27T00:30:00.000Z",
        ),
        (
            f"'2030-10-27 02:30' | parse_time({WARSAW}, ambiguous='later') | format_time",
            "2030-10-27T01:30:00.000Z",
        ),
        (
            f"'2030-03-31 02:30' | parse_time({WARSAW}, ambiguous='later') | format_time({WARSAW})",
            "2030-03-31T03:30:00.000+02:00",
        ),
        (f"'2030-01-01T00:00Z' | parse_time({WARSAW})", "1893456000000"),
        ("' 20300101\n' | parse_time('%Y%m%d', 'UTC')", "1893456000000"),
        (f"'2030-01-01 00:00 GMT' | parse_time('%Y-%m-%d %H:%M %Z', {WARSAW})", "1893456000000"),
        ("'2030-01-01 utc' | parse_time('%Y-%m-%d %Z')", "1893456000000"),
        ("20300101 | parse_time('%Y%m%d', 'UTC')", "1893456000000"),
        ("'1969-12-31T23:59:59.9999Z' | parse_time | format_time", "1969-12-31T23:59:59.999Z"),
        ("attributes.n | int | format_time('%A %j %%')", "Tuesday 001 %"),
        ("raw_value | b64encode", "/wA="),
        ("raw_value | sha256", hashlib.sha256(b"\xff\x00").hexdigest()),
        ("'Pz8_\r\nPg' | b64decode", "???>"),
        ("'vw==' | b64decode('windows-1250')", "ż"),
        ("{'a': 1.10} | b64encode | b64decode", '{"a":1.1}'),
    ],
)
def test_filters(expression, text):
    assert render(expression) == text


def test_a_time_that_is_written_in_any_zone_is_read_as_it_was():
    chance, there_and_back = (
        random.Random(1),
        Template("{{ timestamp | format_time(zone=topic) | parse_time }}"),
    )
    for _ in range(500):
        zone = chance.choice(["Europe/Warsaw", "Asia/Kathmandu", "America/Sao_Paulo", "UTC"])
        message = Message(topic=zone, timestamp=chance.randrange(-(10**12), 4 * 10**12))
        assert there_and_back.render(message) == str(message.timestamp)


def test_now_is_the_real_time_unless_there_is_a_clock_or_the_template_has_its_own():
    assert time.time() * 1000 - 1 <= int(render("now")) <= time.time() * 1000 + 1
    assert render("now + 1", Message(clock=lambda: 7)) == "8"
    assert Template("{% set now = 1 %}{{ now }}").render(MESSAGE) == "1"


@pytest.mark.parametrize(
    ("expression", "logged"),
    [
        ("'2030-01-01 00:00' | parse_time", "the time *** has no offset"),
        ("'2030-01-01' | format_time", "the time *** has no offset"),
        (f"'2030-10-27 02:30' | parse_time({WARSAW})", "the time *** comes twice or never"),
        (f"'2030-03-31 02:30' | parse_time({WARSAW})", "the time *** comes twice or never"),
        (
            "'31.02.2030' | parse_time('%d.%m.%Y', 'UTC')",
            "*** is not a time in the format %d.%m.%Y",
        ),
        ("1893456000000000000 | format_time", "*** is not a time in milliseconds"),
        ("attributes.n | format_time", "Put `| int` before it"),
        ("0 | format_time(zone=attributes.zone)", "there is no zone ***"),
        ("0 | format_time(zone=attributes.none)", "attributes.none is undefined"),
        ("key | format_time", "is null"),
        ("key | sha256", "is null"),
        ("attributes.none | b64encode", "attributes.none is undefined"),
        ("'a!b=' | b64decode", "not base64"),
        ("'/wA=' | b64decode", "not utf-8 text"),
        ("raw_value", "Add `| b64encode`"),
    ],
)
def test_nothing_is_guessed_and_no_payload_is_logged(expression, logged):
    with pytest.raises(Failure) as raised:
        render(expression)
    assert logged in raised.value.discreet


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("now | format_time(zone='Europe/Warszawa')", 'no zone "Europe/Warszawa"'),
        ("now | format_time('%Y', 'Europe')", 'no zone "Europe"'),
        ("now | format_time('yyyy-MM-dd')", "is no format such as"),
        ("now | format_time('Europe/Warsaw')", "is no format such as"),
        ("now | format_time('%s')", "is no format such as"),
        ("key | parse_time(tz='UTC')", "has no argument tz"),
        ("key | parse_time(ambiguous='first')", "must be 'earlier' or 'later'"),
    ],
)
def test_a_wrong_constant_is_refused_at_load(expression, said):
    with pytest.raises(ValueError, match=said):
        Template(f"{{{{ {expression} }}}}")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("{{ now() }}", "Remove the ()"),
        ("{{ now | date }}", 'Did you mean "format_time"?'),
        ("{{ value | base64 }}", 'Did you mean "b64encode"?'),
    ],
)
def test_another_tools_spelling_is_told_ours_at_load(source, said):
    with pytest.raises(ValueError) as refusal:
        Template(source)
    assert said in str(refusal.value)


def parsed(text, arguments=""):
    return render(
        f"value | parse_time({arguments}) | format_time", Message(raw_value=text.encode())
    )


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2030-01-15+01:00", "01-14T23:00:00.000"),
        ("2030-01-15-05:00", "01-15T05:00:00.000"),
        ("2030-01-15Z", "01-15T00:00:00.000"),
        ("2030-01-15", "01-14T23:00:00.000"),
        ("2030-01-15T24:00:00Z", "01-16T00:00:00.000"),
        ("20300115T100000+0200", "01-15T08:00:00.000"),
        ("2030-W03-2t10:00z", "01-15T10:00:00.000"),
        ("2030-01-15T10:00+09:00[Asia/Tokyo]", "01-15T01:00:00.000"),
        ("2030-01-15T10:00[Asia/Tokyo]", "01-15T01:00:00.000"),
        ("2030-10-27T02:30+01:00[Europe/Warsaw]", "10-27T01:30:00.000"),
        ("2030-01-15T10:00:00.999999999Z[UTC]", "01-15T10:00:00.999"),
        ("2030-01-15T10:00:00.123+0000", "01-15T10:00:00.123"),
        ("2030-01-15 10:00:00.0", "01-15T09:00:00.000"),
        ("Tue Jan 15 10:00:00 EET 2030", "01-15T08:00:00.000"),
        ("Sun Oct 27 02:30:00 CEST 2030", "10-27T00:30:00.000"),
        ("Tue Jan 15 10:00:00 GMT+05:30 2030", "01-15T04:30:00.000"),
        ("Sat, 5 Jan 2030 10:00:00 GMT", "01-05T10:00:00.000"),
        ("Tue, 15 Jan 2030 10:00:00 -0300", "01-15T13:00:00.000"),
        ("2030-01-15T10:00:00.1234567+01:00", "01-15T09:00:00.123"),
        ("2030-01-15 10:00:00Z", "01-15T10:00:00.000"),
        ("2030-01-15 10:00:00.1234567 +02:00", "01-15T08:00:00.123"),
        ("/Date(1893456000000)/", "01-01T00:00:00.000"),
        (r"\/Date(1893456000000+0100)\/", "01-01T00:00:00.000"),
    ],
)
def test_times_are_read_as_xml_java_and_dotnet_write_them(text, utc):
    assert parsed(text, WARSAW) == f"2030-{utc}Z"


def test_a_zone_explains_its_abbreviations_and_a_format_takes_nanoseconds():
    assert parsed("Sun Nov 03 01:30:00 CST 2030", "zone='America/Chicago'")[11:16] == "07:30"
    assert parsed("Sun Nov 03 01:30:00 CST 2030", "zone='Asia/Shanghai'")[11:16] == "17:30"
    found = parsed("15.01.2030 10:00:00.123456789", "'%d.%m.%Y %H:%M:%S.%f', 'UTC'")
    assert found == "2030-01-15T10:00:00.123Z"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2030-01-05:00", "is only a part of a date"),
        ("--01-15", "is only a part of a date"),
        ("10:00:00+01:00", "has no date"),
        ("+12030-01-15T10:00Z", "has a year outside"),
        ("-0044-03-15", "has a year outside"),
        ("1701011200000", "is only a number"),
        ("1/2/2030 10:00:00 AM", "its day or its month first"),
        ("Tue Jan 15 10:00:00 CST 2030", "has an abbreviation"),
        ("2030-02-30", "is out of range"),
        ("2030-01-15T24:00:01Z", "is out of range"),
        ("/Date(999999999999999)/", "is out of range"),
        ("2030-01-15T10.5Z", "Give parse_time its format"),
        ("2030-01-15T10:00+01:99", "Give parse_time its format"),
    ],
)
def test_a_time_that_cannot_be_read_is_refused_with_the_cause(text, cause):
    with pytest.raises(Failure) as raised:
        parsed(text, WARSAW)
    assert cause in raised.value.discreet and text not in raised.value.discreet
