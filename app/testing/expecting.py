"""Compares what a case expects with what has happened."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from multidict import CIMultiDict

from metroline.config.problems import KeyPath
from metroline.config.values import Section
from metroline.core.errors import Failure
from metroline.core.suggestions import suggest
from metroline.flow.templates.fields import kind_of
from metroline.formats.documents import InvalidJson, read_json, write_json
from metroline.http.replies import SavedReply
from metroline.kafka import retry_headers
from metroline.kafka.records import Record
from metroline.message import Message, as_bytes, as_text
from metroline.saved_answer import SavedAnswer
from metroline.tables.format import load_headers
from metroline.tables.metro import keys
from metroline.tables.metro.commands import read_put
from metroline.testing.model import Expect, ExpectedRun, variable_at
from metroline.testing.schemas import decoded, text_of
from metroline.testing.simulator import Simulator

Fields = dict[str, Any]


class Difference(NamedTuple):
    path: KeyPath
    expected: Any
    actual: Any


def differences(expect: Expect, simulator: Simulator) -> Iterator[Difference]:
    """Only what is named is compared. A list must match in length and in order."""
    asked, named = simulator.stand_ins.asked, expect.model_fields_set
    letters = [
        {"consumer": name, **_fields(simulator, record), "error": _error(record)}
        for name, record in simulator.dead_letters
    ]
    lists = {
        "correlated": asked["correlated"],
        "started": asked["started"],
        "calls": [call | _content(simulator, "body", call["body"]) for call in asked["calls"]],
        "statements": asked["statements"],
        "sent": [
            one | _content(simulator, "value", as_bytes(one.get("value"))) for one in asked["sent"]
        ],
        "dead_letters": letters,
        "held": _held(simulator),
        "runs": _runs(simulator, expect.runs),
    }
    for name in lists.keys() & named:
        yield from _compare((name.replace("_", "-"),), getattr(expect, name), lists[name])
    for topic, records in expect.topics.items():
        found = [_fields(simulator, record) for record in simulator.topics[topic]]
        yield from _compare(("topics", topic), records, found)
    for line, parked in expect.parked.items():
        if line in simulator.config.metro.lines:
            yield from _compare(("parked", line), parked, _parked(simulator, line))
        else:
            yield Difference(
                ("parked", line), "a line", f"none. {suggest(line, simulator.config.metro.lines)}"
            )
    for name, count in expect.handled.items():
        if name not in (flows := simulator.worker.flows):
            yield Difference(("handled", name), "a flow", f"none. {suggest(name, flows)}")
        elif (handled := simulator.handled_by(name)) != count:
            yield Difference(("handled", name), count, handled)
    blocked = simulator.worker.blocked
    if "blocked" in named and blocked != sorted(expect.blocked):
        yield Difference(("blocked",), expect.blocked, blocked)


def _compare(path: KeyPath, wanted: Sequence[Section], found: list[Fields]) -> Iterator[Difference]:
    expected = [{_key(one, name): getattr(one, name) for name in _named(one)} for one in wanted]
    if len(expected) != len(found) or not all(map(_matches, expected, found)):
        shown = list(dict.fromkeys(key for one in expected for key in one))
        yield Difference(path, expected, [_excerpt(one, shown) for one in found])


def _named(one: Section) -> list[str]:
    return [name for name in type(one).model_fields if name in one.model_fields_set]


def _key(one: Section, name: str) -> str:
    return type(one).model_fields[name].alias or name


def _matches(expected: Fields, found: Fields) -> bool:
    def holds(key: str, wanted: Any) -> bool:
        if key == "headers":
            headers = found.get(key, {})
            headers = CIMultiDict(headers) if found.keys() & {"url", "status"} else headers
            return all(name in headers and headers[name] == text for name, text in wanted.items())
        if key in ("error", "reason"):
            return (wanted or "") in found[key]
        if key == "statement":
            return " ".join((wanted or "").split()) in found[key]
        return key in found and _same(wanted, found[key])

    return all(holds(key, wanted) for key, wanted in expected.items())


def _same(one: Any, other: Any) -> bool:
    """To Python, true is 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _excerpt(found: Fields, keys: list[str]) -> Fields:
    if keys and all(key in found for key in keys):
        return {key: found[key] for key in keys}
    return {key: value for key, value in found.items() if key != "json" and value != {}}


def _content(simulator: Simulator, name: str, data: bytes | None) -> Fields:
    fields: Fields = {name: text_of(simulator, data)}
    with suppress(InvalidJson):
        fields["json"] = read_json(fields[name])
    return fields


def _fields(simulator: Simulator, record: Record) -> Fields:
    record = decoded(simulator, record)
    headers = {name: as_text(value) for name, value in retry_headers.seen_by_steps(record.headers)}
    return {
        "key": as_text(record.key),
        **_content(simulator, "value", record.value),
        "headers": headers,
    }


def _error(record: Record) -> str:
    headers = dict(record.headers)
    kind, text = (
        retry_headers.text(headers, name) or ""
        for name in (retry_headers.ERROR_TYPE, retry_headers.ERROR_MESSAGE)
    )
    return text if kind in text else f"{text} ({kind})"


def _held(simulator: Simulator) -> list[Fields]:
    """Key by key. Those behind a head have no error, and their first attempt is to come."""
    found = []
    for consumer, held in simulator.worker.held():
        for _, name in held.by_offset(0, held.tally.keys):
            if queue := held.queue(name):
                state = {"attempt": queue.attempt, "error": queue.error[1] if queue.error else ""}
                for record in held.records(name, queue):
                    found.append({"consumer": consumer, **_fields(simulator, record), **state})
                    state = {"attempt": 1, "error": ""}
    return found


def _runs(simulator: Simulator, wanted: Sequence[ExpectedRun]) -> list[Fields]:
    """Each has those of its `vars` that are expected of the run in its place."""
    found = []
    for at, seen in enumerate(simulator.seen_runs()):
        message = seen.with_vars(simulator.worker.flows.get(seen.run.flow))
        paths = wanted[at].vars if at < len(wanted) else {}
        found.append(seen.fields() | {"vars": {path: _variable(path, message) for path in paths}})
    return found


def _variable(path: str, message: Message) -> Any:
    """As JSON would have it, or else why it has no value."""
    try:
        value = variable_at(path).evaluate(message)
    except Failure as failure:
        return f"({failure.message})"
    if isinstance(value, SavedReply | SavedAnswer):
        return f"(a saved message. Name a part of it, such as {path}.json)"
    try:
        return read_json(write_json(value).decode())
    except (TypeError, Failure):
        return f"({kind_of(value)} that JSON cannot hold. Name a part of it)"


def _parked(simulator: Simulator, line: str) -> list[Fields]:
    store = simulator.metro.store
    puts = [read_put(store.get(key)) for _, key in store.under(keys.by_age(keys.PARKED, line))]
    records = [Record(put.key, put.value, load_headers(put.headers)) for put in puts]
    return [
        {"correlation": p.correlation, **_fields(simulator, r)}
        for p, r in zip(puts, records, strict=True)
    ]
