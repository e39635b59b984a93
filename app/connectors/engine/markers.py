"""The variables by which a repeated call is recognised, and the watch on whether they are seen."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from metroline.connectors.engine.failures import EngineDown, EngineRefused, MissingRight
from metroline.connectors.engine.history import WITH_DELETED, why_markers_are_unseen
from metroline.connectors.engine.rest import Refusal, Rest
from metroline.connectors.engine.rights import Rights
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.health import Health, HealthCondition

log = logging.getLogger(__name__)
T = TypeVar("T")

READ_BACK_SECONDS = 2
#: How often the causes are looked for again, while there is something to warn of.
INQUIRY_SECONDS = 60
#: Rights differ by process, so one marker that is seen does not make up for another at once.
FORGIVE_SECONDS = 300
CANNOT_HOLD = "`delivery: once` cannot hold, and a repeated message can take effect twice"
_UNSEEN = (
    "a marker that was just set is not in the engine's history. That needs the history level "
    "`audit` or `full`, READ_HISTORY and, where the engine enforces it, READ_HISTORY_VARIABLE"
)


class _Mark(NamedTuple):
    instance: str
    marker: str
    at: float


class Markers:
    def __init__(self, rest: Rest, watch: "MarkerWatch") -> None:
        self._rest = rest
        self._watch = watch
        self.note = watch.note

    async def is_set(self, instance: str | None, marker: str) -> bool:
        """With no instance, in any."""
        if await _is_in_history(self._rest, instance, marker):
            return True
        query = {"variableName": marker} | ({"processInstanceIdIn": instance} if instance else {})
        return bool(await self._ask_runtime(lambda: self._rest.count("variable-instance", **query)))

    async def instance_with(self, marker: str) -> str | None:
        """The instance that was started with it, though a call activity may have copied it."""
        for one in await self._rest.list(
            "history", "variable-instance", most=1, variableName=marker, **WITH_DELETED
        ):
            return str(one.get("rootProcessInstanceId") or one["processInstanceId"])
        has_marker = {"name": marker, "operator": "eq", "value": True}
        query = {"variables": [has_marker], "rootProcessInstances": True}
        found = await self._ask_runtime(lambda: self._rest.search("process-instance", query=query))
        return str(found[0]["id"]) if found else None

    async def _ask_runtime(self, ask: Callable[[], Awaitable[T]]) -> T | None:
        """Where the history may be blind, an instance still has its variables while it runs."""
        if self._watch.is_history_trusted:
            return None
        try:
            return await ask()
        except (EngineRefused, MissingRight) as failure:  # A gateway may not know this route.
            if isinstance(failure, Refusal) and failure.status >= 500:
                raise  # The engine does, and may answer the next attempt.
            log.debug("Only the history can tell of markers: %s", failure.discreet)
            return None


class MarkerWatch:
    """Reads markers back from the history, and warns if `delivery: once` cannot rely on it."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._latest: _Mark | None = None
        self._unseen: _Mark | None = None
        self._has_seen_one = False
        self._causes: list[str] = []
        self._inquiry_at = 0.0

    @property
    def is_history_trusted(self) -> bool:
        return self._has_seen_one and not (self._unseen or self._causes)

    def note(self, instance: str, marker: str) -> None:
        """The engine has confirmed the call that set it."""
        self._latest = _Mark(instance, marker, clock.monotonic())

    async def watch(self, health: Health) -> None:
        with health.condition() as condition:
            while True:
                try:
                    await self._look(condition)
                except EngineDown as failure:  # Each message that needs the engine says that.
                    log.debug("The markers cannot be looked at: %s", failure.discreet)
                except Exception as error:  # noqa: BLE001 - no reply may end the worker.
                    self._inquiry_at = clock.monotonic() + INQUIRY_SECONDS
                    cause = Failure.of(error).discreet
                    condition.report(
                        f"{CANNOT_HOLD}: {_UNSEEN}."
                        if self._unseen
                        else f"It is not known whether `delivery: once` holds: {cause}."
                    )
                await asyncio.sleep(READ_BACK_SECONDS)

    async def _look(self, condition: HealthCondition) -> None:
        was_unseen = bool(self._unseen)
        await self._read_back()
        if bool(self._unseen) != was_unseen:
            self._inquiry_at = 0
        if clock.monotonic() < self._inquiry_at:
            return
        await self._rest.count("process-definition")  # A wrong login shows here.
        causes = await why_markers_are_unseen(self._rest, Rights(self._rest))
        self._causes = causes or ([_UNSEEN] if self._unseen else [])
        self._inquiry_at = clock.monotonic() + (INQUIRY_SECONDS if self._causes else math.inf)
        if self._causes:
            condition.report(f"{CANNOT_HOLD}: {'; '.join(self._causes)}.")
        else:
            condition.resolve()

    async def _read_back(self) -> None:
        """One marker stands for all those that were set since the last time."""
        if (old := self._unseen) and await _is_in_history(self._rest, old.instance, old.marker):
            self._unseen = None
        if new := self._latest:
            if not await _is_in_history(self._rest, new.instance, new.marker):
                self._unseen = new
            elif not self._unseen or new.at > self._unseen.at + FORGIVE_SECONDS:
                self._has_seen_one, self._unseen = True, None
            if self._latest is new:
                self._latest = None


async def _is_in_history(rest: Rest, instance: str | None, marker: str) -> bool:
    query = ({"processInstanceId": instance} if instance else {}) | {"variableName": marker}
    return bool(await rest.count("history", "variable-instance", **query, **WITH_DELETED))
