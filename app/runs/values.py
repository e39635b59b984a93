"""With `history: {values: true}`: what each step of a run has sent and got, in its last attempt."""

from collections.abc import Iterator, Sequence

from metroline.core.redaction import redact, redact_echo
from metroline.core.run_context import Exchange
from metroline.kafka.records import Outgoing
from metroline.tables.metro.answers import Answer
from metroline.tables.metro.commands import read_put
from metroline.tables.runs.records import KeptExchange, StepValues

MOST_CHARACTERS = 64 << 10
#: A script can make any number of calls.
MOST_EXCHANGES = 8


def values_of(
    calls: Sequence[Exchange], outbox: Sequence[tuple[str, Outgoing]], answer: object
) -> bytes | None:
    every = [*calls, *(Exchange(topic, record.value) for topic, record in outbox), *_taken(answer)]
    kept = [_kept(one) for one in every[:MOST_EXCHANGES]]
    return StepValues(kept, len(every) - len(kept)).encode() if kept else None


def _taken(answer: object) -> Iterator[Exchange]:
    if isinstance(answer, Answer):
        yield from (Exchange(put.line, got=put.value) for put in map(read_put, answer.parts))


def _kept(exchange: Exchange) -> KeptExchange:
    texts = [_text(exchange.sent), _text(exchange.got)]
    is_cut = any(len(text or "") > MOST_CHARACTERS for text in texts)
    sent, got = (text and redact_echo(text)[:MOST_CHARACTERS] for text in texts)
    return KeptExchange(redact(exchange.target), sent, exchange.status, got, is_cut)


def _text(value: str | bytes | None) -> str | None:
    """A character has at most four bytes. What is beyond is kept until secrets have been found."""
    if isinstance(value, bytes):
        return value[: 5 * MOST_CHARACTERS].decode(errors="backslashreplace")
    return value and value[: 2 * MOST_CHARACTERS]
