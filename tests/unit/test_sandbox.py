"""What the sandbox promises to script authors and to the process that hosts it."""

import asyncio
import os
import subprocess
import sys
import threading
import time

import pytest

from metroline.core.errors import Failure
from metroline.scripts.sandbox.errors import (
    CpuLimitExceeded,
    MemoryLimitExceeded,
    ScriptError,
    ScriptSource,
    StackLimitExceeded,
    TooManyHostCalls,
)
from metroline.scripts.sandbox.instance import Instance, SandboxLimits
from metroline.scripts.sandbox.script import Script
from metroline.scripts.sandbox.snapshot import CHANGING_FROM

PRELUDE = "(host) => { globalThis.host = host; return (entry, message) => entry(message); }"
TIGHT = SandboxLimits(cpu_seconds=0.2, memory_bytes=16 << 20, host_calls=100)
AMPLE_CPU = SandboxLimits(cpu_seconds=10, memory_bytes=16 << 20)


class Refused(Failure):
    pass


def refuse(request):
    raise Refused("not available at the top level")


def compile_script(source, prelude=PRELUDE, limits=TIGHT):
    return Script(ScriptSource("consumer.js", source), prelude, limits, refuse)


async def echo(request):
    await asyncio.sleep(0)
    if request == "fail":
        raise Refused("HTTP 500")
    return request


def script(body, top="", limits=TIGHT):
    source = f"{top}function callService(message) {{ {body} }}"
    return compile_script(source, limits=limits)


def run(compiled, message=None, host=echo):
    return asyncio.run(compiled.call(message, host))


