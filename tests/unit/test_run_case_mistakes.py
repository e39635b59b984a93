"""Mistakes in a durable flow, or in a case about one, are named."""

import json

import jsonschema
import pytest

from metroline.check.schema import cases_schema
from metroline.config.problems import ConfigError

from harness.run_cases import play
from harness.worker import metroline

WAITS = "[{CALL a}, {WAIT w}]"


@pytest.mark.parametrize(
    ("steps", "flow", "words"),
    [
        *(
            (step, {"durable": False}, "needs a durable flow. Add `durable: true`")
            for step in (
                "{WAIT w}",
                "{sleep: 1h}",
                "{cancel: why}",
                "{CALL a, undo: [{CALL b}]}",
                "{CALL a, at-most-once: true}",
                "{CALL a, retry: {max-attempts: 1}}",
                "{if: 'true', then: [{split: {json: json, steps: [sleep: 1h]}}]}",
            )
        ),
        ("{CALL a}", {"durable": False, "business_key": "x"}, "needs `durable: true`"),
        ("{CALL a}", {"durable": False, "history": "1d"}, "needs `durable: true`"),
        *(
            (step, {}, "needs a `name`")
            for step in (
                "{sleep: 1h}",
                "{publish: {topic: o}}",
                "{http: {service: core, path: /a}}",
                "{wait-for: {line: l, timeout: 1h}}",
                "{put-metro: {line: l}}",
                "{CALL a, undo: [publish: {topic: o}]}",
                "{set: {a: 1}, undo: [{CALL b}]}",
                "{try: [sleep: 1h], catch: []}",
            )
        ),
        ("{CALL a, undo: [{CALL a}]}", {}, "is the name of another step"),
        ("{CALL a, undo: [cancel: why]}", {}, "cannot be used in undo"),
        ("{CALL a, undo: [{if: 'true', then: [cancel: why]}]}", {}, "cannot be used in undo"),
        ("{CALL a, undo: [{CALL b, undo: [{CALL c}]}]}", {}, "cannot be used in undo"),
        ("{CALL a}, {undo: [{CALL b}]}", {}, "must stand beside"),
        ("{CALL a}, {at-most-once: true}", {}, "must stand beside"),
        ("{name: a, http: {url: 'http://a.test', undo: []}}", {}, "beside"),
        ("{name: a, http: {url: 'http://a.test', at-most-once: true}}", {}, "beside"),
        ("{name: a, publish: {topic: o}, at-most-once: true}", {}, "each record exactly once"),
        ("{try: [{CALL a}], catch: [], at-most-once: true}", {}, "on such steps inside"),
        ("{CALL a, at-most-once: true, effect: false}", {}, "contradicts `effect: false`"),
        ("{name: a, cancel: why, undo: [{CALL b}]}", {}, "would never run"),
        ("{CALL a}", {"on_failure": [{"cancel": "why"}]}, "cannot be used in on-failure"),
        ("{CALL a}", {"on_failure": [{"sleep": "1h"}]}, "cannot be used in on-failure"),
        ("{cancel: why}, {CALL a}", {}, "would never run"),
        ("{cancel: ''}", {}, "needs a reason"),
        ("{name: a, sleep: 366d}", {}, "at most 365d"),
        ("{name: a, sleep: '<json.delay>'}", {}, "until"),
        ("{name: a, sleep: {until: tomorrow}}", {}, "ISO 8601"),
        ("{name: a, wait-for: {line: l}}", {}, "timeout"),
        ("{name: a, wait-for: {line: m, timeout: 1h}}", {}, "no line"),
        ("{name: a, wait-for: {line: l, timeout: 1h, expect: 1001}}", {}, "at most 1,000"),
        ("{name: a, wait-for: {line: l, timeout: 1h, correlation: false}}", {}, "correlation"),
        ("{name: start, sleep: 1h}", {}, "start"),
        ("{name: a, publish: {topic: o}, at-most-once: true}", {}, "calls a system"),
        ("{CALL a, retry: {keep-order: true}}", {}, "about the whole flow"),
        ("{CALL a}", {"retry": {"from": "start"}}, "Remove `from: start`"),
        ("{CALL a}", {"business_key": "{{ json."}, "business-key"),
    ],
)
def test_a_wrong_flow(tmp_path, steps, flow, words):
    with pytest.raises(ConfigError) as refusal:
        play(tmp_path, f"[{steps}]", "[calls: '']", **flow)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("actions", "words"),
    [
        ("[crash: aa]", 'no durable flow has that step. Did you mean "a"?'),
        ("[crash: {step: a, flow: answer}]", "no durable flow has that name"),
        ("[start, crash: a]", "no run has come to that step since"),
        ("[cancel: k]", "no run has that key"),
        ("[start, resume: k]", "would refuse that, as it waits for an answer"),
        ("[start, advance: 1h, resume: {key: k, from: ww}]", "has no step ww"),
        ("[start, advance: 1h, resume: {key: k, again: true}]", "is not in doubt"),
        ("[start, cancel: k, resume: k]", "it has been cancelled"),
        ("[deploy: nwe.yaml]", "there is no file"),
        ("[outage: {service: core, for: 1h}, start, run: {state: done}]", '"running"'),
        ("[start, run: {vars: {a.status: 201}}]", '"a.status": 200'),
        ("[start, run: {vars: {a: 1}}]", "Name a part of it, such as a.json"),
        ("[start, run: {vars: {b: null}}]", "differs"),
        ("[start, run: {reason: why}]", "differs"),
        ("[start, run: {error: ''}, run: {error: x}]", "differs"),
    ],
)
def test_a_wrong_case(tmp_path, actions, words):
    assert words in play(tmp_path, WAITS, actions[:-1] + ", expect: {dead-letters: []}]")


def test_a_run_in_doubt_needs_a_decision(tmp_path):
    actions = "[crash: a, start, resume: k, calls: a]"
    assert "Give `skip` if" in play(tmp_path, "[{CALL a, at-most-once: true}]", actions)


@pytest.mark.slow
def test_a_passing_case_shows_its_log_on_request_and_fits_the_editors_schema(tmp_path):
    actions = """[crash: a, start, deploy: new.yaml, advance: 1h, resume: {key: k},
    cancel: k, run: {key: k}]"""
    assert not play(tmp_path, WAITS, actions)
    jsonschema.validate(json.loads((tmp_path / "case.yaml").read_text()), cases_schema())
    shown = metroline("test", "case.yaml", "--log", cwd=tmp_path)
    assert shown.returncode == 0
    assert "The worker is killed at a" in shown.stdout
    assert "f: 2030-01-01T01:00:00.000Z: the run k is failed at w" in shown.stdout
