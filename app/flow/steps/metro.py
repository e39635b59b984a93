"""Metro's steps. Each only sends a command, and ends once the broker has confirmed it."""

from datetime import timedelta
from typing import Annotated, Any

from msgspec import UNSET

from metroline.config.values import MILLISECOND, Duration, Name, Section, Text, not_null
from metroline.core.errors import Failure, MessageRejectedException
from metroline.core.run_context import RunContext
from metroline.core.suggestions import suggest
from metroline.flow.step import StepContext, Write
from metroline.flow.templates import Template, TopicTemplate
from metroline.kafka.records import Outgoing
from metroline.message import Message
from metroline.tables.format import store_headers
from metroline.tables.metro.commands import Command, Exit, Get, Put, operation_id
from metroline.tables.topics import COMMAND_BYTES, METRO, TableTopics

_NotNull = not_null("Give it a value, or remove it. A put with none says `correlation: false`.")


class NoCorrelation(Failure):
    pass


class LineOptions(Section):
    line: Name
    """One of metro.lines."""


class CorrelatedOptions(LineOptions):
    correlation: Annotated[Template | None, _NotNull] = None
    """What messages meet by. A put may say false."""
    correlation_attribute: Annotated[Text | None, _NotNull] = None
    """Or the attribute that holds it. By default, `correlation`."""


class AskOptions(CorrelatedOptions):
    to: TopicTemplate
    """The topic for the result."""
    failure: TopicTemplate
    """The topic for the asking message, if nothing is taken."""
    wait: Duration = timedelta(0)
    """How long to wait for the puts."""


class GetOptions(AskOptions):
    all: bool = False
    """Take each message of the correlation, and not only the oldest."""


class ExitOptions(LineOptions):
    to: TopicTemplate
    """The topic for all that is on the line."""


class Station:
    """What the steps that use Metro have in common."""

    def __init__(self, options: LineOptions, context: StepContext, *topics: TopicTemplate) -> None:
        config, self._line = context.project.config, options.line
        if self._line not in config.metro.lines:
            hint = suggest(self._line, config.metro.lines)
            raise ValueError(f'there is no line "{self._line}" under metro.lines. {hint}')
        self.partitions = config.tables.partitions
        self.topic = TableTopics.of(config, METRO).commands.name
        self._key = context.key
        self._most_bytes = max(COMMAND_BYTES, context.settings.limits.record)
        self._window = config.dedupe_window_of(context.settings) // MILLISECOND
        connections = (config.broker_of(context.settings), config.tables_broker)
        home, there = map(context.resources.registries.get, connections)
        self._leaves_registry = bool(home and there and home.address != there.address)
        self._decodes_keys = context.settings.key_format == "registry"
        constants = (topic.constant for topic in topics)
        self.cluster = context.writes_to(config.tables_broker, self.topic, *constants)

    def address(
        self, message: Message, correlation: str | None
    ) -> tuple[bytes, int, str, str | None]:
        """Another correlation means another partition, and so another operation."""
        step = f"{message.step_keys.get(self._key, self._key)}\0{correlation or ''}"
        return operation_id(message.id, message.flow, step), self._window, self._line, correlation

    def fields(self, message: Message, correlation: str | None) -> tuple[Any, ...]:
        """Those of a command that carries the message."""
        if message.size > self._most_bytes:  # A broker counts only what is left once it is packed.
            text = f"the message has {message.size:,} bytes, and Metro takes {self._most_bytes:,}"
            raise MessageRejectedException(text, type="ValueTooLarge")
        has_framed_key = self._decodes_keys and message.decoded_key is not None
        if self._leaves_registry and (has_framed_key or message.decoded is not UNSET):
            raise MessageRejectedException(
                "its schema id would mean another schema on Metro's connection, which has a "
                "registry of its own. `publish` it to that connection, and use Metro from there",
                type="ForeignSchemaId",
            )
        headers = store_headers(message.headers) if message.headers else []
        content = (message.raw_key, message.raw_value, headers, message.timestamp)
        return (*self.address(message, correlation), *content)

    def addressed(self, command: Command) -> tuple[str, Outgoing]:
        return self.topic, command.record(self.partitions)


class Correlation:
    def __init__(self, options: CorrelatedOptions, may_be_off: bool = False) -> None:
        if options.correlation and options.correlation_attribute:
            raise ValueError("has both correlation and correlation-attribute. Keep one of them.")
        self._template = options.correlation
        self._attribute = options.correlation_attribute or "correlation"
        constant = (options.correlation and options.correlation.constant) or ""
        self._is_off = constant.lower() in ("false", "no", "off")
        if self._is_off and not may_be_off:
            raise ValueError("needs a correlation. To take what has none, use exit-metro.")

    def of(self, message: Message) -> str | None:
        if self._is_off:
            return None
        if self._template is None:
            if correlation := message.attributes.get(self._attribute):
                return correlation
            raise NoCorrelation(
                f'the correlation is missing: the attribute "{self._attribute}" is absent or empty'
            )
        try:
            correlation = self._template.render(message)
        except Failure as failure:
            failure.add_context("the correlation is missing")
            raise
        if not correlation:
            raise NoCorrelation(f"the correlation {self._template.source} is empty")
        return correlation


class PutMetro(Write):
    """Parks the message."""

    def __init__(self, options: CorrelatedOptions, context: StepContext) -> None:
        self._station = Station(options, context)
        self.cluster, self.topic = self._station.cluster, self._station.topic
        self._correlation = Correlation(options, may_be_off=True)
        line = context.project.config.metro.lines[options.line]
        self._expiry = (line.ttl // MILLISECOND, line.expired) if line.ttl else ()

    def record(self, message: Message) -> tuple[str, Outgoing]:
        fields = self._station.fields(message, self._correlation.of(message))
        return self._station.addressed(Put(*fields, *self._expiry))


class Asking:
    def __init__(self, options: AskOptions, context: StepContext) -> None:
        self.station = Station(options, context, options.to, options.failure)
        self._correlation = Correlation(options)
        self._to, self._failure = options.to.render, options.failure.render
        self._wait = options.wait // MILLISECOND

    def fields(self, message: Message) -> tuple[Any, ...]:
        carried = self.station.fields(message, self._correlation.of(message))
        return (*carried, self._to(message), self._failure(message), self._wait)


class GetMetro(Write):
    """Takes a parked message."""

    def __init__(self, options: GetOptions, context: StepContext) -> None:
        self._asking = Asking(options, context)
        self.cluster, self.topic = self._asking.station.cluster, self._asking.station.topic
        self._all = options.all

    def record(self, message: Message) -> tuple[str, Outgoing]:
        fields: tuple[Any, ...] = (*self._asking.fields(message), self._all)
        return self._asking.station.addressed(Get(*fields))


class ExitMetro:
    """Empties a line."""

    has_effect = is_immediate = True

    def __init__(self, options: ExitOptions, context: StepContext) -> None:
        self._station = Station(options, context, options.to)
        self._to = options.to

    async def run(self, message: Message, context: RunContext) -> Message:
        station = self._station
        command = Exit(*station.address(message, None), self._to.render(message))
        records = command.records(station.partitions)
        await station.cluster.write([(station.topic, one) for one in records], context)
        return message
