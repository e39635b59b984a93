"""What all of librdkafka's clients are made with, and how the event loop waits for them."""

import asyncio
import atexit
import ctypes
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from threading import Thread
from typing import Any, TypeVar

from metroline.config.brokers import Broker
from metroline.kafka.auth.login import login_of

T = TypeVar("T")

CLIENT_ID = "metroline"
#: For a question to a broker.
CALL_SECONDS = 5.0
RETRY_SECONDS = 1.0
#: Also how soon more partitions are noticed.
METADATA_AGE_MS = 5000


@cache
def _keep_openssl_at_exit() -> None:
    """A client's threads can outlast Python, and crash when OpenSSL frees itself under them.

    So once Python has finalized, the process ends without the C libraries' own exit handlers.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # It is glibc's. The handler that is added last runs first.
        atexit.register(libc.on_exit, libc["_exit"], None)


def settings_of(broker: Broker) -> dict[str, Any]:
    if broker.security.protocol != "PLAINTEXT":
        _keep_openssl_at_exit()
    settings: dict[str, Any] = {
        "bootstrap.servers": ",".join(broker.servers),
        "client.id": CLIENT_ID,
        "allow.auto.create.topics": False,
        "topic.metadata.refresh.interval.ms": METADATA_AGE_MS,
        "topic.metadata.propagation.max.ms": 1000,
        "reconnect.backoff.max.ms": 1000,
        "socket.connection.setup.timeout.ms": int(2000 * CALL_SECONDS),
        "socket.timeout.ms": int(2000 * CALL_SECONDS),
        "socket.nagle.disable": True,
        "enable.metrics.push": False,
        "log_level": 0,  # It repeats itself many times a second. We name the causes ourselves.
    }
    return settings | login_of(broker).settings()


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Not the standard pool: a call that waits for a broker would keep the worker from ending."""
    outcome: Future[T] = Future()
    Thread(target=settle, args=(outcome, call), daemon=True).start()
    return asyncio.wrap_future(outcome)


def settle(outcome: Future[T], call: Callable[[], T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except Exception as error:  # noqa: BLE001 - The future has it.
            outcome.set_exception(error)


def in_background(closing: Callable[[], object]) -> None:
    """Closing a client can last as long as a broker is away, so it is left to end by itself."""
    Thread(target=closing, daemon=True).start()
