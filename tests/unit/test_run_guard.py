"""The lease of a run's owner, and the probes of an outage that only `at-most-once` calls meet."""

import asyncio
from itertools import pairwise
from types import SimpleNamespace

import pytest
from yarl import URL

from metroline.config.services import OutageSettings
from metroline.connectors.circuit_breaker import CircuitBreaker, Evidence
from metroline.core import clock
from metroline.core.run_context import RunContext
from metroline.http import Http, Request
from metroline.kafka.lane import LaneClosed
from metroline.runs.guard import RunGuard
from metroline.runs.partition import RunPartition

from harness.clock import run


@pytest.mark.parametrize(
    ("seconds", "commits"), [([0.01], 1), ([60, 0.01], 2), ([5] * 9, 3)], ids=str
)
def test_a_commit_that_took_long_proves_no_ownership_unless_all_are_slow(seconds, commits):
    made = []

    async def submit(change):
        began = clock.monotonic()
        await asyncio.sleep(seconds[len(made)])
        made.append(change)
        committer.last_commit_began = began

    committer = SimpleNamespace(store=None, last_commit_began=0, submit=submit)
    run(RunPartition(committer, {}, None, None).renew_lease())
    assert len(made) == commits


def pauses_between_probes(is_in_doubt, call_seconds):
    sent, calls = [], []

    async def call(breaker):
        context = RunContext()
        context.message_id = str(len(sent))
        context.guard = SimpleNamespace(is_at_most_once=True, is_in_doubt=is_in_doubt)
        breaker.sending(permit := breaker.permit(context))
        sent.append(clock.monotonic())
        await asyncio.sleep(call_seconds)
        breaker.release()
        breaker.failed(permit, "it is down", Evidence.CERTAIN)

    async def outage():
        breaker = CircuitBreaker(OutageSettings(), 30, lambda: None)
        breaker.probers.append(lambda _: not calls.append(asyncio.create_task(call(breaker))))
        await call(breaker)
        await asyncio.sleep(1500)

    run(outage())
    return [round(later - at - call_seconds) for at, later in pairwise(sent)]


def test_probes_that_leave_runs_in_doubt_go_one_at_a_time_and_ever_more_rarely():
    assert pauses_between_probes(True, 30)[:8] == [5, 10, 20, 40, 80, 160, 320, 320]
    assert set(pauses_between_probes(False, 0)) == {5}


@pytest.mark.parametrize("is_query", [False, True])
def test_no_request_is_sent_before_a_lease_that_has_run_out_is_renewed(endpoint, is_query):
    async def renew_lease():
        raise LaneClosed

    table = SimpleNamespace(has_lease=False, renew_lease=renew_lease)
    state = SimpleNamespace(table=table, journal=None, run=SimpleNamespace(cancel=None))
    context = RunContext()
    context.guard = RunGuard(state, context)
    request = Request("POST", URL(endpoint.url), {}, b"", 30, context=context, is_query=is_query)

    with pytest.raises(LaneClosed):
        asyncio.run(Http().call(request))
    assert endpoint.calls == []
