"""The Python end of `api.js`, for one run of one script."""

import json
from hashlib import sha256
from typing import Any, NamedTuple

from metroline.config.services import ENGINE
from metroline.connectors.dependencies import Dependencies
from metroline.connectors.engine.engine import Processes
from metroline.connectors.engine.matching import Match
from metroline.connectors.engine.variables import Variables, read_variables
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.core.run_context import UNSCHEDULED, RunContext
from metroline.formats.documents import read_json
from metroline.message import Message
from metroline.scripts import logger, saved
from metroline.scripts.services import ServiceCalls

#: What tells one call from another, apart from what it sends.
Call = tuple[Any, ...]
MOST_SET = 64 << 20


class Shared(NamedTuple):
    """What is the same for all runs of a script."""

    services: ServiceCalls = ServiceCalls({}, {}, Dependencies())
    time_zone: str = "UTC"
    tenant: str | None = None


_NOTHING_SHARED = Shared()


class NoEngine(Failure):
    pass


class CallsOut(Exception):
    """The script has asked for another system where it may not. It cannot catch this."""


def _digest(message: Message, step: str, call: Call, occurrence: int) -> str:
    """Other systems store these, so this must give the same result in every release."""
    identity = json.dumps([message.id, message.flow, step, *call, occurrence])
    return sha256(identity.encode()).hexdigest()[:32]


def marker_for(message: Message, step: str, call: Call, occurrence: int) -> str:
    return f"metroline_{_digest(message, step, call, occurrence)}"


class ScriptHost:
    def __init__(
        self,
        message: Message,
        step: str,
        engine: Processes | None,
        sensitive: bool,
        shared: Shared = _NOTHING_SHARED,
        context: RunContext = UNSCHEDULED,
        may_call_out: bool = True,
    ) -> None:
        #: With the key that the script has set. The other two are added once it has ended.
        self.message = message
        self.vars: dict[str, Any] = {}
        self.attributes: dict[str, str | None] = {}
        self._step = step
        self._engine = engine
        self._context, self._may_call_out = context, may_call_out
        self._sensitive = sensitive
        self._services, self._time_zone, self._tenant = shared
        self._characters = 0
        self._occurrences: dict[Call, int] = {}
        #: What was sent by each call whose last occurrence failed.
        self._failed: dict[Call, Any] = {}

    async def answer(self, request: list[Any]) -> Any:
        match request:
            case ["log", level, template, arguments]:
                logger.write(level, template, arguments, self._sensitive, logs.about(self.message))
            case ["var_names"]:
                return list({**self.message.vars, **self.vars})
            case ["get_var", name]:
                return saved.for_script(name, {**self.message.vars, **self.vars}[name])
            case ["set_var", name, text]:
                self._count(name, text)
                self.vars[name] = read_json(text, f"the variable {name}")
            case ["set_attribute", name, text]:
                self._count(name, text)
                self.attributes[name] = text
            case ["set_key", key]:
                self.message = self.message.replace(key=key)
            case _ if not self._may_call_out:
                raise CallsOut
            case ["request", service, options]:
                return await self._request(service, options)
            case _ if self._engine:
                await self._services.depend_on(ENGINE, self._context)
                return await self._ask_engine(self._engine.for_attempt(self._context), request)
            case _:
                raise NoEngine(
                    "api.process needs an engine. Add `bpms: {url: ...}` to the configuration"
                )
        return None

    def _count(self, name: str, text: str | None) -> None:
        """What a script hands over is outside its own memory limit."""
        self._characters += len(name) + len(text or "")
        if self._characters > MOST_SET:
            raise Failure(f"one run may set {MOST_SET >> 20} MB of variables and attributes")

    async def _request(self, service: str, options: dict[str, Any]) -> Any:
        asked = self._services.prepare(service, options)
        await self._services.depend_on(service, self._context)
        self._context.had_effect |= asked.method not in ("GET", "HEAD")
        call = ("request", service, asked.method, asked.target)
        digest = _digest(self.message, self._step, call, self._occurrence(call, asked.body))
        reply = await self._services.send(asked, f"{self.message.id}/{digest}", self._context)
        self._failed.pop(call)
        return reply

    async def _ask_engine(self, engine: Processes, request: list[Any]) -> Any:
        call: Call
        started = None
        match request:
            case ["correlate", str(instance), name, sent, *options] if not any(options):
                call = ("correlate", name, instance)
                marker = self._marker(engine, call, sent)
                await engine.correlate(instance, name, self._variables(sent), marker)
            case ["correlate", target, name, sent, *options]:
                keys, local = options or ([], [])
                match = self._match(target, dict(keys))
                call = ("correlate", name, match.instance or tuple(target))
                call += (json.dumps(sorted(keys)),) if keys else ()
                marker = self._marker(engine, call, [sent, local])
                variables = self._variables(sent), self._variables(local)
                await engine.correlate_match(match, name, *variables, marker)
            case ["start", key, business_key, sent, tenant]:
                call = ("start", key, business_key, *([tenant] if tenant else []))
                marker = self._marker(engine, call, sent)
                started = await engine.start(
                    key, business_key, self._variables(sent), marker, tenant or self._tenant
                )
            case ["process_info", target]:
                return await engine.process_info(await engine.instance_of(self._match(target, {})))
            case ["user_task_info", target]:
                return await engine.user_task_info(
                    await engine.instance_of(self._match(target, {}))
                )
            case _:
                raise Failure("the script has replaced a built-in that the API relies on")
        self._failed.pop(call, None)
        self._context.had_effect = True
        return started

    def _variables(self, sent: list[Any]) -> Variables:
        return read_variables(sent, self._time_zone)

    def _marker(self, engine: Processes, call: Call, sent: Any) -> str:
        if not engine.once:
            return ""
        return marker_for(self.message, self._step, call, self._occurrence(call, sent))

    def _occurrence(self, call: Call, sent: Any) -> int:
        """A script that catches an error and makes the very same call again means one call."""
        if call not in self._failed or self._failed[call] != sent:
            self._occurrences[call] = self._occurrences.get(call, -1) + 1
        self._failed[call] = sent  # Until it has succeeded.
        return self._occurrences[call]

    def _match(self, target: str | list[Any], keys: dict[str, Any]) -> Match:
        if isinstance(target, str):
            return Match(target, None, None, keys)
        return Match(None, target[0], target[1] or self._tenant, keys)
