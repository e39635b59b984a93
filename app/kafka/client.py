"""A connection to a cluster, and the words for what can go wrong with it."""

import asyncio
import ssl
from collections.abc import Coroutine
from typing import Any

import aiokafka.client
import aiokafka.conn
from aiokafka import AIOKafkaClient, errors
from aiokafka.conn import AIOKafkaConnection, collect_hosts, create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import JoinGroupRequest, SyncGroupRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest

from metroline.config.brokers import Broker

CLIENT_ID = "metroline"
#: For a call that aiokafka would retry without end, or let hang on a frozen broker.
CALL_SECONDS = 5.0
#: How long a group waits for a member to drain.
REBALANCE_SECONDS = 30
RETRY_SECONDS = 1.0
CLOSE_SECONDS = 0.5
#: Also how soon more partitions are noticed.
METADATA_AGE_MS = 5000
#: All that a call to a broker raises when the fault is not ours.
BROKER_ERRORS = (KafkaError, OSError)

# Otherwise a client with no topics asks about all, and on some brokers asking creates a topic.
aiokafka.client.MetadataRequest = lambda topics=None: MetadataRequest(topics or [], False)

_LONG_REQUESTS = {
    FetchRequest: CALL_SECONDS,
    ProduceRequest: CALL_SECONDS,
    JoinGroupRequest: REBALANCE_SECONDS,
    SyncGroupRequest: REBALANCE_SECONDS,
}
_closing: set[asyncio.Task[None]] = set()


def _login(broker: Broker) -> dict[str, Any]:
    security = broker.security
    return {
        "security_protocol": security.protocol,
        "ssl_context": security.tls,
        "sasl_mechanism": security.mechanism,
        "sasl_plain_username": security.username,
        "sasl_plain_password": security.password and security.password.get_secret_value(),
    }


class Link(AIOKafkaConnection):
    """One socket to a broker."""

    def send(self, request: Any, expect_response: bool = True) -> Any:
        self.raise_if_closed()
        # aiokafka has one timeout for all requests, so the longest would set it for the rest.
        self._request_timeout = _LONG_REQUESTS.get(type(request), 0) + CALL_SECONDS
        return super().send(request, expect_response)

    def raise_if_closed(self) -> None:
        """aiokafka is late to notice a reset, and until then a write raises a RuntimeError."""
        if self._writer is None or self._writer.is_closing():
            raise errors.KafkaConnectionError(f"No connection to {self.host}:{self.port}")

    def __del__(self) -> None:
        """aiokafka drops one when it is cancelled while connecting, and would log an error."""
        if self.connected() and not self._loop.is_closed():
            self._on_close_cb = None
            self.close()


aiokafka.conn.AIOKafkaConnection = Link


async def connect(broker: Broker) -> AIOKafkaClient:
    """Raises one of BROKER_ERRORS. A request that times out closes its connection."""
    client = AIOKafkaClient(
        bootstrap_servers=broker.servers,
        client_id=CLIENT_ID,
        metadata_max_age_ms=METADATA_AGE_MS,
        request_timeout_ms=int(CALL_SECONDS * 1000),
        **_login(broker),
    )
    await client.bootstrap()
    return client


def close_soon(closing: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Closing can last as long as a broker is away, so it is left to end by itself."""
    task = asyncio.create_task(closing)
    _closing.add(task)
    task.add_done_callback(_closing.discard)
    return task


async def close_within(closing: Coroutine[Any, Any, None]) -> None:
    await asyncio.wait([close_soon(closing)], timeout=CLOSE_SECONDS)


async def why_unreachable(broker: Broker) -> str:
    """aiokafka says only "Unable to bootstrap", whatever the cause."""
    causes = await asyncio.gather(
        *(_try_server(broker, host, port) for host, port, _ in collect_hosts(broker.servers, False))
    )
    return next(
        (cause for cause in causes if cause),
        "the servers answer, but not at the addresses that they advertise",
    )


async def _try_server(broker: Broker, host: str, port: int) -> str | None:
    server = f"{host}:{port}"
    try:
        timeout = int(CALL_SECONDS * 1000)
        (await create_conn(host, port, request_timeout_ms=timeout, **_login(broker))).close()
    except ssl.SSLCertVerificationError as error:
        return f"the certificate of {server} is not trusted ({error.verify_message}). Check ca-file"
    except ssl.SSLError as error:
        return f"TLS with {server} failed ({error.reason}). Check protocol and cert-file"
    except TimeoutError:
        return f"{server} does not answer"
    except ConnectionRefusedError:
        return f"nothing listens at {server}"
    except BROKER_ERRORS as error:
        if getattr(error, "errno", None) in (33, 34, 58):
            user = broker.security.username
            return f"{server} refuses the login of {user}. Check username, password and mechanism"
        if isinstance(error, errors.KafkaConnectionError | ConnectionResetError):
            return f"{server} hangs up. Check security: its protocol, and cert-file if it needs one"
        return f"{server}: {describe(error)}"
    return None


def error_for(code: int, about: object = "") -> Exception:
    kind = errors.for_code(code)
    error: Exception = kind(f"error code {code}" if kind is errors.UnknownError else about)
    return error


def raise_for(code: int, about: object = "") -> None:
    if code:
        raise error_for(code, about)


def describe(error: BaseException) -> str:
    """The same words for each repeat of a fault, so that it is logged once."""
    match error:
        case errors.TopicAuthorizationFailedError():
            return "an ACL denies it"
        case errors.GroupAuthorizationFailedError():
            return "an ACL denies Read on the group"
        case errors.TransactionalIdAuthorizationFailed():
            return f"an ACL denies Write on the transactional id {error.args[0]}"
        case errors.ClusterAuthorizationFailedError():
            return "an ACL denies Write on the topic, or IdempotentWrite on the cluster"
        case errors.UnknownTopicOrPartitionError():
            return "the topic does not exist"
        case errors.MessageSizeTooLargeError() | errors.RecordListTooLargeError():
            return "the record is larger than the topic's max.message.bytes"
        case TimeoutError() | errors.RequestTimedOutError() | errors.KafkaTimeoutError():
            return "the broker did not confirm it in time"
        case errors.KafkaConnectionError() | errors.NodeNotReadyError():
            return "the broker cannot be reached"
        case OSError():
            return error.strerror or type(error).__name__
        case errors.InvalidProducerEpoch():
            return "another worker has taken over"
        case errors.UnknownError():
            return f"the broker refuses it ({error.args[0] if error.args else 'no reason given'})"
        case errors.BrokerResponseError():
            return f"the broker answers {error.message}"
    return str(error) or type(error).__name__
