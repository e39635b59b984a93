"""`script`: run a JavaScript file."""

import asyncio
import os
from collections.abc import Mapping
from time import perf_counter

from metroline.config.problems import ConfigError
from metroline.config.services import ENGINE
from metroline.config.values import File
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.core.waiting import MESSAGES_PER_YIELD
from metroline.flow.step import SLOW_CHANGE_SECONDS, SlowChange, StepContext
from metroline.message import Message
from metroline.scripts.file import ScriptFile
from metroline.scripts.host import CallsOut, ScriptHost, Shared
from metroline.scripts.services import ServiceCalls, check_service_names, may_call, uses_api


class RunScript(SlowChange):
    """Runs a JavaScript file."""

    acts_on = ("",)
    has_effect = None

    def __init__(self, options: File, context: StepContext) -> None:
        self._key = context.key
        self._engine = context.resources.bpms.get(ENGINE)
        self._clock = context.resources.clock
        self._sensitive = context.project.config.log.sensitive
        self._settings = settings = context.project.config.scripts
        self.path = options
        #: A change to any of these is a change to the script.
        self.files = (options, *settings.libraries)
        context.resources.bpms.scripts.update(self.files)
        self._name = os.path.relpath(options, context.project.folder)
        self._libraries = {
            os.path.relpath(one, context.project.folder): one for one in settings.libraries
        }
        self._limits = context.settings.limits
        self._declared = context.project.config.services
        calls = ServiceCalls(self._declared, context.resources.connectors, context.services)
        bpms = context.project.config.bpms
        self._shared = Shared(calls, settings.time_zone, bpms.tenant if bpms else None)
        for position, path in enumerate(self.files):
            context.uses_file(path, f"library {position}" if position else "")
        self._file = self._load()
        super().__init__(context, may_call_out=uses_api(self._file.source))

    def _load(self) -> ScriptFile:
        shared = (self._libraries, self._settings.time_zone)
        try:
            file = ScriptFile(
                self.path, self._name, self._limits, self._sensitive, self._clock, *shared
            )
        except (ConfigError, Failure) as error:
            raise ValueError(str(error)) from None
        check_service_names(file.source, self._declared)
        return file

    def may_call(self, service: str) -> bool:
        return may_call(self._file.source, service)

    async def apply_all(self, messages: Mapping[int, Message]) -> dict[int, Message | Failure]:
        """It ends at a failure. Later messages of that key would run, and log, a second time."""
        results, ends_at = dict[int, Message | Failure](), perf_counter() + SLOW_CHANGE_SECONDS
        for index, message in messages.items():
            try:
                results[index] = await self.run(message, RunContext(), may_call_out=False)
            except CallsOut:
                break
            except Exception as error:  # noqa: BLE001 - The message's attempt raises it.
                results[index] = Failure.of(error)
                break
            if perf_counter() > ends_at:
                break
            if len(results) % MESSAGES_PER_YIELD == 0:
                await asyncio.sleep(0)
        return results

    async def run(
        self, message: Message, context: RunContext, may_call_out: bool = True
    ) -> Message:
        """Raises CallsOut for a call to another system that it may not make."""
        key = message.step_keys.get(self._key, self._key)
        host = ScriptHost(
            message, key, self._engine, self._sensitive, self._shared, context, may_call_out
        )
        value = await self._file.run(message, host.answer, context)
        message = host.message
        if host.vars or host.attributes:
            message = message.replace(vars=host.vars, attributes=host.attributes)
        return message if value is None else message.replace(value=value)
