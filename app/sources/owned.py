"""A source that only one worker runs at a time: the one that has its partition."""

import asyncio
import logging
from collections.abc import Callable

from metroline.connectors.servers.server import Server
from metroline.connectors.servers.session import ServerUnavailable
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.kafka.admin.admin import Admin
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.lane import Lane, LaneClosed
from metroline.kafka.transactions import EpochSpent
from metroline.sources.source import Source
from metroline.sources.writer import SourceWriter

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 5.0


class OwnedSource(Source):
    #: Set by `build_sources`.
    server: Server

    async def run(self, writer: SourceWriter) -> None:
        """Until it fails. It can be cancelled at any point, just as a worker can be killed."""
        raise NotImplementedError

    def is_working(self, despite: str | None = None) -> None:
        """`run` calls this once it has reached its input."""
        if self.trouble and not despite:
            log.info("The source %s works again", self.name)
        if despite and despite != self.trouble:
            self.note_error(despite)
        self.is_open, self.trouble = True, despite
        self.server.note_reach(self.name, None)

    async def serve(self, lane: Lane, admin: Callable[[], Admin]) -> None:
        """Runs it whenever it is not paused, until this is cancelled."""
        self.pause.watchers.append((has_changed := asyncio.Event()).set)
        self.is_here = True
        try:
            while True:
                has_changed.clear()
                async with asyncio.TaskGroup() as tasks:
                    if not self.pause.reason:
                        running = tasks.create_task(self._keep_running(lane, admin))
                        await has_changed.wait()
                        running.cancel()
                    else:
                        await has_changed.wait()
        finally:
            self.pause.watchers.remove(has_changed.set)
            self.is_here = False

    async def _keep_running(self, lane: Lane, admin: Callable[[], Admin]) -> None:
        pause = FIRST_PAUSE_SECONDS
        try:
            while True:
                began = clock.monotonic()
                if cause := await self._run_once(lane, admin):
                    self.trouble = cause
                    self.note_error(cause)
                is_again = clock.monotonic() - began < LONGEST_PAUSE_SECONDS
                pause = min(pause * 2, LONGEST_PAUSE_SECONDS) if is_again else FIRST_PAUSE_SECONDS
                await asyncio.sleep(pause)
        finally:
            self.is_open, self.trouble = False, None
            self.server.note_reach(self.name, None)

    async def _run_once(self, lane: Lane, admin: Callable[[], Admin]) -> str | None:
        """Why it has ended."""
        writer = None
        try:
            await (writer := SourceWriter(self, lane, admin())).take_over()
            await self.run(writer)
        except (EpochSpent, LaneClosed):
            log.debug("%s is taken over afresh", self.name)
        except ServerUnavailable as failure:
            self.server.note_reach(self.name, failure.discreet)
            return f"{self.server.name}: {failure.discreet}"
        except BROKER_ERRORS as error:
            return f"Kafka: {describe(error)}"
        except Exception as error:  # noqa: BLE001 - It is shown, and harms no other source.
            return Failure.of(error).discreet
        finally:
            if writer:
                await writer.close()
        return None
