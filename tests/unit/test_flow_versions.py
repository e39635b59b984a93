"""A flow's version follows what it does, and nothing else."""

import pytest

from metroline.config.project import Project
from metroline.connectors.resources import Resources
from metroline.flow.build import build_flows
from metroline.http import Http

HEAD = "id: shop\nbrokers: {main: {servers: '127.0.0.1:9092'}}\n"
SCRIPT = "function callService(context) {\n}\n"


@pytest.fixture
def version(tmp_path_factory):
    def of(flow, head="", **files):
        folder = tmp_path_factory.mktemp("project")
        for name, text in files.items():
            (folder / f"{name}.js").write_bytes(text.encode())
        (folder / "metroline.yaml").write_text(f"{HEAD}{head}consumers:\n  orders: {flow}\n")
        project = Project.load(folder / "metroline.yaml")
        flows = build_flows(project, Resources.open(project.config, Http()))
        assert {folder / f"{name}.js" for name in files} < set(project.files)
        return flows["orders"].version

    return of


def test_layout_comments_and_the_order_of_keys_do_not_count(version):
    assert version("{topic: a, concurrency: 3, steps: [{log: hello}]}") == version(
        "\n    steps:  # One.\n      - log: 'hello'\n    concurrency: '3'\n    topic: \"a\""
    )


def test_each_change_of_meaning_counts(version):
    steps = ["{log: a}, {log: b}", "{log: b}, {log: a}", "{set: {token: '{{ key }}'}}"]
    steps += ["{set: {token: '{{ value }}'}}"]
    steps += [f"{{http: {{url: 'http://a', json: {{n: {n}}}}}}}" for n in ("1", "'1'", "null")]
    assert len({version(f"{{topic: a, steps: [{one}]}}") for one in steps}) == len(steps)


def test_a_script_counts_by_its_content(version):
    flow, library = "{topic: a, script: a.js}", "scripts: {libraries: b.js}\n"
    first = version(flow, a=SCRIPT)
    assert version("{topic: a, script: ./b.js}", b="\ufeff" + SCRIPT.replace("\n", "\r\n")) == first
    assert version(flow, a=SCRIPT + "var a;") != first
    assert version(flow, library, a=SCRIPT, b="1") != version(flow, library, a=SCRIPT, b="2")


@pytest.mark.parametrize(
    "options",
    [
        "url: 'http://a/${HOOK}'",
        "url: 'http://a/?token=SECRET&b=1'",
        "url: 'http://a', headers: {Authorization: Bearer SECRET}",
        "url: 'http://a', headers: {X-Id: '${SHOP_TOKEN:SECRET}'}",
        "url: 'http://a', headers: {X-Id: '${file:KEPT}'}",
    ],
)
def test_no_guess_of_a_secret_can_be_tested_against_it(version, options, monkeypatch, tmp_path):
    versions = set()
    for secret in ("hunter2", "swordfish"):
        monkeypatch.setenv("HOOK", secret)
        (tmp_path / secret).write_text(secret)
        filled = options.replace("SECRET", secret).replace("KEPT", str(tmp_path / secret))
        versions.add(version(f"{{topic: a, steps: [{{http: {{{filled}}}}}]}}"))
    assert len(versions) == 1
