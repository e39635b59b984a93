"""No number leaves a script after it has lost digits, and no key that is none."""

import asyncio

import pytest

from metroline import Message
from metroline.config.flows import FlowLimits
from metroline.core.errors import Failure
from metroline.scripts.file import ScriptFile

LONG = 9007199254740993
OBEY = """const process = api.process.v1, typed = Variables.typed;
function callService(context) {
    const wake = (...more) => process.byInstanceId('i').correlateMessage('m', ...more);
    const call = (options) => { api.service('crm').request(options) };
    return eval(context.getMessage().value);
}"""
WAYS_OUT = [
    "process.byBusinessKey(x).correlateMessage('m')",
    "process.byInstanceId(x).correlateMessage('m')",
    "process.byBusinessKey('k', {tenantId: x}).correlateMessage('m')",
    "process.startProcess('p', {businessKey: x}), null",
    "process.startProcess('p', {variables: {x}}), null",
    "wake({x})",
    "wake({deep: [{x}]})",
    *(f"wake({{x: typed(x, '{kind}')}})" for kind in ("Long", "String")),
    *(f"wake({{x: typed([x], '{kind}')}})" for kind in ("Json", "List")),
    "wake(null, {localCorrelationKeys: {x}})",
    "wake(null, {localVariables: {x}})",
    "call({path: ['customers', x]})",
    *(f"call({{{part}: {{x}}}})" for part in ("query", "headers", "json")),
    "call({body: x})",
    "context.setVar('v', {x})",
    "context.setKey(x)",
    "context.setAttribute('a', x)",
    "x",
    "({x})",
    "Promise.resolve([x])",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Gives all that has left the script, as one text."""
    (path := tmp_path_factory.mktemp("digits") / "a.js").write_text(OBEY)
    file = ScriptFile(path, "a.js", FlowLimits(), False)

    def run(code):
        requests = []

        async def host(request):
            requests.append(request)
            return {"status": 200, "headers": {}, "text": ""}

        message = Message(raw_value=code.encode())
        return f"{asyncio.run(file.run(message, host))} {requests}"

    return run


@pytest.mark.parametrize("way", WAYS_OUT)
def test_a_long_number_leaves_with_every_digit_or_not_at_all(run, way):
    parsed = f"JSON.parse('{{\"id\": {LONG}}}').id"
    account = "JSON.parse('61109010140000071219812874')"
    for lost in (parsed, f"-{parsed}", f"String({parsed})", f"Number('{LONG}')", account):
        with pytest.raises(
            Failure, match=r"lost digits as a number\. Read it with JSON\.parseExact"
        ):
            run(f"const x = {lost}; {way}")
    for exact in (f"JSON.parseExact('{LONG}')", f"'{LONG}'", f"Decimal('{LONG}')"):
        assert str(LONG) in run(f"const x = {exact}; {way}")
    assert str(LONG - 2) in run(f"const x = JSON.parse('{LONG - 2}'); {way}")


@pytest.mark.parametrize(
    "number",
    [
        LONG,
        "90071992547409.93",
        "1234567890123456.01",
        10**19 + 1,
        10**23 + 1,
        61109010140000071219812874,
    ],
)
@pytest.mark.parametrize("text", ["JSON.stringify(read)", "`/customers/${read[0]}/loans`"])
def test_a_rounded_number_is_known_inside_a_text(run, number, text):
    with pytest.raises(Failure, match="lost digits"):
        run(f"const read = JSON.parse('[{number}]'); {text}")


@pytest.mark.parametrize(
    ("code", "left"),
    [
        (f"JSON.parse('[{LONG}, 7]')[1]", "7 "),
        (f"Logger.info(JSON.stringify(JSON.parse('{LONG}')))", str(LONG - 1)),
        (f'JSON.parse(\'["{LONG}", "{LONG - 1}"]\')', str(LONG - 1)),
        (f"JSON.parse('[0.{LONG}, \"{LONG - 1}\"]')[1]", str(LONG - 1)),
        ("JSON.parse('[1, 2]', (_, one) => one === 2 ? 3 : one)", "[1,3]"),
        ("JSON.parse('[6.02e23, 3.4028234663852886e38]')", "[6.02e+23,3.4028234663852886e+38]"),
        (
            "JSON.parse('[10000000000000.50, 10000000000000.00]')",
            "[10000000000000.5,10000000000000]",
        ),
        ("JSON.parse('[0.10000000000000001]')", "[0.1]"),
        ("[0.1 + 0.2]", "[0.30000000000000004]"),
        ("JSON.parseExact('[1.0E16, 9007199254740994.0]')", f"[{10**16},9007199254740994]"),
        ("wake({x: typed(2 ** 60, 'Double')})", "Double"),
        ("process.startProcess('p', {businessKey: null}), null", "'p', None"),
        ("process.startProcess('p', {businessKey: 0}), null", "'p', '0'"),
    ],
)
def test_what_has_lost_nothing_that_matters_passes(run, code, left):
    assert left in run(code)


@pytest.mark.parametrize(
    "key", ["undefined", "{id: 7}", "[7]", "NaN", "true", "' '", "String(undefined)", "`${{}}`"]
)
def test_a_key_that_is_none_throws(run, key):
    for call in (
        f"byBusinessKey({key})",
        f"byBusinessKey('k', {{tenantId: {key}}})",
        f"startProcess('p', {{businessKey: {key}}})",
    ):
        with pytest.raises(Failure, match=r"TypeError: \w+ needs a .*, but got"):
            run(f"process.{call}")


def test_a_rounded_number_is_found_at_any_place_in_a_document(run):
    for padding in ("7" * length for length in range(30)):
        for code in (
            f"['{padding}', 2 ** 53]",
            f"['{padding}', 1.23456789012345e25]",
            f"String(JSON.parse('[\"{padding}\",{LONG}]')[1])",
        ):
            with pytest.raises(Failure, match="lost digits"):
                run(code)
