"""Finding the flow that a request is about."""

from collections.abc import Collection

from aiohttp import web

from metroline.agents.consumer import Consumer
from metroline.agents.flow_agent import FlowAgent
from metroline.runtime import Agents
from metroline.web.problems import Problem


def flow_in(request: web.Request, agents: Agents) -> FlowAgent:
    """The one that the path names."""
    if not (agent := agents.flows.get(name := request.match_info["name"])):
        raise Problem(404, f"There is no flow {name}.")
    return agent


def unserved(consumer: Consumer, served: Collection[int]) -> list[int]:
    """The partitions whose held keys are not known."""
    count = consumer.connection.topics.partitions.get(consumer.settings.topic, 1)
    return [n for n in range(count) if n not in served] if consumer.keep_order.may_hold else []
