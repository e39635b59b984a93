"""What the steps that use one of `servers` have in common."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from metroline.config.servers import Protocol
from metroline.config.values import Section
from metroline.connectors.servers.server import Server
from metroline.connectors.servers.session import Request
from metroline.core.run_context import Exchange, RunContext
from metroline.flow.step import StepContext
from metroline.flow.templates import JsonTemplate, Template
from metroline.flow.templates.json import NotNullBlock
from metroline.formats import charsets
from metroline.formats.documents import write_json
from metroline.message import Message


class Content(Section):
    value: Template | None = None
    """By default, the message's own."""
    json_: Annotated[JsonTemplate | None, NotNullBlock, Field(alias="json")] = None
    """Or a block that becomes JSON."""

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if self.value and self.json_:
            raise ValueError("has both value and json. Keep one of them.")
        return self

    def of(self, message: Message) -> bytes:
        if self.json_:
            return self.json_.render(message)
        return (
            charsets.write(self.value.render(message)) if self.value else message.raw_value or b""
        )


def server_for(context: StepContext, name: str, protocol: Protocol) -> Server:
    """The flow waits while it is down."""
    server = context.resources.servers.prepared(context.project, name, protocol)
    context.services.add(server)
    return server


class ServerStep(ABC):
    has_effect = True
    server: Server

    @abstractmethod
    def request(self, message: Message) -> Request: ...

    async def run(self, message: Message, context: RunContext) -> Message:
        request = self.request(message)
        result = await self.server.perform(request, context)
        if context.exchanges is not None:
            got = write_json(result) if result else None
            context.exchanges.append(
                Exchange(request.target, write_json(request.fields()), None, got)
            )
        return self.after(message, result)

    def after(self, message: Message, result: Any) -> Message:
        return message
