"""The tracing of one worker."""

from functools import partial

from metroline.config.tracing import Tracing
from metroline.flow.flow import Flow
from metroline.runtime import Agents
from metroline.tracing.calls import TracedHttp
from metroline.tracing.export import Outbox
from metroline.tracing.flows import TracedFlow
from metroline.tracing.metro import TracedLines
from metroline.tracing.spans import Spans


class Traces:
    def __init__(self, service: str, settings: Tracing) -> None:
        self.http = TracedHttp()
        self.outbox = Outbox(settings)
        self._spans = Spans(service, settings.sample, self.outbox)

    def around(self, flows: dict[str, Flow]) -> dict[str, Flow]:
        return {name: TracedFlow.of(flow, self._spans) for name, flow in flows.items()}

    def follow_metro(self, agents: Agents) -> None:
        if agents.metro:
            agents.metro.lines_in = partial(TracedLines, self._spans, self.outbox)
