"""What is committed of a partition, and what its next owner runs again."""

import random

import pytest

from metroline.kafka.group.commit_metadata import (
    LEAST_CHARACTERS,
    MOST_CHARACTERS,
    CommitMetadata,
    CompletedOffsets,
    Position,
)
from metroline.kafka.group.offsets import Offsets
from metroline.kafka.records import Record


def records(offsets, key=lambda offset: None):
    return [Record(key(offset), b"", (), offset) for offset in offsets]


def handed_over(offsets, most=MOST_CHARACTERS):
    offset, epoch, ahead = offsets.position()
    text = CommitMetadata("owner", "topic", ahead).encode(offset, most)
    assert len(text) <= most
    return Offsets(Position.decode(offset, epoch, text))


@pytest.mark.parametrize("seed", range(50))
def test_no_commit_passes_unfinished_work_whatever_the_gaps_and_the_order(seed):
    dice = random.Random(seed)
    unfinished, position = set(), dice.randrange(1000)
    offsets = Offsets(Position(position))
    for _ in range(500):
        if unfinished and dice.random() < 0.7:
            offset = dice.choice(sorted(unfinished))
            unfinished.remove(offset)
            offsets.finish(offset)
        elif dice.random() < 0.2:  # A marker, or an aborted batch.
            position += dice.randint(1, 5)
            offsets.pass_up_to(position)
        else:
            chunk = sorted(dice.sample(range(position, position + 10), dice.randint(1, 4)))
            unfinished.update(chunk)
            offsets.begin(records(chunk))
            position = chunk[-1] + 1
        assert offsets.safe == min(unfinished, default=position)


@pytest.mark.parametrize("most", [MOST_CHARACTERS, 80], ids=["all fits", "cut short"])
@pytest.mark.parametrize("seed", range(40))
def test_owner_after_owner_skips_only_what_is_finished(seed, most):
    dice = random.Random(seed)
    log = records(range(400), lambda _: dice.choice([None, b"slow", b"%d" % dice.randrange(30)]))
    offsets, finished, repeats = Offsets(Position(0)), set(), 0
    for is_last in [False] * 6 + [True]:
        end = len(log) if is_last else dice.randrange(len(log))
        given = offsets.begin(read) if (read := log[offsets.safe : end]) else []
        repeats += sum(record.offset in finished for record in given)
        stuck = set() if is_last else {b"slow"}
        for record in given:  # A key's records finish in order.
            if record.key in stuck or (not is_last and dice.random() < 0.1):
                stuck |= {record.key} - {None}
            else:
                offsets.finish(record.offset)
                finished.add(record.offset)
        offsets = handed_over(offsets, most)
    assert finished == set(range(len(log)))
    assert repeats == 0 or most < MOST_CHARACTERS


def test_a_slow_key_takes_little_room_in_the_note_however_many_records_it_has():
    log = records(range(100_000), lambda offset: b"slow" if hash((offset, 1)) % 3 else b"quick")
    offsets = Offsets(Position(0))
    for record in offsets.begin(log):
        if record.key == b"quick":
            offsets.finish(record.offset)
    again = handed_over(offsets, most=100)
    assert again.begin(log[again.safe :]) == [record for record in log if record.key == b"slow"]


def test_the_epoch_is_that_of_the_record_before_the_commit():
    offsets = Offsets(Position(0))
    for epoch, chunk in ((3, [0, 1]), (5, [2, 3])):
        offsets.note_epoch(chunk[0], epoch)
        offsets.begin(records(chunk))
    seen = []
    for offset in range(4):
        offsets.finish(offset)
        seen.append(offsets.position()[1])
    assert seen == [3, 3, 5, 5]


@pytest.mark.parametrize("text", [None, "", "theirs", "a b c d", "metroline1 a b ~not-packed"])
def test_what_another_client_wrote_beside_its_offset_says_nothing(text):
    assert CommitMetadata.decode(text).ahead == CompletedOffsets()


def begun(offsets, log):
    """`log` has an epoch for each offset. Returns the offsets that are to run."""
    found = []
    for offset, epoch in log:
        offsets.note_epoch(offset, epoch)
        found += [record.offset for record in offsets.begin(records([offset]))]
    return found


@pytest.mark.parametrize("seed", range(60))
def test_however_a_log_is_truncated_and_refilled_each_of_its_records_runs_once(seed):
    dice = random.Random(seed)
    log, finished, offsets = [0] * 20, set(), Offsets(Position(0))
    for epoch in range(1, 9):
        is_last = epoch == 8
        end = len(log) if is_last else dice.randrange(len(log))
        for offset in begun(offsets, list(enumerate(log))[offsets.safe : end]):
            assert (offset, log[offset]) not in finished
            if is_last or dice.random() < 0.7:
                offsets.finish(offset)
                finished.add((offset, log[offset]))
        offsets = handed_over(offsets)
        if not is_last:
            log[dice.randint(offsets.safe, len(log)) :] = [epoch] * dice.randint(1, 12)
    assert finished >= set(enumerate(log))


#: As release 0.2.0 wrote it: the offset 5 is unfinished, and 6 to 8 are finished.
OLD_NOTE = "metroline1 owner topic c$}NeIf<3A0RRSm0kr"


@pytest.mark.parametrize(("epoch", "kept"), [(3, 3), (None, 0)])
def test_a_note_of_0_2_0_holds_for_the_epoch_of_its_commit(epoch, kept):
    offsets = Offsets(Position.decode(5, epoch, OLD_NOTE))
    assert begun(offsets, [(5, kept), (6, kept), (7, kept + 1), (8, kept + 1)]) == [5, 7, 8]


def test_a_record_that_has_replaced_a_finished_one_is_not_finished():
    at = Position(5, 3, CommitMetadata(ahead=CompletedOffsets.of({5: None}, 9, ((5, 3), (8, 4)))))
    asked = [(4, 2), (4, 3), (4, 5), (5, 3), (7, 3), (7, 4), (8, 4), (8, 3), (9, 4)]
    assert [one for one in asked if at.has_finished(one[0], None, one[1])] == [
        (4, 2),
        (4, 3),
        (7, 3),
        (8, 4),
    ]


@pytest.mark.parametrize(
    ("topic_id", "home", "epoch", "counts"),
    [
        ("id", "here", 1, "whole"),
        ("id", "", None, "whole"),
        ("", "", 1, "whole"),
        ("deleted", "here", None, "not at all"),
        ("deleted", "", 1, "not at all"),
        ("mirrored", "there", None, "its offset"),
        ("mirrored", "there", 1, "its offset"),
        ("mirrored", "", None, "its offset"),
        ("", "there", None, "its offset"),
    ],
)
def test_what_a_commit_means_on_another_topic(topic_id, home, epoch, counts):
    at = Position(5, epoch, CommitMetadata("owner", topic_id, CompletedOffsets(9, (5, 6)), 1, home))
    assert at.on("id", "here") == {"whole": at, "its offset": Position(5)}.get(counts)


def test_a_note_keeps_all_that_fits_and_always_its_owner_and_topic():
    note = CommitMetadata(
        "0" * 8, "1" * 8, CompletedOffsets(9, (5, 6), {}, ((5, 3),)), 10**12, "2" * 8, 10**12 + 1
    )
    assert CommitMetadata.decode(note.encode(5)) == note
    assert CommitMetadata.decode(note.encode(5, 70)) == note._replace(ahead=CompletedOffsets())
    assert len(least := note.encode(5, LEAST_CHARACTERS)) <= LEAST_CHARACTERS
    assert CommitMetadata.decode(least) == CommitMetadata(note.owner, note.topic_id)
