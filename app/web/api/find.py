"""/api/find"""

from metroline.operations.find.finder import Finder
from metroline.web.routes import Route


def routes(finder: Finder) -> list[Route]:
    return [Route.to("GET", "/api/find", finder.find)]
