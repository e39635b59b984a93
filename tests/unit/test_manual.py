"""Every example in the manual works, and every link and test that it names exists."""

import re
import shlex
import sys

import click
import jsonschema
import pytest
import trustme
from ruamel.yaml import YAML

from metroline.check.checking import check_project
from metroline.check.schema import cases_schema, config_schema
from metroline.cli import main
from metroline.local.new_project import create
from metroline.testing.runner import run_cases

from harness.manual import PAGES, ROOT, examples, save_files
from harness.reference import reference

HEAD = {"id": "id: manual\n", "brokers": "brokers: {main: {servers: '127.0.0.1:9092'}}\n"}
HEAD["bpms"] = "bpms: {url: 'http://127.0.0.1:8080/engine-rest'}\n"
#: scenarios/test_walk.py runs these.
WALKED = (
    "export",
    "echo",
    "mkdir",
    "cp",
    "sed",
    "openssl",
    "curl",
    "kafka-configs.sh",
    "kafka-acls.sh",
)


def read_yaml(text):
    return YAML(typ="safe").load(text)


def project_of(example, folder, monkeypatch):
    """What `init` leaves, with the page's files over it, and the certificate that pages mention."""
    create(folder)
    save_files(example.page, folder)
    for module in folder.glob("*.py"):  # Another test has imported it from its own folder.
        monkeypatch.delitem(sys.modules, module.stem, raising=False)
    trustme.CA().cert_pem.write_to_path(folder / "ca.pem")
    for name in re.findall(r"(?:\$\{file:|keytab: )(\w[\w./-]*)", example.text):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"a-long-secret-for-{name}")
    return folder / "metroline.yaml"


def assert_sound(file):
    findings, status = check_project(file, lambda _: {}, offline=True)
    faults = [one for one in findings if one.level != "ok" and not one.text.startswith("Absent ")]
    assert (status, faults) == (0, [])


def test_every_example_is_of_a_kind_that_is_checked_or_is_only_a_picture():
    kinds = {"yaml", "js", "python", "sh", "text", "mermaid"}
    assert {one.language for one in examples() if not one.file} <= kinds


@pytest.mark.parametrize("example", examples("yaml"), ids=str)
def test_yaml(example, tmp_path, monkeypatch):
    file, data = project_of(example, tmp_path, monkeypatch), read_yaml(example.text)
    if isinstance(data, list):
        jsonschema.validate(data, cases_schema())
        (tmp_path / "shown.yaml").write_text(example.text)
        outcomes = list(run_cases(file, tmp_path / "shown.yaml"))
        assert [outcome.failure for outcome in outcomes] == [[]] * len(data)
    else:
        file.write_text(example.text + "".join(HEAD[key] for key in HEAD if key not in data))
        jsonschema.validate(read_yaml(file.read_text()), config_schema())
        assert_sound(file)


# The Faust code is run by scenarios/test_faust.py.
@pytest.mark.parametrize(
    "example", [e for e in examples("js", "python") if e.file != "extras.py"], ids=str
)
def test_code_loads_as_a_step(example, tmp_path, monkeypatch):
    file, step = project_of(example, tmp_path, monkeypatch), "script: shown.js"
    (tmp_path / "shown.js").write_text(example.text)
    if example.language == "python":
        step = re.search(r"`(python: .*)`", example.text)[1]
    if example.page.name != "scripts.md":  # There, the page's own configuration loads each.
        file.write_text("".join(HEAD.values()) + f"consumers: {{c: {{topic: t, steps: [{step}]}}}}")
    assert_sound(file)


@pytest.mark.parametrize("example", examples("sh"), ids=str)
def test_commands_and_their_options_exist(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mended.json").touch()
    for line in example.text.splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if words[:1] == ["make"]:
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        elif "metroline" in words[:1]:
            command, words = main, words[1:]
            while isinstance(command, click.Group):
                command, words = command.commands[words[0]], words[1:]
            command.make_context("metroline", words).close()
        elif example.page.name == "platforms.md":
            assert words[0] in ("cd", "mkdir", "chmod", "openssl", "docker", "kubectl")
            for file in (words[at + 1] for at, word in enumerate(words) if word == "-f"):
                is_piped = file == "-" and "|" in words
                assert is_piped or (ROOT / file).exists() or (ROOT / "deploy" / file).exists()
        elif words[0] == "kill":
            assert words[1] == "-HUP"
        else:
            assert words[0] in ("cd", "rm", "cat", "python3", ".", "pip", "faust", *WALKED)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_named_tests_exist(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
    tests = "".join(file.read_text() for file in ROOT.glob("tests/*/test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []


def test_the_reference_is_what_the_code_says():
    assert (ROOT / "docs/reference.md").read_text() == reference(), "Run `make docs`."
