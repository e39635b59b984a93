"""Metro's rules against a plain model, with transactions so small that all work spans several."""

import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from metroline.config.metro import Line
from metroline.tables.metro import drains, rules, timers
from metroline.tables.metro.departures import KEEP_MS
from metroline.tables.metro.lines import Tally
from metroline.tables.storage import transaction

from harness.metro_model import Model, Result
from harness.metro_table import WINDOW, MetroTable, Topics, exit, get, merge, put

#: One name begins with the other, as their keys then do.
LINES = ["a", "ab"]
BY_THE_CLOCK = {"ab": Line.model_validate({"exit": {"to": "clock", "every": 50}})}
TAKERS = ["to", "exit", "other", "clock"]
TOPICS = [*TAKERS, "failure", "expired"]

one_of = st.sampled_from
lines, correlations = one_of(["a", "a", "a", "ab"]), one_of("xxxy")
#: A `lag` is how long before its command a message was sent.
carried = {"line": lines, "large": one_of([False, False, True]), "lag": one_of([0, 0, 10, 40])}
asking = carried | {"correlation": correlations, "wait": one_of([0, 5, 30])}
puts = carried | {"correlation": one_of([*"xxxxy", None]), "ttl": one_of([0, 7, 40])}
exits = {"line": lines, "correlation": one_of([None, "x"]), "to": one_of(["exit", "other"])}
KINDS = {
    put: puts,
    get: asking | {"all": st.booleans()},
    merge: asking | {"expect": st.integers(0, 6)},
    exit: exits,
}


def batches(*kinds):
    kinds = [st.tuples(st.just(kind), st.fixed_dictionaries(KINDS[kind])) for kind in kinds]
    return st.lists(st.one_of(kinds), min_size=1, max_size=8)


class Logged(MetroTable):
    """Keeps a changelog, and can first try each transaction as if no topic refused anything."""

    def __init__(self, path):
        super().__init__(path, BY_THE_CLOCK)
        self.changelog, self.sent, self.drops = [], [], False

    def prepare(self, now, commands):
        if self.drops:
            self.refusals = Topics()
            super().prepare(now, commands)
            self.refusals = self.topics
        return super().prepare(now, commands)

    def commit(self, transaction):
        self.changelog += transaction.changes.items()
        for topic, record in (sent := super().commit(transaction)):
            headers = {name: value.decode() for name, value in record.headers}
            place = headers["metro.line"], headers.get("metro.correlation")
            self.sent.append(Result(topic, *place, record.value, headers.get("metro.reason")))
        return sent


