"""Durable runs against a plain model, with no broker and no real waiting."""

import asyncio
import json
import os
import random
from collections import Counter
from contextlib import closing

import pytest

from metroline.kafka.records import Record
from metroline.tables.metro import keys as metro_keys
from metroline.tables.metro.commands import read_put
from metroline.tables.runs import keys
from metroline.tables.runs.commands import Cancel, Discard, Resume
from metroline.tables.runs.letters import letter_id
from metroline.tables.runs.records import FINAL_STATES

from harness.clock import run
from harness.metro_table import put
from harness.runs_flow import flow_file
from harness.runs_model import Model
from harness.runs_world import METRO, RUNS, World, now

SEEDS = range(int(os.environ.get("RUNS_SEEDS", 16)))
DAY = 86_400
MOVES = {
    "apply": 5,
    "apply_again": 2,
    "answer": 7,
    "cancel": 2,
    "resume": 5,
    "repeat_a_command": 2,
    "discard_or_reopen": 1,
    "refuse": 1,
    "kill": 1,
    "stop": 1,
    "lose_disk": 0.2,
    "wait": 12,
}


class Machine:
    def __init__(self, folder, seed):
        self.chance = chance = random.Random(seed)
        keeps_order, self.has_ids = seed % 2 == 1, seed % 4 > 1
        self.model = Model(chance, keeps_order)
        files = [flow_file(keeps_order, self.has_ids, is_changed) for is_changed in (False, True)]
        self.world = world = World(folder, files, chance, self.model)
        self.kill, self.stop, self.lose_disk = world.kill, world.stop, world.lose_disk
        self.records, self.commands = [], []

    async def apply(self):
        loan = {"loan": f"L{len(self.records)}"}
        parts = [loan | {"part": part} for part in "01"]
        value = json.dumps(loan | {"case": self.chance.choice("xy"), "parts": parts}).encode()
        self.records.append(Record(self._key(), value, (), len(self.records), now()))
        await self.world.consume(self.records[-1])

    async def apply_again(self):
        for record in self._some(self.records):
            if self.has_ids:
                record = record._replace(key=self._key(), offset=self.chance.randrange(100, 10**6))
            await self.world.consume(record)

    async def answer(self):
        id, approves = len(self.model.answers), self.chance.random() < 0.85
        self.model.answers[id] = approves
        value = json.dumps({"id": id, "approves": approves}).encode()
        command = put(value, correlation=self.chance.choice("xy"), sent_at=now())
        self.world.write(METRO, command.record(1))

    async def cancel(self):
        unended = [one for one in self.world.runs().items() if one[1].state not in FINAL_STATES]
        for id, its in self._some(unended):
            loan, is_in_doubt = self.model.loans[its.business_key], its.state == "in-doubt"
            loan.is_cancelled = True
            loan.may_be_abandoned |= is_in_doubt
            version = its.version if is_in_doubt else None
            self._command(Cancel(id, version=version, spares_doubt=not is_in_doubt))

    async def resume(self, states=("failed", "in-doubt", "sleeping", "retrying")):
        """What is in doubt is settled from the bank's records."""
        for id, its in self.world.runs().items():
            loan = self.model.loans[its.business_key]
            if its.state in states and self.chance.random() < 0.5:
                loan.is_resumed |= its.state == "sleeping"
                command = Resume(id, version=its.version)
                if its.state == "in-doubt":
                    command.skip, command.again = bool(loan.unconfirmed), not loan.unconfirmed
                    command.result = (loan.unconfirmed or "").replace("hold ", "part=").encode()
                elif its.state == "failed" and self.chance.random() < 0.5:
                    command = Resume(id, replays=its.replays + 1)
                self._command(command)

    async def discard_or_reopen(self, states=("failed", "discarded")):
        for id, its in self.world.runs().items():
            if its.state in states:
                self._command(Discard(id, letter_id(id, its), its.state == "discarded"))

    async def repeat_a_command(self):
        for command in self._some(self.commands):
            self._command(command)

    async def refuse(self):
        topics = ["ask", "notify", "thank", "tell", "retract"]
        self.world.refusals.closed = set(self.chance.sample(topics, self.chance.choice([0, 2])))

    async def wait(self):
        await asyncio.sleep(self.chance.choice([0.1, 0.5]))

    def _key(self):
        return self.chance.choice([b"k", b"k", b"l", b"m", b"n"])

    def _some(self, items):
        return [self.chance.choice(items)] if items else []

    def _command(self, command):
        self.commands.append(command)
        self.world.write(RUNS, command.record(1))

    def check(self):
        assert not self.model.breaches, self.model.breaches[0]
        store, runs = self.world.store, self.world.runs()
        tallies = {key[1:]: int.from_bytes(count) for key, count in store.under(keys.TALLY)}
        assert tallies == Counter(keys.place_of(r) for r in runs.values() if not r.is_forgotten)
        indexed = list(store.items(b"A", b"["))
        derived = [entry for item in store.under(keys.RUN) for entry in keys.INDEXES.of(*item)]
        assert indexed == sorted(derived)
        for one in runs.values():
            if one.cancel and not one.is_undoing:
                assert one.state in ("running", "in-doubt"), "a cancel is overlooked"

    async def play(self):
        chance, world = self.chance, self.world
        world.risk, self.model.trouble = chance.choice([0, 0.01, 0.04]), chance.choice([0.05, 0.3])
        for move in chance.choices([*MOVES], [*MOVES.values()], k=70):
            await getattr(self, move)()
            await world.revive()
            world.run_metro(chance.choice([0, 1, None]))
            await asyncio.sleep(chance.choice([0.001, 0.05, 0.2]))
            self.check()
        await self.settle()
        await self.prune()

    async def settle(self):
        """With no more crashes, each run ends. Only a failure or a doubt needs an operator."""
        world = self.world
        world.risk = self.model.trouble = 0
        world.refusals.closed = set()
        await world.revive()
        quiet, deadline = 0, now() + 120_000
        while quiet < 3:
            await self.resume(("failed", "in-doubt"))
            await self.discard_or_reopen(["discarded"])
            world.run_metro()
            await asyncio.sleep(0.5)
            self.check()
            left = [one for one in world.runs().values() if one.state not in ("done", "cancelled")]
            assert now() < deadline, f"nothing wakes {left}"
            quiet = 0 if left or world.for_metro else quiet + 1
        assert len(self.model.loans) == len(self.records)
        assert not list(world.metro.store.under(metro_keys.WAITING)), "a wait outlasts its run"
        parked = [read_put(stored) for _, stored in world.metro.store.under(metro_keys.PARKED)]
        reasons = {id: world.journal(id).reason for id in world.runs()}
        self.model.check_the_end([json.loads(one.value)["id"] for one in parked], reasons)

    async def prune(self):
        """First the history goes, while a repeat is still known. At last nothing is left."""
        for seconds in (310, 30 * DAY):
            await self.kill()
            await asyncio.sleep(seconds)
            await self.world.revive()
            await asyncio.sleep(2)
            if seconds < DAY:
                assert not list(self.world.store.under(keys.JOURNAL))
                for record in self.records:
                    await self.world.consume(record)
                await asyncio.sleep(2)
                assert all(one.is_forgotten for one in self.world.runs().values())
            self.check()
        await self.stop()
        assert list(self.world.store.items(b"\1", b"\xff")) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_runs_agree_with_the_model_whatever_happens(tmp_path, seed):
    async def play():
        machine = Machine(tmp_path, seed)
        with closing(machine.world):
            try:
                await machine.play()
            finally:
                await machine.kill()

    run(play(), within=40 * DAY)
