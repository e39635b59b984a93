"""Takes one message through its flow in the simulator, with its retries, until it has ended."""

import asyncio
import logging
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from metroline.connectors.registry.kind import Registries
from metroline.connectors.registry.registry import id_of
from metroline.core import clock
from metroline.core.errors import Failure, UsageError
from metroline.flow.flow import Flow
from metroline.http import Http
from metroline.kafka.records import Outgoing, Record
from metroline.operations.trials.model import Given, Outcome, Position, Trial
from metroline.testing import schemas
from metroline.testing.model import Send
from metroline.testing.runner import stray_stubs
from metroline.testing.simulator import Simulator
from metroline.testing.trial.answers import Recollection, StubPath, TrialStubbing
from metroline.testing.trial.loading import Loaded, read_stubs, refusal
from metroline.testing.trial.recorder import Call, Recorder, Written, without_repeats
from metroline.testing.trial.showing import Showing

MOST_SECONDS = 5.0
#: Of a flow whose retries have no end.
MOST_FAILURES = 20


class Outdated(Exception):
    """The flow's files are no longer those of the version that is to be tried."""


@dataclass
class Tried:
    """A trial, with all that a case needs to do the same."""

    trial: Trial
    flow: Flow
    record: Record
    #: The key and the value as text, where a schema has read them.
    decoded: tuple[str | None, str | None]
    recalled: dict[StubPath, list[Any]]
    #: Of the simulator's time.
    milliseconds: int
    has_letter: bool


class _TrialSimulator(Simulator):
    recorder: Recorder

    def append(self, connection: str, topic: str, outgoing: Outgoing) -> None:
        if self.recorder.is_in_step:
            self.recorder.note(Written(connection, topic, outgoing))
        super().append(connection, topic, outgoing)


def try_message(loaded: Loaded, name: str, given: Given, version: str | None = None) -> Tried:
    """Raises a UsageError. It takes over this process's log, so a worker does not call it."""
    loaded.settings_of(name)
    recorder = Recorder()
    with tempfile.TemporaryDirectory() as folder, _logging_to(recorder):
        return asyncio.run(_try(loaded, name, given, version, recorder, Path(folder)))


class _Printed:
    def write(self, text: str) -> None:
        if text.strip():
            logging.getLogger(__name__).info("%s", text.rstrip())

    def flush(self) -> None:
        pass


@contextmanager
def _logging_to(recorder: Recorder) -> Iterator[None]:
    """With what a Python step prints."""
    root, printed = logging.root, cast(Any, _Printed())
    before = (root.handlers, root.level)
    root.handlers = [recorder]
    root.setLevel(logging.INFO)
    try:
        with redirect_stdout(printed):
            yield
    finally:
        root.handlers = before[0]
        root.setLevel(before[1])


async def _try(
    loaded: Loaded, name: str, given: Given, version: str | None, recorder: Recorder, folder: Path
) -> Tried:
    stubs, history, http = read_stubs(given.stubs), Recollection(given.history), Http()
    is_real = any(
        isinstance(one, bytes) and id_of(one) is not None for one in (given.key, given.value)
    )
    registries = Registries(loaded.with_registries(is_real), http)
    stubbing = partial(TrialStubbing, given.stubs, history, recorder)
    simulator = _TrialSimulator(loaded.project, stubs, folder, name, stubbing, registries)
    simulator.recorder, simulator.clock.now = recorder, clock.time_ns() // 1_000_000
    began, flow = simulator.clock.now, simulator.worker.flows[name]
    with closing(simulator):
        try:
            if version not in (None, flow.version):
                raise Outdated
            if strays := list(stray_stubs(simulator, (), stubs)):
                raise refusal(strays)
            await simulator.start()
            recorder.watch(flow)
            record = await _deliver(simulator, flow, given)
            outcome, summary = await _follow(simulator, flow, recorder)
            showing = Showing(simulator, [one.secrets for one in loaded if one])
            steps = await showing.steps(without_repeats(recorder.entries))
            trial = Trial(
                name, flow.version, outcome, showing.text(summary), steps, recorder.dropped
            )
            decoded = await _decoded(simulator, flow, record)
            elapsed, has_letter = simulator.clock.now - began, bool(simulator.dead_letters)
            return Tried(trial, flow, record, decoded, history.used, elapsed, has_letter)
        finally:
            if simulator.runs:
                await simulator.runs.kill()
            await http.close()


