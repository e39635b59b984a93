"""/api/dead-letters"""

from aiohttp import web

from metroline.operations.letter_resolution import Discard, LetterResolver, Replay, Resolved
from metroline.operations.letters import CausesQuery, LetterBrowser, LettersQuery, OpenCause
from metroline.operations.paging import Asked, Page
from metroline.tables.dead_letters.view import Letter
from metroline.web.access import asker_of
from metroline.web.routes import Route


def routes(browser: LetterBrowser, resolver: LetterResolver) -> list[Route]:
    async def replay(request: web.Request, body: Replay) -> Resolved:
        """Give open dead letters to their flow again, with a full set of attempts."""
        return await resolver.replay(asker_of(request), body)

    async def discard(request: web.Request, body: Discard) -> Resolved:
        """Mark open dead letters as discarded."""
        return await resolver.discard(asker_of(request), body)

    async def reopen(request: web.Request, body: Discard) -> Resolved:
        """Mark discarded letters as open again."""
        return await resolver.reopen(asker_of(request), body)

    async def list_letters(_: web.Request, query: LettersQuery) -> Page[Letter]:
        """Dead letters, newest first."""
        return await browser.page(query)

    async def list_causes(_: web.Request, query: CausesQuery) -> Page[OpenCause]:
        """The open dead letters, counted by consumer and cause. The most frequent come first."""
        return await browser.causes(query)

    async def show_letter(request: web.Request, _: Asked) -> Letter:
        """One dead letter, with its stack trace and its history."""
        return await browser.one(request.match_info["id"])

    return [
        Route("POST", "/api/dead-letters/replay", replay),
        Route("POST", "/api/dead-letters/discard", discard),
        Route("POST", "/api/dead-letters/reopen", reopen),
        Route("GET", "/api/dead-letters", list_letters),
        Route("GET", "/api/dead-letters/causes", list_causes),
        Route("GET", "/api/dead-letters/{id}", show_letter),
    ]
