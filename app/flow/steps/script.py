"""`script`: run a JavaScript file."""

import os

from metroline.config.problems import ConfigError
from metroline.config.services import ENGINE
from metroline.config.values import File
from metroline.core.errors import Failure
from metroline.core.run_context import RunContext
from metroline.flow.step import StepContext
from metroline.message import Message
from metroline.scripts.file import ScriptFile
from metroline.scripts.host import ScriptHost, Shared
from metroline.scripts.services import ServiceCalls
from metroline.scripts.usage import check_names, services_of


class RunScript:
    """Runs a JavaScript file."""

    def __init__(self, options: File, context: StepContext) -> None:
        self._identity = context.identity()
        self._engine = context.resources.bpms.get(ENGINE)
        self._remotes = context.resources.connectors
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
        self._watched = context.services
        bpms, calls = context.project.config.bpms, ServiceCalls(self._declared, context.services)
        self._shared = Shared(calls, settings.time_zone, bpms.tenant if bpms else None)
        self._file, used = self._compile()
        if context.project.config.reload_scripts and ENGINE in self._remotes:
            used.add(ENGINE)  # Its next version may call it.
        context.services.update(self._remotes[name] for name in used)

    def load(self) -> None:
        """If a file is no good, this raises a ValueError and the old script stays."""
        file, used = self._compile()
        if new := sorted(used - {service.name for service in self._watched}):
            raise ValueError(
                f"its flow has not used the service {new[0]} so far. Restart the worker for that."
            )
        self._file = file

    def _compile(self) -> tuple[ScriptFile, set[str]]:
        """With the services that it may call."""
        shared = (self._libraries, self._settings.time_zone)
        try:
            file = ScriptFile(
                self.path, self._name, self._limits, self._sensitive, self._clock, *shared
            )
        except (ConfigError, Failure) as error:
            raise ValueError(str(error)) from None
        check_names(file.whole, self._declared)
        return file, services_of(file.source, file.library_names, self._declared) & {*self._remotes}

    async def run(self, message: Message, context: RunContext) -> Message:
        host = ScriptHost(
            message, self._identity, self._engine, self._sensitive, self._shared, context
        )
        value = await self._file.run(message, host.answer, context)
        message = host.message
        if host.vars or host.attributes:
            message = message.replace(vars=host.vars, attributes=host.attributes)
        return message if value is None else message.replace(value=value)
