"""/api/jobs and /api/audit"""

from metroline.operations.jobs import Jobs
from metroline.web.routes import Route


def routes(jobs: Jobs) -> list[Route]:
    return [
        Route.to("GET", "/api/jobs", jobs.list_jobs),
        Route.to("POST", "/api/jobs/{id}/cancel", jobs.cancel),
        Route.to("GET", "/api/audit", jobs.audit),
    ]
