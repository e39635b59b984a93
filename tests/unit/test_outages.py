"""A service behind a real gate, with no server."""

import asyncio
import math
import time
from contextlib import suppress
from itertools import pairwise

from yarl import URL

from metroline.config.services import ServiceSettings
from metroline.connectors.connector import NotTried
from metroline.connectors.rate_limiter import RateLimiter
from metroline.connectors.service.service import Service
from metroline.gate.delivery_mode import DeliveryMode
from metroline.gate.gate import Gate
from metroline.gate.inlet import Inlet
from metroline.http import NoReply, Reply, Request
from metroline.testing.lanes import start

from harness.lanes import Log


class Flow:
    """Each record whose key is not `idle` calls once. `answer` gives the status."""

    def __init__(self, answer, concurrency=64, limits=()):
        settings = {"url": "http://127.0.0.1", "outage": {"probe-every": "20ms"}} | dict(limits)
        self.service = Service("crm", ServiceSettings.model_validate(settings), self)
        self.answer, self.ends, self.lane = answer, [], Log()
        self.gate = gate = Gate(concurrency, 1 << 20, services=[self.service.hold])
        self.service.breaker.probers.append(gate.probe)

        async def agent(chunks):
            async for chunk in chunks:
                gate.admit(chunk, DeliveryMode(self.attempt))

        inlet = Inlet("flow", "t", agent)
        self.task = start(inlet)
        self.lane.open(inlet.serve)

    async def call(self, request):
        return Reply(await self.answer(request.body), b"", None, {})

    async def attempt(self, lane, record, context):
        context.message_id = str(record.offset)
        while record.key != b"idle":
            with suppress(NotTried):
                try:
                    request = Request(
                        "POST", URL("http://127.0.0.1"), {}, record.key, 30, context=context
                    )
                    return self.ends.append((await self.service.call(request)).status)
                except NoReply:
                    return self.ends.append(None)
        return None

    async def until(self, is_so):
        async with asyncio.timeout(60):
            while not is_so():
                await asyncio.sleep(0.005)


def keys(count):
    return [str(n).encode() for n in range(count)]


def test_the_answer_to_a_call_from_before_an_outage_does_not_end_it():
    async def play():
        status, calls = 503, []

        async def answer(key):
            calls.append(key)
            if key == b"slow":
                await flow.until(lambda: flow.service.state == "down")
            return 200 if key == b"slow" else status

        flow = Flow(answer)
        flow.lane.append(b"slow", *keys(15))
        await flow.until(lambda: len(calls) > 20 or len(flow.ends) == 16)
        assert (flow.service.state, flow.ends) == ("down", [200])
        status = 200
        await flow.until(lambda: flow.ends == [200] * 16)

    asyncio.run(play())


def test_an_outage_ends_though_most_messages_never_call():
    async def play():
        status = 503

        async def answer(key):
            return status

        flow = Flow(answer)
        flow.lane.append(*keys(5))
        await flow.until(lambda: flow.service.state == "down")
        flow.lane.append(*[b"idle"] * 100_000)
        status = 200
        await flow.until(lambda: flow.ends == [200] * 5)

    asyncio.run(play())


def test_calls_that_hang_one_after_another_use_no_attempt():
    async def play():
        async def answer(key):
            await asyncio.sleep(0.1)
            raise NoReply("no answer in time")

        flow = Flow(answer, concurrency=1)
        flow.lane.append(*keys(10))
        await flow.until(lambda: flow.service.state == "down" or flow.ends)
        assert flow.ends == []

    asyncio.run(play())


def test_failures_between_answers_are_no_outage_though_calls_queue_for_a_limit():
    async def play():
        async def answer(key):
            await asyncio.sleep(0.001)
            return 200 if int(key) % 2 else 503

        flow = Flow(answer, limits={"concurrency": 1})
        states = set()
        flow.service.hold.watchers.append(lambda: states.add(flow.service.state))
        flow.lane.append(*keys(40))
        await flow.until(lambda: len(flow.ends) == 40)
        assert "down" not in states

    asyncio.run(play())


def test_calls_that_an_outage_has_called_off_use_none_of_the_rate():
    """Or the first probe would wait behind them, at 100/h for most of an hour."""

    async def play():
        calls = []

        async def answer(key):
            calls.append(key)
            return 503

        flow = Flow(answer, limits={"rate": "50/s"})
        flow.service.rate_limiter.grant(50, math.inf)
        flow.lane.append(*keys(60))
        await flow.until(lambda: len(calls) > 12)
        assert flow.service.state == "down" and flow.service.rate_limiter.taken < len(calls) + 10

    asyncio.run(play())


def test_a_pause_also_holds_the_calls_that_wait_for_the_rate():
    async def play():
        async def answer(key):
            if not flow.ends:
                await flow.until(lambda: flow.service.rate_limiter.waiting)
                flow.gate.pause.set("It is paused.")
            return 200

        flow = Flow(answer, limits={"rate": "200/s"})
        flow.lane.append(*keys(30))
        await flow.until(lambda: flow.ends)
        flow.service.rate_limiter.grant(200, math.inf)
        await flow.until(lambda: not flow.gate.running)
        assert len(flow.ends) == 1
        flow.gate.pause.set(None)
        await flow.until(lambda: len(flow.ends) == 30)

    asyncio.run(play())


def test_a_call_passes_one_that_waits_only_if_enough_is_left_for_both():
    async def play(rate):
        rate_limiter = RateLimiter(rate)
        waiting = asyncio.create_task(rate_limiter.take(asyncio.Event().wait))
        await asyncio.sleep(0.01)
        has_passed = rate_limiter.take_at_once()
        waiting.cancel()
        return has_passed

    assert asyncio.run(play(10_000)) and not asyncio.run(play(10))


def test_calls_that_waited_for_a_token_do_not_leave_together():
    async def play():
        rate_limiter, has_token, times = RateLimiter(10), asyncio.Event(), []

        async def call():
            await rate_limiter.take(has_token.wait)
            times.append(time.monotonic())

        asyncio.get_running_loop().call_later(0.4, has_token.set)
        await asyncio.gather(*(call() for _ in range(4)))
        assert times[-1] - times[0] > 0.2 and all(a < b for a, b in pairwise(times))

    asyncio.run(play())
