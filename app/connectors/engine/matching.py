"""Finds what a business key or local correlation keys mean: exactly one thing, or else none."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from metroline.connectors.engine.failures import EngineRefused, not_woken
from metroline.connectors.engine.rest import Rest
from metroline.core.errors import Failure


class Match(NamedTuple):
    """It has either an instance or a business key."""

    instance: str | None
    business_key: str | None
    #: None for any.
    tenant: str | None
    #: Local variables of the execution that waits.
    keys: Mapping[str, Any]

    def __str__(self) -> str:
        """What follows "the process instance"."""
        tenant = f" in the tenant {self.tenant}" if self.tenant else ""
        return self.instance or f"with the business key {self.business_key}{tenant}"

    def query(self) -> dict[str, Any]:
        if self.instance:
            return {"processInstanceId": self.instance}
        tenant = {"tenantIdIn": [self.tenant]} if self.tenant else {}
        return {"businessKey": self.business_key, **tenant}

    def hide(self, failure: Failure) -> Failure:
        """A business key comes from the payload."""
        failure.discreet = failure.discreet.replace(
            str(self), str(self._replace(business_key="***"))
        )
        return failure

    def not_woken(self, name: str, state: str | None) -> Failure:
        keys = f" with these values of {', '.join(self.keys)}" if self.keys else ""
        return self.hide(not_woken(str(self), name + keys, state))

    def ambiguous(self, name: str) -> Failure:
        text = f"the process instance {self} waits for {name} in several places"
        if not self.instance:
            text = f"several process instances or branches {self} wait for {name}"
        advice = "Tell them apart with localCorrelationKeys"
        advice += "" if self.instance or self.tenant else ", bpms.tenant or byInstanceId"
        return self.hide(EngineRefused(f"{text}, so it is not clear which one to wake. {advice}"))

    def several(self) -> Failure:
        advice = "Use byInstanceId" if self.tenant else "Use byInstanceId, or set bpms.tenant"
        text = f"there are several process instances {self}, so it is not clear which one is meant"
        return self.hide(EngineRefused(f"{text}. {advice}"))


class Finder:
    """Two results are enough to tell one from several."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest

    async def waiting(self, match: Match, name: str) -> Sequence[Any]:
        """The executions, by the engine's own rule for a message, but suspended ones too."""
        keys = [{"name": key, "operator": "eq", "value": v} for key, v in match.keys.items()]
        query = {**match.query(), "messageEventSubscriptionName": name, "variables": keys}
        return await self._rest.search("execution", query=query)

    async def running(self, match: Match, **more: Any) -> Sequence[Any]:
        return await self._rest.search("process-instance", query=match.query() | more)

    async def past(self, match: Match) -> Sequence[Any]:
        query = match.query()
        query["processInstanceBusinessKey"] = query.pop("businessKey")
        return await self._rest.search("history", "process-instance", query=query)

    async def state(self, match: Match) -> str | None:
        """Of those with a business key, that of the one which is nearest to taking a message."""
        if running := await self.running(match):
            return "SUSPENDED" if all(one["suspended"] for one in running) else "ACTIVE"
        return next((str(one["state"]) for one in await self.past(match)), None)

    async def has_twin(self, match: Match, definition: str, tenant: str | None) -> bool:
        """Whether the key also fits an instance of the same process that does not wait yet.

        Correlation keys tell the instances of one tenant apart, as those of a multi-instance call.
        """
        query = match.query() | {"processDefinitionKey": definition}
        own = {"tenantIdIn": [tenant]} if tenant else {"withoutTenantId": True}
        explained = await self._count(query | own) if match.keys else 1
        return await self._count(query) > explained

    async def _count(self, query: dict[str, Any]) -> int:
        return int((await self._rest.ask("process-instance", "count", query=query))["count"])
