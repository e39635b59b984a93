"""Metro's rules, on RocksDB and with no broker."""

import random
import re
from collections import Counter

import pytest

from metroline.config.metro import Line
from metroline.kafka.records import Record
from metroline.tables.metro import drains, keys, rules
from metroline.tables.metro.commands import operation_id
from metroline.tables.metro.departures import KEEP_MS
from metroline.tables.metro.lines import Tally
from metroline.tables.storage import transaction
from metroline.tables.storage.checkpoint import NewerFormat

from harness.metro_model import Model
from harness.metro_table import WINDOW, MetroTable, exit, get, merge, put


@pytest.fixture
def metro(tmp_path):
    return MetroTable(tmp_path / "db")


@pytest.mark.parametrize("seed", range(20))
def test_the_rules_agree_with_a_simple_model(metro, monkeypatch, seed):
    chance, model, sent, now, serial = random.Random(seed), Model(metro.topics), [], 0, 0
    if seed % 2:  # So that every chunked path is taken.
        monkeypatch.setattr(transaction, "MOST_RECORDS", 8)
        monkeypatch.setattr(drains, "CHUNK", 2)
        monkeypatch.setattr(rules, "MOST_AT_ONCE", 1)
    if seed % 3:  # Queues are listed at once, and some have too many keys for that.
        monkeypatch.setattr(transaction, "LISTING_AFTER_SEEKS", (1, 3))
        monkeypatch.setattr(transaction, "KEYS_PER_SEEK", 4)
    for _ in range(100):
        now += chance.randrange(10)
        batch = []
        for _ in range(chance.randrange(15)):
            value, wait = b"%d" % (serial := serial + 1), chance.choice([0, 5, 30])
            place = {"line": chance.choice(["a", "ab"]), "correlation": chance.choice("xyz")}
            choices = {
                put(value, chance.choice([0, 0, 7, 40]), **place).encode: 12,
                put(value, line=place["line"], correlation=None).encode: 1,
                get(value, wait, chance.random() < 0.3, **place).encode: 5,
                merge(
                    value, wait, chance.randint(1, 6), partial=chance.random() < 0.4, **place
                ).encode: 2,
                exit(place["line"], chance.choice([None, "x"])).encode: 0.3,
            }
            command = chance.choices(list(choices), list(choices.values()))[0].__self__
            batch += [command] * chance.choice([1, 1, 1, 2])
        model.advance(now)
        for command in batch:
            model.apply(now, command)
        sent += metro.values(now, *batch)
        assert Counter(sent) == Counter((one.topic, one.value) for one in model.sent)
        assert metro.tally() == Tally(*model.tally("a"))
    metro.at(now, exit("a"), exit("ab"))
    metro.at(now + max(WINDOW, KEEP_MS) + 1)
    assert metro.everything() == []


def test_a_result_has_its_own_headers_and_the_askers_that_it_lacks(metro):
    own = [(b"a", None), (b"a", b""), (b"\xc3\x28", b"\xff"), (b"metro.reason", b"old")]
    [(_, result)] = metro.at(
        0, put(None, key=b"\xff", headers=own), get(headers=[(b"a", b"x"), (b"b", b"y")])
    )
    assert (result.key, result.value) == (b"\xff", None)
    assert result.headers == [
        *[("a", None), ("a", b""), ("\udcc3(", b"\xff"), ("b", b"y")],
        *[("metro.line", b"a"), ("metro.correlation", b"c")],
    ]


def test_a_merge_strips_declarations_skips_nulls_and_counts_its_parts(metro):
    parts = [put(b'\xef\xbb\xbf<?xml version="1.0"?>\n<a/>', headers=[(b"p", b"1")]), put(None)]
    asker = merge(b"<b><?xml-x ?></b>", frame=(b"<r>", b"|", b"</r>"), strip=True, key=b"k")
    [(_, result)] = metro.at(0, *parts, asker)
    assert (result.key, result.value) == (b"k", b"<r><a/>|<b><?xml-x ?></b></r>")
    assert (dict(result.headers)["merge.count"], dict(result.headers)["p"]) == (b"3", b"1")


def test_waiting_gets_are_served_oldest_first(metro):
    metro.at(0, *(get(wait=10, headers=[(b"n", b"%d" % n)]) for n in range(3)))
    results = metro.at(9, put(b"x"), put(b"y"))
    assert [(r.value, dict(r.headers)["n"]) for _, r in results] == [(b"x", b"0"), (b"y", b"1")]


