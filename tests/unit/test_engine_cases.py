"""Business keys, tenants and types in `metroline test`, and what `check` says of scripts."""

import jsonschema
import pytest
from ruamel.yaml import YAML

from metroline.check.checking import check_project
from metroline.check.schema import cases_schema
from metroline.connectors.engine.failures import WrongVariable
from metroline.connectors.engine.variables import read_variables, typed
from metroline.testing.runner import run_cases

from harness.manual import ROOT, save_files
from harness.project import HEAD

CONFIG = """bpms: {url: 'http://127.0.0.1:1', tenant: retail}
scripts: {time-zone: Europe/Warsaw}
consumers:
  offers: {topic: offers, script: scripts/offer.js, retry: {max-attempts: 1}}
  starts: {topic: starts, script: start.js}"""
START = """function callService() {
    api.process.v1.startProcess('loan', {variables: {amount: Variables.typed(100, 'Double')}});
    api.process.v1.startProcess('loan', {tenantId: 'business'});
}"""
CASES = """
- name: an offer
  stubs: {bpms: ok}
  steps: [send: {topic: offers, json: {application: A, bank: b, rate: 7, until: "2030-01-31"}}]
  expect:
    correlated:
      - business-key: A
        tenant: retail
        variables: {rate: 7.0}
        local-correlation-keys: {bank: b}
        local-variables: {validUntil: "2030-01-30T23:00:00.000+0000"}
        types: {rate: Double, validUntil: Date}
- name: an offer that fits two
  stubs: {bpms: ambiguous}
  steps: [send: {topic: offers, json: {application: A, bank: b, rate: 7, until: null}}]
  expect: {correlated: [], dead-letters: [error: not clear which one]}
- name: starts
  stubs: {bpms: ok}
  steps: [send: {topic: starts, value: x}]
  expect: {started: [{tenant: retail, types: {amount: Double}}, {tenant: business}]}
"""


def test_a_case_sees_how_the_engine_is_called(tmp_path):
    save_files(ROOT / "docs/engine.md", tmp_path)
    (tmp_path / "start.js").write_text(START)
    (tmp_path / "metroline.yaml").write_text(HEAD + CONFIG)
    jsonschema.validate(YAML(typ="safe").load(CASES), cases_schema())

    def failed(cases):
        (tmp_path / "cases.yaml").write_text(cases)
        outcomes = run_cases(tmp_path / "metroline.yaml", tmp_path / "cases.yaml")
        return [bool(outcome.failure) for outcome in outcomes]

    assert failed(CASES) == [False, False, False]
    assert failed(CASES.replace("Double", "Integer")) == [True, False, True]


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("Long", "1.5", "a whole number of up to 64 bits"),
        ("Long", str(2**63), "a whole number of up to 64 bits"),
        ("Long", '"1e9999"', "a whole number of up to 64 bits"),
        ("Integer", str(2**31), "a whole number of up to 32 bits"),
        ("Double", '"1,5"', "a number"),
        ("Double", "true", "a number"),
        ("Date", '"31.01.2030"', "text such as 2030-01-31"),
        ("Bytes", '"not base64"', "text in base64"),
        ("Json", '"{"', "text that is JSON"),
        ("List", "{}", "an array"),
        ("double", "1", 'Did you mean "Double"'),
    ],
)
def test_a_value_is_never_bent_to_fit_its_type(kind, text, cause):
    with pytest.raises(WrongVariable, match=f"the variable v .*{cause}"):
        typed(read_variables([["v", kind, text]], "UTC"))


def test_a_variable_that_is_no_number_does_not_become_null(tmp_path):
    call = "api.process.v1.startProcess('loan', {variables: {amount: parseFloat('x')}})"
    (tmp_path / "a.js").write_text(f"function callService() {{ {call} }}")
    flow = "{topic: t, script: a.js, retry: {max-attempts: 1}}"
    config = f"bpms: {{url: 'http://127.0.0.1:1'}}\nconsumers: {{c: {flow}}}"
    (tmp_path / "metroline.yaml").write_text(HEAD + config)
    (tmp_path / "cases.yaml").write_text(
        "- {name: n, stubs: {bpms: ok}, steps: [send: {topic: t, value: x}],\n"
        "   expect: {started: [], dead-letters: [error: amount is NaN]}}"
    )
    [outcome] = run_cases(tmp_path / "metroline.yaml", tmp_path / "cases.yaml")
    assert not outcome.failure


@pytest.mark.parametrize(("zone", "lines"), [("", [1, 2]), (", time-zone: UTC", [2])])
def test_check_looks_into_libraries_and_warns_of_local_time_until_it_is_set(tmp_path, zone, lines):
    (tmp_path / "lib.js").write_text("const hour = () => new Date().getHours()\nRegExp.$1")
    (tmp_path / "a.js").write_text("function callService() {}")
    config = f"scripts: {{libraries: [lib.js]{zone}}}\nconsumers: {{c: {{topic: t, script: a.js}}}}"
    (tmp_path / "metroline.yaml").write_text(HEAD + config)
    findings, status = check_project(tmp_path / "metroline.yaml", lambda _: {}, offline=True)
    warnings = [text.split(": ")[0] for level, text in findings if level == "warning"]
    assert (status, warnings) == (0, [f"lib.js:{line}" for line in lines])
