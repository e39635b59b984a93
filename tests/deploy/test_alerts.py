"""Each alert fires when it should and not before, by Prometheus's own judgement."""

import json
import subprocess

import pytest
from ruamel.yaml import YAML

from harness.manual import ROOT
from harness.programs import of_prometheus

pytestmark = pytest.mark.deploy

RULES = ROOT / "deploy/prometheus/alerts.yml"
SCALING = ROOT / "deploy/kubernetes/scaling.yaml"
JOB = "default/metroline"
#: A series with a value for each minute, which is well until the tenth; when it fires; its labels.
TROUBLES = {
    "NoWorkers": ("up{}", "1x9 0x300", 15, None),
    "WorkerDown": ("up{}", "1x9 0x300", 15, 'instance="a"'),
    "NotReady": ("metroline_ready{}", "1x9 0x300", 15, 'instance="a"'),
    "TriggerBlocked": ('metroline_blocked_seconds{flow="f"}', "0x9 0+60x300", 16, 'flow="f"'),
    "DeadLetters": ('metroline_open_dead_letters{flow="f"}', "0x9 1x300", 25, 'flow="f"'),
    "RunsInDoubt": ('metroline_runs{flow="f",state="in-doubt"}', "0x9 1x300", 11, 'flow="f"'),
    "MessagesDropped": (
        'metroline_messages_total{flow="f",outcome="failed"}',
        "7x9 8x300",
        10,
        'flow="f"',
    ),
    "DeletedUnread": ('metroline_deleted_unread_total{topic="t"}', "_x10 4x300", 10, 'topic="t"'),
    "TransactionOpen": ('metroline_lag_behind_transaction{flow="f"}', "0x9 5x300", 25, 'flow="f"'),
    "FallingBehind": ('metroline_lag{flow="f",stage="source"}', "9000x9 10001x300", 25, 'flow="f"'),
    "KeysHeld": ('metroline_held_keys{flow="f"}', "0x9 1x300", 70, 'flow="f"'),
    "ServiceDown": ('metroline_service_down{service="s"}', "0x9 1x300", 25, 'service="s"'),
    "MetroStuck": ('metroline_metro_stuck{line="l"}', "0x9 1x300", 15, 'line="l"'),
    "StillPaused": ('metroline_paused{flow="f"}', "0x9 1x300", 250, 'flow="f"'),
}


def of_worker(series, values, instance="a"):
    return {
        "series": series.replace("{", f'{{job="{JOB}",instance="{instance}",'),
        "values": values,
    }


def expect(expression, minute, value):
    samples = [] if value is None else [{"labels": "{}", "value": value}]
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}


def judge(folder, series, expectations):
    test = {"interval": "1m", "input_series": series, "promql_expr_test": expectations}
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    command = [of_prometheus("promtool"), "test", "rules", folder / "test.yml"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_every_alert_has_its_case_and_its_row_in_the_manual():
    [group] = YAML(typ="safe").load(RULES)["groups"]
    assert [rule["alert"] for rule in group["rules"]] == list(TROUBLES)
    page = (ROOT / "docs/platforms.md").read_text()
    assert [name for name in TROUBLES if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", TROUBLES)
def test_an_alert_fires_at_its_time(name, tmp_path):
    series, values, minute, labels = TROUBLES[name]
    labels = f'job="{JOB}",{labels}' if labels else ""
    firing = f'count(ALERTS{{alertname="{name}",alertstate="firing",{labels}}})'
    expectations = [expect(firing, minute - 1, None), expect(firing, minute, 1)]
    judge(tmp_path, [of_worker(series, values)], expectations)


def test_one_process_of_a_worker_that_does_not_answer_counts_as_down(tmp_path):
    series = [of_worker("up{}", "1x9"), of_worker('metroline_process_up{process="2"}', "0x9")]
    judge(tmp_path, series, [expect('count(ALERTS{alertname="WorkerDown"})', 5, 1)])


def test_scaling_counts_lag_once_and_only_where_workers_can_help(tmp_path):
    [trigger] = YAML(typ="safe").load(SCALING)["spec"]["triggers"]
    lags = {"busy": 100, "paused": 20, "blocked": 3}
    series = [
        of_worker(f'metroline_lag{{flow="{flow}",topic="t",stage="source"}}', f"{lag}x3", worker)
        for flow, lag in lags.items()
        for worker in "ab"
    ]
    series += [
        of_worker('metroline_lag{flow="busy",topic="t-retry-0",stage="retry"}', "4000x3"),
        of_worker('metroline_paused{flow="paused"}', "0 1 1 1"),
        of_worker('metroline_blocked_seconds{flow="blocked"}', "0 0 60 120"),
        of_worker('metroline_service_down{service="s"}', "0 0 0 1"),
    ]
    query = trigger["metadata"]["query"]
    judge(tmp_path, series, [expect(query, *at) for at in enumerate([123, 103, 100, None])])
