"""The clusters of a project. `check` looks at them together with their topics, in check/."""

import asyncio

from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.connectors.kind import Kind
from metroline.connectors.stubs import Stubbing
from metroline.kafka.producer import Producer, Sender


class Clusters(Kind[KafkaCluster]):
    """By the name of the connection."""

    def open(self, case: Stubbing | None) -> dict[str, KafkaCluster]:
        return {
            name: KafkaCluster(name, of, case.sender_to(name) if case else Producer(name, of))
            for name, of in self.config.brokers.items()
        }

    @property
    def senders(self) -> dict[str, Sender]:
        """For Metroline's own writes, such as retries, which have their own way to wait."""
        return {name: cluster.sender for name, cluster in self.items()}

    async def close(self) -> None:
        await asyncio.gather(*(cluster.close() for cluster in self.values()))
