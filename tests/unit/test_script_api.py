import asyncio
import logging

import pytest

from metroline import Message, MessageNotReadyToProcessException
from metroline.config.flows import FlowLimits
from metroline.core.errors import Failure
from metroline.core.redaction import Secret, remember
from metroline.scripts.file import ScriptFile
from metroline.scripts.host import ScriptHost, marker_for

MESSAGE = Message(b"k", b"v", [], "orders", 1, 7, 1798215478294, "flow")


class NotWaitingAtFirst:
    once = True

    def __init__(self):
        self.markers = []

    def for_attempt(self, context):
        return self

    async def correlate(self, instance, name, variables, marker):
        self.markers.append(marker)
        if len(self.markers) == 1:
            raise MessageNotReadyToProcessException("not yet")


@pytest.fixture
def run(tmp_path):
    def run(body, engine=None, sensitive=False, top=""):
        (tmp_path / "a.js").write_text(f"{top}function callService(context) {{ {body} }}")
        file = ScriptFile(tmp_path / "a.js", "a.js", FlowLimits(), sensitive)
        return asyncio.run(
            file.run(MESSAGE, ScriptHost(MESSAGE, "script", engine, sensitive).answer)
        )

    return run


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("", None),
        ("return 'as it is'", "as it is"),
        ("return {a: [1]}", '{"a":[1]}'),
        ("return 0", "0"),
    ],
)
def test_the_result_is_the_new_value(run, body, value):
    assert run(body) == value


@pytest.mark.parametrize("new", ["new", ""])
def test_exceptions_work_with_and_without_new(run, new):
    with pytest.raises(Failure, match=r"a\.js:1: MessageNotReadyToProcessException: later") as calm:
        run(f"throw {new} MessageNotReadyToProcessException('later')")
    with pytest.raises(Failure) as rejected:
        run(f"throw {new} MessageRejectedException('never')")
    assert (calm.value.expected, calm.value.retryable) == (True, True)
    assert (rejected.value.expected, rejected.value.retryable) == (False, False)


def test_a_call_that_is_tried_again_keeps_its_marker_and_a_second_call_has_its_own(run):
    engine = NotWaitingAtFirst()
    body = """const wake = () => api.process.v1.byInstanceId('p').correlateMessage('m');
        try { wake() } catch (e) { if (!(e instanceof MessageNotReadyToProcessException)) throw e }
        wake(); wake()"""
    run(body, engine)
    assert engine.markers[0] == engine.markers[1] != engine.markers[2]


def test_a_call_that_follows_a_failed_one_with_other_variables_has_its_own_marker(run):
    engine = NotWaitingAtFirst()
    body = """for (const n of [1, 2]) {
        try { api.process.v1.byInstanceId('p').correlateMessage('m', {n}) } catch (e) {}
    }"""
    run(body, engine)
    assert engine.markers[0] != engine.markers[1]


def test_a_markers_name_never_changes():
    marker = marker_for(MESSAGE, "script", ("correlate", "m", "p"), 0)
    assert marker == "metroline_2f1f9a3d1f933cfcf5547c4ba712f3ac"


@pytest.mark.parametrize(
    ("sensitive", "line"), [(False, 'a *** b {"x":1} ***'), (True, 'a {} b {"x":1} 3')]
)
def test_the_logger_hides_what_is_not_marked(run, caplog, sensitive, line):
    with caplog.at_level(logging.INFO):
        body = "console.warn('a {} b {}', '{}', nonsensitive({x: 1}), 3)"
        run(body, sensitive=sensitive, top="Logger.info('loaded');")
    assert caplog.messages == ["loaded", line]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("api.process.v1.setAccessGroups(['a'])", "the engine has no such call"),
        ("api.process.v1.byInstanceId('')", "but got empty"),
        ("api.process.v1.startProcess('k', {amount: 1})", "has no option amount"),
        ("api.process.v1.startProcess('k')", "needs an engine"),
    ],
)
def test_a_wrong_call_says_what_to_write(run, body, cause):
    with pytest.raises(Failure, match=cause):
        run(body)


@pytest.mark.parametrize(
    "call",
    [
        "new Date(0).toLocaleString('pl-PL', {timeZone: 'Europe/Warsaw'})",
        "new Date(0).toLocaleTimeString([], {timeZone: 'Europe/Warsaw'})",
        "new Date(0).toLocaleDateString('de')",
        "(1.5).toLocaleString(undefined, {minimumFractionDigits: 2})",
        "[1n].toLocaleString(['pl'])",
        "1n.toLocaleString('pl')",
        "'ą'.localeCompare('b', 'pl')",
        "'i'.toLocaleUpperCase('tr')",
    ],
)
def test_a_locale_or_a_time_zone_is_never_ignored(run, call):
    with pytest.raises(Failure, match=r"a\.js:1: RangeError: \w+ cannot follow a locale"):
        run(f"return {call}")


def test_without_a_locale_those_methods_work(run):
    body = "return ['a'.localeCompare('b'), 'a'.toLocaleUpperCase(), [1.5].toLocaleString([])]"
    assert run(body) == '[-1,"A","1.5"]'


def test_a_scripts_json_is_bounded_by_its_stack(run):
    nested = "return JSON.parse('['.repeat({0}) + ']'.repeat({0})).length"
    assert run(nested.format(1000)) == "1"
    with pytest.raises(Failure, match="nested too deeply"):
        run(nested.format(100_000))


def test_a_payload_that_holds_a_secret_stays_out_of_the_log_too(tmp_path):
    remember("a test of scripts", [Secret("t0ken-of-a-script")])
    (tmp_path / "a.js").write_text("function callService(c) { throw c.getMessage().value }")
    file = ScriptFile(tmp_path / "a.js", "a.js", FlowLimits(), False)
    with pytest.raises(Failure) as failed:
        asyncio.run(file.run(Message(raw_value=b"Kowalska t0ken-of-a-script"), None))
    assert "Kowalska" in failed.value.message and "Kowalska" not in failed.value.discreet