RUNAWAYS = {
    "loop": ("while (true) {}", CpuLimitExceeded),
    "loop that catches": ("for (;;) try { while (true) {} } catch (e) {}", CpuLimitExceeded),
    "regex": ("/^(a+)+$/.test('a'.repeat(50) + 'b')", CpuLimitExceeded),
    "loop in a built-in": ("[].indexOf.call({ length: 2 ** 50 }, 1)", CpuLimitExceeded),
    "sparse join": ("new Array(2 ** 32 - 1).join('')", CpuLimitExceeded),
    "string search": ("'a'.repeat(2e6).indexOf('a'.repeat(1e6) + 'b')", CpuLimitExceeded),
    "promise chain": ("const f = () => { Promise.resolve().then(f) }; f()", CpuLimitExceeded),
    "loop in the result": ("return { toJSON() { for (;;); } }", CpuLimitExceeded),
    "loop in the error": ("throw { get message() { for (;;); } }", CpuLimitExceeded),
    "host calls": ("for (;;) try { host('fail') } catch (e) {}", TooManyHostCalls),
    "objects": (
        "for (const a = []; ; ) a.push({ y: [1], z: 's' + a.length })",
        MemoryLimitExceeded,
    ),
    "global objects": ("for (globalThis.a = null; ; ) a = { a }", MemoryLimitExceeded),
    "arrays": ("for (const a = []; ; ) a.push(new Array(1e6).fill(1.5))", MemoryLimitExceeded),
    "one big array": ("new Array(2e8).fill(1)", MemoryLimitExceeded),
    "buffers": ("for (const a = []; ; ) a.push(new Uint8Array(5e7))", MemoryLimitExceeded),
    "strings": ("for (let s = 'x'; ; s += s) s.indexOf('y')", MemoryLimitExceeded),
    "recursion": ("(function f() { return f() + 1 })()", StackLimitExceeded),
    "deep JSON": ("JSON.parse('['.repeat(2e5) + ']'.repeat(2e5))", StackLimitExceeded),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_stopped_and_the_next_message_runs(name):
    body, expected = RUNAWAYS[name]
    limits = AMPLE_CPU if expected is MemoryLimitExceeded else TIGHT
    compiled = script(f"if (message) return host(message); {body}", limits=limits)
    with pytest.raises(expected, match=r"consumer\.js"):
        run(compiled)
    assert run(compiled, "next") == "next"


def test_the_top_level_is_limited_too():
    with pytest.raises(CpuLimitExceeded):
        script("", top="for (;;);")
    with pytest.raises(ScriptError, match="not available at the top level"):
        script("", top="host(1);")


@pytest.mark.parametrize("mebibytes", [9, 15, 20])
def test_a_message_that_does_not_fit(mebibytes):
    with pytest.raises(MemoryLimitExceeded):
        run(script("return 1", limits=AMPLE_CPU), "x" * (mebibytes << 20))


def test_waiting_for_the_host_is_not_cpu_time():
    async def slow(request):
        return await asyncio.sleep(2 * TIGHT.cpu_seconds, request)

    assert run(script("return host(1) + host(2)"), host=slow) == 3


def test_host_calls_do_not_use_up_memory():
    body = "for (let i = 0; i < 2000; i++) host(message); return 1"
    assert run(script(body, limits=AMPLE_CPU), "x" * 10_000) == 1


def test_there_is_no_way_out():
    names = ["require", "process", "fetch", "std", "os", "setTimeout", "callPython", "WebAssembly"]
    assert run(script("return message.filter((name) => name in globalThis)"), names) == []
    with pytest.raises(ScriptError):
        run(script("return import('os')"))


@pytest.mark.parametrize(
    "place", ["globalThis.x", "Object.prototype.x", "Math.x", "host.x", "state.x", "counter"]
)
@pytest.mark.parametrize(
    "ending", ["return seen", "throw seen", "new Uint8Array(1e6); return seen"]
)
def test_nothing_survives_a_message(place, ending):
    body = f"const seen = {place} ? 'leaked' : 'clean'; {place} = 1; {ending}"
    compiled = script(body, top="const state = {}; let counter = 0;")
    for _ in range(3):
        try:
            assert run(compiled) == "clean"
        except ScriptError as error:
            assert error.text == "clean"


def test_random_numbers_and_the_clock_are_not_reset():
    compiled = script("return [Math.random(), Math.random(), Date.now()]", top="Math.random();")
    results = [run(compiled) for _ in range(500)]
    numbers = {number for result in results for number in result[:2]}
    assert len(numbers) >= 999 and 0.4 < sum(numbers) / len(numbers) < 0.6
    assert results[-1][2] / 1000 == pytest.approx(time.time(), abs=5)


@pytest.mark.parametrize(
    "text", ["", "a\0b", "zażółć 😀", "\ud800", '\u2028"\\', "ż" * 200_000], ids=len
)
def test_text_crosses_unchanged(text):
    compiled = script("return { [message]: host(message) }", limits=AMPLE_CPU)
    assert run(compiled, text) == {text: text}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", None),
        ("return host()", None),
        ("undeclared = 1; return undeclared", 1),
        ("return host(1700000000000)", 1_700_000_000_000),
        ("return (async () => { await 0; return host(1) + host(2) })()", 3),
        ("try { host('fail') } catch (e) { return String(e) }", "Refused: HTTP 500"),
        ("try { host('fail') } finally { return host('after') }", "after"),
        ("JSON = null; Object.prototype.toJSON = () => 'x'; return host(1)", 1),
        ("class A { #x = 1; x() { return this.#x } } return new A()?.x() ?? 2", 1),
        ("for (let i = 0; i < 2e6; i++); return host('after computing')", "after computing"),
    ],
)
def test_ordinary_scripts(body, expected):
    assert run(script(body, limits=AMPLE_CPU)) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("function callService() {\n\n  null.x;\n}", "consumer.js:3: TypeError: cannot read"),
        ("function callService() {\n  JSON.parse('{');\n}", "consumer.js:2: SyntaxError"),
        ("const callService = async () => {\n  await 0;\n  throw Error('x');\n}", "js:3: Error: x"),
        ("'use strict';\nfunction callService() { throw 'text' }", "consumer.js: text"),
        ("function callService() { throw Object.create(null) }", "consumer.js"),
        ("function callService() { return new Promise(() => {}) }", "never settled"),
        ("\nlet a b;\nfunction callService() {}", "consumer.js:2: SyntaxError"),
        ("function callService() {\n  if (true) {\n}\n", "consumer.js:3: SyntaxError"),
        ("var callService = 1", "must define a function callService"),
    ],
)
def test_errors_say_where(source, expected):
    with pytest.raises(ScriptError, match=expected):
        run(compile_script(source))


def test_an_uncaught_host_error_keeps_its_cause():
    with pytest.raises(ScriptError, match=r"consumer\.js:2: Refused") as rethrown:
        run(script("try {\n host('fail') } catch (e) { host(1); throw e }"))
    assert isinstance(rethrown.value.__cause__, Refused)
    with pytest.raises(ScriptError) as replaced:
        run(script("try { host('fail') } catch (e) { throw new Error('mine') }"))
    assert replaced.value.__cause__ is None


