"""Which flows a reload replaces, and what it refuses."""

import sys

import pytest

from metroline.config.project import AS_WRITTEN, Project
from metroline.connectors.resources import Resources
from metroline.core.errors import UsageError
from metroline.flow.build import build_flows
from metroline.http import Http
from metroline.reload.plan import Planner

FILES = {
    "metroline.yaml": """
id: shop
brokers: {main: {servers: "127.0.0.1:9092"}}
script: {events: {main: {retry: {max-attempts: 3}}}}
services:
  crm: {url: "http://127.0.0.1:1/crm"}
  erp: {url: "http://127.0.0.1:1/erp"}
scripts: {libraries: [words.js]}
metro: {lines: {quotes: {ttl: 1h, expired: late}}}
consumers:
  call: {topic: a, owner: sales, steps: [{http: {service: crm, path: /x}}]}
  script: {topic: b, script: call.js}
triggers:
  park: {topic: c, steps: [{put-metro: {line: quotes, correlation: "{{ key }}"}}]}
  own: {topic: d, steps: [{python: "reloaded_step:run"}]}
schedules:
  tick: {every: 1h, steps: [{log: tick}]}
""",
    "call.js": "function callService() { api.service('erp').request({path: '/one'}) }",
    "words.js": "const word = 'old'",
    "reloaded_step.py": "def run(message): pass",
}


@pytest.fixture
def plan_after(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    project = Project.load(tmp_path / "metroline.yaml").with_options(7000, tmp_path / "other")
    resources = Resources.open(project.config, Http())
    flows = build_flows(project, resources)
    planner = Planner(project, resources, AS_WRITTEN, lambda _: None, lambda _: None)

    def plan_after(old, new):
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        return planner.plan(flows)

    plan_after.flows = flows
    yield plan_after
    del sys.modules["reloaded_step"]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("owner: sales", "owner: billing", set()),
        ("ttl: 1h", "ttl: 60m", set()),
        ("path: /x", "path: /y", {"call"}),
        ("1/crm", "2/crm", {"call"}),
        ("1/erp", "2/erp", {"script"}),
        ("/one", "/two", {"script"}),
        ("'old'", "'new'", {"script"}),
        ("ttl: 1h", "ttl: 2h", {"park"}),
        ("every: 1h", "every: 2h", {"tick"}),
        ("max-attempts: 3", "max-attempts: 4", {"call", "script", "tick"}),
    ],
)
def test_only_the_flows_that_use_what_has_changed_are_replaced(plan_after, old, new, changed):
    plan = plan_after(old, new)
    assert (set(plan.flows), plan.removed) == (changed, [])
    assert plan.project.config.web.port == 7000


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("9092", "9093", "Only a restart can change brokers.main.servers"),
        ("id: shop", "id: shop\ntables: {partitions: 3}", "can change tables.partitions"),
        ("topic: a,", "topic: a, limits: {record: 200MB},", "beyond the max-batch of main"),
        ("pass", "return", "can change the Python module reloaded_step.py"),
        ("service: crm", "service: cmr", "metroline.yaml:11"),
        ("callService()", "(", "call.js:1"),
        ("'old'", "", "words.js:1"),
    ],
)
def test_a_mistake_or_what_needs_a_restart_is_named(plan_after, old, new, why):
    with pytest.raises(UsageError, match=why):
        plan_after(old, new)


@pytest.mark.parametrize(("old", "new"), [("/one", "/two"), ("'old'", "'new'")])
def test_a_changed_script_or_library_is_a_new_version(plan_after, old, new):
    version = plan_after.flows["script"].version
    assert plan_after(old, new).flows["script"].version != version
    assert plan_after.flows["script"].version == version
