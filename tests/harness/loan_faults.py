"""The seeded schedule of faults that the loans go through."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.checks import WAKING_MS
from harness.kafka_proxy import Api
from harness.waiting import eventually
from harness.wire_faults import strike
from harness.worker_faults import WORKERS, WorkerFaults

OF_WORKERS = ["kill", "freeze", "delete_disk", "redeploy"]
OF_REQUESTS = ["drop_replies", "delay_replies", "late_requests"]
#: For the long schedule.
FURTHER = ["kill", "fill_disk", "join_and_leave"]
#: Longer than the lease of a partition's owner.
DELAY_SECONDS = 1.5


class LoanFaults(WorkerFaults):
    def __init__(self, bank, seed):
        super().__init__(bank.app, seed, bank.woken)
        self._bank, runs, metro = bank, f"{bank.app.id}-runs", f"{bank.app.id}-metro"
        self._needs_load = False
        self._requests = [
            (Api.END_TXN, f"{runs}-changelog"),
            (Api.END_TXN, f"{metro}-changelog"),
            (Api.PRODUCE, f"{runs}-changelog"),
            (Api.PRODUCE, f"{runs}-commands"),
            (Api.PRODUCE, f"{metro}-commands"),
            (Api.OFFSET_COMMIT, bank.payouts),
        ]

    def run(self, names, rounds, loans, seconds):
        """Each fault strikes in the `seconds` in which its share of the loans comes."""
        turns = [name for _ in range(rounds) for name in self._chance.sample(names, len(names))]
        with ThreadPoolExecutor(1) as thread:
            for left, name in zip(range(len(turns), 0, -1), turns, strict=True):
                print(time.strftime("%X"), name)
                self._bank.plan((loans - len(self._bank.loans)) // left, seconds)
                self._with_load(thread.submit(self._inject, name, seconds))
        while self._bank.send_what_is_due():
            time.sleep(0.02)
        self.check_workers()

    def _with_load(self, fault):
        while not fault.done():
            if not self._bank.send_what_is_due() and self._needs_load:
                self._bank.plan(5, 0.5)
            time.sleep(0.02)
        fault.result()

    @contextmanager
    def _more_loans(self):
        """If the workers were slow to recover, a fault's own share has passed before it strikes."""
        self._needs_load = True
        yield
        self._needs_load = False

    def _inject(self, name, seconds):
        ends, calls = time.monotonic() + seconds, self._bank.records
        time.sleep(self._chance.uniform(0.1, 0.3) * seconds)
        before = len(calls)
        with self._more_loans():
            eventually(lambda: len(calls) > before, 120)  # So that it finds steps under way.
        getattr(self, name)(index := self._chance.randrange(WORKERS))
        self.injected[name] += 1
        # The bank's records are whole only once a frozen worker has sent what it had begun.
        time.sleep(max(ends - time.monotonic(), WAKING_MS / 1000 * (name == "freeze")))
        self._bank.operate(self.workers[index - 1])

    def redeploy(self, _):
        self._bank.add_a_step()
        self._flows = self.app.config["consumers"]
        for index in range(WORKERS):
            self.terminate(index)

    def _strike(self, orders):
        strike(self._links, orders, self._more_loans())

    def drop_replies(self, _):
        self._strike(lambda link, r=r: link.drop_reply(*r) for r in self._requests)

    def delay_replies(self, _):
        self._strike(
            lambda link, r=r: link.delay_reply(r[0], DELAY_SECONDS, r[1]) for r in self._requests
        )

    def late_requests(self, _):
        """The end of one transaction arrives when a later one is half written."""
        end, _, write, start, _, _ = self._requests
        self._strike(
            [
                lambda link: link.deliver_late(*end, after=write),
                lambda link: link.deliver_late(*start, after=start),
            ]
        )
