"""From a key's records and the commits to where each message is."""

import asyncio

import pytest

from metroline.kafka.group.commit_metadata import CommitMetadata, CompletedOffsets, Position
from metroline.kafka.records import TopicPartition
from metroline.kafka.retry_headers import Origin, Retry
from metroline.operations.find.holding import Holding
from metroline.operations.find.reading import Hit
from metroline.operations.find.timeline import MessagePath, Timeline
from metroline.operations.find.wanted import Wanted

ROUTE = MessagePath("flow", "g", "t", {"t-retry-0": "g", "t-retry-1": "g"}, "t-dlt")
SOURCE = TopicPartition("t", 0)


def first(offset=5):
    return Hit(
        SOURCE, offset, 1000, b"k", Retry(Origin(*SOURCE, offset, 1000), *[None] * 3), "", None
    )


def failed(topic, attempt, group="g", key=b"k", replays=0):
    retry = Retry(Origin(*SOURCE, 5, 1000, 0, replays), attempt, 9000, group)
    return Hit(TopicPartition(topic, 0), 0, 1000 * attempt, key, retry, "", "503")


def states(hits, done, holding=None):
    by_topic = {
        hit.topic_partition.topic: [h for h in hits if h.topic_partition == hit.topic_partition]
        for hit in hits
    }
    commits = done if isinstance(done, dict) else {TopicPartition(t, 0): Position(9) for t in done}
    items, unknown = Timeline(ROUTE, by_topic, {"g": commits}).items([], holding or Holding())
    assert not unknown
    return [item.state for item in items]


@pytest.mark.parametrize(
    ("later", "done", "wanted"),
    [
        ([], [], ["not-read-yet"]),
        ([], ["t"], ["handled"]),
        ([failed("t-retry-0", 2)], [], ["waiting"]),
        ([failed("t-retry-0", 2)], ["t"], ["waiting"]),
        ([failed("t-retry-0", 2)], ["t", "t-retry-0"], ["handled"]),
        ([failed("t-retry-0", 2), failed("t-retry-1", 3)], ["t", "t-retry-0"], ["waiting"]),
        ([failed("t-retry-0", 2), failed("t-dlt", 3)], ["t", "t-retry-0"], ["dead-letter"]),
        ([failed("t-dlt", 2, key=None)], ["t"], ["dead-letter"]),
        ([failed("t-dlt", 2, group="theirs")], ["t"], ["handled"]),
        (
            [failed("t-dlt", 2), failed("t-retry-0", 2, replays=1)],
            ["t"],
            ["dead-letter", "waiting"],
        ),
    ],
)
def test_a_message_is_where_it_went_last(later, done, wanted):
    assert states([first(), *later], done) == wanted


def test_the_commits_note_says_what_is_finished_beyond_its_offset():
    note = CommitMetadata(ahead=CompletedOffsets.of({3: b"other", 5: b"k"}, 7))
    found = states([first(4), first(5), first(6), first(7)], {SOURCE: Position(3, None, note)})
    assert found == ["handled", "not-read-yet", "handled", "not-read-yet"]


def test_behind_a_head_all_is_held_even_if_its_queue_was_too_long_to_list():
    holding = Holding(heads=[(0, b"k", 5)])
    assert states([first(4), first(6)], ["t"], holding) == ["handled", "held"]


def test_without_the_groups_offsets_nothing_is_claimed():
    assert Timeline(ROUTE, {"t": [first()]}, {}).items([], Holding()) == ([], 1)


@pytest.mark.parametrize(
    ("typed", "key", "is_it"),
    [
        (" order-7\xa0\n", b"order-7", True),
        ("order-7  ", b"order-7  ", True),
        ("order-7", "\ufefforder-7".encode(), True),
        ("a\\xc3", b"a\xc3", True),
        ("order-7", b"order-77", False),
        ("order-7", None, False),
    ],
)
def test_a_key_is_found_as_it_is_shown_or_pasted(typed, key, is_it):
    assert asyncio.run(Wanted(typed).is_key(key)) is is_it


def test_records_that_have_replaced_truncated_ones_are_not_handled():
    at = Position(3, 1, CommitMetadata(ahead=CompletedOffsets.of({3: None}, 7, ((3, 1),))))
    hits = [first(offset)._replace(epoch=epoch) for offset, epoch in ((1, 1), (2, 2), (5, 2))]
    assert states(hits, {SOURCE: at}) == ["handled", "not-read-yet", "not-read-yet"]
