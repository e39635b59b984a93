"""A script's file, compiled and ready to be run on messages."""

import asyncio
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from metroline.config.document import read_text
from metroline.config.flows import FlowLimits
from metroline.core.errors import Failure
from metroline.core.redaction import redact
from metroline.core.run_context import RunContext
from metroline.message import Message, framing_of
from metroline.scripts import logger, prelude, zone
from metroline.scripts.sandbox.errors import SandboxLimitExceeded, ScriptError, ScriptSource
from metroline.scripts.sandbox.instance import Host, SandboxLimits
from metroline.scripts.sandbox.script import Script

_TOP_LEVEL_TOO = (["now"], ["big.js"])
_QUOTED = re.compile(r"'.*'", re.DOTALL)


class TimeLimitExceeded(SandboxLimitExceeded):
    pass


class ScriptFile:
    def __init__(
        self,
        path: Path,
        name: str,
        limits: FlowLimits,
        sensitive: bool,
        clock: Callable[[], int] | None = None,
        libraries: Mapping[str, Path] = {},
        time_zone: str = "UTC",
    ) -> None:
        """Names are for errors. Raises a ConfigError or a Failure if a file is no good."""
        self._clock = clock
        self._name = name
        self._sensitive = sensitive
        self._time_zone = time_zone
        self._seconds = limits.timeout.total_seconds()
        shared = tuple(
            ScriptSource(its_name, read_text(file)) for its_name, file in libraries.items()
        )
        self._limits = SandboxLimits(limits.cpu.total_seconds(), limits.memory)
        self.source = ScriptSource(name, read_text(path), shared)
        first = prelude.compose(self.source, clock is not None, time_zone != "UTC")
        self._script = Script(self.source, first, self._limits, self._answer_top_level)

    def _answer_top_level(self, request: list[Any]) -> Any:
        match request:
            case ["now"] if self._clock:
                return self._clock()
            case ["big.js"]:
                return prelude.big_js(self.source)
            case ["zone"]:
                return zone.table_of(self._time_zone)
            case ["log", level, template, arguments]:
                logger.write(level, template, arguments, self._sensitive, None)
                return None
        api = "api.service" if request[0] == "request" else "api.process"
        raise Failure(f"{api} works only inside callService")

    async def run(
        self, message: Message, host: Host, context: RunContext | None = None
    ) -> str | None:
        """Return the new value, if the script gives one."""
        fields: dict[str, Any] = {
            "value": message.value,
            "key": message.key,
            "headers": message.attributes,
            "topic": message.topic,
            "partition": message.partition,
            "offset": message.offset,
            "timestamp": message.timestamp,
            "id": message.id,
            "attempt": message.attempt,
        }
        if message.error:
            fields["error"] = message.error._asdict()

        async def answer(request: Any) -> Any:
            if request in _TOP_LEVEL_TOO:
                return self._answer_top_level(request)
            return await host(request)

        context = context or RunContext()
        try:
            async with asyncio.timeout(self._seconds) as limit:
                context.time_limit = limit
                result: str | None = await self._script.call(fields, answer)
        except TimeoutError:
            raise TimeLimitExceeded(
                f"{self._name}: ran for more than {self._seconds:g} s"
            ) from None
        except ScriptError as error:
            _classify(error, message)
            raise
        finally:
            context.time_limit = None
        return result


def _classify(error: ScriptError, message: Message) -> None:
    error.retryable = error.name != "MessageRejectedException"
    error.expected = error.name == "MessageNotReadyToProcessException"
    if isinstance(error.__cause__, Failure):
        error.retryable &= error.__cause__.retryable
        error.must_not_repeat = error.__cause__.must_not_repeat
        error.discreet = error.message.replace(error.__cause__.message, error.__cause__.discreet)
    elif error.name == "SyntaxError":  # JSON.parse quotes what it stumbled over.
        text = redact(error.text)  # As the message has it.
        error.discreet = error.message.replace(text, _QUOTED.sub(logger.HIDDEN, text))
        error.add_advice(framing_of(message))
    elif message.value and len(message.value) > 8:
        error.discreet = error.message.replace(redact(message.value), logger.HIDDEN)
