"""/api/find"""

from metroline.operations.find.finder import MessageFinder
from metroline.web.routes import Route


def routes(finder: MessageFinder) -> list[Route]:
    return [Route.to("GET", "/api/find", finder.find)]
