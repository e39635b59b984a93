"""`metroline try`, and the cases that it saves."""

import json
import pickle
import random
import re
import shlex
from base64 import b64encode
from pathlib import Path
from textwrap import dedent

import pytest
from aiohttp import web
from click.testing import CliRunner
from msgspec import convert

from metroline.cli import main
from metroline.config.project import Project
from metroline.operations.trials.model import Given, Position
from metroline.operations.trials.operation import Order
from metroline.tables.runs.view import RunStep
from metroline.testing.model import read_cases
from metroline.testing.runner import run_cases
from metroline.testing.trial.child import report_on
from metroline.testing.trial.loading import load
from metroline.testing.trial.running import try_message
from metroline.testing.trial.saving import save_case

from harness.endpoint import Endpoint
from harness.manual import ROOT
from harness.project import HEAD

ORDERS = """
services: {crm: {url: "http://crm.test", token: "${CRM_TOKEN:none}"}}
databases: {db: {url: "sqlite:///db.sqlite"}}
bpms: {url: "http://engine.test"}
metro: {lines: {parked: {}}}
consumers:
  other: {topic: seen, steps: [http: {url: "http://other.test"}]}
  orders:
    topic: orders
    steps:
      - set: {total: "{{ json.items | length }}"}
      - {log: never, when: json.id == 0}
      - if: json.id > 1
        then:
          - split:
              json: json.items
              steps: [publish: {topic: seen}]
      - try: [{name: ask, http: {service: crm, path: "/c/{{ json.id }}", json: {n: 7}}}]
        catch: [log: "caught {{ error.step }}"]
      - sql: {database: db, statement: "INSERT INTO t VALUES (:id)", params: {id: "{{ json.id }}"}}
      - script: wake.js
      - put-metro: {line: parked, correlation: "{{ json.id }}"}
"""
WAKE = """function callService(context) {
  api.process.v1.byInstanceId("p1").correlateMessage("paid", {amount: 5});
}"""
ORDER = ("orders", "--value", '{"id": 7, "items": ["a", "b"]}')
LOAN = """
metro: {lines: {replies: {}}}
consumers:
  f:
    topic: t
    durable: true
    steps:
      - name: reserve
        http: {url: "http://bank.test/reserve", save-as: held}
        undo: [{name: release, http: {url: "http://bank.test/release/{{ vars.held.json.id }}"}}]
      - {name: nap, sleep: 1h}
      - {name: reply, wait-for: {line: replies, correlation: c, timeout: 1d, save-as: reply}}
      - {name: no, cancel: refused, when: not vars.reply.json.ok}
      - {name: tell, publish: {topic: out, json: {id: "{{ vars.held.json.id }}"}}}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wake.js").write_text(WAKE)

    def write(text, head=HEAD):
        (tmp_path / "metroline.yaml").write_text(head + dedent(text))
        return tmp_path / "metroline.yaml"

    return write


def one_flow(*steps, kind="consumers", **more):
    return f"{kind}: {json.dumps({'f': {'topic': 't', 'steps': steps, **more}})}\n"


def try_(*arguments):
    # Under `main` itself, click would keep the command's `-h`, which the reference does not show.
    group = type(main)(commands=[main.commands["try"]])
    return CliRunner().invoke(group, ["try", *arguments], catch_exceptions=False)


def stubs(*every):
    return [word for one in every for word in ("--stub", one)]


def failures(file="case.yaml"):
    return [line for outcome in run_cases(None, Path(file)) for line in outcome.failure]


def test_each_step_shows_what_it_got_made_and_would_send(project):
    project(ORDERS)
    ended = try_(*ORDER, *stubs("services.crm=500", "databases.db=ok", "bpms=ok"))
    lines = [line.strip() for line in ended.stdout.splitlines()]
    expected = [
        "set vars.total: 2",
        "its `when` does not hold: json.id == 0",
        "✓ split publish, part #1",
        'got value: "b"',
        "would publish to seen",
        "would call POST http://crm.test/c/7",
        'body: {"n":7}',
        "a stub answers: 500",
        "logged: caught ask",
        "would run INSERT INTO t VALUES (:id)",
        'params: {"id":7}',
        "would ask the engine correlateMessage(paid)",
        "would tell Metro put on parked, correlation 7",
        "The message would be handled.",
    ]
    rest = iter(lines)
    assert [line for line in expected if line not in rest] == [], ended.output
    assert ended.exit_code == 0 and "other.test" not in ended.output


def test_a_call_with_no_answer_ends_the_trial_and_no_catch_takes_it_for_a_failure(project):
    project(ORDERS)
    ended = try_(*ORDER)
    assert "no answer. Give one, such as --stub services.crm=" in ended.stdout
    assert ended.exit_code == 1 and "caught" not in ended.stdout and "✗" not in ended.stdout
    trial = json.loads(try_(*ORDER, "--json", *stubs("http=200", "databases.db=ok")).stdout)
    [call] = trial["steps"][-1]["sends"]
    assert (trial["outcome"], call["stub"], call["answer"]) == ("unanswered", "bpms", None)
    assert json.loads(call["content"]["value"])["variables"] == {"amount": 5}


@pytest.mark.parametrize(
    ("more", "ending"),
    [
        ({}, "It would become a dead letter"),
        ({"retry": {"keep-order": True}}, "It would"),
        ({"durable": True}, "It would become a dead letter"),
        ({"kind": "triggers", "wait-for-transfer": True}, "It would block its trigger"),
        ({"kind": "triggers", "wait-for-transfer": False, "trigger-on-start": True}, "It would"),
    ],
)
def test_a_saved_case_fails_until_the_flow_is_mended(project, more, ending):
    project(one_flow({"name": "pick", "value": "{{ json.nmae }}"}, **more))
    ended = try_("f", "--value", '{"name": "x"}', "--save-case", "case.yaml")
    assert f"\n{ending}" in ended.stdout and "nmae" in ended.stdout.splitlines()[-1]
    assert ended.stdout.count("✗ pick") == 1 and "The case fails now" in ended.stderr
    project(one_flow({"name": "pick", "value": "{{ json.name }}"}, **more))
    assert failures() == []
    again = try_("f", "--value", "{}", "--save-case", "case.yaml")
    assert (again.exit_code, failures()) == (2, []) and "exists already" in again.stderr


def test_a_saved_case_sends_the_very_same_bytes(project, tmp_path):
    loaded, chance = load(project(one_flow({"reject": "no"})), {}), random.Random(1)
    pieces = ["${HOME}", "$${a:b}", "$", "null", "007", "\r\n", " ", "\x85", "\ufeff", "😀", "\0"]
    pieces += ["<<", "#", ": ", "\u2028", '<?xml version="1.0" encoding="latin1"?>é', "\\", '"']

    def text():
        return "".join(chance.choices(pieces, k=chance.randrange(4)))

    def data():
        return chance.choice([text().encode()] * 4 + [b"\xff\0", None])

    tried = try_message(loaded, "f", Given())
    for number in range(60):
        headers = [(text(), data()) for _ in range(chance.randrange(3))]
        tried.record = record = tried.record._replace(key=data(), value=data(), headers=headers)
        save_case(file := tmp_path / f"{number}.yaml", "a case", tried, {})
        send = read_cases(file)[1][0].steps[0].send

        def encoded(raw):
            return raw if raw is None else b64encode(raw).decode()

        key = send.key_base64 or encoded(send.key if send.key is None else send.key.encode())
        pairs = [(n, t if t is None else encoded(t.encode())) for n, t in send.headers.items()]
        assert key == encoded(record.key)
        assert (send.value_base64 or encoded(send.raw_value)) == encoded(record.value)
        assert pairs + send.headers_base64 == [(name, encoded(raw)) for name, raw in headers]


def test_a_durable_flow_sleeps_waits_and_undoes(project):
    project(LOAN)
    bank = ("f", "--value", "{}", *stubs("http={json: {id: R-1}}"))
    assert "--stub lines.replies=" in try_(*bank).stdout
    done = try_(*bank, *stubs("lines.replies={json: {ok: true}}"), "--save-case", "case.yaml")
    assert 'value: {"id":"R-1"}' in done.stdout and done.stdout.count("nap") == 1
    assert (done.exit_code, failures()) == (0, [])
    assert re.findall(r"set vars\.(\w+)", done.stdout) == ["held", "reply"]
    undone = try_(*bank, *stubs("lines.replies={json: {ok: false}}")).stdout
    assert "undo of reserve: release" in undone and "/release/R-1" in undone
    assert "no answer has come" in try_(*bank, *stubs("lines.replies=timeout")).stdout


def test_a_runs_history_answers_and_says_so_but_not_with_a_cut_answer(project, tmp_path):
    def step(name, target, status, got, cut=False):
        call = {"target": target, "sent": "{}", "status": status, "got": got, "cut": cut}
        shown = {"step": name, "outcome": "done", "attempts": 1, "began-at": "2030-01-01T00:00:00Z"}
        shown |= dict.fromkeys(("part", "ended-at", "error"))
        return convert(shown | {"is-undo": False, "calls": [call], "calls-dropped": 0}, RunStep)

    loaded = load(project(LOAN), {})
    reserve = ("reserve", "POST http://bank.test/reserve", 200, '{"id": "R-9"}')
    history = [step(*reserve), step("reply", "replies", None, '{"ok": true}')]
    tried = try_message(loaded, "f", Given(None, b"{}", (), Position(3, 17, 5), history=history))
    [call] = tried.trial.steps[0].sends
    assert (call.answer.source, call.answer.was_for_another_request) == ("history", False)
    assert call.content.headers[0].value.startswith("t/3/17/5/")
    assert tried.trial.steps[-1].sends[0].content.value == '{"id":"R-9"}'
    save_case(tmp_path / "case.yaml", "a case", tried, {})
    assert failures() == []
    other = try_message(loaded, "f", Given(None, b"[]", history=history)).trial
    assert other.steps[0].sends[0].answer.was_for_another_request
    cut = try_message(loaded, "f", Given(history=[step(*reserve, cut=True)])).trial
    assert cut.outcome == "unanswered"


def test_no_secret_and_no_control_character_is_shown_or_saved(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", token := "t0ken-of-the-crm")
    monkeypatch.setenv("HOOK_SECRET", secret := "s3cret/of+the-hook")
    call = {"url": "http://a.test/?token=in-the-file-1", "headers": {"X-Api-Key": "literal"}}
    call["body"] = "${HOOK_SECRET} {{ value }}"
    steps = one_flow({"log": "{{ value }}"}, {"http": call}, {"reject": "{{ value }}"})
    project('services: {crm: {url: "http://crm.test", token: "${CRM_TOKEN}"}}\n' + steps)
    message = ("f", "--value", f"\x1b[2J\x9b\u202e{token}", "-k", "\x07", "-H", "\x1b=\r")
    for more in (["--save-case", "case.yaml"], ["--json"]):
        shown = try_(*message, *stubs("http=200"), *more).output
        assert "would become a dead letter" in shown and shown.replace("\n", "").isprintable()
        shown += (tmp_path / "case.yaml").read_text()
        assert [one for one in (token, secret, "literal", "in-the-file") if one in shown] == []


@pytest.mark.parametrize(
    "reply", ["{json: {access_token: %s}}", """{body: '{"access_token": "%s"}'}"""]
)
def test_a_token_in_an_answer_is_hidden_though_no_request_uses_it(project, tmp_path, reply):
    project(one_flow({"http": {"url": "http://a.test/", "save-as": "login"}}, {"reject": "no"}))
    answer = stubs(f"http={reply % 'fetched-t0ken'}")
    shown = try_("f", "--value", "1", *answer, "--save-case", "case.yaml").output
    shown += (tmp_path / "case.yaml").read_text()
    assert shown.count("access_token") == 3 and "t0ken" not in shown


def test_the_first_requests_credential_stays_hidden_after_many_others(project):
    call = {"url": "http://a.test/", "headers": {"X-Signature": "signed-{{ json }}-x"}}
    steps = [{"http": call}, {"log": "signed-{{ json }}-x"}]
    project(one_flow({"split": {"json": "json", "steps": steps}}))
    shown = try_("f", "--value", str(list(range(40))), *stubs("http=200")).stdout
    assert shown.count("logged: ***") == 40


def test_a_python_step_runs_only_when_asked_and_never_for_a_worker(project, tmp_path):
    (tmp_path / "touching.py").write_text("def touch(message):\n    open('touched', 'w').close()\n")
    file = project(one_flow({"python": "touching:touch"}))
    assert "--stub python=ok" in try_("f", "--value", "1").stdout
    order = Order(Project.load(file).document, "f", None, Given(stubs={"python": ["run"]}))
    assert "does not run a function" in json.loads(report_on(pickle.dumps(order)))["invalid"]
    assert not (tmp_path / "touched").exists()
    assert "really run" in try_("f", "--value", "1", *stubs("python=run")).stdout
    assert (tmp_path / "touched").exists()


def test_a_registrys_value_is_given_shown_and_saved_as_json(project, tmp_path):
    fields = [{"name": "id", "type": "long"}]
    (tmp_path / "t.avsc").write_text(json.dumps({"type": "record", "name": "T", "fields": fields}))
    head = (
        "id: test\nbrokers: {main: {servers: 'k:1', schema-registry: {files: {t-value: t.avsc}}}}\n"
    )
    project(one_flow({"publish": {"topic": "out"}}, format="registry"), head)
    ended = try_("f", "--value", '{"id": 7}', "--save-case", "case.yaml")
    assert ended.stdout.count('value: {"id":7}') == 2 and failures() == []
    assert "id: 7" in (tmp_path / "case.yaml").read_text()
    assert "does not fit" in try_("f", "--value", '{"id": "x"}').stderr


def test_a_registrys_own_record_is_read_by_the_registry_which_may_be_down(project, tmp_path):
    class Registry(Endpoint):
        async def _answer(self, request):
            asked.append((request.method, request.path))
            schema = {"type": "record", "name": "T", "fields": [{"name": "id", "type": "long"}]}
            return web.json_response({"schema": json.dumps(schema)})

    asked, registry = [], Registry()
    broker = {"servers": "k:1", "schema-registry": {"url": registry.url}}
    project(one_flow({"log": "x"}, format="registry"), f"id: test\nbrokers: {{main: {broker}}}\n")
    (tmp_path / "record").write_bytes(b"\0\0\0\0\5\x0e")
    try:
        ended = try_("f", "--file", "record", "--save-case", "case.yaml")
    finally:
        registry.close()
    assert 'got value: {"id":7}' in ended.stdout and "schema-registry.files" in ended.stderr
    assert [(method, path[-14:]) for method, path in asked] == [("GET", "/schemas/ids/5")]
    assert "schema-registry:main" in try_("f", "--file", "record").stdout.splitlines()[-1]


def test_a_service_that_keeps_asking_for_a_pause_ends_the_trial(project):
    project(ORDERS)
    assert "ask keeps being told to wait" in try_(*ORDER, *stubs("services.crm=429")).stdout


def test_the_manuals_example_shows_what_the_manual_says(project):
    page = (ROOT / "docs/trying.md").read_text()
    flow, command, shown = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:3]
    project(flow)
    printed = try_(*shlex.split(command)[2:]).stdout.partition("\n")[2]
    assert re.sub(r"\d{13}", "", printed) == re.sub(r"\d{13}", "", shown)


def test_a_long_split_keeps_its_start_and_the_part_that_fails(project):
    inner = [{"reject": "bad", "when": "json == 999"}, {"publish": {"topic": "t"}}]
    project(one_flow({"split": {"json": "json", "steps": inner}}))
    trial = json.loads(try_("f", "--value", str([*range(1000)]), "--json").stdout)
    assert (len(trial["steps"]), trial["steps-dropped"]) == (200, 1800)
    assert (trial["steps"][-1]["part"], trial["steps"][-1]["outcome"]) == ("#999", "failed")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ordres", "--value", "1"], 'Did you mean "orders"?'),
        (["orders"], "exactly one of"),
        (["orders", "--record", "17"], "PARTITION/OFFSET"),
        ([*ORDER, *stubs("services.cmr=200")], 'Did you mean "crm"?'),
        ([*ORDER, *stubs("http=fine")], "must be a status"),
        ([*ORDER, *stubs("http={a")], "not valid YAML"),
        ([*ORDER, *stubs("http=200", "http=503")], "give a list"),
    ],
)
def test_a_mistake_says_what_to_do(project, arguments, words):
    project(ORDERS)
    ended = try_(*arguments)
    assert ended.exit_code == 2 and words in ended.stderr
