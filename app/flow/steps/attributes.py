"""`attributes`: set headers. Each template sees the message as it was before the step."""

from metroline.flow.step import Site
from metroline.flow.templates import Template
from metroline.message import Message


class SetAttributes:
    """Sets headers."""

    def __init__(self, options: dict[str, Template], site: Site) -> None:
        self._templates = options

    async def run(self, message: Message) -> Message:
        texts = {name: template.render(message) for name, template in self._templates.items()}
        return message.replace(attributes=texts)
