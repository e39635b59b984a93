"""`mqtt`: publish with QoS 1, and wait until the broker has acknowledged it."""

import re
from functools import partial
from urllib.parse import quote

from jinja2 import nodes

from metroline.config.values import Text
from metroline.connectors.servers.session import PublishMqtt
from metroline.core.errors import UndecodableValue
from metroline.flow.step import StepContext
from metroline.flow.steps.server_step import Content, ServerStep, server_for
from metroline.flow.templates import Template
from metroline.flow.templates.compiler import compile_text, parse
from metroline.message import Message

#: A broker hangs up on any of these, which would look like an outage.
_FORBIDDEN = re.compile(r"[+#\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]")
_LONGEST_TOPIC = 65_535
_one_level = partial(re.compile(r"[/+#]").sub, lambda found: quote(found[0], safe=""))


class MqttOptions(Content):
    server: Text
    """One of `servers`."""
    topic: Template
    """What a template inserts stays within its level: /, + and # are percent-encoded."""
    retain: bool = False
    """The broker keeps it for those who subscribe later."""


class PublishToMqtt(ServerStep):
    """Publishes to an MQTT broker."""

    acts_on = ("server", "topic")

    def __init__(self, options: MqttOptions, context: StepContext) -> None:
        tree = parse(options.topic.source)
        if any(_FORBIDDEN.search(own.data) for own in tree.find_all(nodes.TemplateData)):
            raise ValueError("its topic cannot have + or #, which are only for subscribing.")
        self.server, self._options = server_for(context, options.server, "mqtt"), options
        self._topic = compile_text(tree, _one_level, str)

    def request(self, message: Message) -> PublishMqtt:
        topic = self._topic(message)
        if not topic or _FORBIDDEN.search(topic) or len(topic.encode()) > _LONGEST_TOPIC:
            raise UndecodableValue(
                "the MQTT topic is empty or too long, or has a control character"
            )
        return PublishMqtt(topic, self._options.of(message), self._options.retain)