def test_a_repeat_counts_again_only_after_the_window(metro):
    command = put(b"x")
    for now, parked in [(0, 1), (WINDOW, 1), (WINDOW + 1, 1), (WINDOW + 2, 2)]:
        metro.at(now, *[command] * (now != WINDOW + 1))
        assert metro.tally().parked == parked


def test_while_the_timers_are_held_a_get_counts_by_when_it_was_sent(tmp_path):
    metro = MetroTable(tmp_path, timers_from=200)
    metro.at(0, put(b"x", ttl=50), put(b"y", ttl=50))
    assert metro.values(100, get(sent_at=49), get(sent_at=50)) == [("to", b"x"), ("failure", b"?")]
    assert metro.values(200) == [("expired", b"y")]


def test_an_exit_by_the_clock_takes_what_was_parked_before_it(tmp_path):
    metro = MetroTable(tmp_path, {"a": Line.model_validate({"exit": {"to": "out", "every": 100}})})
    assert metro.values(50, put(b"x"), put(b"y", correlation=None)) == metro.values(99) == []
    assert metro.values(100, put(b"z")) == [("out", b"x"), ("out", b"y")]


def test_what_no_topic_takes_is_kept_until_one_does(metro):
    metro.topics.closed |= {"to", "failure", "expired", "exit"}
    assert metro.at(0, put(b"x"), put(b"y", ttl=5), get(), exit()) == metro.at(10) == []
    assert metro.tally() == Tally(2, 2, 1, 2) and len(metro.problems) == 4
    metro.topics.closed.clear()
    reasons = {r.value: dict(r.headers).get("metro.reason") for _, r in metro.at(11)}
    assert reasons == {b"x": None, b"y": b"expired", b"?": b"undeliverable"}
    assert metro.tally() == Tally()


def test_a_merge_past_its_limit_takes_nothing(metro):
    [(topic, asker)] = metro.at(0, *(put(bytes(1 << 20)) for _ in range(17)), merge())
    assert (topic, dict(asker.headers)["metro.reason"]) == ("failure", b"too-large")
    assert metro.tally().parked == 17


def test_an_unreadable_command_is_kept_and_a_newer_one_holds_the_partition(metro):
    nonsense = [None, b"{}", put(b"x").encode()[:-3]]
    metro.run(0, [Record(None, value) for value in nonsense])
    assert [value for _, value in metro.everything()] == [b"", *nonsense[1:]]
    with pytest.raises(NewerFormat):
        metro.run(0, [Record(None, b"\xc1ML\x03...")])


def test_format_1_never_changes(metro):
    operation = operation_id("t/0/1/2", "flow", "put-metro a")
    metro.at(5, put(b"v", ttl=9, key=b"k", headers=[(b"h", None)], op=operation, sent_at=3))
    logged = {key.hex(): value.hex() for key, value in metro.everything() if key[:1].islower()}
    assert logged == {
        "6361": "c14d4c019401020000",
        "6f0000000003ed0000000000000002": "8046af0052d5c0a893c005ce",
        "701784479e2c5352fe8127e0b36d24cb27000000000000000100000000000500000000000e0061": (
            "c14d4c019b01c40c8046af0052d5c0a893c005cecd03e8a161a163c4016bc401769192c40168c003"
            "09a765787069726564"
        ),
    }


def test_a_merge_that_waits_for_many_reads_them_once_in_a_transaction(metro, monkeypatch):
    scans, scan = [], transaction.Transaction.queue
    monkeypatch.setattr(
        transaction.Transaction, "queue", lambda s, q, *a: scans.append(q[:1]) or scan(s, q, *a)
    )
    [(_, result)] = metro.at(0, merge(wait=9, expect=500), *(put(b"x") for _ in range(500)))
    assert result.value.count(b"x") == 500 and scans.count(keys.PARKED) == 1


def test_a_reopened_disk_keeps_its_filter_and_the_shared_cache(tmp_path):
    def settings():
        MetroTable(tmp_path).store.close()
        log = (tmp_path / "LOG").read_text()
        return re.findall(r" (?:block_cache|filter_policy): (\w+)", log)

    new, reopened = settings(), settings()
    assert new == reopened and "bloomfilter" in new


def test_a_merge_sent_in_time_is_not_misled_by_one_that_came_too_late(tmp_path):
    metro = MetroTable(tmp_path, timers_from=200)
    metro.at(0, put(b"x", ttl=50))
    results = metro.values(100, merge(b"late", sent_at=50), merge(sent_at=49))
    assert results == [("failure", b"late"), ("to", b"[x,?]")]
