"""`metroline init` and `metroline test`."""

import json
from textwrap import dedent

import jsonschema
import pytest
from lxml import etree
from ruamel.yaml import YAML

from metroline.config.problems import ConfigError
from metroline.core.errors import UsageError
from metroline.local.engine import LocalEngine
from metroline.local.new_project import create
from metroline.local.process import Child, free_port
from metroline.testing.runner import run_cases

from harness.project import HEAD
from harness.worker import metroline

ENGINE = "bpms: {url: 'http://127.0.0.1:1', token: '${NOT_SET_ANYWHERE}'}\n"
WAKES = ENGINE + "consumers: {c: {topic: t, script: wake.js}}"
CALLS = "consumers: {c: {topic: t, steps: [http: {url: 'http://127.0.0.1:1/{{ key }}'}]}}"


def failure_of(folder, config, case, head=HEAD):
    script = "function callService() { api.process.v1.byInstanceId('p').correlateMessage('m') }"
    (folder / "wake.js").write_text(script)
    (folder / "metroline.yaml").write_text(head + dedent(config))
    (folder / "case.yaml").write_text("- name: it\n" + dedent(case).replace("\n", "\n  ")[1:])
    [outcome] = run_cases(folder / "metroline.yaml", folder / "case.yaml")
    return "\n".join(outcome.failure)


def test_a_new_project_passes_as_windows_saves_it_and_its_schemas_fit(tmp_path):
    folder = tmp_path / "mój projekt"
    assert metroline("init", folder).returncode == 0
    for name, schema in (("metroline.yaml", "metroline"), ("tests/mortgage.yaml", "cases")):
        schema = json.loads((folder / f"editor/{schema}.schema.json").read_text())
        data = YAML(typ="safe").load(folder / name)
        jsonschema.validate(data, schema)
        assert not jsonschema.Draft7Validator(schema).is_valid(
            json.loads(json.dumps(data).replace('"topic"', '"topik"'))
        )
    for name in ("metroline.yaml", "tests/mortgage.yaml", "scripts/bank-reply.js"):
        text = (folder / name).read_text()
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    ended = metroline("test", cwd=folder)
    assert (ended.returncode, ended.stdout.splitlines()[-1]) == (0, "8 passed, 0 failed")
    again = metroline("init", folder)
    assert again.returncode == 2 and "exists already" in again.stderr


def test_a_failure_shows_expected_beside_actual_also_in_junit(tmp_path):
    create(tmp_path)
    cases = tmp_path / "tests/mortgage.yaml"
    cases.write_text(cases.read_text().replace("{instance: p1", "{instance: p2"))
    ended = metroline("test", "--junit", "report.xml", cwd=tmp_path)
    assert ended.returncode == 1
    assert "tests/mortgage.yaml:9: [0].expect.correlated: differs" in ended.stdout
    assert ['"instance":', '"p2",', "≠", '"instance":', '"p1",'] in map(
        str.split, ended.stdout.splitlines()
    )
    suite = etree.parse(tmp_path / "report.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("8", "1")
    assert '"p2"' in suite.findtext("testcase/failure")


def test_the_default_retries_run_on_the_cases_own_clock_and_never_early(tmp_path):
    case = """
    stubs: {bpms: [down, not-waiting, ok]}
    steps:
      - send: {topic: t, value: x}
      - advance: 59999
      - expect: {topics: {t-retry-1: []}}
      - advance: 5m
      - expect: {correlated: [], topics: {t-retry-1: [{value: x}]}}
      - advance: 1ms
    expect: {correlated: [{instance: p, message: m}], dead-letters: []}
    """
    assert failure_of(tmp_path, WAKES, case) == ""


@pytest.mark.parametrize(
    ("config", "stubs", "expected"),
    [
        (WAKES, "{}", "correlateMessage(m) has no stub. Add one to stubs.bpms."),
        (CALLS, "{http: [503]}", "POST http://127.0.0.1:1/k has no stub"),
        (
            "consumers: {c: {topic: t, steps: [python: 'json:dumps']}}",
            "{}",
            "json:dumps has no stub",
        ),
    ],
)
def test_a_call_with_no_stub_fails_its_case(tmp_path, config, stubs, expected):
    case = f"""
    stubs: {stubs}
    steps: [send: {{topic: t, key: k}}, advance: 1h]
    expect: {{blocked: []}}
    """
    assert expected in failure_of(tmp_path, config, case)


@pytest.mark.parametrize(
    "expect",
    [
        "calls: []",
        "calls: [{json: {n: true}}]",
        "calls: [{json: {n: '1'}}]",
        "calls: [{headers: {Other: x}}]",
        "dead-letters: [{}]",
        "topics: {t: [{key: other}]}",
        "parked: {nowhere: []}",
        "blocked: [c]",
    ],
)
def test_each_kind_of_expectation_can_fail(tmp_path, expect):
    case = """
    stubs: {http: 200}
    steps: [send: {topic: t, key: k, json: {n: 1}}]
    expect: {%s}
    """
    assert failure_of(tmp_path, CALLS, case % "calls: [{json: {n: 1}}]") == ""
    assert "differs" in failure_of(tmp_path, CALLS, case % expect)


@pytest.mark.parametrize(
    "config",
    [
        "consumers: {c: {topic: t, steps: [publish: {topic: t}]}}",
        "triggers: {c: {topic: t, wait-for-transfer: no, steps: [publish: {topic: t}]}}",
    ],
)
def test_flows_that_feed_each_other_without_end_are_stopped(tmp_path, config, monkeypatch):
    monkeypatch.setattr("metroline.testing.simulator.MOST_RUNS", 3000)
    case = "\nsteps: [send: {topic: t}]\nexpect: {dead-letters: []}"
    assert "without end" in failure_of(tmp_path, config, case)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("\nsteps: [send: {topic: ordres}]\nexpect: {calls: []}", 'Did you mean "orders"?'),
        ("\nexpect: {topics: {orders-dtl: []}}", 'Did you mean "orders-dlt"?'),
    ],
)
def test_a_misspelt_topic_cannot_make_a_case_pass(tmp_path, case, expected):
    assert expected in failure_of(tmp_path, WAKES.replace("topic: t", "topic: orders"), case)


