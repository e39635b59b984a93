"""Bookmarks go from one lane to the next through a commit, and through the shelf if they must."""

import asyncio
import random

import pytest

from metroline.core.run_context import Bookmark
from metroline.kafka.group.bookmarks import Bookmarks
from metroline.kafka.group.commit_metadata import MOST_CHARACTERS, CommitMetadata, CompletedOffsets
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import Record, TopicPartition

TP = TopicPartition("t", 0)


class Shelf:
    def __init__(self, is_denied=False):
        self.places, self.is_denied = [], is_denied

    async def put(self, group, topic_partition, data):
        if self.is_denied:
            raise NotWritten("an ACL denies it")
        self.places.append(data)
        return str(len(self.places) - 1)

    async def get(self, group, topic_partition, place):
        return self.places[int(place)] if self.places else None


def record(offset, timestamp=7):
    return Record(None, None, (), offset, timestamp)


def marks(count, has_payload=False, start=0):
    offsets = range(start, start + count)
    return {at: Bookmark(random.Random(at).randbytes(100), 2, has_payload) for at in offsets}


def handed_over(given, shelf, meanwhile=lambda: None):
    """In a commit that has more finished records to name than it has room for."""

    async def hand_over():
        old = Bookmarks(TP, "", "g", shelf)
        for offset, bookmark in given.items():
            old.put(record(offset), bookmark)
        assert await old.save()
        unfinished = dict.fromkeys(sorted(random.Random(0).sample(range(10**6), 10**4)))
        ahead = CompletedOffsets.of(unfinished, 10**6)
        text = CommitMetadata("me", "id", ahead, bookmarks=old.text_from(0)).encode(0)
        note = CommitMetadata.decode(text)
        assert len(text) <= MOST_CHARACTERS and note.ahead.stop
        meanwhile()
        new = Bookmarks(TP, note.bookmarks, "g", shelf)
        assert new.text_from(0) == note.bookmarks  # Even if it closes before it has read them.
        await new.load()
        return new

    return asyncio.run(hand_over())


@pytest.mark.parametrize(
    ("count", "has_payload", "shelved"), [(5, False, 0), (1, True, 1), (200, False, 1)]
)
def test_only_a_few_with_no_payload_are_in_the_commit_itself(count, has_payload, shelved):
    given, shelf = marks(count, has_payload), Shelf()
    new = handed_over(given, shelf)
    assert {at: new.of(record(at)) for at in given} == given and len(shelf.places) == shelved
    assert new.of(record(0, timestamp=8)) is None
    assert new.text_from(count - 1) and not new.text_from(count)


def test_without_the_shelf_those_that_fit_are_kept_and_the_log_names_the_rest(caplog):
    shelf = Shelf(is_denied=True)
    new = handed_over(marks(3) | marks(2, True, start=3), shelf)
    assert [bool(new.of(record(at))) for at in range(5)] == [True] * 3 + [False] * 2
    assert "the place of 2 messages is not kept" in caplog.text and "an ACL" in caplog.text


def test_a_shelf_that_was_emptied_holds_up_no_partition(caplog):
    shelf = Shelf()
    assert handed_over(marks(1, True), shelf, shelf.places.clear).marks == {}
    assert "the places of stopped messages are gone" in caplog.text
