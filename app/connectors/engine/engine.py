"""Wakes and starts processes: once, however often a message is delivered, or directly."""

from functools import partial
from typing import Protocol

from metroline.config.services import Bpms
from metroline.connectors.engine.failures import UnknownProcess
from metroline.connectors.engine.instances import Info, Instances
from metroline.connectors.engine.markers import Markers, MarkerWatch
from metroline.connectors.engine.matching import Match
from metroline.connectors.engine.races import Races
from metroline.connectors.engine.rest import Refusal, Rest
from metroline.connectors.engine.variables import Variables, typed
from metroline.connectors.engine.waking import Waking
from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.http import Caller


class Processes(Protocol):
    """A `marker` is a variable's name that is the same whenever that call is repeated."""

    #: False if markers are ignored, and so need not be made.
    once: bool

    def for_attempt(self, context: RunContext) -> "Processes":
        """The same engine, whose calls wait through this attempt for its limits and outages."""

    async def correlate(
        self, instance: str, name: str, variables: Variables, marker: str
    ) -> None: ...
    async def correlate_match(
        self, match: Match, name: str, variables: Variables, local: Variables, marker: str
    ) -> None: ...
    async def start(
        self,
        key: str,
        business_key: str | None,
        variables: Variables,
        marker: str,
        tenant: str | None = None,
    ) -> str: ...
    async def instance_of(self, match: Match) -> str: ...
    async def process_info(self, instance: str) -> Info: ...
    async def user_task_info(self, instance: str) -> Info: ...


class Engine:
    def __init__(
        self,
        settings: Bpms,
        http: Caller,
        context: RunContext = UNSCHEDULED,
        shared: "Engine | None" = None,
    ) -> None:
        self.once = settings.delivery == "once"
        self._settings, self._http = settings, http
        self._rest = rest = Rest(settings, http, context)
        self._races: Races = shared._races if shared else Races()
        self.marker_watch: MarkerWatch = shared.marker_watch if shared else MarkerWatch(rest)
        self._instances = Instances(rest)
        self.markers = Markers(rest, self.marker_watch)
        waking = Waking(rest, self.markers, self._races, self._instances, self.once)
        self.correlate, self.correlate_match = waking.correlate, waking.correlate_match
        self.instance_of = self._instances.instance_of
        self.process_info = self._instances.process_info
        self.user_task_info = self._instances.user_task_info

    def for_attempt(self, context: RunContext) -> "Engine":
        return Engine(self._settings, self._http, context, self)

    async def start(
        self,
        key: str,
        business_key: str | None,
        variables: Variables,
        marker: str,
        tenant: str | None = None,
    ) -> str:
        if self.once:
            if marked := await self.markers.instance_with(marker):
                return marked
            variables = {**variables, marker: True}
        body = {"businessKey": business_key, "variables": typed(variables)}
        within = ("tenant-id", tenant) if tenant else ()
        path = ("process-definition", "key", key, *within, "start")
        try:
            # A start that may be under way must not be sent again, so it risks no idle connection.
            post = partial(self._rest.post, *path, body=body, fresh=True)
            started = await self._races.win(post, post)  # No other call shares its instance.
        except Refusal as refusal:
            if refusal.status == 404:
                raise await self._not_deployed(key, tenant) from None
            raise
        if self.once:
            self.markers.note(started["id"], marker)
        return str(started["id"])

    async def _not_deployed(self, key: str, tenant: str | None) -> Failure:
        text = f"no process definition {key} is deployed"
        found = await self._rest.list("process-definition", key=key, latestVersion="true")
        if others := sorted({one["tenantId"] for one in found} - {None, tenant}):
            where = f"for the tenant {tenant}" if tenant else "without a tenant"
            advice = "Name one in bpms.tenant, or as tenantId"
            return UnknownProcess(f"{text} {where}, but for {', '.join(others)}. {advice}")
        text += f" for the tenant {tenant}" if tenant else ""
        return self._instances.unless_hidden(UnknownProcess(text), "READ")
