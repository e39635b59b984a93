"""What the deployment is made of, and which way its messages go."""

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import msgspec
from ruamel.yaml import YAML

from metroline.cluster.questions import Asker
from metroline.config.model import Config
from metroline.core.redaction import redact
from metroline.flow.flow import Flow
from metroline.flow.version import without_secrets
from metroline.operations.flows.lookup import FlowAgents, flow_named
from metroline.operations.paging import Asked
from metroline.tables.browse import Shown
from metroline.tables.topics import METRO, TableTopics

NodeKind = Literal["source", "topic", "flow", "line", "service"]


class Node(msgspec.Struct, frozen=True):
    """Topics of one name on two clusters differ by their `connection`."""

    kind: NodeKind
    name: str
    connection: str | None = None


class Edge(Shown):
    """Between two of the `nodes`, by their places in that list."""

    start: int
    end: int


class DeploymentMap(Shown):
    """A topic whose name comes from the message is not on it."""

    nodes: list[Node]
    edges: list[Edge]

    @classmethod
    def of(cls, ways: list[tuple[Node, Node]], alone: list[Node]) -> "DeploymentMap":
        nodes = list(dict.fromkeys([*alone, *(node for way in ways for node in way)]))
        places = {node: at for at, node in enumerate(nodes)}
        return cls(nodes, [Edge(places[start], places[end]) for start, end in dict.fromkeys(ways)])

    def limit_to(self, has_flow: Callable[[str], bool], has_line: Callable[[str], bool]) -> None:
        """Those flows and lines stay, with the topics and services that they use."""
        tests = {"flow": has_flow, "source": has_flow, "line": has_line}
        own = [node for node in self.nodes if node.kind in tests and tests[node.kind](node.name)]
        pairs = ((self.nodes[edge.start], self.nodes[edge.end]) for edge in self.edges)
        ways = [way for way in pairs if all(one.kind not in tests or one in own for one in way)]
        limited = self.of(ways, own)
        self.nodes, self.edges = limited.nodes, limited.edges


class Definition(Shown):
    """As its file has it, with no variable filled in and no secret."""

    yaml: str


class MapMaker:
    def __init__(self, flows: FlowAgents, config: Callable[[], Config]) -> None:
        self._flows, self._config = flows, config

    async def show_map(self, _: Asker, query: Asked) -> DeploymentMap:
        """The sources, topics, flows, lines and services, and the ways between them."""
        return self.whole()

    def whole(self) -> DeploymentMap:
        config = self._config()
        ways = [way for agent in self._flows.values() for way in _ways_of(config, agent.flow)]
        for name, line in config.metro.lines.items():
            topics = filter(None, (line.expired, line.exit.to if line.exit else None))
            ways += [
                (Node("line", name), _topic(config, config.tables_broker, to)) for to in topics
            ]
        for name, source in config.sources.items():
            node, home = Node("source", name), config.broker_of(source)
            ways += [(node, _topic(config, home, topic)) for topic in source.topics]
        alone = [Node("flow", name) for name in self._flows]
        return DeploymentMap.of(ways, alone + [Node("line", name) for name in config.metro.lines])

    async def show_definition(self, _: Asker, name: str, query: Asked) -> Definition:
        """A flow's YAML, as this worker runs it."""
        flow, text = flow_named(self._flows, name).flow, io.StringIO()
        assert flow.document
        written: Mapping[str, Any] = flow.document.data[f"{flow.settings.kind}s"][name]
        writer = YAML()
        writer.width = 1000
        writer.dump(without_secrets(written), text)
        return Definition(redact(text.getvalue()))


def _topic(config: Config, connection: str, name: str) -> Node:
    first = next(one for one in config.brokers if config.is_one_cluster(one, connection))
    return Node("topic", name, first if len(config.brokers) > 1 else None)


def _ways_of(config: Config, flow: Flow) -> Iterator[tuple[Node, Node]]:
    node, settings = Node("flow", flow.name), flow.settings
    if settings.kind != "schedule":
        yield _topic(config, config.broker_of(settings), settings.topic), node
    commands = TableTopics.of(config, METRO).commands.name
    for connection, topic in sorted(flow.targets, key=str):
        if topic and topic != commands:
            yield node, _topic(config, connection, topic)
    for line, kinds in flow.lines.items():
        if "put-metro" in kinds:
            yield node, Node("line", line)
        if kinds != {"put-metro"}:
            yield Node("line", line), node
    for name in sorted(one.name for one in flow.services.used if one.is_listed):
        yield node, Node("service", name)