def test_an_invalid_prelude():
    with pytest.raises(ValueError, match="prelude"):
        compile_script("function callService() {}", prelude="(host) => {")


@pytest.mark.parametrize("stall", ["host('wait')", "for (;;);"])
def test_cancellation_stops_the_script(stall):
    body = f"if (message) return message; try {{ {stall} }} finally {{ host('too late') }}"
    compiled = script(body, limits=AMPLE_CPU)
    requests = []

    async def never(request):
        requests.append(request)
        await asyncio.Event().wait()

    async def scenario():
        calls = [asyncio.wait_for(compiled.call(None, never), 0.1) for _ in range(8)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert all(isinstance(result, TimeoutError) for result in results)
        assert await compiled.call("next", echo) == "next"

    asyncio.run(scenario())
    assert "too late" not in requests


def test_calls_overlap_and_stay_apart():
    compiled = script("globalThis.mine = message; host(0); return mine")
    waiting = most = 0

    async def counting(request):
        nonlocal waiting, most
        waiting += 1
        most = max(most, waiting)
        await asyncio.sleep(0.2)
        waiting -= 1

    async def scenario():
        return await asyncio.gather(*(compiled.call(number, counting) for number in range(48)))

    assert asyncio.run(scenario()) == list(range(48))
    assert most == 48


def test_a_runaway_does_not_hold_up_other_messages():
    compiled = script("while (message === null); return host(message)", limits=AMPLE_CPU)

    async def scenario():
        runaway = asyncio.create_task(compiled.call(None, echo))
        for number in range(100):
            assert await compiled.call(number, echo) == number
        assert not runaway.done()

    asyncio.run(scenario())


def test_instances_that_stay_idle_are_freed(monkeypatch):
    monkeypatch.setattr("metroline.scripts.sandbox.script.TRIM_SECONDS", 0.01)
    compiled = script("return host(message)")

    async def scenario():
        await asyncio.gather(*(compiled.call(number, echo) for number in range(8)))
        async with asyncio.timeout(30):
            while compiled._idle:
                await asyncio.sleep(0.01)
        return await compiled.call("later", echo)

    assert asyncio.run(scenario()) == "later"


def test_the_timer_stops_when_idle_and_comes_back():
    compiled = script("for (;;);")
    [ticker] = [thread for thread in threading.enumerate() if thread.name == "js-ticker"]
    ticker.join(timeout=10)
    assert not ticker.is_alive()
    with pytest.raises(CpuLimitExceeded):
        run(compiled)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_process_exits_cleanly_with_calls_suspended():
    program = f"""
import asyncio
from metroline.scripts.sandbox.errors import ScriptSource
from metroline.scripts.sandbox.instance import SandboxLimits
from metroline.scripts.sandbox.script import Script
source = ScriptSource("a.js", "function callService() {{ host() }}")
script = Script(source, {PRELUDE!r}, SandboxLimits(), print)
loop = asyncio.new_event_loop()
calls = [loop.create_task(script.call(0, lambda _: loop.create_future())) for _ in range(64)]
loop.run_until_complete(asyncio.sleep(0.1))
print(open("/proc/self/statm").read().split()[0])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    address_space = int(done.stdout) * os.sysconf("SC_PAGE_SIZE")
    assert address_space < 40 << 30


@pytest.mark.parametrize("byte", [0, 0xA5])
def test_a_large_uniform_buffer_is_reset_and_is_not_taken_for_free_memory(byte):
    top = f"const buffer = new Uint8Array(100000).fill({byte});"
    compiled = script("const seen = buffer[50000]; buffer.fill(7); return seen", top)
    assert [run(compiled) for _ in range(3)] == [byte] * 3


def test_what_the_snapshot_leaves_out_as_constant_never_changes():
    work = "return [/(a+)b/u.exec('aab'), new Date(), 1.5 .toFixed(9), 2n ** 99n + '', host(1)]"
    compiled = script(work)
    run(compiled)
    [used] = compiled._idle
    fresh = Instance(ScriptSource("", ""), TIGHT, PRELUDE)
    constants = slice(1 << 20, CHANGING_FROM)
    assert used._heap.view[constants] == fresh._heap.view[constants]
