"""What the operations on flows share."""

from collections.abc import Collection, Mapping

from metroline.agents.flow_agent import FlowAgent
from metroline.operations.errors import NotFound

FlowAgents = Mapping[str, FlowAgent]


def flow_named(flows: FlowAgents, name: str) -> FlowAgent:
    if not (agent := flows.get(name)):
        raise NotFound(f"There is no flow {name}.")
    return agent


def unserved(agent: FlowAgent, served: Collection[int]) -> list[int]:
    """The partitions whose held keys are not known, as no worker has told of them."""
    if not (agent.keep_order and agent.keep_order.may_hold):
        return []
    count = agent.connection.topics.partitions.get(agent.settings.topic, 1)
    return [number for number in range(count) if number not in served]


def with_causes(workers: Mapping[str, str]) -> str:
    return ", ".join(f"{worker} ({cause})" for worker, cause in sorted(workers.items()))
