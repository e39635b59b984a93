"""/api/metro"""

from aiohttp import web

from metroline.operations.metro import EntriesQuery, MetroBrowser, MetroLine
from metroline.operations.metro_exit import Exited, ExitOrder, MetroExits
from metroline.operations.paging import Asked, Page, Paged
from metroline.tables.metro.view import Entry
from metroline.web.access import asker_of
from metroline.web.routes import Route


def routes(browser: MetroBrowser, exits: MetroExits) -> list[Route]:
    async def list_lines(_: web.Request, query: Paged) -> Page[MetroLine]:
        """Metro's lines, with their sizes."""
        return await browser.lines(query)

    async def list_entries(request: web.Request, query: EntriesQuery) -> Page[Entry]:
        """A line's parked messages and waiting gets, oldest first."""
        return await browser.entries(request.match_info["line"], query)

    async def show_entry(request: web.Request, _: Asked) -> Entry:
        """All of one message that is parked or waits."""
        return await browser.entry(request.match_info["line"], request.match_info["id"])

    async def exit_line(request: web.Request, body: ExitOrder) -> Exited:
        """Send what is parked on a line to a topic, and say what has stayed."""
        return await exits.exit(asker_of(request), request.match_info["line"], body)

    return [
        Route("GET", "/api/metro", list_lines),
        Route("GET", "/api/metro/{line}", list_entries),
        Route("GET", "/api/metro/{line}/{id}", show_entry),
        Route("POST", "/api/metro/{line}/exit", exit_line),
    ]
