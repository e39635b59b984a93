"""Tells a cluster's errors apart by their codes, and puts them into words."""

import re

from confluent_kafka import KafkaError, KafkaException

from metroline.config.brokers import Broker, Security

#: All that a call to a broker raises when the fault is not ours.
BROKER_ERRORS = (KafkaException, OSError)
TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
#: What one record can cause, such as a null key on a compacted topic.
INVALID = (
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.POLICY_VIOLATION,
)
#: What the other records of a batch get when the broker has named the invalid ones.
BESIDE_INVALID = KafkaError._INVALID_DIFFERENT_RECORD
#: A broker refuses a batch as a whole, so each of these may be the fault of another record in it.
OF_THE_BATCH = (*TOO_LARGE, *INVALID, BESIDE_INVALID)
#: What the other records of a transaction get when one has failed.
CONSEQUENCES = (
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._STATE,
    BESIDE_INVALID,
)
DENIED, MISSING = KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.UNKNOWN_TOPIC_OR_PART
#: The answer to an abort, if the broker has refused to add any partition to the transaction.
NEVER_BEGUN = KafkaError.INVALID_TXN_STATE
ID_DENIED = KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
REBALANCING = KafkaError.REBALANCE_IN_PROGRESS
#: An ACL denies a commit, on the topic or on the group.
COMMIT_DENIED = (DENIED, KafkaError.GROUP_AUTHORIZATION_FAILED)
#: No answer came, so the record may have been written nevertheless.
IN_DOUBT = (
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._WAIT_COORD,
    KafkaError._RESOLVE,
)

# librdkafka's own codes begin with an underscore, though they are public.
_WORDS = {
    "TOPIC_AUTHORIZATION_FAILED": "an ACL denies it",
    "GROUP_AUTHORIZATION_FAILED": "an ACL denies Read on the group",
    "TRANSACTIONAL_ID_AUTHORIZATION_FAILED": "an ACL denies Write on the transactional id",
    "CLUSTER_AUTHORIZATION_FAILED": (
        "an ACL denies Write on the topic, or IdempotentWrite on the cluster"
    ),
    "INCONSISTENT_GROUP_PROTOCOL": (
        "its other members offer neither the assignor range nor roundrobin. Stop them first"
    ),
    "UNSUPPORTED_COMPRESSION_TYPE": "the broker refuses that codec. Set `compression`",
    "UNSUPPORTED_FOR_MESSAGE_FORMAT": (
        "the broker refuses that codec or format. Set `compression`, or raise the topic's "
        "message.format.version"
    ),
    "INVALID_RECORD": (
        "the broker answers INVALID_RECORD. A compacted topic needs a key, and a topic may also "
        "check timestamps or schemas"
    ),
    "INVALID_SESSION_TIMEOUT": "the broker does not allow this `session-timeout`",
    "INVALID_TRANSACTION_TIMEOUT": "the broker's transaction.max.timeout.ms is too short",
    "OFFSET_METADATA_TOO_LARGE": "the broker's offset.metadata.max.bytes is too small",
    "_UNSUPPORTED_FEATURE UNSUPPORTED_VERSION": "the broker does not have that feature",
    "UNKNOWN_TOPIC_OR_PART _UNKNOWN_TOPIC _UNKNOWN_PARTITION": "the topic does not exist",
    "MSG_SIZE_TOO_LARGE RECORD_LIST_TOO_LARGE": (
        "the record is larger than the topic's max.message.bytes"
    ),
    "REQUEST_TIMED_OUT _TIMED_OUT _TIMED_OUT_QUEUE _MSG_TIMED_OUT": (
        "the broker did not confirm it in time"
    ),
    "_AUTHENTICATION": "the login fails",
    "_TRANSPORT _ALL_BROKERS_DOWN _WAIT_COORD _RESOLVE": "the broker cannot be reached",
    "INVALID_PRODUCER_EPOCH PRODUCER_FENCED _FENCED": "another worker has taken over",
}
_WORDS_BY_NAME = {name: words for names, words in _WORDS.items() for name in names.split()}


def failure(code: int) -> KafkaException:
    return KafkaException(KafkaError(code))


def code_of(error: BaseException) -> int | None:
    code: int | None = error.args[0].code() if isinstance(error, KafkaException) else None
    return code


def describe(error: BaseException) -> str:
    """librdkafka's own text varies between repeats of a fault, which would each be logged."""
    match error:
        case KafkaException():
            cause = error.args[0]
            if cause.name() == "_FATAL" and "uthorization" in cause.str():
                return _WORDS["CLUSTER_AUTHORIZATION_FAILED"]
            other = f"the broker answers {cause.name()}" if cause.code() >= -1 else cause.str()
            return _WORDS_BY_NAME.get(cause.name(), other)
        case TimeoutError():
            return _WORDS_BY_NAME["_TIMED_OUT"]
        case OSError():
            return error.strerror or str(error) or type(error).__name__
    return str(error) or type(error).__name__


def is_refused_login(error: KafkaError) -> bool:
    """A connection that breaks during a login has the same code."""
    return error.name() == "_AUTHENTICATION" and "transport failure" not in error.str()


def why_unreachable(broker: Broker, error: KafkaError) -> str:
    """From what librdkafka says of one server, which differs each time."""
    text = error.str()
    named = re.match(r"(\w+://)?([^\s/]+)/", text)
    server = named[2] if named else broker.servers[0]
    if is_refused_login(error):
        return _why_refused(broker.security, server, text)
    if "certificate verify failed" in text:
        return f"the certificate of {server} is not trusted, or names another host. Check ca-file"
    if error.name() == "_SSL":
        return f"TLS with {server} failed. Check protocol and cert-file"
    if error.name() == "_RESOLVE":
        return f"the host of {server} cannot be found"
    if "refused" in text:
        return f"nothing listens at {server}"
    if "isconnected" in text or "reset" in text or "transport failure" in text:
        return f"{server} hangs up. Check security: its protocol, and cert-file if it needs one"
    return f"{server} does not answer"


def _why_refused(security: Security, server: str, text: str) -> str:
    if offered := re.search(r"supported mechanisms: ([\w,-]+)", text):
        return f"{server} does not take {security.mechanism}, only {offered[1]}. Check mechanism"
    if security.oauth2:
        return (
            f"{server} refuses the token of {security.oauth2.client_id}. Check scope, audience and "
            "extensions, and that the broker trusts this issuer"
        )
    if kerberos := security.kerberos:
        login = f"the Kerberos login of {kerberos.principal} at {server} fails"
        if words := re.search(r"GSSAPI Error: [^(]*\((.+?)\)", text):
            login += f": {words[1]}"
        return f"{login}. Check service-name, and that the host is named as in its principal"
    user = security.username
    return f"{server} refuses the login of {user}. Check username, password and mechanism"
