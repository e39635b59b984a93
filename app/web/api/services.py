"""/api/services"""

from metroline.operations.services import ServiceStatus
from metroline.web.routes import Route


def routes(services: ServiceStatus) -> list[Route]:
    return [Route.to("GET", "/api/services", services.list_services)]
