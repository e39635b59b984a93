"""A flow's status and its notices follow from its figures, and the CLI prints them."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from metroline.cli.status import show_notice
from metroline.operations.flows.notices import assess, deployment_notices
from metroline.operations.flows.state import (
    Blocked,
    FlowState,
    Held,
    LastError,
    PausedBy,
    Rates,
    Stuck,
)
from metroline.operations.services import ServiceState, worst_of_each
from metroline.tables.browse import Bytes
from metroline.tables.dead_letters.view import Error

NOW = datetime(2026, 3, 1, 14, tzinfo=UTC)
RECENT, OLD = (LastError("E", "answers 503", NOW - timedelta(hours=n)) for n in (1, 25))
BLOCKED = Blocked(2, 7, "t:2:7", NOW, Bytes.of(b"k"), Bytes.of(b"\x1b[2J"), Error("E", "no"), 3)


def flow(name="f", **figures):
    quiet = dict.fromkeys(FlowState.__struct_fields__) | {
        "name": name,
        "state": "running",
        "rates": Rates(0, 0),
        "held": Held(0, 0),
        "blocked": [],
        "stuck": [],
        "runs": {},
    }
    assess(state := FlowState(**quiet | figures), NOW)
    return state


@pytest.mark.parametrize(
    ("figures", "status", "notices"),
    [
        ({}, "running", []),
        ({"stalled_since": NOW}, "stuck", ["error: f has finished nothing"]),
        (
            {"stuck": [Stuck(0, 1, "t:0:1", NOW)], "stalled_since": NOW},
            "stuck",
            ["error: f has been stuck on one record"],
        ),
        (
            {"state": "blocked", "blocked": [BLOCKED], "stalled_since": NOW, "rates": Rates(0, 1)},
            "blocked",
            ["error: f has been blocked"],
        ),
        ({"rates": Rates(5, 1)}, "failing", ["error: f is failing"]),
        ({"rates": Rates(997, 3)}, "running", []),
        (
            {
                "kind": "trigger",
                "rates": Rates(0.1, 1),
                "last_error": LastError("E", "", NOW, True),
            },
            "running",
            [],
        ),
        (
            {"dropped": 1, "last_error": RECENT},
            "failing",
            ["error: f has failed on 1 record, which is not delivered again"],
        ),
        (
            {"dropped": 2, "last_error": OLD},
            "running",
            ["info: f has failed on 2 records, which are not delivered again"],
        ),
        (
            {"waiting_retries": 1200, "held": Held(1, 2), "rates": Rates(0, 1)},
            "retrying",
            ["warning: f has 1,200 retries waiting, and 1 key held, with 2 messages"],
        ),
        ({"next_attempt": NOW}, "retrying", ["warning: f has retries waiting"]),
        ({"runs": None}, "running", ["info: f may have runs that are not known now"]),
        ({"runs": {"waiting": 9, "cancelled": 1}}, "running", []),
        (
            {"runs": {"in-doubt": 1, "failed": 2}},
            "in-doubt",
            ["error: f has 1 run in doubt", "warning: f has 2 failed runs"],
        ),
        ({"held": None}, "running", ["info: f may hold keys that are not known now"]),
        (
            {"state": "paused", "paused": PausedBy("olga", NOW, None), "reason": "It is paused."},
            "paused",
            ["warning: f is paused"],
        ),
    ],
)
def test_the_status_and_the_notices_agree(figures, status, notices):
    state = flow(**figures)
    assert state.status == status
    assert [f"{one.level}: {one.text}" for one in state.notices] == notices


def test_the_worst_come_first_and_a_shared_reason_is_said_once():
    flows = [flow(name, state="waiting", reason="No topic.") for name in "ab"]
    flows += [flow("c", state="waiting", reason="crm is down."), flow("d", blocked=[BLOCKED])]
    notices = deployment_notices(flows, ["No topic."], ["main"], {"http://w2": "it took too long"})
    assert [(one.kind, one.flow) for one in notices] == [
        ("unanswered", None),
        ("unanswered", None),
        ("blocked", "d"),
        ("problem", None),
        ("waiting", "c"),
    ]
    assert "http://w2" in notices[1].text and "it took too long" in notices[1].text


def test_the_cli_prints_a_block_with_the_command_that_ends_it(capsys):
    [notice] = flow("pay out", blocked=[BLOCKED]).notices
    show_notice(msgspec.to_builtins(notice))
    assert capsys.readouterr().out.splitlines() == [
        "pay out has been blocked since 2026-03-01T14:00:00 UTC",
        "  Error: no",
        "  Message: t:2:7",
        "  Key: k",
        "  Value: \\x1b[2J",
        "  To set it aside: metroline flow skip 'pay out' --partition 2 --offset 7",
    ]


def test_a_service_has_the_worst_state_and_the_latest_answer_of_any_worker():
    def seen(state, last_answer):
        return ServiceState("crm", state, NOW, None, "", [], last_answer)

    [crm] = worst_of_each([seen("up", NOW), seen("failing", OLD.at), seen("unknown", None)])
    assert (crm.state, crm.last_answer) == ("failing", NOW)
