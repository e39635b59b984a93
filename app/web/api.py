"""The routes under /api, and the operation that each leads to."""

from typing import Literal

from aiohttp import web

from metroline.operations.catalog import Operations
from metroline.operations.paging import Asked
from metroline.operations.trials.operation import Trials
from metroline.tables.browse import Shown
from metroline.web.access import VISITOR
from metroline.web.routes import Route


class Me(Shown):
    name: str
    role: Literal["viewer", "operator"]
    #: True if it is a login to the console, which a POST to /logout ends.
    session: bool


async def me(request: web.Request, _: Asked) -> Me:
    """The user's name and role."""
    visitor = request[VISITOR]
    return Me(visitor.name, "operator" if visitor.is_operator else "viewer", visitor.has_session)


def routes(operations: Operations) -> list[Route]:
    flow, letters = "/api/flows/{name}", "/api/dead-letters"
    trials = Trials(operations.flows, operations.letters, operations.records, operations.runs)
    return [
        # This needs no other worker and no broker, so it also tells that this worker is alive.
        Route("GET", "/api/me", me),
        Route.to("GET", "/api/flows", operations.status.list_flows),
        Route.to("GET", f"{flow}/steps", operations.steps.list_steps),
        Route.to("GET", f"{flow}/waiting", operations.waiting.list_waiting),
        Route.to("GET", f"{flow}/record", operations.records.show_record),
        Route.to("POST", f"{flow}/pause", operations.pausing.pause),
        Route.to("POST", f"{flow}/resume", operations.pausing.resume),
        Route.to("POST", f"{flow}/skip", operations.unblocking.skip),
        Route.to("POST", f"{flow}/retry", operations.unblocking.retry),
        Route.to("POST", f"{flow}/reprocess", operations.reprocessing.reprocess),
        Route.to("POST", f"{flow}/try", trials.try_flow),
        Route.to("GET", "/api/services", operations.services.list_services),
        Route.to("GET", "/api/jobs", operations.jobs.list_jobs),
        Route.to("POST", "/api/jobs/{id}/cancel", operations.jobs.cancel),
        Route.to("GET", "/api/audit", operations.jobs.audit),
        Route.to("GET", "/api/find", operations.finder.find),
        Route.to("POST", f"{letters}/replay", operations.resolver.replay),
        Route.to("POST", f"{letters}/discard", operations.resolver.discard),
        Route.to("POST", f"{letters}/reopen", operations.resolver.reopen),
        Route.to("GET", letters, operations.letters.list_letters),
        Route.to("GET", f"{letters}/causes", operations.letters.list_causes),
        Route.to("GET", f"{letters}/{{id}}", operations.letters.show_letter),
        Route.to("POST", "/api/runs/cancel", operations.steering.cancel_runs),
        Route.to("POST", "/api/runs/resume", operations.steering.resume_runs),
        Route.to("POST", "/api/runs/{id}/cancel", operations.steering.cancel_run),
        Route.to("POST", "/api/runs/{id}/resume", operations.steering.resume_run),
        Route.to("GET", "/api/runs", operations.runs.list_runs),
        Route.to("GET", "/api/runs/counts", operations.runs.list_counts),
        Route.to("GET", "/api/runs/{id}", operations.runs.show_run),
        Route.to("GET", "/api/metro", operations.metro.list_lines),
        Route.to("GET", "/api/metro/{line}", operations.metro.list_entries),
        Route.to("GET", "/api/metro/{line}/{id}", operations.metro.show_entry),
        Route.to("POST", "/api/metro/{line}/exit", operations.exits.exit_line),
    ]
