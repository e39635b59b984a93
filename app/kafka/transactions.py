"""Kafka transactions, for the length of one epoch of a transactional id."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from metroline.config.brokers import Broker
from metroline.core import clock
from metroline.core.threads import Threads, in_thread
from metroline.kafka.producer import CONFIRM_SECONDS, Client
from metroline.kafka.records import Outgoing

#: A dead worker holds back readers of its results until this ends or its partition is taken over.
TRANSACTION_SECONDS = 40
#: librdkafka sends a request again no sooner than 80% of this.
RESEND_SECONDS = 1.0

#: By topic and error code.
Failed = dict[tuple[str, int], list[Outgoing]]


class EpochSpent(Exception):
    """The end of a transaction may have been sent twice. A copy that the broker has yet to read
    would end the next transaction half-way, so nothing more is written under this epoch.
    """


class Transactions:
    """Its calls raise one of BROKER_ERRORS."""

    def __init__(self, broker: Broker, transactional_id: str) -> None:
        settings = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": TRANSACTION_SECONDS * 1000,
            "socket.timeout.ms": CONFIRM_SECONDS * 1000,  # A quota delays every answer.
            "retry.backoff.ms": int(RESEND_SECONDS * 1000),
            "retry.backoff.max.ms": int(RESEND_SECONDS * 1000),
        }
        self._client = Client(broker, settings)
        #: Starting a thread for each transaction would hold up the event loop until it runs.
        self._ender = Threads(1)
        self.is_spent = False
        #: Of the first record of the last transaction.
        self.first_offset = -1
        self._first: Outgoing | None = None

    async def fence_others(self) -> None:
        """This also ends whatever transaction the last writer left open."""
        await in_thread(partial(self._client.producer.init_transactions, CONFIRM_SECONDS))

    def begin(self) -> None:
        if self.is_spent:
            raise EpochSpent
        self._client.producer.begin_transaction()
        self._first = None

    async def write(self, records: Sequence[tuple[str, Outgoing]]) -> Failed:
        """Return once each is confirmed or has failed. If any has, the caller must abort.

        The client itself would commit a transaction with a record that no broker has confirmed.
        """
        failed: Failed = defaultdict(list)
        unreported, reported = len(records), asyncio.Event()
        self._first = first = self._first or records[0][1]

        def report(addressed: tuple[str, Outgoing], error: Any, message: Any) -> None:
            nonlocal unreported
            topic, record = addressed
            if error:
                failed[topic, error.code()].append(record)
            elif record is first:
                self.first_offset = message.offset()
            if not (unreported := unreported - 1):
                reported.set()

        for addressed in records:
            self._client.write(*addressed, report, addressed)
        async with asyncio.timeout(TRANSACTION_SECONDS):
            await reported.wait()
        return failed

    async def end(self, commit: bool) -> None:
        producer = self._client.producer
        end = producer.commit_transaction if commit else producer.abort_transaction

        def timed() -> float:
            began = clock.monotonic()
            end(CONFIRM_SECONDS)
            return clock.monotonic() - began

        # The client does not say whether it has sent the request again, but that takes time.
        self.is_spent = True
        self.is_spent = await asyncio.wrap_future(self._ender.submit(timed)) > 0.7 * RESEND_SECONDS

    def close(self) -> None:
        """It may be called again."""
        self._client.purge()
        self._client.close()
        self._ender.close()
