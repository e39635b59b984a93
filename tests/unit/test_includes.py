"""A configuration that several teams keep in several files."""

import json
import sys
from pathlib import Path

import jsonschema
import pytest
import trustme
from ruamel.yaml import YAML

from metroline.check.checking import check_project
from metroline.config import includes
from metroline.config.problems import ConfigError
from metroline.config.project import Project
from metroline.config.renewal import watched_in
from metroline.connectors.resources import Resources
from metroline.flow.build import build_flows
from metroline.flow.loading import load_with_all_mistakes
from metroline.local.new_project import create
from metroline.testing.runner import run_cases

from harness.project import HEAD

SCRIPT = "function callService() {}"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def save(files, include="teams/*.yaml"):
    for name, text in ({"metroline.yaml": f"{HEAD}include: {include}\n"} | files).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def flows(*names, steps="[{log: hello}]"):
    return "consumers:\n" + "".join(f"  {n}: {{topic: {n}, steps: {steps}}}\n" for n in names)


def built():
    project = Project.load()
    return build_flows(project, Resources.open(project.config, None))


def findings(level="problem"):
    found, _ = check_project(None, lambda _: {}, offline=True)
    return [one.text for one in found if one.level == level]


def test_three_files_hold_thirty_flows_and_editors_know_them():
    create(Path())
    teams = {f"teams/{team}.yaml": flows(*(f"{team}{n}" for n in range(10))) for team in "abc"}
    save(teams)
    assert len(built()) == 30
    assert findings("ok") == ["metroline.yaml, 3 included files and its scripts are sound."]
    editor = jsonschema.Draft7Validator(json.loads(Path("editor/included.schema.json").read_text()))
    text = teams["teams/a.yaml"]
    assert editor.is_valid(YAML(typ="safe").load(text + "bpms: {timeout: 5s}"))
    assert not editor.is_valid(YAML(typ="safe").load(text.replace("topic", "topik")))


def test_the_mistakes_of_all_teams_are_told_at_once_each_at_its_place():
    save(
        {
            "teams/a.yaml": flows("a", "twice") + "  bad: {topik: x, steps: [{log: x}]}\n",
            "teams/b.yaml": "# Ours.\n" + flows("twice", "b", steps="[{lgo: x}]"),
            "teams/c.yaml": "consumers:\n  c: *shared\n",
            "teams/d.yaml": "id: other\nconsumer: {}\nconsumers: [d]\n",
            "teams/e.yaml": "triggers:\n  a: {topic: e, steps: [{log: x}]}\n",
            "teams/f.yaml": "- name: a case\n",
            "teams/g.yaml": "# Zażółć\n".encode("cp1250"),
        }
    )
    expected = [
        'teams/a.yaml:4: consumers.bad.topik: unknown key. Did you mean "topic"?',
        "teams/b.yaml:3: consumers.twice: is also declared at teams/a.yaml:3. Rename or remove",
        "teams/b.yaml:4: consumers.b.steps[0].lgo: unknown step.",
        "teams/c.yaml:2: not valid YAML: found undefined alias 'shared'. An anchor counts only",
        "teams/d.yaml:1: id: is also declared at metroline.yaml:1. Keep one of them.",
        'teams/d.yaml:2: consumer: unknown key. Did you mean "consumers"?',
        "teams/d.yaml:3: consumers: must be a block",
        "teams/e.yaml:2: triggers.a: is also the name of a consumer. Rename one of them. "
        "The other is at teams/a.yaml:2.",
        "teams/f.yaml:1: is included, so it must have blocks",
        "teams/g.yaml:1: the file is not UTF-8.",
    ]
    assert [got[: len(want)] for got, want in zip(findings(), expected, strict=True)] == expected
    with pytest.raises(ConfigError) as at_the_start:
        load_with_all_mistakes(None)
    assert str(at_the_start.value).splitlines() == findings()


@pytest.mark.parametrize(
    ("include", "text"),
    [
        ("[teams/a.yaml, 'team/*.yaml']", "include[1]: no file matches team/*.yaml in "),
        ("teams", 'include: is a folder. Write "teams/*.yaml".'),
        ("{teams: a.yaml}", "include: must be a file or a pattern"),
        ("${NO_SUCH_FOLDER}/*.yaml", "include: the environment variable NO_SUCH_FOLDER is not set"),
    ],
)
def test_no_team_is_left_out_in_silence(include, text):
    save({"teams/a.yaml": flows("a")}, include)
    with pytest.raises(ConfigError) as refusal:
        Project.load()
    [line] = str(refusal.value).splitlines()
    assert line.startswith(f"metroline.yaml:3: {text}")


def test_too_many_files_are_refused(monkeypatch):
    monkeypatch.setattr(includes, "MAX_FILES", 3)
    save({f"teams/{n}.yaml": "" for n in range(3)})
    with pytest.raises(ConfigError, match="include: makes more than 3 files"):
        Project.load()


