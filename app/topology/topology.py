"""Every topic that a configuration uses, with its role, settings and rights."""

from collections.abc import Mapping

from metroline.config.model import Config
from metroline.flow.flow import Flow
from metroline.tables.topics import control_topic
from metroline.topology.flows import flow_topics
from metroline.topology.inventory import Inventory
from metroline.topology.roles import Role, TopicUse
from metroline.topology.sources import source_topics
from metroline.topology.tables import TABLES, table_topics


class Topology:
    def __init__(self, config: Config, flows: Mapping[str, Flow]) -> None:
        self.uses = [use for flow in flows.values() for use in flow_topics(flow)]
        self.uses += [use for name in config.sources for use in source_topics(config, name)]
        for home in {config.broker_of(flow.settings) for flow in flows.values()}:
            self.uses.append(TopicUse(home, control_topic(config), Role.CONTROL, is_optional=True))
        if config.alerts:
            control = control_topic(config)
            self.uses.append(TopicUse(config.tables_broker, control, Role.ALERTS, is_optional=True))
        for name, table in TABLES.items():
            if table.is_used(config):
                self.uses += table_topics(config, name)
        #: By connection.
        self.inventories = {
            name: Inventory([use for use in self.uses if use.connection == name])
            for name in config.brokers
        }

    def homes_of(self, topic: str) -> list[str]:
        """The connections on which it is a flow's source, retry topic or DLT."""
        roles = (Role.SOURCE, Role.DUE_TIMES, Role.RETRIES, Role.DLT)
        return [use.connection for use in self.uses if use.topic == topic and use.role in roles]
