"""Libraries, Decimal, local time, and what joins a script to the steps around it."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from metroline import Message
from metroline.config.problems import ConfigError
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.formats.documents import read_json, write_json

from harness.project import load

MESSAGE = Message(b"k", b"v", [("old", b"1")], "t", 1, 7, 1798215478294, "c")


@pytest.fixture
def step(tmp_path):
    def step(body, *libraries, top="", zone="UTC"):
        names = [f"lib{number}.js" for number in range(len(libraries))]
        for name, text in zip(names, libraries, strict=True):
            (tmp_path / name).write_bytes(text.encode())
        (tmp_path / "a.js").write_text(f"{top}function callService(context) {{ {body} }}")
        scripts = json.dumps({"libraries": names, "time-zone": zone})
        _, flows = load(
            tmp_path, f"scripts: {scripts}\nconsumers: {{c: {{topic: t, script: a.js}}}}"
        )
        return flows["c"].stages[0].step

    return step


def run(step, message=MESSAGE):
    return asyncio.run(step.run(message, RunContext()))


@pytest.mark.parametrize("strict", ["", "'use strict';"])
def test_all_that_a_library_declares_is_there_for_later_ones_and_the_script(step, strict):
    first = f"""\ufeff{strict} const A = 1, [B] = [2]; let żółw = 3; var D = 4;\r
        class E {{ five() {{ return 5 }} }}\r\nfunction six() {{ return 6 }} // The end."""
    second = f"{strict} const all = () => [A, B, żółw, D, new E().five(), six()]"
    assert run(step("return [...all(), A, six()]", first, second)).value == "[1,2,3,4,5,6,1,6]"


def test_a_library_keeps_nothing_between_messages_and_shares_its_variables(step):
    counts = step("count++; return [next(), count]", "let count = 0; const next = () => ++count")
    assert [run(counts).value, run(counts).value] == ["[2,2]", "[2,2]"]


@pytest.mark.parametrize("own", ["const f = () => 'own';", "function f() { return 'own' }"])
@pytest.mark.parametrize("shared", ["const f = () => 'shared'", "function f() { return 'shared' }"])
def test_a_scripts_own_name_comes_before_a_librarys(step, own, shared):
    assert run(step("return f()", shared, top=own)).value == "own"


def test_an_error_names_the_librarys_file_and_line(step):
    with pytest.raises(Failure, match=r"^lib1\.js:3: Error: no") as caught:
        run(step("\nfail()", "\n\n\n\n", "\nfunction fail() {\n throw new Error('no') }"))
    assert "at callService (a.js:2" in caught.value.trace
    with pytest.raises(ConfigError, match=r"lib1\.js:2: SyntaxError"):
        step("", "const a = 1", "\nfunction broken( {")
    with pytest.raises(Failure, match=r"^a\.js:2: Error: .*Invalid number"):
        run(step("\nDecimal('1,5')", "const a = 1"))


def test_a_limit_that_a_library_passes_as_it_loads_names_it(step):
    with pytest.raises(ConfigError, match=r"lib1\.js: calls or data are nested too deeply"):
        step("", "", "const deep = () => deep() + 1; deep()")


def test_decimal_is_exact(step):
    body = """return [Decimal('0.1').plus(0.2), new Decimal('90071992547409.93').times(100),
        Decimal(2).div(3).toFixed(2), Decimal('2.345').round(2, Decimal.roundHalfEven),
        Decimal('-2.345').round(2), Decimal('1e-8'), Decimal(2n ** 62n).plus(1),
        Decimal(9) < Decimal(10), `${Decimal('1.50')}`]"""
    assert run(step(body)).value == (
        '[0.3,9007199254740993,"0.67",2.34,-2.35,0.00000001,4611686018427387905,true,"1.5"]'
    )


def test_json_that_is_read_exactly_keeps_every_digit(step):
    text = '{"a":90071992547409.93,"id":4611686018427387905,"n":[0.1,-7,1.0000000000000000001]}'
    body = "const read = JSON.parseExact(context.getMessage().value);"
    message = MESSAGE.replace(value=text)
    assert run(step(f"{body} return read"), message).value == text
    kinds = "return [read.a instanceof Decimal, typeof read.id, typeof read.n[0]]"
    assert run(step(body + kinds), message).value == '[true,"bigint","number"]'


@pytest.mark.parametrize(
    "own",
    [
        "function Decimal() { return 'own' }",
        "const Decimal = () => 'own';",
        "var Decimal = Decimal || (() => 'own');",
    ],
)
@pytest.mark.parametrize("name", ["Decimal", "Variables"])
def test_a_script_that_has_such_a_name_already_keeps_its_own(step, own, name):
    assert run(step(f"return {name}()", top=own.replace("Decimal", name))).value == "own"


