"""Which mask holds for each flow and line. A message must not lose its mask by moving on."""

from collections import defaultdict
from collections.abc import Mapping

from metroline.config.model import Config
from metroline.flow.flow import Flow
from metroline.formats.masks.masker import Mask
from metroline.tables.topics import METRO, TableTopics


class Masks:
    def __init__(self) -> None:
        self._flows: dict[str, Mask] = {}
        self._lines: dict[str, Mask] = {}
        #: For what belongs to no flow or line that is declared now.
        self.widest = Mask()

    def follow(self, config: Config, flows: Mapping[str, Flow]) -> None:
        """A mask reaches all flows of its topic, and whatever its flow or line hands on to."""
        own = {("flow", name): flow.settings.mask.names for name, flow in flows.items()}
        own |= {("line", name): line.mask.names for name, line in config.metro.lines.items()}
        onward: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
        commands = TableTopics.of(config, METRO).commands.name
        for name, flow in flows.items():
            node, source = ("flow", name), ("topic", flow.settings.topic)
            written = [one.topic for one in flow.targets if one.topic and one.topic != commands]
            written += flow.settings.failure_topics(config)
            onward[source].add(node)
            onward[node] |= {source, *(("topic", topic) for topic in written)}
            for line, kinds in flow.lines.items():
                onward[node].add(("line", line))
                onward["line", line] |= {node} if kinds != {"put-metro"} else set()
        for name, settings in config.metro.lines.items():
            topics = (settings.expired, settings.exit.to if settings.exit else None)
            onward["line", name] |= {("topic", topic) for topic in topics if topic}

        found: dict[tuple[str, str], list[Mask]] = defaultdict(lambda: [config.web.mask.names])
        for start, mask in own.items():
            reached, waiting = set(), [start] if mask else []
            while waiting:
                if (node := waiting.pop()) not in reached:
                    reached.add(node)
                    found[node].append(mask)
                    waiting += onward[node]
        self._lines = {name: Mask.of_all(found["line", name]) for name in config.metro.lines}
        self._flows = {
            name: Mask.of_all([*found["flow", name], *(own["line", one] for one in flow.lines)])
            for name, flow in flows.items()
        }
        self.widest = Mask.of_all([config.web.mask.names, *own.values()])

    def of_flow(self, name: str | None) -> Mask:
        return self._flows.get(name or "", self.widest)

    def of_line(self, name: str | None) -> Mask:
        return self._lines.get(name or "", self.widest)
