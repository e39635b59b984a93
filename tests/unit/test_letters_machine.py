"""The dead letters' rules against a plain model, through changes of the configuration."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from metroline.kafka.records import Record
from metroline.kafka.retry_headers import Origin
from metroline.tables.browse import Window
from metroline.tables.dead_letters import counts as letter_counts
from metroline.tables.dead_letters import view
from metroline.tables.dead_letters.commands import (
    Add,
    Event,
    LetterContent,
    Location,
    Reopen,
    Resolve,
    read_replay,
)
from metroline.tables.format import moment

from harness.letters import Table, owners

NAMES = ["a", "b", "c"]
ADDRESSES = [("t", "g"), ("t", "h"), ("u", "g")]
CONFIGURATIONS = st.builds(
    lambda order, count: dict(zip(NAMES, order[:count], strict=False)),
    st.permutations(ADDRESSES),
    st.integers(1, 3),
)
PICK = st.integers(0, 1000)


@dataclass
class Letter:
    add: Add
    state: str = "open"


def identity(add, replays=0):
    origin = add.origin
    return add.consumer, origin.topic, origin.offset, add.group, origin.replays + replays


class Letters(RuleBasedStateMachine):
    def __init__(self, table, loop):
        super().__init__()
        self.wait = loop.run_until_complete
        self.now, self.model, self.copied, self.running = 1000, {}, [], []
        self.table = table
        self.table.store.write(dict.fromkeys(dict(self.table.store.items(b"", b"\xff"))))
        self.configure(dict(zip(NAMES, ADDRESSES, strict=True)), [], recount=True)

    @rule(
        flows=CONFIGURATIONS,
        triggers=st.lists(st.sampled_from(NAMES), max_size=1),
        recount=st.booleans(),
    )
    def configure(self, flows, triggers, recount):
        self.flows = flows
        self.owners = self.table.owners = owners(triggers=triggers, **flows)
        if recount:  # As after a restart.
            self.table.store.watcher = lambda *_: None

    def owner(self, add):
        readers = [name for name, (topic, _) in self.flows.items() if topic == add.origin.topic]
        if add.group is None:
            return readers[0] if len(readers) == 1 else ""
        return next((name for name in readers if self.flows[name][1] == add.group), "")

    def target(self, letter, into):
        owner = self.owner(letter.add)
        if owner:
            return owner if into in ("", owner) else ""
        return into if into in self.flows else ""

    def apply(self, *commands, expected=()):
        self.now += 10
        records = [Record(None, one.encode(), timestamp=self.now) for one in commands]
        sent = [read_replay(record.value) for _, record in self.table.run(self.now, records)]
        assert sorted((one.consumer, one.content.value) for one in sent) == sorted(expected)
        assert all(self.flows[one.consumer] == one.target[1:3] for one in sent)
        self.running += sent

    def fail(self, origin, group, error):
        serial = len(self.copied)
        event, content = Event(self.now + 5, "failed"), LetterContent(None, b"%d" % serial, [])
        location = Location("main", f"{origin.topic}-dlt", 0, serial)
        add = Add("", origin, group, 3, event, "E", error, "", location, content)
        add.consumer = self.owner(add) or f"({group})"
        self.copied.append(add)
        self.apply(add)
        known, later = (self.model.get(identity(add, n)) for n in (0, 1))
        if not known or "open" not in (known.state, later and later.state):
            self.model[identity(add)] = Letter(add)
        # The promise itself, whatever the model says of the details.
        assert any(
            (one.message_id, one.origin.group) == (origin.message_id, group)
            for one in self.shown("open")
        )

    @rule(
        topic=st.sampled_from("tu"),
        offset=st.integers(0, 1),
        group=st.sampled_from(["g", "h", "team", None]),
        error=st.sampled_from(["down", "bad"]),
    )
    def a_message_fails(self, topic, offset, group, error):
        self.fail(Origin(topic, 0, offset, 5), group, error)

    @precondition(lambda self: self.copied)
    @rule(pick=PICK)
    def a_record_is_read_again(self, pick):
        self.apply(self.copied[pick % len(self.copied)])

    @precondition(lambda self: self.running)
    @rule(pick=PICK)
    def a_replay_fails(self, pick):
        """It stays among the running, since Kafka can deliver it twice."""
        replay = self.running[pick % len(self.running)]
        self.fail(replay.origin._replace(topic=replay.target.topic), replay.target.group, "again")

    @precondition(lambda self: self.running)
    @rule(pick=PICK)
    def a_replay_cannot_run(self, pick):
        replay = self.running[pick % len(self.running)]
        letter = self.by_id()[replay.letter]
        self.apply(Reopen(replay.letter, "it cannot"))
        if letter.state == "replayed":
            letter.state = "open"

    @precondition(lambda self: self.model)
    @rule(
        picks=st.lists(PICK, min_size=1, max_size=4),
        into=st.sampled_from(["", "", *NAMES]),
        discards=st.sampled_from([False, False, True]),
        later=st.none() | CONFIGURATIONS,
    )
    def an_operator_resolves(self, picks, into, discards, later):
        """With `later`, the replay is queued, and runs under that configuration."""
        letters = self.by_id()
        ids = sorted({sorted(letters)[pick % len(letters)] for pick in picks})
        chosen = [letters[name] for name in ids if letters[name].state == "open"]
        chosen = [one for one in chosen if discards or self.target(one, into)]
        request, action = moment(self.now) + bytes(8), "discarded" if discards else "replayed"
        command = Resolve(request, 0, action, "ann", "", ids, into=into)
        commands = [command, command]
        count = len(chosen)
        if later and not discards:
            command.interval, command.delay = 1, 5000
            self.apply(*commands)
            self.configure(later, [], recount=False)
            chosen, commands = [one for one in chosen if self.target(one, into)], []
        runs = [(self.target(one, into), one.add.content.value) for one in chosen]
        self.apply(*commands, expected=[] if discards else runs)
        assert view.receipts(self.table.store, request) == [count]
        for letter in chosen:
            letter.state = action

    def shown(self, *states, **filters):
        stores, window = {0: self.table.store}, Window({}, 1000)
        searches = (view.Search(state, **filters) for state in states)
        pages = [self.wait(view.letters(stores, [0], self.owners, window, one)) for one in searches]
        return [row.item for page in pages for row in page.rows]

    def by_id(self):
        by_value = {one.add.content.value.decode(): one for one in self.model.values()}
        shown = self.shown("open", "replayed", "discarded")
        return {bytes.fromhex(one.id): by_value[one.value.text] for one in shown}

    @invariant()
    def lists_and_counts_are_the_models(self):
        shown = self.shown("open", "replayed", "discarded")
        assert sorted(
            (one.value.text, one.state, one.consumer, one.queued) for one in shown
        ) == sorted(
            (one.add.content.value.decode(), one.state, self.owner(one.add), False)
            for one in self.model.values()
        )
        still_open = [one.add for one in self.model.values() if one.state == "open"]
        stores = {0: self.table.store}
        counts = letter_counts.by_flow(
            self.wait(letter_counts.open_counts(stores, [0])), self.owners
        )
        assert counts == Counter(map(self.owner, still_open))
        causes = self.wait(letter_counts.causes(stores, [0], self.owners))
        assert {(one.consumer, one.text): one.count for one in causes.values()} == Counter(
            (self.owner(add), add.error_message) for add in still_open
        )
        for name, cause in causes.items():
            assert len(self.shown("open", cause=bytes.fromhex(name))) == cause.count


def test_the_rules_agree_with_a_plain_model(tmp_path):
    quick = settings(
        max_examples=25,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    table = Table(tmp_path / "db", None)
    with asyncio.Runner() as runner:
        run_state_machine_as_test(lambda: Letters(table, runner.get_loop()), settings=quick)
