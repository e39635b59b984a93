"""/api/flows"""

from metroline.operations.catalog import Operations
from metroline.web.routes import Route


def routes(operations: Operations) -> list[Route]:
    flow = "/api/flows/{name}"
    return [
        Route.to("GET", "/api/flows", operations.status.list_flows),
        Route.to("GET", f"{flow}/steps", operations.steps.list_steps),
        Route.to("GET", f"{flow}/waiting", operations.waiting.list_waiting),
        Route.to("GET", f"{flow}/record", operations.records.show_record),
        Route.to("POST", f"{flow}/pause", operations.pausing.pause),
        Route.to("POST", f"{flow}/resume", operations.pausing.resume),
        Route.to("POST", f"{flow}/skip", operations.unblocking.skip),
        Route.to("POST", f"{flow}/retry", operations.unblocking.retry),
        Route.to("POST", f"{flow}/reprocess", operations.reprocessing.reprocess),
    ]
