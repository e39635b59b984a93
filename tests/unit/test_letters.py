"""The dead letters' rules, with no broker."""

import asyncio
import os
import random
from copy import copy
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec import json, msgpack, structs

from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.operations.jobs import Jobs
from metroline.operations.paging import Paged
from metroline.tables import browse
from metroline.tables.dead_letters import counts as letter_counts
from metroline.tables.dead_letters import resolution, view
from metroline.tables.dead_letters.causes import cause_of
from metroline.tables.dead_letters.commands import (
    Add,
    Event,
    LetterContent,
    Location,
    Resolve,
    Source,
)
from metroline.tables.dead_letters.letters import KEEP_RESOLVED_MS
from metroline.tables.dead_letters.resolution import summary_of
from metroline.tables.format import moment
from metroline.tables.jobs import view as jobs
from metroline.tables.matching import as_sought

from harness.letters import Table, owners

OWNERS = owners(c=("t", "g"))


def add(offset, at=1, value=b"v"):
    origin, location = Origin("t", 0, offset, 5), Location("main", "t-dlt", 0, offset)
    content = LetterContent(None, value, [])
    return Add("c", origin, "g", 3, Event(at, "failed"), "E", "m", "", location, content)


def resolve(letters, action="replayed", interval=0):
    ids = [letter.id for letter in letters]
    return Resolve(moment(0) + os.urandom(8), 0, action, "ann", "", ids, interval)


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path / "db", OWNERS)


def test_a_rate_holds_even_after_a_pause_and_a_discard_cancels(table):
    letters = [add(n, at=n) for n in range(100)]
    assert table.at(1000, *letters, resolve(letters, interval=100_000), resolve(letters)) == 1
    assert (table.at(1099), table.at(1500)) == (0, 5)
    assert table.at(60_000) == 11
    table.at(60_000, resolve(letters[:-1], "discarded"))
    assert (table.at(70_000), table.at(80_000)) == (1, 0)


@pytest.mark.parametrize(("groups", "flow"), [("gg", "c"), ("ghg", None)])
def test_a_replays_job_names_the_flow_if_its_letters_have_one(tmp_path, groups, flow):
    table = Table(tmp_path / "db", owners(c=("t", "g"), d=("t", "h")))
    letters = [structs.replace(add(n), group=group) for n, group in enumerate(groups)]
    table.at(0, *letters, resolve(letters, interval=10**9))
    assert [job.flow for job in asyncio.run(jobs.under_way({0: table.store}, [0]))] == [flow]


def test_a_letter_that_is_replayed_while_its_job_is_listed_counts_once(table):
    letters, answers, ticks = [add(n) for n in range(9)], {}, count(1000, 1000)
    table.at(0, *letters, resolve(letters, interval=1_000_000))

    async def gather(_table, question, asked):
        assert table.at(next(ticks)) == 1
        return [await answers[question.name]([0], asked)], []

    def answer_for(_table, question, answer):
        answers[question.name] = answer

    agent = SimpleNamespace(table=SimpleNamespace(stores={0: table.store}))
    listing = Jobs(agent, None, SimpleNamespace(gather=gather, answer_for=answer_for))
    [job] = asyncio.run(listing.list_jobs(None, Paged())).items
    assert (job.done, job.left) == (3, 6)


def test_a_resolved_letter_leaves_nothing_after_30_days_and_an_open_one_stays(table):
    resolved, kept = add(0), add(1)
    table.at(0, resolved, kept, resolve([resolved]), resolved)
    table.at(KEEP_RESOLVED_MS)
    assert summary_of(table.store, resolved.id).state == "replayed"
    table.at(KEEP_RESOLVED_MS + 1)
    assert [key[:1] for key, _ in table.store.items(b"", b"\xff")] == [b"b", b"c", b"i", b"l"]
    assert summary_of(table.store, kept.id).state == "open"


