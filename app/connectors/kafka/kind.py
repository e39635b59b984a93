"""The clusters of a project. `check` looks at them together with their topics, in check/."""

import asyncio
from typing import Self

from metroline.config.model import Config
from metroline.connectors.kafka.cluster import KafkaCluster
from metroline.connectors.kind import Kind
from metroline.connectors.stubs import Stubbing
from metroline.http import Caller
from metroline.kafka.producer import Producer, Sender


class Clusters(Kind[KafkaCluster]):
    """By the name of the connection."""

    @classmethod
    def open(cls, config: Config, http: Caller) -> Self:
        brokers = config.brokers.items()
        return cls({name: KafkaCluster(name, of, Producer(name, of)) for name, of in brokers})

    @classmethod
    def stub(cls, config: Config, http: Caller, case: Stubbing) -> Self:
        brokers = config.brokers.items()
        return cls({name: KafkaCluster(name, of, case.sender_to(name)) for name, of in brokers})

    @property
    def senders(self) -> dict[str, Sender]:
        """For Metroline's own writes, such as retries, which have their own way to wait."""
        return {name: cluster.sender for name, cluster in self.items()}

    async def close(self) -> None:
        await asyncio.gather(*(cluster.close() for cluster in self.values()))
