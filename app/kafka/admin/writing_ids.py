"""Asks whether a cluster gives out the ids that a writer needs, without writing anything."""

import json

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import in_thread
from metroline.kafka.client import CALL_SECONDS, settings_of
from metroline.kafka.errors import code_of, failure
from metroline.kafka.producer import UNHEARD

#: A new cluster first has to make its topic for transactions.
PATIENCE_SECONDS = 3 * CALL_SECONDS
#: 24 days. The client adds 100 to it, which must still fit into 31 bits.
TOO_LONG_MS = 2**31 - 1000


async def ask_for_transactions(broker: Broker, transactional_id: str) -> None:
    """Raises a KafkaException.

    It fences nobody: a broker checks the right first, and then refuses this timeout.
    """
    settings = {"transactional.id": transactional_id, "transaction.timeout.ms": TOO_LONG_MS}

    def ask() -> None:
        producer = ck.Producer(settings_of(broker) | settings, logger=UNHEARD)
        producer.init_transactions(PATIENCE_SECONDS)

    try:
        await in_thread(ask)
    except KafkaException as error:
        if code_of(error) != KafkaError.INVALID_TRANSACTION_TIMEOUT:
            raise


async def ask_for_idempotence(broker: Broker) -> None:
    """Raises a KafkaException. Only the client's statistics tell that it has got its id."""
    states: list[str] = []
    errors: list[KafkaError] = []
    settings = {
        "enable.idempotence": True,
        "statistics.interval.ms": 50,
        "stats_cb": lambda text: states.append(json.loads(text)["eos"]["idemp_state"]),
        "error_cb": errors.append,
    }

    def ask() -> None:
        producer = ck.Producer(settings_of(broker) | settings, logger=UNHEARD)
        deadline = clock.monotonic() + PATIENCE_SECONDS
        while "Assigned" not in states:
            producer.poll(0.05)
            if fatal := [error for error in errors if error.fatal()]:
                raise KafkaException(fatal[0])
            if clock.monotonic() > deadline:
                raise failure(KafkaError._TIMED_OUT)

    await in_thread(ask)