@pytest.mark.parametrize("seed", range(5))
def test_pages_of_several_workers_hold_each_letter_once_and_in_order(tmp_path, monkeypatch, seed):
    chance, tables = random.Random(seed), {n: Table(tmp_path / str(n), OWNERS) for n in range(3)}
    monkeypatch.setattr(browse, "PAGE_BYTES", 600)
    letters = [add(n, chance.randrange(30), bytes(chance.randrange(300))) for n in range(80)]
    for letter in letters:
        tables[chance.choice([0, 0, 0, 1, 2])].at(0, letter)
    stores, seen, after = {n: table.store for n, table in tables.items()}, [], {}
    while after is not None:
        window = browse.Window(after, chance.randint(1, 9))
        parts = [
            asyncio.run(view.letters(stores, own, OWNERS, window, view.Search()))
            for own in ([0], [1, 2])
        ]
        items, after = browse.join(parts, window)
        seen += [item.id for item in items]
    assert seen == [one.id.hex() for one in sorted(letters, key=lambda x: (-x.event.at, x.id))]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("a.js:4: no instance 7c1e-0059", "a.js:4: no instance ff-1", True),
        ("unexpected token: 'x'", "unexpected token: 'Ann'", True),
        ("a.js:4: failed", "a.js:5: failed", False),
        ("http://h:1 answers 503", "http://h:1 answers 400", False),
    ],
)
def test_a_cause_ignores_what_differs_between_messages(one, other, same):
    assert (cause_of("E", one) == cause_of("E", other)) is same


CLUSTERS = {name: {"servers": f"127.0.0.1:{port}"} for name, port in (("x", 1), ("y", 2), ("z", 1))}


@pytest.mark.parametrize(
    ("source", "flow"),
    [
        (Source("x", "t", "g", "b"), "a"),
        (Source("y", "t", "g", "a"), "b"),
        (Source("Z", "t", "g", "old"), "a"),
        (Source("renamed", "t", "g", "b"), "b"),
        (Source("renamed", "t", "g", "old"), ""),
        (Source("x", "t", None, "old"), "a"),
        (Source("x", "t-retry-7", "g", "old"), "a"),
        (Source("x", "t-dlt", None, "old", is_unmarked=True), "a"),
        (Source("x", "t.DLT", None, "old", is_unmarked=True), "a"),
        (Source("x", "t-dlt", "g", "old"), "janitor"),
        (Source("x", "other", "g", "a"), ""),
    ],
)
def test_cluster_topic_and_group_say_whose_a_letter_is(source, flow):
    flows = owners(CLUSTERS, a=("t", "g", "x"), b=("t", "g", "y"), janitor=("t-dlt", "g", "x"))
    assert flows.of(source).flow == flow


def test_a_triggers_failed_replay_from_the_release_has_the_group_of_the_letter_before(table):
    skipped, again = add(0), add(0, at=2)
    skipped.event.action, again.group = "skipped", None
    skipped.location = again.location = Location("main", "t", 0, 0)
    again.origin = again.origin._replace(replays=1)
    table.at(0, skipped, again)
    swapped = owners(c=("t", "h"), d=("t", "g"))
    assert view.whole_letter(table.store, swapped, again.id).consumer == "d"


def test_a_record_that_is_skipped_a_second_time_is_open_again(table):
    first, second = add(0, at=1), add(0, at=3)
    first.event.action = second.event.action = "skipped"
    table.at(5, first, resolve([first], "discarded"), first)
    assert summary_of(table.store, first.id).state == "discarded"
    table.at(6, second)
    assert summary_of(table.store, first.id).state == "open"


def test_counts_follow_writes_during_the_first_count_and_then_read_nothing(table, monkeypatch):
    letters, stores = [add(n, at=n) for n in range(600)], {0: table.store}
    table.at(0, *letters)

    async def count_while_writing():
        counting = asyncio.create_task(letter_counts.open_counts(stores, [0]))
        await asyncio.sleep(0)
        assert not counting.done()
        table.at(1000, resolve(letters[::2], "discarded"), add(600, at=0), add(601, at=999))
        return await counting

    assert asyncio.run(count_while_writing()).total() == 302
    table.at(1000, add(602))
    for method in ("get", "items"):
        monkeypatch.delattr(type(table.store), method)
    assert asyncio.run(letter_counts.open_counts(stores, [0])).total() == 303


