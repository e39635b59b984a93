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
    __slots__ = ("_calls_made", "_engine", "_message", "_sensitive", "_step")

    def __init__(
        self, message: Message, step: str, engine: Processes | None, sensitive: bool
    ) -> None:
        self._message = message
        self._step = step
        self._engine = engine
        self._sensitive = sensitive
        #: Only those that succeeded: a script that catches an error and tries again means one call.
        self._calls_made: dict[tuple[str, ...], int] = {}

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
                await engine.correlate(instance, name, variables, self._marker(engine, call))
                self._count(call)
            case ["start", key, business_key, variables]:
                call = ("start", key, business_key)
                started = await engine.start(
                    key, business_key, variables, self._marker(engine, call)
                )
                self._count(call)
                return started
            case ["process_info", instance]:
                return await engine.process_info(instance)
            case ["user_task_info", instance]:
                return await engine.user_task_info(instance)
            case _:
                raise Failure("the script has replaced a built-in that the API relies on")
        return None

    def _marker(self, engine: Processes, call: tuple[str, ...]) -> str:
        if not engine.once:
            return ""
        return marker_for(self._message, self._step, call, self._calls_made.get(call, 0))

    def _count(self, call: tuple[str, ...]) -> None:
        self._calls_made[call] = self._calls_made.get(call, 0) + 1
