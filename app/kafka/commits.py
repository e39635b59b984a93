"""Commits the finished prefix of each lane: once a second, and whenever an agent asks."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from metroline.health import Concern
from metroline.kafka.client import BROKER_ERRORS, describe
from metroline.kafka.lane import Lane
from metroline.kafka.records import Place
from metroline.kafka.session import Session

INTERVAL_SECONDS = 1.0
COMMIT_SECONDS = 2.0
#: A rebalance or a change of coordinator takes less, and is no cause for alarm.
PATIENCE_SECONDS = 5.0


class Commits:
    def __init__(
        self, session: Session, about: str, lanes: Mapping[Place, Lane], concern: Concern
    ) -> None:
        self._session = session
        self._about = about
        self._lanes = lanes
        self._concern = concern
        self._one_at_a_time = asyncio.Lock()
        self._asked = asyncio.Event()
        self._failing_since: float | None = None
        self.soon = self._asked.set

    async def run(self) -> None:
        with self._concern:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(INTERVAL_SECONDS):
                        await self._asked.wait()
                self._asked.clear()
                if await self.now():
                    await asyncio.sleep(INTERVAL_SECONDS / 4)

    async def now(self, lane: Lane | None = None) -> Exception | None:
        """Commit every lane, unless an earlier request has covered the one that is asking."""
        try:
            async with asyncio.timeout(COMMIT_SECONDS), self._one_at_a_time:
                if lane and not lane.needs_commit:
                    return None
                failure = await self._commit()
        except BROKER_ERRORS as error:
            failure = error
        self._note(failure)
        return failure

    async def _commit(self) -> Exception | None:
        due = {
            lane: offset
            for lane in self._lanes.values()
            if (offset := lane.offsets.safe) is not None and offset != lane.committed
        }
        if not due:
            return None
        refusals = await self._session.commit({lane.place: due[lane] for lane in due})
        for lane, offset in due.items():
            if lane.place not in refusals:
                lane.committed = offset
        return next(iter(refusals.values()), None)

    def _note(self, failure: Exception | None) -> None:
        if failure is None:
            self._failing_since = None
            self._concern.resolve()
        elif self._failing_since is None:
            self._failing_since = time.monotonic()
        elif time.monotonic() - self._failing_since > PATIENCE_SECONDS:
            self._concern.report(
                f"Cannot commit the offsets of {self._about}: {describe(failure)}."
            )
