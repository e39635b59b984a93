"""What operators search for, read and release, with no broker."""

import asyncio
import json
from typing import Annotated, Literal

import msgspec
import pytest

from metroline.kafka.group.commit_metadata import CommitMetadata, CompletedOffsets
from metroline.tables.browse import Window
from metroline.tables.matching import as_sought, holds
from metroline.tables.metro import exits, view
from metroline.tables.storage.checkpoint import CHECKPOINT, Checkpoint
from metroline.web.wording import explain

from harness.metro_table import MetroTable, exit, get, put


@pytest.mark.parametrize(
    ("data", "typed", "is_found"),
    [
        ("ŻÓŁĆ", "żółć", True),
        ("żółć", " ŻÓŁĆ\n", True),
        (json.dumps("Żółć 🙂"), "żółć 🙂", True),
        ("z\u0307o\u0301", "ŻÓ", True),
        ("żółć", "\\u017C", True),
        ('"a\\/b"', "a/b", True),
        ("\\ud83d and no more", "żółć", False),
        ("zolc", "żółć", False),
        ("anything", "  ", False),
    ],
)
def test_a_search_ignores_how_a_text_is_written(data, typed, is_found):
    assert holds(data.encode(), as_sought(typed)) is is_found


class Body(msgspec.Struct, forbid_unknown_fields=True):
    to: Annotated[str, msgspec.Meta(max_length=3, pattern="^a")]
    rate: Annotated[float, msgspec.Meta(ge=1)] | None = None
    state: Literal["open"] = "open"
    ids: Annotated[list[str], msgspec.Meta(max_length=1)] = []


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "to: It is needed."),
        ({"to": "aaaa"}, "to: It must have at most 3 characters."),
        ({"to": "b"}, "to: It is not an id that a list has given."),
        ({"too": "a"}, "too: There is no such field."),
        ({"rate": 0}, "rate: It must be at least 1."),
        ({"rate": "x"}, "rate: It must be a number."),
        ({"state": "shut"}, "state: It cannot be 'shut'. /api/openapi.json lists the choices."),
        ({"ids": ["a", "b"]}, "ids: It must have at most 1 item."),
        ({"ids": [1]}, "ids[0]: It must be text."),
        ([], "It must be an object."),
    ],
)
def test_a_mistake_is_put_into_our_own_words(given, said):
    with pytest.raises(msgspec.ValidationError) as raised:
        msgspec.convert(given, Body)
    assert explain(str(raised.value)) == said


@pytest.mark.parametrize("ahead", [CompletedOffsets(), CompletedOffsets(9, (5, 6))])
def test_a_commit_says_since_when_its_record_is_stuck(ahead):
    note = CommitMetadata("owner", "topic", ahead, 1_700_000_000_000)
    assert CommitMetadata.decode(note.encode(5)) == note


@pytest.fixture
def table(tmp_path):
    return MetroTable(tmp_path / "db")


def as_counted(table, order):
    table.store.write({CHECKPOINT: Checkpoint(last_number=table.last_number).encode()})
    count, order.before, _ = asyncio.run(exits.survey({0: table.store}, 0, order, None))
    return count, order


@pytest.mark.parametrize("correlation", [None, "c"])
def test_an_exit_takes_only_what_was_counted(table, correlation):
    table.at(0, put(b"1"), put(b"2"))
    count, order = as_counted(table, exit(correlation=correlation))
    table.at(1, put(b"later"))
    assert asyncio.run(exits.survey({0: table.store}, 0, order, order.before)).parked == count == 2
    assert table.values(2, order) == [("exit", b"1"), ("exit", b"2")]
    assert table.values(3, get()) == [("to", b"later")]


def test_a_counted_exit_that_is_refused_does_not_go_on_later(table):
    table.at(0, put(b"1"))
    table.topics.closed.add("exit")
    assert table.values(1, as_counted(table, exit())[1]) == []
    table.topics.closed.clear()
    assert table.values(2) == [] and table.tally().parked == 1


def test_one_message_leaves_by_itself_and_hides_no_other_from_a_get(table):
    table.at(0, put(b"1"), put(b"2"), put(b"3"))
    listing = view.entries({0: table.store}, [0], Window({}, 9), view.Choice("a"), {})
    second = bytes.fromhex(asyncio.run(listing).rows[1].item.id)
    orders = [msgspec.structs.replace(exit(line, "none"), only=second) for line in "baa"]
    assert table.values(1, orders[0]) == []
    assert sorted(table.values(1, *orders[1:], get())) == [("exit", b"2"), ("to", b"1")]
    assert table.tally().parked == 1
