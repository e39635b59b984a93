"""The circuit breaker on virtual time: its rules one by one, and against a plain model."""

import asyncio
import random
from collections import Counter

import pytest

from metroline.config.services import OutageSettings
from metroline.connectors.circuit_breaker import CircuitBreaker, Evidence
from metroline.core.run_context import RunContext

from harness.clock import run


class Context(RunContext):
    backlog = 0

    def __init__(self, id, is_last, backlog):
        self.message_id, self.is_last_attempt, self.backlog = id, is_last, backlog


class Service:
    """Messages call it through a breaker. It fails all calls while it is down, and bad ones."""

    def __init__(self):
        self.breaker = CircuitBreaker(OutageSettings(), 30, lambda: None)
        self.breaker.probers.append(lambda _: bool(self.waiting))
        self.is_down, self.bad, self.waiting = False, set(), 0
        self.attempts_used, self.calls = Counter(), []

    async def attempt(self, id, is_last=False, backlog=0, seconds=0.01):
        """True if it has succeeded, and False if it has used an attempt."""
        breaker, context = self.breaker, Context(id, is_last, backlog)
        while True:
            self.waiting += 1
            while not (permit := breaker.permit(context)):
                # A gate prefers a message that has not been tried as its probe.
                await asyncio.sleep(2 if id in self.calls else 0.2)
            self.waiting -= 1
            breaker.sending(permit)
            self.calls.append(id)
            fails = self.is_down or id in self.bad
            await asyncio.sleep(seconds)
            breaker.release()
            if not fails:
                breaker.answered(permit)
                return True
            if not await breaker.failed(permit, "it answers 503", Evidence.WEAK):
                self.attempts_used[id] += 1
                return False

    def begin(self, ids, **how):
        return asyncio.gather(*(self.attempt(str(id), **how) for id in ids))


def test_a_message_that_alone_fails_uses_its_attempt():
    async def play():
        (service := Service()).bad = {"0"}
        assert await service.begin([0], is_last=True) == [False]
        assert service.breaker.state == "suspecting"
        assert await service.begin([1]) == [True] and service.breaker.state == "closed"

    run(play())


def test_messages_that_failed_among_answers_still_show_an_outage():
    async def play():
        (service := Service()).bad = {str(n) for n in range(0, 60, 3)}
        for n in range(60):
            first = service.begin([n])
            await asyncio.sleep(0.02)
        await first
        assert service.attempts_used.keys() == service.bad
        service.is_down, retries = True, service.begin(service.bad)
        await asyncio.sleep(600)
        assert service.breaker.is_open and set(service.attempts_used.values()) == {1}
        service.is_down, service.bad = False, set()
        assert all(await retries)

    run(play())


@pytest.mark.parametrize(
    ("failing", "is_last", "backlog", "is_outage"),
    [(4, False, 396, True), (1, True, 399, True), (1, False, 399, False), (2, True, 2, False)],
)
def test_the_messages_behind_the_failed_ones_count_too(failing, is_last, backlog, is_outage):
    async def play():
        (service := Service()).is_down = True
        attempts = service.begin(range(failing), is_last=is_last, backlog=backlog)
        await asyncio.sleep(60)
        assert (service.breaker.is_open, attempts.done()) == (is_outage, not is_outage)

    run(play())


def test_bad_messages_begin_one_outage_and_no_second():
    async def play():
        (service := Service()).bad = {str(n) for n in range(8)}
        attempts = service.begin(range(8))
        await asyncio.sleep(60)
        assert service.breaker.is_open and await service.begin(["good"]) == [True]
        assert await attempts == await service.begin(range(8), is_last=True) == [False] * 8
        assert not service.breaker.is_open

    run(play())


@pytest.mark.parametrize(("failing", "attempts_used"), [(10, 0), (1, 1)])
def test_an_operators_word_costs_an_attempt_only_where_one_message_is_the_outage(
    failing, attempts_used
):
    async def play():
        (service := Service()).is_down = True
        service.begin(range(failing), is_last=True, backlog=100)
        await asyncio.sleep(60)
        service.breaker.close(is_proven=False)
        await asyncio.sleep(60)
        assert service.attempts_used.total() == attempts_used

    run(play())


def test_with_nothing_to_probe_it_says_so_and_does_not_guess():
    async def play():
        (service := Service()).is_down = True
        attempts = service.begin(range(5))
        await asyncio.sleep(1)
        attempts.cancel()
        service.waiting = 0
        await asyncio.sleep(60)
        assert service.breaker.is_open and service.breaker.lacks_a_probe
        service.is_down = False
        assert await service.begin([9]) == [True] and not service.breaker.lacks_a_probe

    run(play())


@pytest.mark.parametrize("seed", range(20))
def test_under_steady_traffic_only_bad_messages_use_attempts(seed):
    """The model: a good message succeeds with no attempt used, and a bad one uses all three."""

    async def deliver(service, id, seconds):
        for attempt in (1, 2, 3):
            if await service.attempt(id, attempt == 3, seconds=seconds):
                return True
            await asyncio.sleep(attempt * 2)
        return False

    async def play():
        dice, service, deliveries = random.Random(seed), Service(), {}
        for phase in range(9):
            service.is_down = phase % 2 == 1
            for _ in range(dice.randrange(10, 40)):
                id = str(len(deliveries))
                if dice.random() < 0.15:
                    service.bad.add(id)
                deliveries[id] = asyncio.create_task(deliver(service, id, dice.random() / 10))
                await asyncio.sleep(dice.random() / 2)
            if service.is_down:
                assert service.breaker.is_open
                calls_before = len(service.calls)
                await asyncio.sleep(seconds := dice.randrange(30))
                assert service.breaker.is_open
                assert len(service.calls) - calls_before <= seconds / 5 + 1
        while not all(task.done() for task in deliveries.values()):
            await service.attempt(f"other {len(service.calls)}")
            await asyncio.sleep(1)
        assert {id for id, task in deliveries.items() if not task.result()} == service.bad
        assert service.attempts_used == dict.fromkeys(service.bad, 3)

    run(play())