def test_any_topic_may_be_expected_if_a_name_comes_from_the_message(tmp_path):
    config = "consumers: {c: {topic: t, steps: [publish: {topic: 'to-{{ key }}'}]}}"
    case = "\nsteps: [send: {topic: t, key: a, value: x}]\nexpect: {topics: {to-a: [value: x]}}"
    assert failure_of(tmp_path, config, case) == ""


def test_a_record_stays_on_its_cluster(tmp_path):
    head = "id: test\nbrokers: {a: {servers: 'a:1'}, b: {servers: 'b:1'}}\n"
    config = """
    consumers:
      bridge: {topic: t, broker: a, steps: [publish: {topic: t, broker: b}, publish: {topic: u}]}
      near: {topic: t, broker: b, steps: [publish: {topic: out, value: bridged}]}
      far: {topic: u, broker: b, steps: [publish: {topic: out, value: strayed}]}
    """
    case = "\nsteps: [send: {topic: t, broker: a}]\nexpect: {topics: {out: [value: bridged]}}"
    assert failure_of(tmp_path, config, case, head) == ""
    (tmp_path / "metroline.yaml").write_text(head + dedent(config).partition("  near")[0])
    ended = metroline("dev", cwd=tmp_path)
    assert ended.returncode == 2 and "it would feed itself" in ended.stderr


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("\nsteps: [advance: 1s]", "expects nothing"),
        ("\nexpect:\n  calls: []\n  dead-letters:", "write `dead-letters: []`"),
        ("\nsteps: [send: {topic: t, value: a, json: 1}]", "has both value and json"),
        (
            "\nexpect: {dead-leters: []}",
            ':2: [0].expect.dead-leters: unknown key. Did you mean "dead',
        ),
        ("\nstubs: {bpms: [late]}\nexpect: {calls: []}", "[0].stubs.bpms[0].outcome: must be 'ok'"),
    ],
)
def test_a_mistake_in_a_case_is_named(tmp_path, case, expected):
    with pytest.raises(ConfigError) as raised:
        failure_of(tmp_path, WAKES, case)
    assert expected in str(raised.value)


