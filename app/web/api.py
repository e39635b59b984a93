"""The routes under /api, and the operation that each leads to."""

from functools import partial

from aiohttp import web

from metroline.config.web import Role
from metroline.operations.catalog import Operations
from metroline.operations.paging import Asked
from metroline.tables.browse import Shown
from metroline.web.access import VISITOR
from metroline.web.routes import Route


class Me(Shown, omit_defaults=True):
    name: str
    role: Role
    #: True if it is a login to the console, which a POST to /logout ends.
    session: bool
    #: True if she may reveal some messages.
    reveal: bool = False


async def me(request: web.Request, _: Asked) -> Me:
    """The user's name and role."""
    name, rights, has_session = request[VISITOR]
    return Me(name, rights.role, has_session, rights.may_reveal)


def routes(operations: Operations) -> list[Route]:
    flow, letters = "/api/flows/{name}", "/api/dead-letters"
    to = partial(Route.to, operations)
    return [
        # This needs no other worker and no broker, so it also tells that this worker is alive.
        Route("GET", "/api/me", me),
        to("GET", "/api/flows", operations.status.list_flows),
        to("GET", f"{flow}/steps", operations.steps.list_steps),
        to("GET", f"{flow}/definition", operations.map.show_definition),
        to("GET", f"{flow}/waiting", operations.waiting.list_waiting),
        to("GET", f"{flow}/record", operations.records.show_record),
        to("POST", f"{flow}/pause", operations.pausing.pause),
        to("POST", f"{flow}/resume", operations.pausing.resume),
        to("POST", f"{flow}/skip", operations.unblocking.skip),
        to("POST", f"{flow}/retry", operations.unblocking.retry),
        to("POST", f"{flow}/reprocess", operations.reprocessing.reprocess),
        to("POST", f"{flow}/try", operations.trials.try_flow),
        to("GET", "/api/map", operations.map.show_map),
        to("GET", "/api/services", operations.services.list_services),
        to("GET", "/api/jobs", operations.jobs.list_jobs),
        to("POST", "/api/jobs/{id}/cancel", operations.jobs.cancel),
        to("GET", "/api/audit", operations.jobs.audit),
        to("GET", "/api/find", operations.finder.find),
        to("POST", f"{letters}/replay", operations.resolver.replay),
        to("POST", f"{letters}/discard", operations.resolver.discard),
        to("POST", f"{letters}/reopen", operations.resolver.reopen),
        to("GET", letters, operations.letters.list_letters),
        to("GET", f"{letters}/causes", operations.letters.list_causes),
        to("GET", f"{letters}/{{id}}", operations.letters.show_letter),
        to("POST", "/api/runs/cancel", operations.steering.cancel_runs),
        to("POST", "/api/runs/resume", operations.steering.resume_runs),
        to("POST", "/api/runs/{id}/cancel", operations.steering.cancel_run),
        to("POST", "/api/runs/{id}/resume", operations.steering.resume_run),
        to("GET", "/api/runs", operations.runs.list_runs),
        to("GET", "/api/runs/counts", operations.runs.list_counts),
        to("GET", "/api/runs/{id}", operations.runs.show_run),
        to("GET", "/api/metro", operations.metro.list_lines),
        to("GET", "/api/metro/{line}", operations.metro.list_entries),
        to("GET", "/api/metro/{line}/{id}", operations.metro.show_entry),
        to("POST", "/api/metro/{line}/exit", operations.exits.exit_line),
    ]
