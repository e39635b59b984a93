"""Which version of a flow each worker runs, and what to say when they disagree."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from metroline.operations.flows.reports import WorkerReport
from metroline.operations.flows.state import Fact, Notice, Version


def versions_of(flow: str, reports: Mapping[str, WorkerReport]) -> list[Version]:
    """The one that most workers run comes first."""
    workers = defaultdict(list)
    for worker, report in sorted(reports.items()):
        if flow in report.flows:
            workers[report.flows[flow].version].append(worker)
    return sorted((Version(*one) for one in workers.items()), key=lambda one: -len(one.workers))


def disagreement(flow: str, reports: Mapping[str, WorkerReport]) -> Iterator[Notice]:
    """A worker of an older release tells no version, which is not known to be another one."""
    versions = versions_of(flow, reports)
    facts = [Fact(one.version or "Not known", ", ".join(one.workers)) for one in versions]
    if lacking := sorted(worker for worker, one in reports.items() if flow not in one.flows):
        facts.append(Fact("Without it", ", ".join(lacking)))
    if lacking or sum(one.version is not None for one in versions) > 1:
        facts.append(Fact("To mend it", "Give all workers the same files, and reload them."))
        yield Notice("warning", "versions", f"{flow} is not the same on all workers", flow, facts)


def flows_elsewhere(ours: Collection[str], reports: Mapping[str, WorkerReport]) -> Iterator[Notice]:
    """They have no row in this worker's list, so their notices point to no flow."""
    for flow in sorted({name for one in reports.values() for name in one.flows}.difference(ours)):
        workers = ", ".join(sorted(url for url, one in reports.items() if flow in one.flows))
        text = f"{flow} runs only on {workers}. Give all workers the same files, and reload them."
        yield Notice("warning", "versions", text)
