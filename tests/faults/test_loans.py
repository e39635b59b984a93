"""The loan of the manual, many times over, through a seeded schedule of faults."""

import os
from contextlib import closing

import pytest

from harness.bank import Bank
from harness.loan_faults import FURTHER, OF_REQUESTS, OF_WORKERS, LoanFaults

SEED = int(os.environ.get("FAULTS_SEED", 1))


def play(bank, *schedule):
    with closing(LoanFaults(bank, SEED)) as faults:
        for worker in faults.workers:
            worker.await_ready()
        faults.run(*schedule)
        bank.drain(faults.workers[0])
        figures = {"faults": faults.injected.total()} | bank.check()
    print("; ".join(f"{name}: {count:,}" for name, count in figures.items()))
    assert figures["booked"] and figures["released"] and figures["parked"]


@pytest.mark.slow
def test_a_few_hundred_loans_are_booked_or_released_through_faults(app):
    play(Bank(app, 3, SEED), OF_WORKERS + OF_REQUESTS, 1, 420, 2)


@pytest.mark.faults
def test_ten_thousand_loans_are_booked_or_released_through_faults(app):
    play(Bank(app, 10, SEED), OF_WORKERS + OF_REQUESTS + FURTHER, 3, 10_000, 6)
