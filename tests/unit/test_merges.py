"""Merges that are partial, that make an array, or that wait for very many parts."""

import json

import pytest

from metroline.tables.metro import keys, results, rules, shortfalls
from metroline.tables.metro.lines import Tally
from metroline.tables.storage.transaction import Transaction

from harness.metro_table import MetroTable, merge, put


@pytest.fixture
def metro(tmp_path):
    return MetroTable(tmp_path / "db")


def shown(sent, *names):
    return [(topic, r.value, *map(dict(r.headers).get, names)) for topic, r in sent]


def test_a_partial_merge_takes_what_has_come_when_its_wait_ends_and_no_sooner(metro):
    stale = [(b"merge.complete", b"true")]
    asker = merge(wait=10, expect=3, partial=True)
    assert metro.at(0, put(b"1", headers=stale), put(b"gone", ttl=50, correlation="d"), asker) == []
    assert metro.at(9, put(b"2")) == []
    [(topic, result)] = metro.at(10)
    assert (topic, result.value) == ("to", b"[1,2,?]")
    assert result.headers[2:] == [("merge.count", b"3"), ("merge.complete", b"false")]
    assert metro.at(11, put(b"late"), asker) == [] and metro.tally() == Tally(2, 8)


def test_only_a_partial_merge_says_whether_it_is_complete(metro):
    commands = [put(b"1"), merge(), merge(partial=True, wait=5), put(b"2"), merge(partial=True)]
    assert shown(metro.at(0, *commands), "merge.complete") == [
        ("to", b"[1,?]", None),
        ("to", b"[2,?]", b"true"),
        ("to", b"[?]", b"false"),
    ]


def test_a_partial_merge_that_cannot_be_delivered_takes_nothing(metro):
    metro.topics.closed.add("to")
    metro.at(0, put(b"1"), merge(wait=5, expect=2, partial=True))
    assert shown(metro.at(5), "metro.reason") == [("failure", b"?", b"undeliverable")]
    assert metro.tally() == Tally(1, 1)


def test_an_array_has_each_part_as_it_was_written(metro):
    parts = [b"\xef\xbb\xbf90071992547409.93\r\n", None, b'{"id": 4611686018427387905}', b"1e999"]
    [(_, value)] = metro.values(0, *map(put, parts), merge(b"null", only_json=True))
    assert value == b'[90071992547409.93\r\n,{"id": 4611686018427387905},1e999,null]'


@pytest.mark.parametrize(
    "wrong",
    [
        b"",
        b"ok",
        b"1,2",
        b"1] [2",
        b'{"a":1',
        b"[1,]",
        b"01",
        b"NaN",
        b'"\xff"',
        b'"\n"',
        b'"\\x"',
        b"[" * 10**5,
    ],
    ids=lambda wrong: repr(wrong[:9]),
)
def test_an_array_refuses_a_part_that_is_not_json_and_says_which(metro, wrong):
    sent = metro.at(0, merge(b"0", wait=5, expect=2, only_json=True), put(b"1"), put(wrong))
    assert shown(sent, "metro.reason", "metro.part") == [("failure", b"0", b"not-json", b"2")]
    assert metro.tally().parked == 2


def test_that_refusal_outlasts_a_closed_failure_topic_under_a_reason_that_the_release_knows(metro):
    metro.topics.closed.add("failure")
    assert metro.at(0, put(b"x"), merge(b"0", only_json=True)) == []
    [(key, _)] = metro.store.under(keys.WAITING)
    assert results.REASONS[key[keys.STUCK_AT] - 1] == "undeliverable"
    metro.topics.closed.clear()
    assert shown(metro.at(1), "metro.reason", "metro.part") == [
        ("failure", b"0", b"not-json", b"1")
    ]


@pytest.fixture
def reads(monkeypatch):
    """The kind of each entry that the rules read from a queue."""
    read, scan = [], Transaction.queue
    monkeypatch.setattr(
        Transaction, "queue", lambda *of: (read.append(item[0][:1]) or item for item in scan(*of))
    )
    return read


def test_a_merge_that_waits_is_not_read_again_for_each_part_or_transaction(metro, reads):
    metro.at(0, merge(b"0", wait=999, expect=300))
    sent = [metro.values(now, put(b"%d" % now)) for now in range(300)]
    assert sent[:-1] == [[]] * 299 and json.loads(sent[-1][0][1]) == [*range(300), 0]
    assert reads.count(keys.WAITING) <= 3 and reads.count(keys.PARKED) <= 2 * 300 + 1


def test_a_merge_that_waits_learns_at_once_that_it_has_become_too_large(metro, monkeypatch):
    monkeypatch.setattr(rules, "MOST_MERGED_BYTES", 4500)
    metro.at(0, merge(wait=99, expect=50))
    sent = [shown(metro.at(now, put(bytes(1000))), "metro.reason") for now in range(5)]
    assert sent == [[]] * 4 + [[("failure", b"?", b"too-large")]]


def test_a_later_merge_that_needs_fewer_parts_is_served_in_time(metro):
    metro.at(0, merge(b"many", wait=99, expect=50), put(b"1"))
    assert metro.at(1, merge(b"few", wait=99, expect=2)) == []
    assert metro.values(2, put(b"2")) == [("to", b"[1,2,few]")]


def test_only_so_many_shortfalls_are_remembered(monkeypatch):
    monkeypatch.setattr(shortfalls, "MOST_SLOTS", 5)
    hints = {"of a sweep": b""}
    for slot in range(20):
        shortfalls.Shortfalls(hints).note(bytes([slot]), 9, 9, 0)
    assert len(hints) == 5 and "of a sweep" in hints
