"""Two first attempts at one message, as when a frozen worker wakes, on the real engine."""

import asyncio

import pytest
import uvloop

from metroline.config.services import Bpms
from metroline.connectors.engine.engine import Engine
from metroline.http import Http

pytestmark = pytest.mark.xdist_group("engine")


class Freezing(Http):
    def __init__(self, at):
        super().__init__()
        self.at, self.frozen, self.thawed = at, asyncio.Event(), asyncio.Event()

    async def call(self, request):
        if self.at in request.url.path:
            self.frozen.set()
            await self.thawed.wait()
        return await super().call(request)


@pytest.mark.parametrize("at", ["event-subscription", "variable-instance", "trigger"])
def test_a_delivery_that_is_overtaken_at_any_of_its_calls_has_no_second_effect(engine, at):
    instance, settings = engine.begin(engine.define(loop=True)), Bpms(**engine.bpms, timeout="5m")

    async def deliver(http):
        try:
            await Engine(settings, http).correlate(instance, "get-notification", {}, "metroline_1")
        finally:
            await http.close()

    async def play():
        slow = asyncio.create_task(deliver(http := Freezing(at)))
        await asyncio.wait_for(http.frozen.wait(), 60)
        await deliver(Http())
        http.thawed.set()
        await slow

    uvloop.run(play())
    assert engine.times_woken(instance) == 1
