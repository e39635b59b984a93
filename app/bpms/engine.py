"""Wakes and starts processes: once, however often a message is delivered, or directly."""

from typing import Any, Protocol

from metroline.bpms.failures import EngineRefused, UnknownProcess, not_woken
from metroline.bpms.rest import Refusal, Rest
from metroline.bpms.variables import Variables, typed
from metroline.config.model import Bpms
from metroline.http import Caller

Info = dict[str, str | None]


class Processes(Protocol):
    """A `marker` is a variable's name that is the same whenever that call is repeated."""

    #: False if markers are ignored, and so need not be made.
    once: bool

    async def correlate(
        self, instance: str, name: str, variables: Variables, marker: str
    ) -> None: ...
    async def start(
        self, key: str, business_key: str | None, variables: Variables, marker: str
    ) -> str: ...
    async def process_info(self, instance: str) -> Info: ...
    async def user_task_info(self, instance: str) -> Info: ...


class Engine:
    def __init__(self, settings: Bpms, http: Caller) -> None:
        self.once = settings.delivery == "once"
        self._rest = Rest(settings, http)

    async def correlate(self, instance: str, name: str, variables: Variables, marker: str) -> None:
        try:
            if self.once:
                await self._wake_once(instance, name, variables, marker)
            else:
                await self._post_message(instance, name, variables)
        except Refusal as refusal:
            if self.once and await self._is_marked(instance, marker):
                return  # Another worker, which has since lost the partition, got there first.
            state = await self._state_of(instance)
            # Too early, unknown, finished and suspended are all the same refusal.
            if state != "ACTIVE" or "MismatchingMessageCorrelationException" in refusal.text:
                raise not_woken(instance, name, state) from None
            raise

    async def _wake_once(self, instance: str, name: str, variables: Variables, marker: str) -> None:
        # The subscription is read first. If an earlier delivery lands after that, either its marker
        # is seen, or it has used up this subscription.
        waiting = await self._rest.get(
            "event-subscription", processInstanceId=instance, eventType="message", eventName=name
        )
        if await self._is_marked(instance, marker):
            return
        if not waiting:
            raise not_woken(instance, name, await self._state_of(instance))
        if len(waiting) > 1:
            text = f"the process instance {instance} waits for {name} in {len(waiting)} places"
            raise EngineRefused(f"{text}, so it is not clear which one to wake")
        variables = {**variables, marker: True}
        if set(name) & set("/\\"):  # Servers refuse these in a path, even when they are encoded.
            await self._post_message(instance, name, variables)
        else:
            # POST /message would start a new process if a start event had the same name.
            path = ("execution", waiting[0]["executionId"], "messageSubscriptions", name, "trigger")
            await self._rest.post(*path, body={"variables": typed(variables)})

    async def _post_message(self, instance: str, name: str, variables: Variables) -> None:
        body: dict[str, Any] = {"messageName": name, "processInstanceId": instance}
        if variables:
            body["processVariables"] = typed(variables)
        await self._rest.post("message", body=body)

    async def _is_marked(self, instance: str, marker: str) -> bool:
        found = await self._rest.get(
            "history", "variable-instance", "count", processInstanceId=instance, variableName=marker
        )
        return bool(found["count"])

    async def _state_of(self, instance: str) -> str | None:
        if history := await self._rest.find("history", "process-instance", instance):
            return str(history["state"])
        if running := await self._rest.find("process-instance", instance):  # History can be off.
            return "SUSPENDED" if running["suspended"] else "ACTIVE"
        return None

    async def start(
        self, key: str, business_key: str | None, variables: Variables, marker: str
    ) -> str:
        if self.once:
            if marked := await self._rest.get("history", "variable-instance", variableName=marker):
                # A call activity can copy the marker into the process that it calls.
                return str(marked[0].get("rootProcessInstanceId") or marked[0]["processInstanceId"])
            variables = {**variables, marker: True}
        body = {"businessKey": business_key, "variables": typed(variables)}
        try:
            started = await self._rest.post("process-definition", "key", key, "start", body=body)
        except Refusal as refusal:
            if refusal.status == 404:
                raise UnknownProcess(f"no process definition {key} is deployed") from None
            raise
        return str(started["id"])

    async def process_info(self, instance: str) -> Info:
        found = await self._rest.find("history", "process-instance", instance)
        if found is None:
            raise not_woken(instance, "", None)
        return {
            "id": found["id"],
            "definitionKey": found["processDefinitionKey"],
            "name": found["processDefinitionName"],
            "businessKey": found["businessKey"],
        }

    async def user_task_info(self, instance: str) -> Info:
        """The oldest open task."""
        tasks = await self._rest.get(
            "task", processInstanceId=instance, sortBy="created", sortOrder="asc", maxResults="1"
        )
        if not tasks:
            raise not_woken(instance, "a user", await self._state_of(instance))
        [task] = tasks
        return {"id": task["id"], "definitionKey": task["taskDefinitionKey"], "name": task["name"]}