def by_queue(results):
    """The order is promised for what is taken from one correlation, and was never refused."""
    queues = defaultdict(list)
    for one in results:
        alone = one.value if one.reason or b"!" in one.value else None
        queues[one.topic, one.line, one.correlation, one.reason, alone].append(one.value)
    return queues


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.table = Logged(Path(self.folder.name) / "db")
        self.topics = self.table.topics
        self.model = Model(self.topics, BY_THE_CLOCK)
        self.now, self.history, self.serials = 100, [], itertools.count()

    def command(self, kind, large=False, lag=0, **fields):
        serial = next(self.serials)
        if kind is not exit:
            fields |= {"value": b"%d" % serial + b"!" * large, "sent_at": self.now - lag}
        if kind is get:  # The results of two gets may mingle.
            fields["to"] = f"to/{serial}"
        self.history.append((self.now, kind(op=serial.to_bytes(12), **fields)))
        return self.history[-1][1]

    def tick(self):
        """What is due both to expire and to be taken may go either way, so expiry gets a start."""
        closed = self.topics.closed
        for self.topics.closed in (closed | set(TAKERS), closed):
            for _ in range(len(self.model.parked + self.model.waiting) // 2 + 2):
                self.table.at(self.now)  # Each goes over only a few of those that are refused.
        self.model.advance(self.now)

    def run(self, *commands):
        # For how long a drain claims a message that it then passes over is not promised.
        takes_all = any(getattr(command, "all", False) for command in commands)
        may_pass_over = self.topics.narrow or (takes_all and self.now < self.model.timers_from)
        for batch in zip(commands) if may_pass_over else [commands]:
            self.table.at(self.now, *batch)
            for command in batch:
                self.model.apply(self.now, command)

    @rule(batch=batches(put))
    def park(self, batch):
        self.send(batch)

    @rule(batch=batches(put), asks=batches(get, merge), millis=one_of([7, 30]))
    def catch_up(self, batch, asks, millis):
        """After an outage, in which messages have outlived their time."""
        self.send(batch)
        self.wait(millis, is_held=True)
        self.send(asks)

    @rule(batch=batches(*KINDS))
    def send(self, batch):
        self.run(*(self.command(kind, **fields) for kind, fields in batch))

    @rule(count=st.integers(1, 6))
    def repeat(self, count):
        self.run(*(one for at, one in self.history[-count:] if self.now <= at + WINDOW))

    @rule(millis=one_of([1, 5, 7, 30, 50]), is_held=st.booleans())
    def wait(self, millis, is_held):
        self.now += millis
        self.table.timers_from = self.model.timers_from = self.now + is_held
        self.tick()

    @rule(closed=st.sets(one_of(TOPICS)), narrow=st.just(()) | st.sets(one_of(TOPICS)))
    def refuse(self, closed, narrow):
        self.topics.closed, self.topics.narrow = closed, set(narrow)
        self.tick()

    @precondition(lambda self: not self.topics.narrow)
    @rule(is_exit=st.booleans(), transactions=st.integers(0, 2))
    def refuse_midway(self, is_exit, transactions):
        self.topics.closed -= {"exit", "to"}
        self.tick()
        self.run(*(self.command(put, ttl=0, correlation="x") for _ in range(6)))
        fields = {"correlation": "x"} | ({} if is_exit else {"all": True})
        if not self.model.waiting:  # Or those may have taken all.
            command = self.command(exit if is_exit else get, **fields)
            count = len(self.table.step(self.now, command))
            count += sum(len(self.table.step(self.now)) for _ in range(transactions))
            self.model.interrupt(self.now, command, count)
            self.topics.closed.add("exit" if is_exit else "to")
            self.tick()

    @rule(drops=st.booleans())
    def drop_transactions(self, drops):
        self.table.drops = drops

    @rule(is_compacted=st.booleans(), chunk=one_of([1, 3, 1000]))
    def rebuild(self, is_compacted, chunk):
        before, log = self.table.everything(), self.table.changelog
        if is_compacted:
            last = {key: offset for offset, (key, _) in enumerate(log)}
            log = [log[offset] for offset in sorted(last.values())]
        self.table.store.wipe()
        for start in range(0, len(log), chunk):
            self.table.store.write(dict(log[start : start + chunk]))
        assert self.table.everything() == before

    @invariant()
    def agrees_and_rests(self):
        assert by_queue(self.table.sent) == by_queue(self.model.sent)
        for line in LINES:
            assert self.table.tally(line) == Tally(*self.model.tally(line))
        assert self.table.at(self.now) == [] and self.table.is_at_rest(self.now)

    def teardown(self):
        with self.folder:
            try:
                self.topics.closed, self.topics.narrow = set(), set()
                self.table.at(self.now, *map(exit, LINES))
                for _ in range(2):  # The first may only finish a round of those that are stuck.
                    self.table.at(self.now + WINDOW + 1)
                self.table.at(self.now + WINDOW + KEEP_MS + 2)
                assert self.table.everything() == []
            finally:
                self.table.store.close()


def test_the_rules_agree_with_the_model_whatever_happens(monkeypatch):
    monkeypatch.setattr(transaction, "MOST_RECORDS", 12)
    monkeypatch.setattr(drains, "CHUNK", 2)
    monkeypatch.setattr(rules, "MOST_AT_ONCE", 2)
    monkeypatch.setattr(timers, "STUCK_PER_TICK", 2)
    quick = settings(
        max_examples=40,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # Shrinking takes minutes.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)
