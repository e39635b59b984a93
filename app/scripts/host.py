"""The Python end of `api.js`, for one run of one script."""

import json
from hashlib import sha256
from typing import Any

from metroline import logs
from metroline.bpms.engine import Processes
from metroline.failure import Failure
from metroline.message import Message
from metroline.scripts import logger


class NoEngine(Failure):
    pass


def marker_for(message: Message, step: str, call: tuple[str, ...], occurrence: int) -> str:
    """Engines store these names, so this must give the same result in every release."""
    identity = json.dumps([message.id, message.flow, step, *call, occurrence])
    return f"metroline_{sha256(identity.encode()).hexdigest()[:32]}"


class ScriptHost:
    __slots__ = ("_engine", "_failed", "_message", "_occurrences", "_sensitive", "_step")

    def __init__(
        self, message: Message, step: str, engine: Processes | None, sensitive: bool
    ) -> None:
        self._message = message
        self._step = step
        self._engine = engine
        self._sensitive = sensitive
        self._occurrences: dict[tuple[str, ...], int] = {}
        #: The variables of each call whose last occurrence failed.
        self._failed: dict[tuple[str, ...], Any] = {}

    async def answer(self, request: list[Any]) -> Any:
        engine = self._engine
        match request:
            case ["log", level, template, arguments]:
                logger.write(level, template, arguments, self._sensitive, logs.about(self._message))
            case _ if engine is None:
                raise NoEngine(
                    "api.process needs an engine. Add `bpms: {url: ...}` to the configuration"
                )
            case ["correlate", instance, name, variables]:
                call = ("correlate", name, instance)
                await engine.correlate(
                    instance, name, variables, self._marker(engine, call, variables)
                )
                self._failed.pop(call, None)
            case ["start", key, business_key, variables]:
                call = ("start", key, business_key)
                started = await engine.start(
                    key, business_key, variables, self._marker(engine, call, variables)
                )
                self._failed.pop(call, None)
                return started
            case ["process_info", instance]:
                return await engine.process_info(instance)
            case ["user_task_info", instance]:
                return await engine.user_task_info(instance)
            case _:
                raise Failure("the script has replaced a built-in that the API relies on")
        return None

    def _marker(self, engine: Processes, call: tuple[str, ...], variables: Any) -> str:
        """A script that catches an error and makes the very same call again means one call."""
        if not engine.once:
            return ""
        if self._failed.get(call) != variables:
            self._occurrences[call] = self._occurrences.get(call, -1) + 1
        self._failed[call] = variables  # Until it has succeeded.
        return marker_for(self._message, self._step, call, self._occurrences[call])
