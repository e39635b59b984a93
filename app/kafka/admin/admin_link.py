"""The client through which an Admin asks: its login, its answers, and how long they may take."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import in_background
from metroline.kafka.auth.login import login_of
from metroline.kafka.client import CALL_SECONDS, settings_of
from metroline.kafka.errors import is_refused_login, why_unreachable

K = TypeVar("K")

#: A request's timeout once a quota has delayed one. Giving up early would only add to the load.
THROTTLED_SECONDS = 6 * CALL_SECONDS


class AdminLink:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._login = login_of(broker)
        self._errors: list[KafkaError] = []
        self._throttled_at = deque([-math.inf], maxlen=1)
        self._open()

    def _open(self) -> None:
        """No callback may refer to `self`: the cycle would keep an old client open until a GC."""
        settings: dict[str, Any] = {
            "error_cb": self._errors.append,
            "throttle_cb": partial(_note_throttle, self._throttled_at),
            "socket.timeout.ms": int(THROTTLED_SECONDS * 1000),
        }
        self._edition = self._login.edition
        self._opened = AdminClient(settings_of(self._broker) | settings)

    @property
    def client(self) -> AdminClient:
        if self._edition != self._login.edition:
            _close_after(self._opened, THROTTLED_SECONDS + CALL_SECONDS)  # Past every call.
            self._open()
        return self._opened

    def client_for_a_group(self) -> AdminClient:
        """A client polls a group's coordinator each second. Under a quota that needs its own."""
        if not self.is_throttled:
            return self.client
        _close_after(client := AdminClient(settings_of(self._broker)), THROTTLED_SECONDS)
        return client

    def distrust(self, client: AdminClient) -> None:
        """Have the next request replace this client."""
        if client is self._opened:
            self._edition = -1

    @property
    def is_throttled(self) -> bool:
        return clock.monotonic() - self._throttled_at[0] < THROTTLED_SECONDS

    @property
    def timeout(self) -> float:
        return THROTTLED_SECONDS if self.is_throttled else CALL_SECONDS

    async def connect(self) -> None:
        """Raises a ConnectionError that gives the cause."""
        answer = self.client.describe_cluster(request_timeout=CALL_SECONDS)
        while not answer.done() and "_ALL_BROKERS_DOWN" not in [e.name() for e in self._errors]:
            await asyncio.sleep(0.005)
            self.client.poll(0)
        if answer.done() and not answer.exception():
            self._login.accepted()
            return
        causes = [error for error in self._errors if error.name() != "_ALL_BROKERS_DOWN"]
        self.close()
        cause = min(causes, key=lambda e: e.name() == "_TRANSPORT", default=KafkaError(0))
        if is_refused_login(cause):
            self._login.refused()
        await self._login.require()
        raise ConnectionError(0, why_unreachable(self._broker, cause))

    def close(self) -> None:
        """Calls that are under way still end. The client closes once nothing refers to it."""
        _close_after(self._opened, self.timeout + CALL_SECONDS)

    async def answers(self, questions: Mapping[K, Future[Any]]) -> dict[K, Any]:
        """Await the futures of one request. Each gives its result or its KafkaException."""
        answers = {}
        for key, answer in questions.items():
            if not answer.done():
                coming = asyncio.wrap_future(answer)  # The client cannot cancel it.
                coming.add_done_callback(asyncio.Future.exception)
                await asyncio.wait([coming])
            answers[key] = answer.exception() or answer.result()
        self._opened.poll(0)
        self._errors.clear()
        return answers

    async def results(self, questions: Mapping[K, Future[Any]]) -> dict[K, Any]:
        answers = await self.answers(questions)
        for answer in answers.values():
            if isinstance(answer, Exception):
                raise answer
        return answers


def _note_throttle(times: deque[float], event: Any) -> None:
    if event.throttle_time:
        times.append(clock.monotonic())


def _close_after(client: AdminClient, seconds: float) -> None:
    """A thread holds the last reference, so that it is the one to wait for the client to close."""
    in_background(partial(lambda _client: time.sleep(seconds), client))
