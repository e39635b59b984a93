"""A compiled script and its pool of instances."""

import asyncio
from collections.abc import Callable
from contextlib import closing

from metroline.scripts.sandbox.errors import ScriptSource
from metroline.scripts.sandbox.instance import Host, Instance, Json, SandboxLimits

#: Instances that were not needed for this long are freed.
TRIM_SECONDS = 30.0


class Script:
    """A script that can be called concurrently, from one event loop. Callers bound how often.

    Every call starts from the state that the script's top level left behind, so nothing that one
    call does is visible to another.
    """

    def __init__(
        self,
        source: ScriptSource,
        prelude: str,
        limits: SandboxLimits,
        top_level_host: Callable[[Json], Json],
    ) -> None:
        """Run the top level once, blocking for the CPU limit at most, or raise a SandboxError.

        `prelude` is trusted JavaScript that defines the API which scripts see. It is a function
        that receives `host` and returns how to invoke the entry point:

            (host) => {
              globalThis.send = (text) => host({ call: "send", text });
              return (callService, message) => callService({ getMessage: () => message });
            }
        """
        self._source = source
        self._limits = limits
        with closing(Instance(source, limits, prelude)) as instance:
            self._snapshot = instance.load("callService", top_level_host)
        self._idle: list[Instance] = []
        #: How many of the idle instances have stayed so since the last trim.
        self._spare = 0
        self._trimming: asyncio.TimerHandle | None = None

    async def call(self, message: Json, host: Host) -> Json:
        """Return the entry point's result, or what its promise resolves to.

        Raises a SandboxError if the script fails. Cancelling the call stops the script.
        """
        if self._idle:
            instance = self._idle.pop()  # The likeliest to be in the processor's cache.
            self._spare = min(self._spare, len(self._idle))
        else:
            instance = Instance(self._source, self._limits, self._snapshot)
        try:
            return await instance.call(message, host)
        finally:
            if instance.reusable:
                self._idle.append(instance)
                if not self._trimming:
                    self._trim_later()
            else:
                instance.close()

    def _trim_later(self) -> None:
        self._spare = len(self._idle)
        self._trimming = asyncio.get_running_loop().call_later(TRIM_SECONDS, self._trim)

    def _trim(self) -> None:
        self._trimming = None
        for _ in range(self._spare):
            self._idle.pop(0).close()
        if self._idle:
            self._trim_later()
