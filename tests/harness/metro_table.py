"""One partition of Metro with no broker, and commands for it."""

import os

from metroline.kafka.records import Record
from metroline.tables.metro import keys
from metroline.tables.metro.commands import Exit, Get, Merge, Put
from metroline.tables.metro.lines import Tally, read_tally
from metroline.tables.metro.rules import MetroRules
from metroline.tables.storage.offline import OfflineTask
from metroline.tables.storage.refusals import WriteRefusal

WINDOW = 1000


def carried(value, correlation="c", line="a", key=None, headers=(), op=None, sent_at=2**60):
    return (op or os.urandom(12), WINDOW, line, correlation, key, value, [*headers], sent_at)


def put(value, ttl=0, **fields):
    return Put(*carried(value, **fields), ttl, "expired")


def get(value=b"?", wait=0, all=False, to="to", **fields):
    return Get(*carried(value, **fields), to, "failure", wait, all)


def merge(
    value=b"?",
    wait=0,
    expect=1,
    frame=(b"[", b",", b"]"),
    strip=False,
    partial=False,
    only_json=False,
    **fields,
):
    options = (expect, *frame, strip, partial, only_json)
    return Merge(*carried(value, **fields), "to", "failure", wait, *options)


def exit(line="a", correlation=None, op=None, to="exit"):
    return Exit(op or os.urandom(12), WINDOW, line, correlation, to)


def records(now, commands):
    return [Record(None, command.encode(), timestamp=now) for command in commands]


class Topics:
    """Those that are `closed` take nothing, and those that are `narrow` no value with a "!"."""

    size_factor = 1.0

    def __init__(self):
        self.closed, self.narrow = set(), set()

    def reason(self, topic, value):
        topic = topic.partition("/")[0]  # One name stands for all that are below it.
        if topic in self.closed:
            return "undeliverable"
        return "too-large" if topic in self.narrow and b"!" in (value or b"") else None

    def refusal(self, topic, record):
        reason = self.reason(topic, record.value)
        return reason and WriteRefusal(reason == "too-large", reason == "too-large", reason)


class MetroTable(OfflineTask):
    def __init__(self, path, lines={}, timers_from=0):  # noqa: B006
        super().__init__(path, lambda t: MetroRules(lines, self.timers_from, t), keys.INDEXES)
        self.timers_from = timers_from
        self.refusals = self.topics = Topics()

    def at(self, now, *commands):
        return self.run(now, records(now, commands))

    def values(self, now, *commands):
        return [(topic, record.value) for topic, record in self.at(now, *commands)]

    def step(self, now, *commands):
        """Commits one transaction, and returns the values that it sends."""
        transaction, applied, _ = self.prepare(now, records(now, commands))
        assert applied == len(commands)
        return [record.value for _, record in self.commit(transaction)]

    def is_at_rest(self, now):
        transaction, _, has_more = self.prepare(now, ())
        return not (has_more or transaction.changes or transaction.outputs)

    def tally(self, line="a"):
        return read_tally(self.store.get(keys.TALLY + line.encode()) or Tally().encode())

    def everything(self):
        return list(self.store.items(b"", b"\xff"))
