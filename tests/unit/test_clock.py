import asyncio
import time

import pytest

from metroline.core import clock

from harness.clock import run, settle


def test_timers_and_both_clocks_move_together():
    async def main():
        began = clock.monotonic()
        await asyncio.sleep(1800.25)
        return clock.monotonic() - began, clock.time(), clock.time_ns()

    assert run(main(), start=1000) == (1800.25, 2800.25, 2_800_250_000_000)
    assert clock.time is time.time


def test_no_time_passes_while_a_thread_works():
    async def main():
        await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.02), 0.001)
        return clock.time()

    assert run(main(), start=1000) == 1000


def test_settling_lets_other_tasks_run_until_they_wait():
    async def count(turns):
        for turn in range(100):
            await asyncio.sleep(0)
            turns.append(turn)
        await asyncio.sleep(0.001)
        turns.clear()

    async def main():
        task = asyncio.create_task(count(turns := []))
        await settle()
        return len(turns), task.done()

    assert run(main()) == (100, False)


def test_what_would_wait_for_ever_fails():
    with pytest.raises(TimeoutError):
        run(asyncio.Event().wait())
