"""A record on which a waiting trigger keeps failing."""

import logging
import math
import time

from metroline import logs
from metroline.failure import Failure
from metroline.flow.flow import Flow
from metroline.health import REMINDER_SECONDS
from metroline.kafka.lane import Lane
from metroline.kafka.records import Record
from metroline.message import Message

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1


def pause_seconds(failures: int, longest: float) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 64), longest)


class Blockage:
    failure: Failure

    def __init__(self, flow: Flow, lane: Lane, record: Record, longest_pause: float) -> None:
        self.message = flow.first_delivery(lane.partition, record)
        self.since = time.time()
        self._flow = flow
        self._lane = lane
        self._record = record
        self._longest_pause = longest_pause
        self._logged_at = -math.inf

    async def pause_after(self, failure: Failure) -> None:
        self.failure = failure
        attempt = self.message.attempt
        if time.monotonic() - self._logged_at > REMINDER_SECONDS:
            self._logged_at = time.monotonic()
            text = "Blocked: attempt %d failed, and the message is tried until it succeeds: %s"
            log.warning(text, attempt, self._flow.cause(failure), extra=logs.about(self.message))
        await self._lane.sleep(pause_seconds(attempt, self._longest_pause))

    def next_message(self) -> Message:
        attempt = self.message.attempt + 1
        self.message = self._flow.first_delivery(self._lane.partition, self._record, attempt)
        return self.message

    def end(self) -> None:
        log.info("Attempt %d succeeded", self.message.attempt, extra=logs.about(self.message))