@pytest.mark.parametrize("include", ["'**/*.yaml'", "[teams/*, '*.yaml', teams/a.yaml]"])
def test_each_file_counts_once_and_what_editors_and_kubernetes_leave_does_not(include):
    leftovers = ["a.yaml~", "a.yaml.bak", "#a.yaml#", ".a.yaml.swp", "._a.yaml", "..2026_1/k.yaml"]
    save(
        {f"teams/{name}": flows("a") for name in leftovers}
        | {
            "teams/a.yaml": "\ufeffinclude: [more/b.yaml]\r\n" + flows("a").replace("\n", "\r\n"),
            "teams/more/b.yaml": "include: [../a.yaml, ../../metroline.yaml]\n" + flows("b"),
            "teams/empty.yaml": "",
            "teams/later.yaml": "# None yet.\nconsumers:\n",
            "teams/..2026_2/k.yaml": flows("k"),
        },
        include,
    )
    Path("teams/..data").symlink_to("..2026_2")
    Path("teams/k.yaml").symlink_to("..data/k.yaml")
    Path("teams/.#a.yaml").symlink_to("someone@host.1")
    assert sorted(built()) == ["a", "b", "k"]


def test_blocks_are_joined_and_a_new_file_is_noticed():
    shared = "xml-namespaces: {o: 'urn:o'}\nmetro: {lines: {NAME: }}\n"
    save({f"teams/{n}.yaml": shared.replace("NAME", n) for n in "ab"})
    project = Project.load()
    assert list(project.config.metro.lines) == ["a", "b"]
    save({"teams/c.yaml": ""})
    assert [file.stem for file in project.files] == ["metroline", "a", "b", "c"]


def test_paths_are_relative_to_their_own_file_and_secrets_there_are_renewed():
    save(
        {
            "teams/a.yaml": flows("a", steps="[{script: a.js}, {python: 'team_a:run'}]")
            + "  short: {topic: s, script: a.js}\n"
            "  rows: {topic: r, steps: [{sql: {database: d, statement: SELECT 1}}]}\n"
            "services: {crm: {url: 'https://crm', ca-file: ca.pem, token: '${file:token}'}}\n"
            "databases: {d: {url: 'sqlite:///d.db'}}\n",
            "teams/a.js": "function callService() { api.process }",
            "teams/team_a.py": "from for_all_teams import run",
            "for_all_teams.py": "def run(message): pass",
            "teams/ca.pem": trustme.CA().cert_pem.bytes(),
            "teams/token": "the-first-token",
        }
    )
    assert findings() == []
    assert "teams/a.js: api.process needs an engine. Add `bpms: {url: ...}`." in findings("warning")
    project = Project.load()
    assert project.folder_of(("databases", "d")) == Path("teams").absolute()
    [watched] = watched_in(project)
    Path("teams/token").write_text("the-token-after-that")
    assert [watched.look(), watched.look()] == [False, True]
    assert project.config.services["crm"].token.get_secret_value() == "the-token-after-that"


def test_one_team_never_gets_the_python_module_of_another():
    files = {}
    for team in "ab":
        files[f"{team}/flows.yaml"] = flows(team, steps=f"[{{python: 'steps_of_{team}:run'}}]")
        files[f"{team}/steps_of_{team}.py"] = "from our_rules import run"
        files[f"{team}/our_rules.py"] = "def run(message): pass"
    save(files, "'*/flows.yaml'")
    assert "a/our_rules.py would be one module to Python. Rename one" in findings()[-1]


def test_an_offline_check_needs_no_variable_or_certificate_of_any_team():
    service = "services: {N: {url: '${N_URL}', ca-file: ca.pem, timeout: '${N_WAIT}'}}\n"
    save({f"teams/{n}.yaml": service.replace("N", n) + flows(n) for n in "ab"})
    assert findings() == []


def test_a_flow_keeps_its_version_when_it_moves_or_gets_an_owner():
    flow = "consumers: {a: {topic: a, script: scripts/a.js}}"
    save({"metroline.yaml": HEAD + flow, "scripts/a.js": SCRIPT})
    before = built()["a"].version
    save({"teams/a.yaml": flow.replace("script: ", "owner: Sales, description: It, script: ../")})
    assert (built()["a"].version, built()["a"].settings.owner) == (before, "Sales")


def test_the_cases_of_each_team_run():
    case = (
        "- {name: N, steps: [{send: {topic: N, value: x}}], expect: {topics: {out: [{value: x}]}}}"
    )
    for team in "ab":
        flow = flows(team, steps="[{publish: {topic: out}}]")
        files = {f"{team}/flows.yaml": flow, f"{team}/tests/one.yaml": case.replace("N", team)}
        save(files, "'*/flows.yaml'")
    assert [(one.name, one.failure) for one in run_cases(None, None)] == [("a", []), ("b", [])]


def test_a_file_that_is_mounted_elsewhere_has_its_schemas_beside_it(monkeypatch):
    team = flows("a", steps="[{validate: {json-schema: order.json}}]")
    team += flows("b", steps="[{validate: {json-schema: ../far.json}}]").partition("\n")[2]
    main = f"{HEAD}include: ../teams/*.yaml"
    schemas = {"teams/order.json": "{}", "far.json": "{}"}
    save({"main/metroline.yaml": main, "teams/a.yaml": team} | schemas)
    monkeypatch.chdir("main")
    [problem] = findings()
    assert problem.startswith("../teams/a.yaml:3: consumers.b.") and "is outside" in problem
