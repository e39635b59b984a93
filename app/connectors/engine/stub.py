"""What stands in for the engine, and what a case may say of it."""

from copy import copy
from typing import Any, Literal

from pydantic import Field

from metroline.config.values import Section
from metroline.connectors.engine.failures import EngineDown
from metroline.connectors.engine.instances import Info
from metroline.connectors.engine.matching import Match
from metroline.connectors.engine.variables import Typed, Variables, typed
from metroline.connectors.stubs import Answers, Json, Stub, Stubbing
from metroline.core.call_guard import CallGuard, CallResult
from metroline.core.run_context import RunContext

_STATES = {
    "not-waiting": "ACTIVE",
    "finished": "COMPLETED",
    "suspended": "SUSPENDED",
    "unknown": None,
}


class BpmsStub(Stub):
    outcome: Literal[
        "ok", "not-waiting", "finished", "suspended", "unknown", "ambiguous", "down"
    ] = "ok"
    id: str | None = None
    info: dict[str, str | None] = Field(default_factory=dict)


class Correlated(Section):
    instance: str | None = None
    message: str | None = None
    variables: Json = None
    business_key: str | None = None
    tenant: str | None = None
    local_correlation_keys: Json = None
    local_variables: Json = None
    types: dict[str, str] = Field(default_factory=dict)


class StartedProcess(Section):
    process: str | None = None
    business_key: str | None = None
    variables: Json = None
    tenant: str | None = None
    types: dict[str, str] = Field(default_factory=dict)


def _by_id(instance: str) -> Match:
    return Match(instance, None, None, {})


def _values(variables: Variables) -> dict[str, Any]:
    return {name: one.value if isinstance(one, Typed) else one for name, one in variables.items()}


def _types(variables: Variables) -> dict[str, str]:
    return {
        name: one.type if isinstance(one := variables[name], Typed) else wire["type"]
        for name, wire in typed(variables).items()
    }


class CaseEngine:
    def __init__(self, case: Stubbing, once: bool) -> None:
        self.once = once
        self.correlated = case.asked["correlated"]
        self.started = case.asked["started"]
        #: Every call, also one that fails or finds no stub, with its arguments.
        self._calls = case.asked["engine"]
        self._answers: Answers[BpmsStub] = case.answers("bpms")
        #: By marker, the instance that was woken or started.
        self._marked: dict[str, str] = {}
        self._guard: CallGuard | None = None

    def for_attempt(self, context: RunContext) -> "CaseEngine":
        its = copy(self)
        its._guard = context.guard
        return its

    async def _change_engine(
        self, call: str, match: Match, name: str, arguments: dict[str, Any]
    ) -> BpmsStub:
        stub = self._ask_engine(call, match, name, arguments)
        if self._guard:
            await self._guard.before_effect()
            self._guard.note(CallResult.TOOK_EFFECT)
        return stub

    def _ask_engine(
        self, call: str, match: Match, name: str, arguments: dict[str, Any] | None = None
    ) -> BpmsStub:
        self._calls.append(arguments or {"instance": match.instance})
        stub = self._answers.to(call)
        if stub.outcome == "down":
            raise EngineDown("the engine is down")
        if stub.outcome == "ambiguous":
            raise match.ambiguous(name)
        if stub.outcome != "ok":
            raise match.not_woken(name, _STATES[stub.outcome])
        return stub

    async def correlate(self, instance: str, name: str, variables: Variables, marker: str) -> None:
        await self.correlate_match(_by_id(instance), name, variables, {}, marker)

    async def correlate_match(
        self, match: Match, name: str, variables: Variables, local: Variables, marker: str
    ) -> None:
        types = _types(variables) | _types(local)
        if not (marker and marker in self._marked):
            arguments = {
                "instance": match.instance,
                "business-key": match.business_key,
                "tenant": match.tenant,
                "message": name,
                "variables": _values(variables),
                "local-correlation-keys": match.keys,
                "local-variables": _values(local),
                "types": types,
            }
            await self._change_engine(f"correlateMessage({name})", match, name, arguments)
            self._marked[marker] = str(match)
            self.correlated.append(arguments)

    async def start(
        self,
        key: str,
        business_key: str | None,
        variables: Variables,
        marker: str,
        tenant: str | None = None,
    ) -> str:
        types = _types(variables)
        if not (marker and marker in self._marked):
            arguments = {
                "process": key,
                "business-key": business_key,
                "tenant": tenant,
                "variables": _values(variables),
                "types": types,
            }
            stub = await self._change_engine(f"startProcess({key})", _by_id(key), "", arguments)
            self.started.append(arguments)
            self._marked[marker] = stub.id or f"{key}-{len(self.started)}"
        return self._marked[marker]

    async def instance_of(self, match: Match) -> str:
        """It uses no stub. The next call's `info` can give another id."""
        return match.instance or str(match.business_key)

    async def process_info(self, instance: str) -> Info:
        known: Info = dict.fromkeys(("definitionKey", "name", "businessKey"))
        return (
            {"id": instance}
            | known
            | self._ask_engine("getProcessInfo()", _by_id(instance), "").info
        )

    async def user_task_info(self, instance: str) -> Info:
        known: Info = dict.fromkeys(("id", "definitionKey", "name"))
        return known | self._ask_engine("getUserTaskInfo()", _by_id(instance), "a user").info
