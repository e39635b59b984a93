"""A flow's pause. It is kept on the flow's own cluster, so no other has to be up to know it."""

import asyncio
import logging

import msgspec

from metroline.cluster.control import Control
from metroline.core.run_context import Hold

log = logging.getLogger(__name__)

UNKNOWN = "Whether it is paused is not known yet."


class Paused(msgspec.Struct):
    by: str = "someone unknown"
    #: Milliseconds since 1970.
    at: int = 0
    note: str = ""


class Pause:
    def __init__(self, flow: str, control: Control, hold: Hold) -> None:
        self.control = control
        self.paused: Paused | None = None
        self._flow = flow
        self._key = f"pause {flow}"
        self._hold = hold
        control.listen(self._on_key, self._key)

    def close(self) -> None:
        self.control.listeners.remove(self._on_key)

    async def hold_until_known(self, is_known: asyncio.Event) -> None:
        self._hold.set(UNKNOWN)
        await self.control.is_read.wait()
        self._show()
        is_known.set()

    async def write(self, paused: Paused | None) -> None:
        """Raises NotWritten, or one of BROKER_ERRORS."""
        await self.control.put(self._key, msgspec.json.encode(paused) if paused else None)

    def _on_key(self, key: str, value: bytes | None) -> None:
        if key != self._key:
            return
        try:
            paused = None if value is None else msgspec.json.decode(value, type=Paused)
        except (msgspec.DecodeError, UnicodeDecodeError):
            paused = Paused(note="Its record on the control topic cannot be read.")
        if paused != self.paused:
            self.paused = paused
            log.info("%s is %s", self._flow, f"paused by {paused.by}" if paused else "resumed")
            self._show()

    def _show(self) -> None:
        paused = self.paused
        self._hold.set(f"Paused by {paused.by}. {paused.note}".strip() if paused else None)
