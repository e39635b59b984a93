"""Which settings of a topic lose what it holds."""

import pytest

from metroline.config.project import Project
from metroline.testing.runner import run_cases
from metroline.worker import topology_of

from harness.project import HEAD

DAY = 86_400_000
FILE = """
id: a
brokers: {main: {servers: "127.0.0.1:1"}}
metro: {lines: {parked: {ttl: 1d, expired: late}}}
consumers:
  one: {topic: t, steps: [{log: x}], retry: {initial-interval: 10d, max-interval: 20d}}
  two: {topic: t, group: other, steps: [{log: x}], retry: {keep-order: true}}
schedules:
  monthly: {cron: "0 6 1 * *", steps: [{log: x}]}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    (file := tmp_path_factory.mktemp("retention") / "metroline.yaml").write_text(FILE)
    loaded = Project.load(file)
    return topology_of(loaded).inventories["main"].topics, loaded.config.brokers["main"]


@pytest.mark.parametrize(
    ("topic", "setting", "too_little", "enough"),
    [
        ("t-retry-0", "retention.ms", 13 * DAY - 1, 13 * DAY),
        ("t-retry-1", "retention.ms", 23 * DAY - 1, -1),
        ("t-retry-1", "retention.bytes", 1 << 40, -1),
        ("t-dlt", "retention.ms", DAY, 7 * DAY),
        ("a-replays", "retention.ms", DAY, 7 * DAY),
        ("a-metro-commands", "retention.bytes", 1 << 30, -1),
        ("a-metro-changelog", "delete.retention.ms", 60_000, DAY),
        ("t-held", "delete.retention.ms", 0, DAY),
        ("a-schedule-monthly", "retention.ms", 31 * DAY, 35 * DAY),
    ],
)
def test_each_topic_must_outlast_what_it_holds(project, topic, setting, too_little, enough):
    spec, broker = project[0][topic], project[1]
    assert list(spec.faults_of_retention({setting: str(too_little)}, broker)) == [setting]
    assert not spec.faults_of_retention({setting: str(enough)}, broker)
    assert not spec.faults_of_retention(spec.settings_on(broker), broker)


def test_a_source_that_is_kept_for_ever_has_its_retries_kept_so(project):
    spec, broker = project[0]["t-retry-0"], project[1]
    for policy, wanted in (("delete", -1), ("compact", 40 * DAY)):
        source = {"retention.ms": "-1", "cleanup.policy": policy}
        assert spec.settings_on(broker, source)["retention.ms"] == str(wanted)


def test_what_expires_from_metro_is_kept_for_a_month(project):
    assert project[0]["late"].settings_on(project[1])["retention.ms"] == str(30 * DAY)


def test_the_control_topic_is_asked_for_before_the_first_pause(project):
    assert project[0]["a-control"].settings_on(project[1])["cleanup.policy"] == "compact"


@pytest.mark.parametrize(
    ("retry", "failures"),
    [
        ("{max-attempts: 2, initial-interval: 10d, max-interval: 10d}", 1),
        ("{max-attempts: 9, initial-interval: 12h, max-interval: 12h}", 8),
        ("{max-attempts: unlimited, initial-interval: 12h, max-interval: 12h}", 8),
    ],
)
def test_a_put_is_remembered_for_as_long_as_its_flow_can_retry(tmp_path, retry, failures):
    config = f"""
metro: {{lines: {{a: {{}}}}}}
services: {{crm: {{url: "http://127.0.0.1:1"}}}}
consumers:
  flow:
    topic: t
    retry: {retry}
    steps: [put-metro: {{line: a, correlation: c}}, http: {{service: crm, path: /}}]
"""
    cases = f"""
- name: it is parked once
  stubs: {{services: {{crm: {[*[409] * failures, 204]}}}}}
  steps: [send: {{topic: t, value: x}}, advance: 11d]
  expect: {{parked: {{a: [value: x]}}, dead-letters: [], calls: {[{}] * (failures + 1)}}}
"""
    (tmp_path / "metroline.yaml").write_text(HEAD + config)
    (tmp_path / "cases.yaml").write_text(cases)
    [outcome] = run_cases(tmp_path / "metroline.yaml", tmp_path / "cases.yaml")
    assert not outcome.failure
