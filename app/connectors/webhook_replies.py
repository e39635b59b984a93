"""The way from a `respond` step back to the request that waits for it, on whichever worker."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from metroline.connectors.kind import Kind
from metroline.connectors.stubs import Stubbing

#: Holds the id of the worker, and that of its request, with a space between them.
REPLY_TO = "metroline_reply-to"


class HookReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class WebhookReplies(Kind[None]):
    """A reply is a courtesy. A sender who gets none is answered 202, and its record stands."""

    def open(self, case: Stubbing | None) -> dict[str, None]:
        self._case = case
        #: Takes the two ids. A worker sets it once it can ask the others.
        self.deliver: Callable[[str, str, HookReply], Awaitable[None]] | None = None
        return {}

    async def send(self, reply_to: str | None, reply: HookReply) -> None:
        if case := self._case:
            text = reply.body.decode(errors="backslashreplace")
            case.asked["sent"].append(
                {"status": reply.status, "value": text, "headers": reply.headers}
            )
            case.note_unanswered("servers", "the reply to the webhook's sender")
        elif reply_to and self.deliver:
            worker, _, request = reply_to.partition(" ")
            await self.deliver(worker, request, reply)
