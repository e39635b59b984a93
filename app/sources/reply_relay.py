"""Takes a `respond` step's reply to the worker that holds the request."""

from collections.abc import Mapping

from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.connectors.webhook_replies import HookReply
from metroline.sources.source import Source
from metroline.sources.webhook import Webhook

#: A worker that hangs must not hold up the flow.
RELAY_SECONDS = 1.0
REPLY = Question[tuple[str, HookReply], None]("sources.reply")


class ReplyRelay:
    def __init__(self, sources: Mapping[str, Source], peers: Peers) -> None:
        self._hooks = [one for one in sources.values() if isinstance(one, Webhook)]
        self._peers = peers
        peers.answer(REPLY, self._local_reply)

    async def deliver(self, worker: str, request: str, reply: HookReply) -> None:
        await self._peers.tell(worker, REPLY, (request, reply), RELAY_SECONDS)

    async def _local_reply(self, _: Asker, asked: tuple[str, HookReply]) -> None:
        for hook in self._hooks:
            hook.answer(*asked)
