"""A run's dead letter follows its run, in whichever order their commands arrive."""

import os

import pytest

from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.tables.dead_letters import keys
from metroline.tables.dead_letters.commands import Add, Event, Location, Resolve, Settle
from metroline.tables.dead_letters.letters import KEEP_RESOLVED_MS
from metroline.tables.dead_letters.resolution import summary_of
from metroline.tables.format import moment
from metroline.tables.runs.commands import read_command

from harness.letters import Table, owners


def letter(run=b"r" * 16, at=10, offset=0):
    origin, location = Origin("t", 0, 7, 5, replays=1), Location("main", "t-dlt", 0, offset)
    return Add("c", origin, "g", 3, Event(at, "failed"), "E", "m", "", location, None, run=run)


def resolve(add, action):
    return Resolve(moment(0) + os.urandom(8), 0, action, "ann", "", [add.id])


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path / "db", owners(c=("t", "g")))


@pytest.mark.parametrize("ending", ["replayed", "discarded"])
@pytest.mark.parametrize("order", ["LS", "SL", "SLD", "LSD", "LRS", "LXS"])
def test_a_letter_ends_as_its_run_has_decided(table, order, ending):
    add = letter()
    commands = {
        "L": add,
        "D": letter(at=11, offset=1),  # Its worker crashed, and wrote it again.
        "S": Settle(add.id, Event(20, ending, "bob")),
        "R": resolve(add, "replayed"),
        "X": resolve(add, "discarded"),
    }
    for name in order:
        table.at(20, commands[name])
    assert summary_of(table.store, add.id).state == ending
    assert table.at(30, resolve(add, "reopened"), resolve(add, "replayed")) == 0


def test_each_run_of_one_record_has_a_letter_that_leads_to_it(table):
    letters = [letter(b"a" * 16), letter(b"b" * 16, offset=1)]
    table.at(10, *letters)
    sent = table.run(20, [Record(None, resolve(one, "replayed").encode()) for one in letters])
    resumes = [(topic, read_command(record.value)) for topic, record in sent]
    assert [(topic, one.run, one.replays) for topic, one in resumes] == [
        ("runs", one.run, 2) for one in letters
    ]


def test_nothing_stays_of_a_letter_that_never_came(table):
    table.at(20, Settle(letter().id, Event(20, "replayed")))
    assert list(table.store.under(keys.SETTLED))
    table.at(21 + KEEP_RESOLVED_MS)
    assert list(table.store.items(b"a", b"z")) == []
