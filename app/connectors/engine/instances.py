"""What the engine knows of a process instance, and why one did not take a message."""

from metroline.connectors.engine.failures import MissingRight, not_woken
from metroline.connectors.engine.matching import Finder, Match
from metroline.connectors.engine.rest import Rest
from metroline.core.errors import Failure

Info = dict[str, str | None]


class Instances:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._finder = Finder(rest)

    async def instance_of(self, match: Match) -> str:
        """The one that runs or, if none does, the one that has."""
        if match.instance:
            return match.instance
        found = await self._finder.running(match) or await self._finder.past(match)
        if len(found) != 1:
            raise match.several() if found else self.not_matched(match, "", None)
        return str(found[0]["id"])

    async def process_info(self, instance: str) -> Info:
        if found := await self._rest.find("history", "process-instance", instance):
            key, name = found["processDefinitionKey"], found["processDefinitionName"]
        elif found := await self._rest.find("process-instance", instance):  # History can be off.
            definition = await self._rest.get("process-definition", found["definitionId"])
            key, name = definition["key"], definition["name"]
        else:
            raise self.not_woken(instance, "", None)
        return {
            "id": found["id"],
            "definitionKey": key,
            "name": name,
            "businessKey": found["businessKey"],
        }

    async def user_task_info(self, instance: str) -> Info:
        """The oldest open task."""
        tasks = await self._rest.list(
            "task", most=1, processInstanceId=instance, sortBy="created", sortOrder="asc"
        )
        if not tasks:
            state = await self.state_of(instance)
            failure = self.not_woken(instance, "a user", state)
            raise self.unless_hidden(failure, "READ_TASK") if state == "ACTIVE" else failure
        [task] = tasks
        return {"id": task["id"], "definitionKey": task["taskDefinitionKey"], "name": task["name"]}

    async def state_of(self, instance: str, must_see: bool = False) -> str | None:
        """With `must_see`, an instance that runs hidden from the user is a failure."""
        history = await self._rest.find("history", "process-instance", instance)
        state = str(history["state"]) if history else None
        if state and not (must_see and state == "ACTIVE"):
            return state
        if running := await self._rest.find("process-instance", instance):  # History can be off.
            return "SUSPENDED" if running["suspended"] else "ACTIVE"
        if state and (state := await self.state_of(instance)) == "ACTIVE":  # Or it has just ended.
            raise MissingRight(
                "the engine's user lacks a right. Grant READ_INSTANCE on ProcessDefinition "
                + history["processDefinitionKey"]
            )
        return state

    async def state_of_match(self, match: Match) -> str | None:
        if match.instance:
            return await self.state_of(match.instance, must_see=self._rest.has_login)
        return await self._finder.state(match)

    def not_woken(self, instance: str, name: str, state: str | None) -> Failure:
        failure = not_woken(instance, name, state)
        return (
            self.unless_hidden(failure, "READ_INSTANCE or READ_HISTORY") if not state else failure
        )

    def not_matched(self, match: Match, name: str, state: str | None) -> Failure:
        failure = match.not_woken(name, state)
        if not state:
            return match.hide(self.unless_hidden(failure, "READ_INSTANCE or READ_HISTORY"))
        return failure

    def unless_hidden(self, failure: Failure, right: str) -> Failure:
        """The engine answers alike for what is not there and for what the user may not read."""
        if not self._rest.has_login:
            return failure
        return type(failure)(f"{failure.message}, or the engine's user lacks {right} for it")
