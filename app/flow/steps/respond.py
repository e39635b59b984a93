"""`respond`: answer the request that a webhook with `reply-within` is holding."""

from pydantic import Field

from metroline.config.services import HTTP_TOKEN
from metroline.connectors.webhook_replies import REPLY_TO, HookReply
from metroline.core.run_context import RunContext
from metroline.flow.step import StepContext
from metroline.flow.steps.server_step import Content
from metroline.flow.templates import HeaderTemplate, Template
from metroline.flow.templates.fields import quoting
from metroline.message import Message

_STATUSES = {str(status): status for status in range(200, 600)}
_OUR_OWN = ("content-length", "transfer-encoding", "connection")


class RespondOptions(Content):
    status: Template | None = None
    """By default, 200."""
    value: Template | None = None
    """The body, as text. By default there is none."""
    headers: dict[str, HeaderTemplate] = Field(default_factory=dict)
    """Of the response."""


class Respond:
    """Answers a webhook's sender."""

    def __init__(self, options: RespondOptions, context: StepContext) -> None:
        if options.status and options.status.constant not in (None, *_STATUSES):
            raise ValueError("its status must be from 200 to 599.")
        for name in options.headers:
            if not HTTP_TOKEN.fullmatch(name) or name.lower() in _OUR_OWN:
                raise ValueError(f'cannot set a header "{name}".')
        self._options, self._replies = options, context.resources.replies

    async def run(self, message: Message, context: RunContext) -> Message:
        options, body = self._options, b""
        if (text := options.status.render(message) if options.status else "200") not in _STATUSES:
            raise quoting("the status is {}, and must be from 200 to 599", text)
        headers = {}
        if options.json_ or options.value:
            kind = "application/json" if options.json_ else "text/plain; charset=utf-8"
            body, headers["content-type"] = options.of(message), kind
        headers |= {name.lower(): one.render(message) for name, one in options.headers.items()}
        reply = HookReply(_STATUSES[text], headers, body)
        await self._replies.send(message.attributes.get(REPLY_TO), reply)
        return message