def test_a_huge_letter_that_the_release_stored_is_read_once_and_shown_cut(table, monkeypatch):
    huge, sizes, get = add(0, value=bytes(9 << 20)), [], table.store.get
    table.at(0, huge)
    monkeypatch.setattr(table.store, "get", lambda k: sizes.append(len(get(k) or b"")) or get(k))
    window = browse.Window({}, 9)
    page = asyncio.run(view.letters({0: table.store}, [0], OWNERS, window, view.Search(text=b"\0")))
    for shown in (page.rows[0].item, view.whole_letter(table.store, OWNERS, huge.id)):
        assert shown.too_large and shown.cut and len(json.encode(shown)) < 250_000
    assert table.at(0, resolve([huge])) == 0
    assert sum(size > 1 << 20 for size in sizes) == 1
    table.at(0, resolve([huge], "discarded"))
    table.at(KEEP_RESOLVED_MS + 1)
    assert list(table.store.items(b"", b"\xff")) == []


@pytest.mark.parametrize(
    "content",
    [
        ("€".encode() * 9000, None, []),
        (b"", b"x" + "€".encode() * 9000, []),
        (None, b"", [(b"n" * 9000, None), (b"n", "€".encode() * 9000)]),
        (None, None, [(b"", b"")] * 9000),
    ],
)
def test_any_part_of_a_message_is_cut_and_text_stays_text(content):
    key, value, headers, is_cut = browse.cut(*content, 4096)
    shown = json.encode([*map(browse.Bytes.of, (key, value)), browse.Header.list_of(headers)])
    assert is_cut and len(shown) < 8000 and b"base64" not in shown


def test_a_mended_letter_keeps_both_values_and_links_to_its_failed_replay(table):
    first, again = add(0), add(0, at=3, value=b"new")
    again.origin = again.origin._replace(replays=1)
    order = resolve([first])
    order.edit, order.edited, order.note = LetterContent(None, b"new", []), ["value"], "Żółw"
    table.at(2, first, order, again)
    shown = view.whole_letter(table.store, OWNERS, first.id)
    assert (shown.value.text, shown.mended.value.text) == ("v", "new")
    assert (shown.resolved.by, shown.failed_again) == ("ann", again.id.hex())
    for text in ("żółW", shown.message_id):
        search = view.Search("replayed", text=as_sought(text))
        assert asyncio.run(view.select({0: table.store}, 0, OWNERS, search)) == [first.id]
    renamed = copy(again)
    renamed.consumer = "d"
    assert renamed.id in resolution.successors(table.store, owners(d=("t", "g")), first.id)
    table.at(4, resolve([again], "discarded"))
    table.at(2 * KEEP_RESOLVED_MS)
    assert list(table.store.items(b"", b"\xff")) == []


def test_only_a_discarded_letter_is_reopened_and_then_it_stays(table):
    letters = discarded, replayed = add(0), add(1)
    table.at(0, *letters, resolve([discarded], "discarded"), resolve([replayed]))
    table.at(1, resolve(letters, "reopened"))
    table.at(2 * KEEP_RESOLVED_MS)
    assert summary_of(table.store, discarded.id).state == "open"
    assert summary_of(table.store, replayed.id) is None


def test_format_1_never_changes(table):
    today = add(0).encode()
    released = today[:4] + msgpack.encode(msgpack.decode(today[4:])[:11])  # Fields may be added.
    table.run(0, [Record(None, released)])
    assert {key.hex(): value.hex() for key, value in table.store.items(b"", b"\xff")} == {
        "62fffffffffffe071e542601b1bc4e14e7739200000000": (
            "c14d4c019b01a16396a1740000050000a167039501a66661696c6564a0a090a145a16da094a46d61"
            "696ea5742d646c74000093c0c4017690"
        ),
        "63ab7b1a73168e30c1": ("c14d4c0195a163a145a16d0101"),
        "69071e542601b1bc4e14e7739200000000": ("6c6ffffffffffffe071e542601b1bc4e14e7739200000000"),
        "6c6ffffffffffffe071e542601b1bc4e14e7739200000000": (
            "c14d4c0199c410071e542601b1bc4e14e7739200000000a163a46f70656e01a145a16dc408ab7b1a"
            "73168e30c1919501a66661696c6564a0a090c400"
        ),
    }
