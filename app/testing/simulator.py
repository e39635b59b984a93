"""One case's Kafka. Whatever can happen has happened before the next step of the case."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from metroline.config.flows import FLOW_SECTIONS
from metroline.config.model import Config
from metroline.config.project import Project
from metroline.config.retry import dead_letter_topic, retry_number
from metroline.config.values import MILLISECOND
from metroline.connectors.registry.kind import Registries
from metroline.connectors.resources import Resources
from metroline.connectors.stubs import Stubbing
from metroline.core.run_context import RunContext
from metroline.delivery.due_times import due_record
from metroline.delivery.single_attempt import run_once
from metroline.flow.flow import Flow
from metroline.flow.stages import Stage
from metroline.flow.steps.python import RunPython
from metroline.kafka import retry_headers
from metroline.kafka.records import Outgoing, Record, TopicPartition
from metroline.tables.metro import keys, view
from metroline.tables.metro.rules import MetroRules
from metroline.tables.storage.offline import OfflineTask
from metroline.tables.topics import METRO, RUNS, TableTopics
from metroline.testing import lanes
from metroline.testing.case_clock import CaseClock
from metroline.testing.crashes import Crashes, CrashingStep
from metroline.testing.lanes import CaseLane
from metroline.testing.letters import letter_in
from metroline.testing.model import Stubs
from metroline.testing.runs import CaseRuns
from metroline.testing.seen_runs import SeenRun
from metroline.testing.stubs import StubbedLines, StubbedPython
from metroline.testing.worker import CaseWorker

log = logging.getLogger(__name__)

MOST_RUNS = 100_000


class Endless(Exception):
    pass


class _Connection(NamedTuple):
    simulator: "Simulator"
    name: str

    def send(self, topic: str, record: Outgoing) -> asyncio.Future[None]:
        self.simulator.append(self.name, topic, record)
        confirmed: asyncio.Future[None] = asyncio.Future()
        confirmed.set_result(None)
        return confirmed


def _with_only(project: Project, flow: str | None) -> Project:
    if not flow:
        return project
    sections = {
        section: {
            name: one for name, one in getattr(project.config, section).items() if name == flow
        }
        for section in FLOW_SECTIONS
    }
    return replace(project, config=project.config.model_copy(update=sections))


class Simulator:
    def __init__(
        self,
        project: Project,
        stubs: Stubs,
        folder: Path,
        only: str | None = None,
        stubbing: Callable[..., Stubbing] = Stubbing,
        registries: Registries | None = None,
    ) -> None:
        """With `only`, that flow alone runs, and only on what is given to `send`.

        `registries` take the place of those that read the project's schema files.
        """
        project, self._only = _with_only(project, only), only
        self.clock = clock = CaseClock()
        self.stand_ins = stubbing(stubs, lambda: clock.now, clock.after, partial(_Connection, self))
        self._lines = StubbedLines(self.stand_ins)
        self._python = self.stand_ins.answers("python")
        self.topics: dict[str, list[Record]] = defaultdict(list)
        #: What the case has sent in a flow's own encoding, and the text that it gave for that.
        self.texts: dict[bytes, str] = {}
        #: Each with its consumer.
        self.dead_letters: list[tuple[str, Record]] = []
        self.resources = Resources.stub(project.config, self.stand_ins)
        if registries is not None:
            self.resources = replace(self.resources, registries=registries)
        self.crashes = Crashes(self._crash)
        #: None until a configuration has a durable flow.
        self.runs: CaseRuns | None = None
        self._folder = folder
        self._workers = [CaseWorker(project, self.resources, clock, folder)]
        self.metro = OfflineTask(
            folder / "metro", lambda its: MetroRules(self.config.metro.lines, 0, its), keys.INDEXES
        )
        self.metro_commands, self._run_commands = (
            TableTopics.of(project.config, table).commands.name for table in (METRO, RUNS)
        )
        self._events_run = 0

    @property
    def worker(self) -> CaseWorker:
        return self._workers[-1]

    @property
    def config(self) -> Config:
        return self.worker.config

    async def start(self) -> None:
        """What a worker does when it starts."""
        worker, config, clock = self.worker, self.config, self.clock
        for name, flow in worker.flows.items():
            flow.map_stages(partial(self._stubbed, flow))
            if self._only:
                continue
            if name in config.triggers and config.triggers[name].trigger_on_start:
                clock.soon(partial(run_once, flow, flow.start_message(clock.now), RunContext()))
            if schedule := config.schedules.get(name):
                clock.at(schedule.due_after(clock.now), partial(self._strike, worker, name))
        if config.has_durable_flows and not self.runs:
            self.runs = CaseRuns(self._folder / "runs", clock, self._write_result)
        if self.runs:
            await self.runs.take_over(worker.agents.durable)
            await self._settle()

    async def deploy(self, project: Project) -> None:
        """The topics and tables stay, and so do the stubs. Raises a ConfigError."""
        project = _with_only(project, self._only)
        self._workers.append(CaseWorker(project, self.resources, self.clock, self._folder))
        await self.start()

    def close(self) -> None:
        self.metro.store.close()
        if self.runs:
            self.runs.store.close()
        for worker in self._workers:
            worker.close()

    def _strike(self, worker: CaseWorker, name: str) -> None:
        if worker is self.worker:
            schedule, now = self.config.schedules[name], self.clock.now
            record = due_record(name, schedule, now)
            self.append(self.config.broker_of(schedule), schedule.topic, record)
            self.clock.at(schedule.due_after(now), partial(self._strike, worker, name))

    def _stubbed(self, flow: Flow, stage: Stage) -> Stage:
        step: Any = stage.step
        if isinstance(step, RunPython):
            step = StubbedPython(step, self._python)
        if flow.settings.is_durable and not stage.branches:
            step = CrashingStep(step, stage.label, stage.is_immediate, self.crashes)
        return stage if step is stage.step else replace(stage, step=step)

    def _crash(self, flow: str, step: str, after_commit: bool) -> None:
        assert self.runs
        log.info("The worker is killed at %s, and another takes over", step, extra={"flow": flow})
        self.runs.crash(after_commit)

    def seen_runs(self) -> Iterable[SeenRun]:
        return self.runs.seen if self.runs else ()

    def handled_by(self, name: str) -> int:
        flows = (worker.flows[name] for worker in self._workers if name in worker.flows)
        return sum(flow.stats.outcomes["handled"] for flow in flows)

    def home_of(self, topic: str, connection: str | None) -> str | None:
        """A connection on which a flow reads the topic: any, or the one that is named."""
        homes = self.worker.topology.homes_of(topic)
        wanted = self.config.find_broker(connection) if connection else None
        return next((home for home in homes if not connection or home == wanted), None)

    @property
    def all_topics(self) -> set[str] | None:
        """None if the name of one comes from a template."""
        flows = [flow for worker in self._workers for flow in worker.flows.values()]
        if any(target.topic is None for flow in flows for target in flow.targets):
            return None
        uses = [use for worker in self._workers for use in worker.topology.uses]
        return {use.topic for use in uses if not use.is_optional}

    def send(self, connection: str, topic: str, outgoing: Outgoing) -> None:
        """A record that comes from outside."""
        self.append(connection, topic, outgoing)
        if self._only:
            self.clock.soon(partial(self.worker.give, self._only, topic, self.topics[topic][-1]))

    def append(self, connection: str, topic: str, outgoing: Outgoing) -> None:
        log, now = self.topics[topic], self.clock.now
        record = Record(outgoing.key, outgoing.value, outgoing.headers, len(log), now)
        log.append(record)
        if topic == self.metro_commands:
            self._run_metro(record)
            for put in self._lines.answers_to(record):
                self.clock.soon(partial(self.append, connection, topic, put))
        elif topic == self._run_commands and self.runs:
            self.clock.soon(partial(self.runs.apply, record))
        elif topic == self.worker.agents.letters.table.commands:
            self.dead_letters += filter(None, [letter_in(record)])
        for name, flow in self.worker.flows.items():
            if self.config.is_one_cluster(connection, self.config.broker_of(flow.settings)):
                self._deliver(name, topic, record)

    @property
    def next_due(self) -> int | None:
        return min(filter(None, [self.clock.next_due, self._metro_due()]), default=None)

    async def advance(self, milliseconds: int) -> None:
        """Raises Endless."""
        clock = self.clock
        end = clock.now + milliseconds
        if self.runs:  # An operator's command has been applied, and was no event.
            await self._settle()
        while not self.stand_ins.unstubbed:
            if (due := self.next_due or end + 1) > end:
                break
            clock.now = max(clock.now, due)
            self._run_metro()
            if event := clock.take_due():
                self._count_an_event()
                if isinstance(work := event(), Awaitable):
                    await work
                await self._settle()
        clock.now = end

    async def _settle(self) -> None:
        await lanes.settle(self._lanes, self.worker.hops + bool(self.runs))

    def _lanes(self) -> list[CaseLane]:
        return [*self.worker.lanes.values(), *(self.runs.lanes if self.runs else ())]

    def _count_an_event(self) -> None:
        self._events_run += 1
        if self._events_run > MOST_RUNS:
            cause = "Do they feed each other without end?"
            if self.config.schedules:
                cause += " If it is a schedule that is due so often, advance by less."
            for name in self.worker.blocked:
                cause = f"{name} is blocked, and keeps trying. Advance by less."
            for name, its in self.worker.held():
                if its.tally.keys:
                    cause = f"{name} holds a key, and keeps trying. Advance by less."
            for seen in self.seen_runs():
                if seen.run.state == "retrying":
                    cause = f"A run of {seen.run.flow} keeps trying {seen.step}. Advance by less."
            raise Endless(f"the flows ran {MOST_RUNS:,} times. {cause}")

    def _deliver(self, name: str, topic: str, record: Record) -> None:
        source = self.worker.flows[name].settings.topic
        if topic == source:
            if not self._only:
                self.clock.soon(partial(self.worker.give, name, topic, record))
        elif consumer := self.worker.agents.consumers.get(name):
            retry = retry_headers.read(TopicPartition(topic, 0), record)
            if retry.group not in (None, consumer.attempts.group):
                return
            if retry_number(source, topic) is not None:
                give = partial(self._give_retry, name, topic, record)
                self.clock.at(retry.due or self.clock.now, give)
            elif topic == dead_letter_topic(source):
                self.dead_letters.append((name, record))

    def _give_retry(self, name: str, topic: str, record: Record) -> None:
        """To the worker that runs by then, if that still has the flow."""
        if name in self.worker.agents.consumers:
            self.worker.give(name, topic, record)

    def _run_metro(self, *commands: Record) -> None:
        for topic, result in self.metro.run(self.clock.now, commands):
            self._write_result(topic, result)

    def _write_result(self, topic: str, result: Outgoing) -> None:
        self.append(self.config.tables_broker, topic, result)

    def _metro_due(self) -> int | None:
        timer = next(self.metro.store.head(keys.TIMER), None)
        times = [int.from_bytes(timer[1][keys.DUE])] if timer else []
        for name, size in view.sizes([self.metro.store]).items():
            line = self.config.metro.lines.get(name)
            if size.oldest and line and (exit := line.exit):
                every = exit.every // MILLISECOND
                times.append(size.oldest - size.oldest % every + every)
        return min(times, default=None)
