"""All the operations of one worker. Only this file knows where the worker keeps their parts."""

import asyncio
from collections import ChainMap
from collections.abc import Mapping
from functools import partial

from metroline.cluster.peers import Peers
from metroline.connectors.registry.registry import Registry
from metroline.flow.decoding import Decoder
from metroline.flow.flow import Flow
from metroline.operations.access.masks import Masks
from metroline.operations.deployment_map import MapMaker
from metroline.operations.find.finder import MessageFinder
from metroline.operations.flows.lags import Lags
from metroline.operations.flows.pauses import Pausing
from metroline.operations.flows.records import SourceRecords
from metroline.operations.flows.reports import Reporter
from metroline.operations.flows.reprocess import ReprocessJobs
from metroline.operations.flows.status import FlowStatus
from metroline.operations.flows.steps import FlowSteps
from metroline.operations.flows.unblocking import Unblocking
from metroline.operations.flows.waiting import WaitingMessages
from metroline.operations.jobs import Jobs
from metroline.operations.letter_resolution import LetterResolver
from metroline.operations.letter_search import SearchTexts
from metroline.operations.letters import LetterBrowser
from metroline.operations.metro import MetroBrowser, origins_of
from metroline.operations.metro_exit import MetroExits
from metroline.operations.runs.browser import RunBrowser
from metroline.operations.runs.steering import RunSteering
from metroline.operations.services import ServiceStatus
from metroline.operations.sources import SourceStatus
from metroline.operations.trials.operation import Trials
from metroline.runtime import Agents


class Operations:
    def __init__(self, agents: Agents, peers: Peers, registries: Mapping[str, Registry]) -> None:
        config, flows, letters = agents.config, agents.flows, agents.letters
        self.flows, self.health, self.pauses = (
            flows,
            agents.health,
            ChainMap(agents.pauses, agents.sources.pauses),
        )
        metro = agents.metro.table if agents.metro else None

        decoders: dict[str, Decoder] = {}
        built: dict[str, Flow] = {}
        consumers: dict[str, Flow] = {}
        origins = origins_of(config, (), registries)
        own_topics: list[str] = []
        self.masks = masks = Masks()
        self.write_audit = letters.write_audit

        def follow_the_flows() -> None:
            """The operations keep these collections, so a reload fills them anew."""
            for one in (decoders, built, consumers):
                one.clear()
            built.update(agents.built)
            masks.follow(agents.config, built)
            decoders.update({name: one.decoder for name, one in built.items() if one.decoder})
            consumers.update({name: built[name] for name in agents.consumers})
            origins[:] = origins_of(agents.config, built.values(), registries)
            own_topics[:] = [one.keep_order.topic for one in flows.values() if one.keep_order]
            own_topics.extend(topic for one in flows.values() for topic in one.retry_groups)
            own_topics.extend(one.topic for one in agents.config.schedules.values())

        follow_the_flows()
        agents.on_reload.append(follow_the_flows)
        texts = partial(SearchTexts, decoders, masks)
        self.letters = LetterBrowser(letters, peers, texts, decoders, built)
        self.resolver = LetterResolver(letters, peers, texts, decoders, built)

        lines = agents.metro.lines if agents.metro else {}
        self.metro = MetroBrowser(metro, lines, origins, masks, peers)
        topics, sender = agents.connections[config.tables_broker].topics, agents.tables_sender
        self.exits = MetroExits(config, self.metro, peers, letters, sender, topics, own_topics)

        runs = agents.durable.table
        self.runs = RunBrowser(runs, consumers, peers)
        self.steering = RunSteering(runs, self.runs, consumers, letters, peers)

        self.lags = Lags(flows, agents.health)
        self.reporter = Reporter(flows, agents.health, peers)
        self.sources = SourceStatus(agents.sources, peers)
        self.status = FlowStatus(
            config.id, flows, agents.pauses, peers, self.lags, self.letters, self.runs, self.sources
        )
        self.steps = FlowSteps(flows, peers)
        self.waiting = WaitingMessages(flows, peers)
        self.records = SourceRecords(flows, peers)
        self.pausing = Pausing(flows, self.pauses, agents.rate_quotas, letters, peers)
        self.unblocking = Unblocking(flows, self.steering, letters, peers)
        self.jobs = Jobs(letters, masks, peers)
        self.reprocessing = ReprocessJobs(flows, letters, self.jobs, peers)
        self.services = ServiceStatus(agents.services, flows, peers)
        self.finder = MessageFinder(flows, letters, metro, runs, peers)
        self.trials = Trials(flows, self.letters, self.records, self.runs)
        self.map = MapMaker(flows, lambda: agents.config)

    async def run(self) -> None:
        await asyncio.gather(self.reporter.keep_history(), self.lags.watch_transactions())
