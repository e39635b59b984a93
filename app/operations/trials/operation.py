"""A worker tries a message in a process of its own.

So a trial shares no event loop, log, figures or known secrets with the flows, and can be killed.
"""

import logging
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import BoundedSemaphore
from typing import Any, NamedTuple

import msgspec

from metroline.cluster.questions import Asker
from metroline.config.document import Document
from metroline.core.threads import in_thread
from metroline.message import as_bytes
from metroline.operations.access.messages import Content
from metroline.operations.acting import operator
from metroline.operations.errors import Busy, Conflict, InvalidInput, NotFound, Unavailable
from metroline.operations.flows.lookup import FlowAgents, flow_named
from metroline.operations.flows.records import RecordPlace, RecordQuery, SourceRecords
from metroline.operations.letters import LetterBrowser
from metroline.operations.paging import Asked, OneMessage, Words
from metroline.operations.runs.browser import RunBrowser
from metroline.operations.trials import sources
from metroline.operations.trials.model import Given, Trial
from metroline.tables.browse import Bytes, Shown

log = logging.getLogger(__name__)

MOST_AT_ONCE = 2
#: A trial ends itself sooner. This is for one that cannot, and includes the start of its process.
KILL_SECONDS = 20.0
_COMMAND = (sys.executable, "-P", "-m", "metroline.testing.trial.child")

Part = str | Bytes | None


class TrialRequest(Asked):
    """The message is a `letter`, a `run` or a `record`, if one is named, with `key`, `value` and
    `headers` in the place of its own.

    `stubs` answer in place of other systems, as in a case of `metroline test`.
    """

    key: Part = None
    value: Part = None
    headers: dict[str, Part] = msgspec.field(default_factory=dict)
    letter: Words | None = None
    run: Words | None = None
    record: RecordPlace | None = None
    stubs: dict[str, Any] = msgspec.field(default_factory=dict)


class Stored(NamedTuple):
    flow: str
    message: Content | None
    #: Raises InvalidInput if it cannot be tried.
    as_given: Callable[[], Given]


class Order(NamedTuple):
    """What the process reads. It is pickled, as a document's texts know where they came from."""

    document: Document
    flow: str
    #: None if the worker follows its scripts on the disk.
    version: str | None
    given: Given


class Report(Shown):
    """What the process writes. It has one of these."""

    trial: Trial | None = None
    invalid: str | None = None
    outdated: str | None = None


class Trials:
    def __init__(
        self,
        flows: FlowAgents,
        letters: LetterBrowser,
        records: SourceRecords,
        runs: RunBrowser,
    ) -> None:
        self._flows = flows
        self._letters, self._records, self._runs = letters, records, runs
        self._slots = BoundedSemaphore(MOST_AT_ONCE)

    async def try_flow(self, asker: Asker, name: str, asked: TrialRequest) -> Trial:
        """Runs one message in memory, and shows what each step got, made and would send."""
        user = operator(asker)
        flow_named(self._flows, name)
        given = await self._message_of(asker, name, asked)
        given.stubs = asked.stubs
        flow = flow_named(self._flows, name).flow
        assert flow.document
        version = None if flow.config.reload_scripts else flow.version
        order = Order(flow.document, name, version, given)
        if not self._slots.acquire(blocking=False):
            raise Busy(f"This worker is running {MOST_AT_ONCE} trials. Try again in a moment.")
        log.info("%s tries a message on %s", user, name)
        report = await in_thread(partial(self._carry_out, order))
        if report.trial:
            return report.trial
        raise InvalidInput(report.invalid) if report.invalid else Conflict(report.outdated)

    def _carry_out(self, order: Order) -> Report:
        """The slot is free only when the process has ended, even if its asker has gone."""
        try:
            ended = subprocess.run(
                _COMMAND,
                input=pickle.dumps(order),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                timeout=KILL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"The trial was stopped after {KILL_SECONDS:g} s.") from None
        finally:
            self._slots.release()
        if (
            ended.returncode
        ):  # What it has written can hold the payload, so it stays out of the log.
            raise Unavailable(
                f"The trial's process has ended with the status {ended.returncode}. "
                "To see why, run `metroline try` with the same message."
            )
        return msgspec.json.decode(ended.stdout, type=Report)

    async def stored_message(self, asker: Asker, name: str, asked: TrialRequest) -> Stored | None:
        """None if the request has its own."""
        if sum(map(bool, (asked.letter, asked.run, asked.record))) > 1:
            raise InvalidInput("Give only one of letter, run and record.")
        if place := asked.record:
            query = RecordQuery(place.partition, place.offset)
            record = await self._records.show_record(asker, name, query)
            return Stored(name, record, partial(sources.of_record, record))
        if asked.run:
            whole = await self._runs.show_run(asker, asked.run, OneMessage())
            return Stored(whole.flow, whole.message, partial(sources.of_run, whole))
        if asked.letter:
            letter, run = await self._letters.show_letter(asker, asked.letter, OneMessage()), None
            with suppress(NotFound):  # Its history is over, and each call says that it has none.
                if letter.run:
                    run = await self._runs.show_run(asker, letter.run, OneMessage())
            return Stored(letter.consumer, letter, partial(sources.of_letter, letter, run))
        return None

    async def _message_of(self, asker: Asker, name: str, asked: TrialRequest) -> Given:
        stored = await self.stored_message(asker, name, asked)
        given = stored.as_given() if stored else Given()
        if asked.key is not None:
            given.key = _part("key", asked.key)
        if asked.value is not None:
            given.value = _part("value", asked.value)
        kept = [header for header in given.headers if header[0] not in asked.headers]
        given.headers = [
            *kept,
            *((n, as_bytes(_part("headers", v))) for n, v in asked.headers.items()),
        ]
        return given


def _part(field: str, part: Part) -> str | bytes | None:
    try:
        return bytes(part) if isinstance(part, Bytes) else part
    except ValueError:
        raise InvalidInput(f"{field}: It is not base64.") from None
