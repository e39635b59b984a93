"""A program or a configuration that was written against the last release keeps working."""

import json
import os
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import eventually, public_names
from harness.manual import PAGES, ROOT
from harness.metro import Metro
from harness.public_names import CLASSES, MESSAGE_FIELDS, REPLACE_ARGUMENTS
from harness.release import LAST_RELEASE, released_bin
from harness.schemas import breaks
from harness.worker import BIN, metroline

pytestmark = pytest.mark.xdist_group("names")
JSON = "application/json"
#: The defaults that this release changes on purpose. The changelog must name each.
INTENDED_BREAKS = ["bpms.outage"]
SMALLEST = {
    "id": "a",
    "brokers": {"main": {"servers": "127.0.0.1:1"}},
    "bpms": {"url": "http://127.0.0.1:1"},
    "consumers": {"c": {"topic": "c", "steps": [{"log": "x"}]}},
    "triggers": {"t": {"topic": "t", "steps": [{"log": "x"}]}},
}
PRINT_SETTINGS = """import json, pathlib, sys
from metroline.config.model import Config
config = Config.model_validate(json.loads(sys.argv[1]), context={"folder": pathlib.Path()})
print(config.model_dump_json(by_alias=True, warnings=False))"""


def block(properties):
    return {"properties": properties}


def test_commands_flags_and_python_names_stay(app):
    def names(tools):
        command = [tools / "python", "-P", public_names.__file__]
        environment = os.environ | {"METROLINE_CONFIG": str(app.file())}
        found = json.loads(subprocess.check_output(command, env=environment, cwd=app.folder))
        return block(found["commands"] | found["python"])

    old, new = names(released_bin(LAST_RELEASE)), names(BIN)
    assert {"metroline dlt replay", "Message.replace"} < old["properties"].keys()
    assert breaks(old, new) == []


def test_each_python_name_that_is_compared_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert {*CLASSES, *MESSAGE_FIELDS, *REPLACE_ARGUMENTS} - {*re.findall(r"\w+", manual)} == set()


def test_the_keys_of_configurations_and_cases_stay_and_the_released_example_passes(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    metroline("init", old, released=LAST_RELEASE, check=True)
    metroline("init", new, check=True)
    schemas = [
        file.relative_to(old) for file in old.rglob("*.json") if "$schema" in file.read_text()
    ]
    assert len(schemas) == 2
    for name in schemas:
        assert breaks(*(json.loads((root / name).read_text()) for root in (old, new))) == []
    assert metroline("test", cwd=old).stdout.endswith(" 0 failed\n")


def test_defaults_stay_unless_the_changelog_names_the_break(tmp_path):
    """A schema does not say whether a block, such as `outage`, is there by default."""

    def settings(tools):
        command = [tools / "python", "-P", "-c", PRINT_SETTINGS, json.dumps(SMALLEST)]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    def changed(old, new, path=""):
        if isinstance(old, dict) and isinstance(new, dict):
            return [one for key in old for one in changed(old[key], new[key], f"{path}.{key}")]
        return [] if old == new else [path[1:]]

    assert changed(settings(released_bin(LAST_RELEASE)), settings(BIN)) == INTENDED_BREAKS
    newest = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split("\n## ")[1]
    assert [name for name in INTENDED_BREAKS if f"`{name}`" not in newest] == []


@pytest.fixture(scope="module")
def workers(shared_app, kafka):
    """A released one and one of today, which share a deployment with every kind of flow."""
    Metro(shared_app)
    shared_app.config["triggers"] = {"strict": {"topic": kafka.topic(), "steps": [{"log": "x"}]}}
    both = [shared_app.start(released=one, ready=False) for one in (LAST_RELEASE, None)]
    for worker in both:
        worker.await_ready()
    return both


def routes(description):
    """The schemas of what they take, and of what they give."""
    asked, answered = {}, {}
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            name, given = f"{method.upper()} {path}", operation.get("parameters", ())
            asked[name] = block({one["name"]: one["schema"] for one in given})
            if body := operation.get("requestBody"):
                asked[f"{name} body"] = body["content"][JSON]["schema"]
            for status, reply in operation["responses"].items():
                for kind, content in reply.get("content", {}).items():
                    answered[f"{name} {status} {kind}"] = content["schema"]
    return block(asked), block(answered)


def test_routes_and_their_fields_stay(workers):
    roots = [worker.get("/api/openapi.json").json() for worker in workers]
    (old_asked, old_answered), (asked, answered) = map(routes, roots)
    assert "POST /api/dead-letters/replay body" in old_asked["properties"]
    assert breaks(old_asked, asked, *roots) == []
    assert breaks(old_answered, answered, *roots, is_reply=True) == []
    for path in ("/healthz", "/readyz"):
        old, new = (worker.get(path).json().keys() for worker in workers)
        assert old <= new


def test_metrics_keep_their_names_and_labels(workers):
    def series(worker):
        families = text_string_to_metric_families(worker.get("/metrics").text)
        return {(s.name, f.type, *sorted(s.labels)) for f in families for s in f.samples}

    old, new = workers
    released = eventually(lambda: "metroline_lag{" in old.get("/metrics").text and series(old))
    eventually(lambda: "metroline_lag{" in new.get("/metrics").text)
    assert released - series(new) == set()


@pytest.mark.parametrize(
    ("old", "new", "is_reply", "said"),
    [
        (block({"a": {}}), block({"b": {}}), False, ["a: it is gone"]),
        (block({}), {"required": ["b"]}, False, ["b: it is now required"]),
        (block({"a": {}}), block({"a": {}, "b": {}}), True, []),
        ({"required": ["b"]}, {}, True, ["b: it is now optional"]),
        ({"enum": [1, 2]}, {"enum": [2, 3]}, False, [": 1 is gone"]),
        ({"maximum": 9}, {"maximum": 8}, False, [": its maximum was 9"]),
        ({"default": 1}, {"default": 2}, False, [": its default was 1"]),
        ({"type": "string"}, {"type": ["string", "null"]}, False, []),
        ({"type": "string"}, {"type": ["string", "null"]}, True, [": its type has changed"]),
    ],
)
def test_the_comparison_sees_a_break(old, new, is_reply, said):
    assert breaks(old, new, is_reply=is_reply) == said
