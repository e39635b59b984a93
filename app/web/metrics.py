"""`/metrics`. Nothing is computed until it is asked for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, cast, get_args

from aiohttp import web
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from metroline.core import clock
from metroline.flow.stats import BOUNDS_SECONDS, Histogram
from metroline.operations.access.rights import Scope
from metroline.operations.catalog import Operations
from metroline.operations.flows.lags import readings_of
from metroline.tables.browse import PartitionMoved
from metroline.tables.runs.records import State
from metroline.web.access import VISITOR

OUTCOMES = ("handled", "retried", "dead", "failed")
OF_RUNS = ("cancelled", "in-doubt")
_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Snapshot(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


class Metrics:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._flows = operations.flows

    async def serve(self, request: web.Request) -> web.Response:
        metrics = [*self._of_runs(), *self._of_flows(), *await self._lag(), await self._letters()]
        metrics += [*self._of_durable_runs(), *self._of_metro()]
        metrics += [*self._of_services(), *self._of_sources(), self._deleted_unread()]
        if (scope := request[VISITOR].rights.scopes["monitor"]).is_limited:
            for metric in metrics:
                metric.samples = [one for one in metric.samples if _is_within(scope, one.labels)]
        ready = int(not self._operations.health.reasons)
        metrics.append(GaugeMetricFamily("metroline_ready", "1 while /readyz says so.", ready))
        body = generate_latest(_Snapshot([*metrics, *PROCESS_COLLECTOR.collect()]))
        return web.Response(body=body, headers={"Content-Type": _MEDIA_TYPE})

    def _of_runs(self) -> Iterator[Metric]:
        stats = {name: agent.flow.stats for name, agent in self._flows.items()}
        text = "Runs of a flow, by how they ended."
        runs = {(name, how): stats[name].outcomes[how] for name in stats for how in OUTCOMES}
        durable = [name for name, one in self._flows.items() if one.settings.is_durable]
        runs |= {(name, how): stats[name].outcomes[how] for name in durable for how in OF_RUNS}
        yield _counters("messages", text, "flow outcome", runs)
        parts = {name: stats[name].parts for name in stats}
        yield _counters(
            "split_parts", "Parts of splits whose steps have ended well.", "flow", parts
        )
        stops = {name: stats[name].stops for name in stats}
        yield _counters("stops", "Messages and parts that a stop step has ended.", "flow", stops)
        durations = {name: stats[name].durations for name in stats}
        yield _histograms("flow_duration_seconds", "How long a run takes.", durations)
        lateness = {name: stats[name].lateness for name, one in self._flows.items() if one.dlt}
        yield _histograms("retry_lateness_seconds", "How late a retry starts.", lateness)

    def _of_flows(self) -> Iterator[Metric]:
        flows, now = self._flows.items(), clock.time()
        reports = self._operations.reporter.local_flows()
        blocked = {
            name: max(
                (now - record.since.timestamp() for record in reports[name].blocked), default=0
            )
            for name, one in flows
            if not one.dlt
        }
        yield _gauges("blocked_seconds", "How long a trigger has been blocked.", "flow", blocked)
        due = {name: at / 1000 for name, one in flows if (at := one.next_due)}
        yield _gauges("next_due_timestamp_seconds", "When a schedule is next due.", "flow", due)
        skipped = {name: at / 1000 for name, one in flows if (at := one.last_skipped)}
        text = "The latest missed time of a schedule that has not run."
        yield _gauges("last_skipped_timestamp_seconds", text, "flow", skipped)
        held = {name: reports[name].held.values() for name, one in flows if one.keep_order}
        for what in ("keys", "messages"):
            values = {name: sum(getattr(one, what) for one in held[name]) for name in held}
            yield _gauges(f"held_{what}", "In this worker's partitions.", "flow", values)
        paused = {name: bool(pause.paused) for name, pause in self._operations.pauses.items()}
        yield _gauges("paused", "1 while an operator has paused the flow.", "flow", paused)

    def _of_services(self) -> Iterator[Metric]:
        services = self._operations.services.connectors
        text = "Calls to a service, by how they ended."
        outcomes = ("answered", "limited", "failed")
        calls = {(name, how): services[name].calls[how] for name in services for how in outcomes}
        yield _counters("service_calls", text, "service outcome", calls)
        for state in ("down", "limited"):
            # One whose state is unknown was last seen down, and still stops its flows.
            values = {
                name: service.state.replace("unknown", "down") == state
                for name, service in services.items()
            }
            yield _gauges(f"service_{state}", f"1 while it is {state}.", "service", values)

    def _of_sources(self) -> Iterator[Metric]:
        sources = self._operations.sources.by_name.items()
        for what, text in (("written", "Records."), ("refused", "Requests, files and rows.")):
            counts = {name: getattr(one, what) for name, one in sources}
            yield _counters(f"source_{what}", text, "source", counts)
        failing = {name: bool(one.trouble) for name, one in sources}
        yield _gauges("source_failing", "1 while it cannot do its work.", "source", failing)

    def _deleted_unread(self) -> Metric:
        text = "Offsets that were deleted, such as by retention, before they were read."
        read = {one.topic: 0 for agent in self._flows.values() for one in readings_of(agent)}
        counts = read | self._operations.health.deleted_unread
        return _counters("deleted_unread", text, "topic", counts)

    async def _lag(self) -> list[Metric]:
        lags = await self._operations.lags.now()
        total, hidden = {}, {}
        for name, agent in self._flows.items():
            for index, reading in enumerate(readings_of(agent)):
                if reading in lags.total:
                    total[name, reading.topic, "retry" if index else "source"] = lags.total[reading]
                    hidden[name, reading.topic] = lags.hidden[reading]
        text = "Offsets not yet committed, in the whole deployment."
        lag = _gauges("lag", text, "flow topic stage", total)
        text = "The part of the lag that an open transaction keeps from being read."
        return [lag, _gauges("lag_behind_transaction", text, "flow topic", hidden)]

    async def _letters(self) -> Metric:
        counts = Counter(dict.fromkeys(self._flows, 0))
        try:
            counts.update(await self._operations.letters.local_counts_by_flow())
        except PartitionMoved:
            counts.clear()
        return _gauges("open_dead_letters", "In this worker's partitions.", "flow", counts)

    def _of_durable_runs(self) -> Iterator[Metric]:
        if (places := self._operations.runs.local_counts()) is None:
            return
        durable = [name for name, one in self._flows.items() if one.settings.is_durable]
        counts = Counter({(name, state): 0 for name in durable for state in get_args(State)})
        for (flow, state, _), count in places.items():
            counts[flow, state] += count
        yield _gauges("runs", "Durable runs in this worker's partitions.", "flow state", counts)

    def _of_metro(self) -> Iterator[Metric]:
        if (lines := self._operations.metro.local_lines()) is None:
            return
        for field in ("parked", "bytes", "waiting", "stuck"):
            values = {line: getattr(size, field) for line, size in lines.items()}
            yield _gauges(f"metro_{field}", "In this worker's partitions.", "line", values)
        ages = {
            line: clock.time() - s.oldest / 1000 if s.oldest else 0 for line, s in lines.items()
        }
        yield _gauges("metro_oldest_seconds", "The age of the oldest parked message.", "line", ages)


def _is_within(scope: Scope, labels: Mapping[str, str]) -> bool:
    return scope.has_flow(labels.get("flow") or labels.get("source")) or scope.has_line(
        labels.get("line")
    )


def _family(kind: Any, name: str, text: str, labels: str, values: Mapping[Any, float]) -> Metric:
    """`labels` has spaces between the names. With several, each key of `values` is a tuple."""
    family = kind(f"metroline_{name}", text, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return cast(Metric, family)


_gauges = partial(_family, GaugeMetricFamily)
_counters = partial(_family, CounterMetricFamily)


def _histograms(name: str, text: str, by_flow: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"metroline_{name}", text, labels=["flow"])
    bounds = [*map(str, BOUNDS_SECONDS), "+Inf"]
    for flow, histogram in by_flow.items():
        buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
        family.add_metric([flow], buckets, histogram.total)
    return family
