"""Exits, and gets with `all`, that take several transactions while their topic refuses."""

import pytest

from metroline.config.metro import Line
from metroline.tables.metro import keys
from metroline.tables.metro.drains import CHUNK, MOST_DRAINS, MOST_STOPPED
from metroline.tables.metro.rules import MOST_AT_ONCE
from metroline.tables.storage.transaction import MOST_BYTES

from harness.metro_table import MetroTable, exit, get, put

MANY = [b"%d" % n for n in range(MOST_AT_ONCE + 2 * CHUNK)]
BY_THE_CLOCK = {"a": Line.model_validate({"exit": {"to": "out", "every": 100}})}


@pytest.fixture
def metro(tmp_path):
    return MetroTable(tmp_path, BY_THE_CLOCK)


@pytest.mark.parametrize(
    ("now", "commands"),
    [(0, [exit(to="out")]), (0, [get(all=True, to="out")]), (100, [])],
    ids=["exit", "get", "clock"],
)
def test_what_a_topic_stops_rests_and_goes_on_with_the_topic(metro, now, commands):
    metro.at(0, *map(put, MANY))
    first = metro.step(now, *commands) or metro.step(now)
    metro.topics.closed.add("out")
    assert metro.at(now) == [] and metro.is_at_rest(now) and 0 < len(first) < len(MANY)
    [problem] = metro.problems
    assert "line a to out" in problem
    metro.topics.closed.clear()
    assert first + [value for _, value in metro.values(now)] == MANY


def test_a_stopped_exit_holds_up_no_get_no_other_exit_and_no_clock(metro):
    metro.topics.closed.add("typo")
    metro.at(0, put(b"x"), put(b"y"), exit(to="typo"))
    assert metro.values(1, get(), exit()) == [("to", b"x"), ("exit", b"y")]
    metro.at(2, put(b"z"), exit(to="typo"))
    assert metro.values(100) == [("out", b"z")]
    assert metro.at(101) == list(metro.store.under(keys.DRAIN)) == []


def test_too_many_stopped_exits_hold_up_no_command_and_the_oldest_are_given_up(metro):
    topics = [f"t{n}" for n in range(MOST_STOPPED + MOST_DRAINS)]
    metro.topics.closed |= set(topics)
    metro.at(0, put(b"x"), *(exit(to=topic) for topic in topics))
    assert len(list(metro.store.under(keys.DRAIN))) == MOST_STOPPED
    assert any("to t0 has stopped" in text and "given up" in text for text in metro.problems)
    metro.topics.closed.clear()
    assert metro.values(1) == [(topics[-MOST_STOPPED], b"x")]


def test_a_second_exit_takes_what_the_first_had_to_pass_over(metro):
    metro.topics.narrow.add("exit")
    metro.at(0, put(b"!"), *map(put, MANY))
    metro.step(0, exit())
    metro.step(0)
    metro.topics.narrow.clear()
    assert metro.values(0, exit())[-1] == ("exit", b"!")


def test_a_long_get_leaves_what_has_expired(metro):
    metro.timers_from = 99
    metro.at(0, *map(put, MANY), put(b"old", ttl=5))
    assert metro.values(5, get(all=True)) == [("to", value) for value in MANY]
    assert metro.values(99) == [("expired", b"old")]


def test_a_long_get_that_can_take_nothing_fails(metro):
    metro.topics.narrow.add("to")
    assert metro.values(0, *(put(b"!") for _ in MANY), get(all=True)) == [("failure", b"?")]


def test_keys_and_headers_count_towards_the_size_of_a_transaction(metro):
    half = bytes(MOST_BYTES // 16)
    metro.at(0, *(put(None, key=half, headers=[(b"h", half)]) for _ in range(10)))
    metro.step(0, exit())
    assert len(metro.step(0)) == 4
