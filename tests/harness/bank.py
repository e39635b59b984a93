"""Many loans with every kind of answer, a bank that keeps records, and the reading of both."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import suppress

from aiohttp import web
from confluent_kafka import KafkaException

from metroline.tables.metro.commands import read_put
from metroline.tables.runs import keys
from metroline.tables.runs.records import read_journal, read_run

from harness import loan_checks as checks
from harness.checks import the_input_is_whole
from harness.loan_checks import Call, Stored
from harness.loans import Loans
from harness.waiting import eventually

#: So that a kill finds calls under way.
CALL_SECONDS = 0.05
#: The shares of calls that get a 503, and of loans that the bank will not book.
BUSY, UNBOOKABLE = 0.03, 0.02
KINDS = {"early": 2, "late": 3, "twice": 2, "refusing": 1, "at the timeout": 1, "never": 1}
#: The load is fixed, so on a slow machine the backlog grows with each round.
DRAIN_SECONDS = 600


class Bank(Loans):
    """`timeout` is the seconds for which a loan waits for its answer."""

    def __init__(self, app, timeout, seed):
        super().__init__(app, f"{timeout}s", partitions=3)
        self._timeout, self._chance = timeout, random.Random(seed)
        self.flow |= {"concurrency": 128, "retry": {"max-attempts": 100, "max-interval": 1000}}
        for step in (self.book, *self.reserve["undo"]):
            step["http"]["query"]["answer"] = "{{ vars.fraud.json.id if 'fraud' in vars else '' }}"
        app.config["tables"] = {"partitions": 3}
        self.kafka.create_all(app.inventory()["topics"])
        self._producer = self.kafka.new_producer()
        self.loans, self.records, self.woken = [], [], []
        #: By id, the loan of each answer, and of each that approves.
        self._sent, self._approving = {}, {}
        self._unbookable, self._reserved = set(), set()
        #: By what the operator has said of them, how many runs were resumed.
        self.settled = Counter()
        self._seen = set()
        #: What is yet to be sent, each with its time.
        self._plan = []

    async def _answer(self, request, call):
        loan, step = request.query["loan"], request.query.get("step", call.path.split("?")[0][1:])
        status = 422 if step == "book" and loan in self._unbookable else 200
        status = 503 if self._chance.random() < BUSY else status
        answer = request.query.get("answer", "")
        if step == "release" and request.query["reservation"] != f"R-{loan}":
            status = 422
        self.records.append(Call(loan, step, call.started * 1000, status, answer))
        if step == "reserve" and status == 200:
            self._reserved.add(loan)
        await asyncio.sleep(CALL_SECONDS)
        return web.json_response({"id": f"R-{loan}"}, status=status)

    def add_a_step(self):
        """Before `book`, where loans that wait have yet to come. And one where they have been."""
        attempt = self.flow["steps"][-2]["try"]
        name = f"note-{len(attempt)}"
        attempt.insert(-1, self.call("note", step=name) | {"name": name})
        self.flow["steps"].insert(0, {"set": {f"version{len(attempt)}": name}})

    # The load.

    def plan(self, count, seconds):
        """So many more loans come within that time, and their answers before or after them."""
        chance = self._chance
        for kind in chance.choices([*KINDS], [*KINDS.values()], k=count):
            self.loans.append(loan := f"L{len(self.loans)}")
            at = time.monotonic() + chance.uniform(0, seconds)
            self._plan.append((at, self.payouts, {"loan": loan}))
            if chance.random() < UNBOOKABLE:
                self._unbookable.add(loan)
            late = chance.uniform(0, self._timeout / 2)
            delays = {
                "early": [-1],
                "twice": [chance.choice([-1, late]), late],
                "at the timeout": [self._timeout + chance.uniform(-0.3, 0.7)],
                "never": [],
            }
            for delay in delays.get(kind, [late]):
                self._sent[id := f"A{len(self._sent)}"] = loan
                if kind != "refusing":
                    self._approving[id] = loan
                decision = "fraud" if kind == "refusing" else "approved"
                answer = {"loan": loan, "id": id, "decision": decision}
                self._plan.append((at + delay, self.answers, answer))

    def send_what_is_due(self):
        """Returns whether more is planned."""
        now, plan = time.monotonic(), sorted(self._plan, key=lambda one: one[0])
        self._plan = [one for one in plan if one[0] > now]
        for _, topic, value in plan[: len(plan) - len(self._plan)]:
            self._producer.produce(topic, json.dumps(value), value["loan"])
        self._producer.poll(0)
        return bool(self._plan)

    # The operator.

    def operate(self, worker):
        """Settles each doubt from the bank's records, and resumes what has failed.

        A run fails if a worker with the old file gets it when it stands at a new step.
        """
        for state in ("in-doubt", "failed"):
            for run in worker.items("/api/runs", state=state, limit=1000) or ():
                loan, said = run["business-key"], {}
                if state == "failed":
                    error = worker.get(f"/api/runs/{run['id']}").json().get("error")
                    assert not error or "no longer has" in error["message"], error
                elif loan in self._reserved:
                    said = {"skip": True, "result": json.dumps({"id": f"R-{loan}"})}
                else:
                    said = {"again": True}
                is_taken = worker.post(f"/api/runs/{run['id']}/resume", said).ok
                if is_taken and (stop := (loan, run["changed-at"])) not in self._seen:
                    self._seen.add(stop)
                    self.settled[next(iter(said), state)] += 1

    def drain(self, worker):
        assert self._producer.flush(60) == 0
        began = time.monotonic()

        def all_have_ended():
            self.operate(worker)
            counts = worker.items("/api/runs/counts") or ()
            ended = sum(one["count"] for one in counts if one["state"] in ("done", "cancelled"))
            assert time.monotonic() < began + DRAIN_SECONDS, counts
            time.sleep(0.3)
            return ended >= len(self.loans)

        def metro_has_all():
            with suppress(KafkaException):
                return self.kafka.is_drained(self.app.id, self.answers) and all(
                    self.kafka.is_drained(f"{name}-table", f"{name}-commands")
                    for name in (f"{self.app.id}-runs", f"{self.app.id}-metro")
                )

        eventually(all_have_ended, 2 * DRAIN_SECONDS)
        eventually(metro_has_all)

    # The history.

    def _stored(self):
        log = self.kafka.read(f"{self.app.id}-runs-changelog")
        runs = [(r.key[1:], read_run(r.value)) for r in log if r.key[:1] == keys.RUN]
        loans = {id: run.business_key for id, run in runs}
        for record in log:
            if record.key[:1] == keys.JOURNAL:
                id, history = record.key[1:], read_journal(record.value).history
                # A step with no effect may run again.
                done = [e for e in history if e.outcome == "done" and not e.step.startswith("set")]
                yield Stored(loans[id], id, record.timestamp, {e.step: e.ended_at for e in done})

    def _parked(self):
        log = self.kafka.read(f"{self.app.id}-metro-changelog")
        latest = {(r.partition, r.key): r.value for r in log if r.key[:1] == b"p"}
        return [json.loads(read_put(put).value)["id"] for put in latest.values() if put]

    def check(self):
        """Returns figures for the report."""
        loans, calls, stored, parked = self.loans, self.records, [*self._stored()], self._parked()
        booked = checks.loans_with("book", calls)
        the_input_is_whole(loans, self.loans_on(self.payouts))
        checks.each_is_booked_or_released(loans, calls)
        checks.each_follows_its_answer(calls, self._approving, self._unbookable)
        checks.each_is_published_once(set(loans), self.loans_on(self.requests))
        checks.each_is_published_once(booked, self.loans_on(self.done))
        checks.at_most_once_is_sent_once(loans, calls)
        excused = checks.no_finished_step_runs_again(calls, stored, self.woken)
        checks.no_run_forks(stored)
        checks.each_answer_is_taken_once_or_parked(self._sent, calls, parked)
        return {
            "loans": len(loans),
            "booked": len(booked),
            "released": len(loans) - len(booked),
            "answers": len(self._sent),
            "parked": len(parked),
            "repeats": checks.repeats(calls),
            "of those, by a frozen worker": len(excused),
            "in doubt and done": self.settled["skip"],
            "in doubt and sent again": self.settled["again"],
            "failed and resumed": self.settled["failed"],
        }
