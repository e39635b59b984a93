"""The readings of OPC UA nodes. Its position is the time of each node's last record."""

from datetime import UTC, datetime

from metroline.core import clock
from metroline.core.errors import Failure
from metroline.formats.documents import read_json, write_json
from metroline.sources.owned import OwnedSource
from metroline.sources.source import Arrival, Records
from metroline.sources.writer import SourceWriter

_NODE = "node "


class OpcuaSubscription(OwnedSource):
    @property
    def place(self) -> str:
        assert self.settings.opcua
        count = len(self.settings.opcua.nodes)
        return f"{self.settings.server}:{count:,} node{'s' * (count > 1)}"

    def play(self, arrival: Arrival) -> Records:
        assert self.settings.opcua
        nodes = self.settings.opcua.nodes
        if (node := arrival.name or (None if nodes[1:] else nodes[0])) not in nodes:
            raise Failure(f"it needs one of its nodes as its name, such as {nodes[0]}")
        time = datetime.fromtimestamp(clock.time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        value = read_json(arrival.content.decode(errors="replace"))
        reading = {"node": node, "value": value, "status": "Good", "time": time}
        return [self.reading(str(node).encode(), write_json(reading))]

    async def run(self, writer: SourceWriter) -> None:
        from metroline.connectors.servers.opcua import Opcua
        from metroline.sources.opcua_feed import Feed

        settings = self.settings.opcua
        assert settings
        known = {
            name.removeprefix(_NODE): mark
            for name, mark in writer.position.items()
            if name.startswith(_NODE)
        }
        await writer.commit([], {_NODE + node: None for node in known.keys() - set(settings.nodes)})
        async with self.server.own_session(Opcua(self.server.settings)) as session:
            async for contents, marks in (feed := Feed(session, settings, known)).batches():
                records = [self.reading(one["node"].encode(), write_json(one)) for one in contents]
                await writer.commit(records, {_NODE + node: mark for node, mark in marks.items()})
                self.is_working(feed.trouble)
