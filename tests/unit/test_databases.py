"""The rules of databases that need no server."""

import json
import subprocess
import sys

import pytest

from metroline.check.checking import check_project
from metroline.config.problems import ConfigError

from harness.project import HEAD, load

SQLITE = "sqlite:///plant.db"


def config(url=SQLITE, step="statement: SELECT 1", name="plant"):
    flow = f"consumers: {{c: {{topic: t, steps: [sql: {{database: {name}, {step}}}]}}}}"
    return f"databases: {{plant: {{url: '{url}'}}}}\n{flow}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (config(step="statement: 'SELECT {{ key }}'"), "statement: cannot be a template"),
        (config(step="statement: 'SELECT :a'"), "has :a, but params does not"),
        (config(step="statement: SELECT 1, params: {a: 1}"), "the statement has no :a"),
        (config(step="statement: 'SELECT :a::int', params: {a: 1}"), r"Write CAST\(:a AS"),
        (config(step="statement: \"SELECT ':a'\", params: {a: 1}"), "stands in quotes"),
        (config(step="statement: 'DELETE FROM a; DELETE FROM b'"), "more than one statement"),
        (config(step="statement: 'SELECT :a', params: {a: '{{ x'}"), "params.a: the template"),
        (config(name="plnt"), 'Did you mean "plant"'),
        (config("sqlite://"), "only in memory"),
        (config("sqlite://plant.db"), "three slashes"),
        (config("jdbc:postgresql://u:hush@h/d"), "Leave out jdbc"),
        (config("postgresql://u:hush@hush@h/d"), "second @"),
        (config("postgresql://h:5432/d?password=hush@hush"), "%40"),
        (config("postgresql://u:hush/d"), "cannot be read"),
        (config("postgersql://u:hush@h/d"), "knows no postgersql"),
        (config("postgresql+asyncpg://u:hush@h/d"), "is for asyncio"),
        (config("mssql+pymssql://u:hush@h/d"), "needs pymssql"),
        (config() + "services: {plant: {url: 'http://127.0.0.1'}}", "also the name of a service"),
    ],
)
def test_mistakes(tmp_path, text, said):
    with pytest.raises(ConfigError, match=said) as refusal:
        load(tmp_path, text)
    assert "hush" not in str(refusal.value)


def test_colons_and_semicolons_that_mean_something_else(tmp_path):
    statement = r"SELECT '12:30;', ' \:x', a::int, :a -- it's; fine" + "\n;"
    step = {"sql": {"database": "plant", "statement": statement, "params": {"a": 1}}}
    text = (
        config().partition("\n")[0]
        + f"\nconsumers: {{c: {{topic: t, steps: [{json.dumps(step)}]}}}}"
    )
    assert load(tmp_path, text)[1]["c"].services[0].name == "plant"


def test_no_password_is_in_what_is_shown(tmp_path):
    settings = load(tmp_path, config("postgres://u:hu%2Fsh@h:1/d?sslpassword=psst"))[0].databases
    assert settings["plant"].address == "postgresql://h:1/d" and "sh@" not in repr(settings)
    assert {"hu/sh", "psst"} <= set(settings["plant"].secrets)


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        (SQLITE, "sqlalchemy", "sql"),
        ("mysql+pymysql://127.0.0.1/d", "pymysql", "mariadb"),
        ("postgresql://127.0.0.1/d", "psycopg", "postgresql"),
    ],
)
def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch, url, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "metroline.connectors.sql.drivers", raising=False)
    (tmp_path / "metroline.yaml").write_text(HEAD + config(url))
    [finding], status = check_project(tmp_path / "metroline.yaml", lambda _: {}, offline=True)
    assert status == 2 and f"Run `pip install 'metroline[{extra}]'`" in finding.text


def test_the_extras_are_imported_only_when_used():
    code = "import sys, metroline.worker, metroline.testing.runner, metroline.check.checking; "
    code += "sys.exit('sqlalchemy' in sys.modules or 'psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