def test_a_script_sees_the_cases_clock(tmp_path):
    (tmp_path / "now.js").write_text("""
        const loaded = new Date(), Kept = Date;
        const callService = () => [
            Kept.now() - loaded, new Date(), Date().slice(4, 15), +new Date(5),
            loaded instanceof Date
        ];""")
    config = "consumers: {c: {topic: t, steps: [script: now.js, publish: {topic: out}]}}"
    case = """
    steps: [send: {topic: t}, advance: 1d, send: {topic: t}]
    expect:
      topics:
        out:
          - json: [0, "2030-01-01T00:00:00.000Z", Jan 01 2030, 5, true]
          - json: [86400000, "2030-01-02T00:00:00.000Z", Jan 02 2030, 5, true]
    """
    assert failure_of(tmp_path, config, case) == ""


def test_dev_refuses_an_engine_that_is_not_its_own(tmp_path, endpoint):
    create(tmp_path)
    port = endpoint.url.rpartition(":")[2]
    ports = ["--kafka-port", free_port(), "--web-port", free_port()]
    ended = metroline("dev", "--engine", "--engine-port", port, *ports, cwd=tmp_path)
    assert ended.returncode == 2 and f"Port {port} is taken" in ended.stderr
    assert "--engine-port" in ended.stderr and endpoint.calls == []


def test_an_engine_that_takes_the_port_while_ours_starts_is_not_taken_for_ours(tmp_path, endpoint):
    engine = LocalEngine(tmp_path, int(endpoint.url.rpartition(":")[2]))
    engine.child = Child("The engine", ["sleep", "60"], tmp_path / "log")
    try:
        with pytest.raises(UsageError, match="is taken, perhaps by another engine"):
            engine.wait()
    finally:
        engine.child.kill()


@pytest.mark.parametrize(
    ("encoding", "value"),
    [
        ("encoding: windows-1250,", "Łódź"),
        ("encoding: utf-16,", "Łódź"),
        ("", '<?xml version="1.0" encoding="ISO-8859-2"?><a>Łódź</a>'),
    ],
)
def test_a_case_gives_and_expects_text_whatever_its_encoding(tmp_path, encoding, value):
    read, written = "value" if encoding else "xml('/a')", value.replace("ź", "ź!")
    config = f"""
    consumers:
      c: {{topic: t, {encoding} steps: [publish: {{topic: copy, key: "{{{{ {read} }}}}"}}]}}
      d: {{topic: copy, steps: [publish: {{topic: own, value: '{written}'}}]}}
    """
    case = f"""
    steps: [send: {{topic: t, value: '{value}'}}]
    expect: {{topics: {{copy: [{{key: Łódź, value: '{value}'}}], own: [value: '{written}']}}}}
    """
    assert failure_of(tmp_path, config, case) == ""


def test_text_that_a_flows_encoding_cannot_hold_is_named(tmp_path):
    config = "consumers: {c: {topic: t, encoding: latin-1, steps: [log: x]}}"
    case = "\nsteps: [send: {topic: t, value: Łódź}]\nexpect: {calls: []}"
    assert "latin-1, which has no Ł" in failure_of(tmp_path, config, case).replace(
        "iso8859", "latin"
    )


@pytest.mark.parametrize(
    ("stubs", "expected"),
    [
        ("services: {crm: 200}", ""),
        ("http: 200", ""),
        (
            "services: {crn: 500}, http: 200",
            'services.crn: there is none of that name. Did you mean "crm"?',
        ),
        ("databases: {plant: ok}, http: 200", "databases.plant: there is none of that name."),
        ("", "has no stub. Add one to stubs.services.crm."),
    ],
)
def test_a_services_stub_is_the_one_that_is_meant(tmp_path, stubs, expected):
    script = "function callService() { api.service('crm').request({headers: {'X-ID': 7}}) }"
    (tmp_path / "call.js").write_text(script)
    config = (
        "services: {crm: {url: 'http://127.0.0.1:1'}}\nconsumers: {c: {topic: t, script: call.js}}"
    )
    case = f"\nstubs: {{{stubs}}}\nsteps: [send: {{topic: t}}]"
    case += "\nexpect: {calls: [headers: {X-ID: 7}]}"
    failure = failure_of(tmp_path, config, case)
    assert expected in failure if expected else not failure


def test_a_schema_that_is_no_good_is_named_by_its_file(tmp_path):
    (tmp_path / "a.avsc").write_text('{"type": "string",}')
    head = "id: test\nbrokers: {main: {servers: 'a:1', schema-registry: {files: {s: a.avsc}}}}\n"
    config = "consumers: {c: {topic: t, steps: [log: x]}}"
    assert "a.avsc: the schema" in failure_of(tmp_path, config, "\nexpect: {calls: []}", head)