def test_vars_go_in_and_out_with_every_digit(step):
    text = '{"amount":90071992547409.93,"id":4611686018427387905,"name":"Łódź"}'
    message = MESSAGE.replace(vars={"row": read_json(text), "python": object()})
    body = """const vars = context.getVars();
        context.setVar('copy', vars.row); vars.row.name = 'changed';
        return [Object.keys(context.getVars()), context.getVars().copy.name]"""
    after = run(step(body), message)
    assert after.value == '[["row","python","copy"],"Łódź"]'
    assert [write_json(after.vars[name]).decode() for name in ("row", "copy")] == [text, text]
    with pytest.raises(Failure, match=r"vars\.python cannot be given to a script"):
        run(step("context.getVars().python"), message)


def test_a_key_and_attributes_are_set_for_the_script_and_for_later_steps(step):
    body = """context.setKey(7); context.setAttribute('old', 'ż'); context.setAttribute('no', null);
        return [context.getMessage().key, context.getMessage().headers.old]"""
    after = run(step(body))
    assert (after.key, dict(after.attributes)) == ("7", {"old": "ż", "no": None})
    assert (after.value, after.id) == ('["7","ż"]', MESSAGE.id)
    assert dict(MESSAGE.attributes) == {"old": "1"}
    assert run(step("context.setKey(null)")).raw_key is None


def test_text_that_was_cut_inside_an_emoji_can_be_set(step):
    body = """const cut = 'a🙂'.slice(0, 2);
        context.setKey(cut); context.setAttribute(cut, cut); context.setVar('v', cut)"""
    after = run(step(body))
    assert after.key[0] == after.vars["v"][0] == "a"
    assert after.headers[-1][0].encode().startswith(b"a")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("context.setKey({})", "a key must be text, a number or null, but is object"),
        ("context.setKey()", "but is undefined"),
        ("context.setAttribute('', 'a')", "setAttribute needs a name"),
        ("context.setVar('a', undefined)", "setVar needs a value that JSON can hold"),
        ("context.setVar('a', NaN)", "setVar needs a value that JSON can hold"),
        ("Decimal('90071992547409.93') * 2", "a number cannot hold this Decimal"),
        ("Decimal('1.5') + Decimal(2)", r"Use a\.plus\(b\)"),
        ("[Decimal(1), Decimal(2)].reduce((sum, one) => sum + one, 0)", r"Use a\.plus\(b\)"),
        ("JSON.parseExact('90071992547409.93') + 1", r"Use a\.plus\(b\)"),
        ("for (;;) context.setAttribute('a', 'x'.repeat(1 << 20))", "may set 64 MB|CPU"),
    ],
)
def test_a_wrong_use_is_named(step, body, cause):
    with pytest.raises(Failure, match=cause):
        run(step(body))


@pytest.mark.parametrize("zone", ["Europe/Warsaw", "Australia/Lord_Howe"])
def test_local_time_is_that_of_the_zone_all_year(step, zone):
    times = [datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=29 * n) for n in range(310)]
    body = """return JSON.parse(context.getMessage().value).map(t => new Date(t)).map(d =>
        [d.getMonth() + 1, d.getDate(), d.getHours(), d.getMinutes(), -d.getTimezoneOffset()])"""
    message = MESSAGE.replace(json=[time.isoformat() for time in times])
    local = [time.astimezone(ZoneInfo(zone)) for time in times]
    assert run(step(body, zone=zone), message).json == [
        [t.month, t.day, t.hour, t.minute, t.utcoffset().seconds // 60] for t in local
    ]


def test_a_local_time_is_read_as_the_standard_says_when_the_clocks_change(step):
    body = """const day = new Date(2030, 2, 30, 12); day.setDate(31);
        return [new Date(2030, 2, 31, 2, 30), new Date('2030-10-27T02:30'), new Date('2030-07-01'),
            new Date('2030-07-01T12:00+05:00'), day, day instanceof Date, `${day}`]"""
    assert run(step(body, zone="Europe/Warsaw")).json == [
        "2030-03-31T01:30:00.000Z",
        "2030-10-27T00:30:00.000Z",
        "2030-07-01T00:00:00.000Z",
        "2030-07-01T07:00:00.000Z",
        "2030-03-31T10:00:00.000Z",
        True,
        "Sun Mar 31 2030 12:00:00 GMT+0200",
    ]


def test_a_wrong_zone_and_a_missing_library_are_named(step, tmp_path):
    with pytest.raises(ConfigError, match=r"scripts\.time-zone: must be a time zone such as"):
        step("", zone="Warsaw")
    with pytest.raises(ConfigError, match=r"scripts\.libraries.*gone\.js"):
        load(tmp_path, "scripts: {libraries: [gone.js]}\nconsumers: {c: {topic: t, script: ok.js}}")
