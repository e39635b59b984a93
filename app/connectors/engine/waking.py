"""Gives a message to the one execution that waits for it."""

from functools import partial
from typing import Any

from metroline.connectors.engine.failures import ConnectionClosed
from metroline.connectors.engine.instances import Instances
from metroline.connectors.engine.markers import Markers
from metroline.connectors.engine.matching import Finder, Match
from metroline.connectors.engine.races import Races
from metroline.connectors.engine.rest import Refusal, Rest
from metroline.connectors.engine.variables import Variables, typed


def _fits_a_path(name: str) -> bool:
    """Servers refuse these, even when they are encoded."""
    return not set(name) & set("/\\")


class Waking:
    def __init__(
        self, rest: Rest, markers: Markers, races: Races, instances: Instances, once: bool
    ) -> None:
        self._rest = rest
        self._markers = markers
        self._once = once
        self._races = races
        self._finder = Finder(rest)
        self._instances = instances

    async def correlate(self, instance: str, name: str, variables: Variables, marker: str) -> None:
        try:
            if not self._once:
                await self._races.win(instance, partial(self._post, instance, name, variables))
                return
            wake = partial(self._wake_once, instance, name, variables, marker)
            try:
                await self._races.win(instance, wake)
            except ConnectionClosed:  # The marker tells whether the call had arrived.
                await self._races.win(instance, partial(wake, fresh=True))
        except Refusal as refusal:
            if self._once and await self._markers.is_set(instance, marker):
                return  # Another worker, which has since lost the partition, got there first.
            if "to a single execution" in refusal.text:
                raise Match(instance, None, None, {}).ambiguous(name) from None
            # Too early, unknown, finished and suspended are all the same refusal.
            is_mismatch = "MismatchingMessageCorrelationException" in refusal.text
            state = await self._instances.state_of(instance)
            if is_mismatch or state not in ("ACTIVE", None):
                raise self._instances.not_woken(instance, name, state) from None
            raise

    async def _wake_once(
        self, instance: str, name: str, variables: Variables, marker: str, fresh: bool = False
    ) -> None:
        # The subscription is read first. If an earlier delivery lands after that, either its marker
        # is seen, or it has used up this subscription. A first attempt must look too: a frozen
        # worker may have woken and made the call, or reprocessing may have been quicker.
        query = {"processInstanceId": instance, "eventType": "message", "eventName": name}
        waiting = await self._rest.list("event-subscription", most=2, **query)
        if await self._markers.is_set(instance, marker):
            return
        if not waiting:
            state = await self._instances.state_of(instance, must_see=self._rest.has_login)
            raise self._instances.not_woken(instance, name, state)
        if len(waiting) > 1:
            raise Match(instance, None, None, {}).ambiguous(name)
        variables = {**variables, marker: True}
        if not _fits_a_path(name):
            await self._post(instance, name, variables, fresh=True)
        else:
            await self._trigger(waiting[0]["executionId"], name, variables, fresh)
        self._markers.note(instance, marker)

    async def correlate_match(
        self, match: Match, name: str, variables: Variables, local: Variables, marker: str
    ) -> None:
        typed(variables), typed(local)  # A wrong one is named before anything is changed.
        wake = partial(self._wake_match, match, name, variables, local, marker)
        try:
            try:
                await self._races.win(match.instance or match[1:3], wake)
            except ConnectionClosed:
                if not self._once:
                    raise
                await self._races.win(match.instance or match[1:3], partial(wake, fresh=True))
        except Refusal as refusal:
            if self._once and await self._markers.is_set(match.instance, marker):
                return
            is_mismatch = "MismatchingMessageCorrelationException" in refusal.text
            state = await self._instances.state_of_match(match)
            if is_mismatch or state not in ("ACTIVE", None):
                raise self._instances.not_matched(match, name, state) from None
            raise

    async def _wake_match(
        self,
        match: Match,
        name: str,
        variables: Variables,
        local: Variables,
        marker: str,
        fresh: bool = False,
    ) -> None:
        waiting = await self._finder.waiting(match, name)  # First, as in _wake_once.
        # A business key may have passed to another instance since the first delivery.
        if self._once and await self._markers.is_set(match.instance, marker):
            return
        if not waiting:
            raise self._instances.not_matched(
                match, name, await self._instances.state_of_match(match)
            )
        if len(waiting) > 1:
            raise match.ambiguous(name)
        execution, instance = waiting[0]["id"], waiting[0]["processInstanceId"]
        if not match.instance and len(await self._finder.running(match)) > 1:
            definition = str((await self._instances.process_info(instance))["definitionKey"])
            if await self._finder.has_twin(match, definition, waiting[0]["tenantId"]):
                raise match.several()
        if self._once:
            variables = {**variables, marker: True}
        if _fits_a_path(name) and not local:
            await self._trigger(execution, name, variables, fresh)
        else:
            keys = match.keys
            if self._once:
                # Only POST /message takes local variables, and it takes no execution. With this
                # key, a late copy of the call cannot wake the next wait.
                keys = {f"{marker}_here": True}
                path = ("execution", execution, "localVariables")
                await self._rest.post(*path, body={"modifications": typed(keys)}, fresh=fresh)
            more = {"localCorrelationKeys": typed(keys), "processVariablesLocal": typed(local)}
            await self._post(instance, name, variables, fresh, **more)
        if self._once:
            self._markers.note(instance, marker)

    async def _trigger(self, execution: str, name: str, variables: Variables, fresh: bool) -> None:
        """POST /message would start a new process if a start event had the same name."""
        path = ("execution", execution, "messageSubscriptions", name, "trigger")
        await self._rest.post(*path, body={"variables": typed(variables)}, fresh=fresh)

    async def _post(
        self, instance: str, name: str, variables: Variables, fresh: bool = False, **more: Any
    ) -> None:
        body: dict[str, Any] = {"messageName": name, "processInstanceId": instance, **more}
        if variables:
            body["processVariables"] = typed(variables)
        await self._rest.post("message", body=body, fresh=fresh)