async def _deliver(simulator: Simulator, flow: Flow, given: Given) -> Record:
    settings = flow.settings
    send: dict[str, Any] = {"topic": settings.topic}
    if isinstance(given.key, str):
        send["key"] = given.key
    if isinstance(given.value, str):
        send["value"] = given.value
        if settings.format == "registry":
            send["schema"] = f"{settings.topic}-value"
    try:
        home = flow.config.broker_of(settings)
        key, value = await schemas.content_of(simulator, home, Send.model_validate(send))
    except Failure as failure:
        raise UsageError(f"The message cannot be made: {failure.message}.") from None
    key = given.key if isinstance(given.key, bytes) else key
    value = given.value if isinstance(given.value, bytes) else value
    partition, offset, timestamp = given.position or Position(0, 0, simulator.clock.now)
    record = Record(key, value, list(given.headers), offset, timestamp)
    simulator.worker.partition = partition
    simulator.clock.soon(partial(simulator.worker.give, flow.name, settings.topic, record))
    return record


async def _follow(simulator: Simulator, flow: Flow, recorder: Recorder) -> tuple[Outcome, str]:
    """The clock jumps from each retry, sleep or timeout to the next."""
    failures, last, due = 0, None, simulator.next_due
    with suppress(TimeoutError):
        async with asyncio.timeout(MOST_SECONDS):
            while due is not None and failures < MOST_FAILURES:
                await simulator.advance(max(due - simulator.clock.now, 0))
                failures += flow.stats.last_failure is not last
                last, due = flow.stats.last_failure, simulator.next_due
                if ending := _ending(simulator, flow, recorder):
                    return ending
                if (step := recorder.last) and recorder.is_in_step and step.left_out:
                    text = f"The step {step.stage.label} keeps being told to wait and call again."
                    return "stopped", text
            if last:
                return "failed", _about_failure(simulator, flow, last.text or last.type, due)
            return "stopped", "It has not ended, and waits for something that a trial cannot play."
    return "stopped", f"It was stopped after {MOST_SECONDS:g} s. Try a smaller message."


def _ending(simulator: Simulator, flow: Flow, recorder: Recorder) -> tuple[Outcome, str] | None:
    if entry := recorder.unanswered:
        call = entry.sends[-1]
        assert isinstance(call, Call)
        return "unanswered", (
            f"It stops at the step {entry.stage.label}, which needs an answer. "
            f"Give it one with the stub {call.stub}."
        )
    if simulator.handled_by(flow.name):
        return "handled", "The message would be handled."
    for seen in simulator.seen_runs():
        if seen.run.state == "cancelled":
            return "cancelled", f"The run would be cancelled: {seen.journal.reason}"
        if seen.run.state == "in-doubt":
            return "in-doubt", f"The run would be in doubt at {seen.step}: {seen.fields()['error']}"
    if simulator.dead_letters and (last := flow.stats.last_failure):
        return "failed", f"It would become a dead letter: {last.text or last.type}"
    return None


def _about_failure(simulator: Simulator, flow: Flow, cause: str, due: int | None) -> str:
    if simulator.worker.blocked:
        return f"It would block its trigger: {cause}"
    if due is not None:
        return f"It would still be retried after {MOST_FAILURES} attempts: {cause}"
    return f"It would fail: {cause}"


async def _decoded(
    simulator: Simulator, flow: Flow, record: Record
) -> tuple[str | None, str | None]:
    settings = flow.settings
    registry = simulator.resources.registries.get(flow.config.broker_of(settings))

    async def text_of(part: str, data: bytes | None, format: str) -> str | None:
        its = registry.about(f"{settings.topic}-{part}") if registry else None
        if data and its and format == "registry" and id_of(data) in its.known:
            with suppress(Failure):  # A case then has its bytes.
                return await its.read_text(data, f"the {part}")
        return None

    key = await text_of("key", record.key, settings.key_format)
    return key, await text_of("value", record.value, settings.format)
