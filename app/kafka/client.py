"""What all of librdkafka's clients are made with."""

import atexit
import ctypes
from functools import cache
from typing import Any

from metroline.config.brokers import Broker
from metroline.kafka.auth.login import login_of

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
