"""From what was recorded to texts, with the secrets taken out before any text is cut."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from yarl import URL

from metroline.config.secrets import is_secret_name
from metroline.connectors.registry.registry import KEY, id_of
from metroline.core.errors import Failure
from metroline.core.redaction import HIDDEN, Secret, redact_echo, remember
from metroline.core.secret_references import SecretReferences
from metroline.formats.documents import write_json
from metroline.http.credentials import credentials_of
from metroline.http.replies import SavedReply
from metroline.kafka.retry_headers import seen_by_steps
from metroline.message import Message
from metroline.operations.trials.model import Seen, SeenHeader, TriedStep, Unsent
from metroline.saved_answer import SavedAnswer
from metroline.tables.format import load_headers
from metroline.tables.metro.commands import Carrier, read_command
from metroline.testing.simulator import Simulator
from metroline.testing.trial.recorder import MOST_PER_STEP, Call, Entry, Written

MOST_CHARACTERS = 16 << 10
#: Once the steps have shown so much, each further text is short.
MOST_IN_ALL, SHORT = 1 << 20, 200
#: Read beyond a cut, so that a secret which stands across it is found.
_OVERLAP = 4 << 10


class Showing:
    def __init__(self, simulator: Simulator, secrets: Iterable[SecretReferences]) -> None:
        self._simulator = simulator
        #: With the spellings that `redact_echo` does not know, such as base64.
        self._spellings = [text.decode() for known in secrets for text in known.uses]
        self._shown = 0

    def text(self, content: str | bytes) -> str:
        most = MOST_CHARACTERS if self._shown < MOST_IN_ALL else SHORT
        head = content[: most + _OVERLAP]
        text = head.decode(errors="backslashreplace") if isinstance(head, bytes) else head
        for spelling in self._spellings:
            text = text.replace(spelling, HIDDEN)
        text = redact_echo(text).encode(errors="backslashreplace").decode()
        self._shown += min(len(text), most)
        if len(text) <= most and len(head) == len(content):
            return text
        unit = "bytes" if isinstance(content, bytes) else "characters"
        return f"{text[:most]}… (cut: it has {len(content):,} {unit})"

    def _optional(self, content: str | bytes | None) -> str | None:
        return None if content is None else self.text(content)

    async def steps(self, entries: Sequence[Entry]) -> list[TriedStep]:
        remember("trial", _credentials(entries))
        # Backwards, so that the step that has failed is not the one whose texts are short.
        return [await self._step(entry) for entry in reversed(entries)][::-1]

    async def _step(self, entry: Entry) -> TriedStep:
        got, made, before = entry.got, entry.made, entry.got.vars
        saved = made.vars.items() if made and not entry.stage.branches else ()
        new = [(name, one) for name, one in saved if name not in before or before[name] is not one]
        more = [f"({entry.left_out:,} calls, records or lines are left out)"] * bool(entry.left_out)
        return TriedStep(
            entry.stage.label,
            entry.stage.kind,
            *entry.place,
            entry.part,
            entry.outcome,
            got.attempt,
            entry.attempts if entry.outcome == "failed" else 0,
            self._message(got),
            self._message(made) if made else None,
            {self.text(name): self.text(_variable(one)) for name, one in new[:MOST_PER_STEP]},
            [
                self._call(one) if isinstance(one, Call) else await self._record(one)
                for one in entry.sends
            ],
            [*map(self.text, entry.log), *more],
            self._optional(entry.note),
        )

    def _message(self, message: Message) -> Seen:
        value: str | bytes | None = message.raw_value
        if message.decoded is not msgspec.UNSET or message.encoding != "utf-8":
            with suppress(Failure):  # Then its bytes are shown.
                value = message.value
        return self._seen(message.key, value, message.headers)

    def _seen(
        self,
        key: str | bytes | None,
        value: str | bytes | None,
        headers: Sequence[tuple[str, str | bytes | None]],
    ) -> Seen:
        shown = [
            SeenHeader(
                self.text(name), HIDDEN if one and is_secret_name(name) else self._optional(one)
            )
            for name, one in headers[:MOST_PER_STEP]
        ]
        if len(headers) > len(shown):
            shown.append(SeenHeader("…", f"{len(headers) - len(shown):,} more"))
        return Seen(self._optional(key), self._optional(value), shown)

    def _call(self, call: Call) -> Unsent:
        body = call.body if isinstance(call.body, bytes | None) else _json(call.body)
        answer = call.answer and msgspec.structs.replace(
            call.answer, text=self.text(call.answer.text)
        )
        content = self._seen(None, body, list(call.headers.items()))
        return Unsent(call.kind, self.text(call.target), content, answer, call.stub)

    async def _record(self, written: Written) -> Unsent:
        connection, topic, record = written
        if topic == self._simulator.metro_commands:
            return self._metro_command(record.value)
        key = await self._decoded(connection, f"{topic}-key", record.key, KEY)
        value = await self._decoded(connection, f"{topic}-value", record.value, "the value")
        target = f"{topic} on {connection}" if len(self._simulator.config.brokers) > 1 else topic
        return Unsent(
            "record", self.text(target), self._seen(key, value, seen_by_steps(record.headers))
        )

    async def _decoded(
        self, connection: str, subject: str, data: bytes | None, what: str
    ) -> str | bytes | None:
        registry = self._simulator.resources.registries.get(connection)
        if data and registry and id_of(data) is not None:
            with suppress(Failure):  # Then its bytes are shown.
                return await registry.about(subject).read_text(data, what)
        return data

    def _metro_command(self, data: bytes | None) -> Unsent:
        command = read_command(data)
        words = [f"{type(command).__name__.lower()} on {command.line}"]
        for name in ("correlation", "to", "failure"):
            if setting := getattr(command, name, None):
                words.append(f"{name} {setting}")
        content = Seen(None, None, [])
        if isinstance(command, Carrier):
            content = self._seen(command.key, command.value, load_headers(command.headers))
        return Unsent("metro", self.text(", ".join(words)), content)


def _credentials(entries: Sequence[Entry]) -> Iterator[Secret]:
    """A token that the flow has fetched is in no setting, and is known only from its calls."""
    for sent in (sent for entry in entries for sent in entry.sends):
        if isinstance(sent, Call) and sent.kind == "request":
            url = URL(sent.target.partition(" ")[2], encoded=True)
            yield from credentials_of(url, sent.headers, sent.body)
            yield from credentials_of(URL(), sent.reply_headers, sent.reply_body)


def _variable(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], SavedAnswer):
        return f"[{', '.join(map(_variable, value))}]"
    if isinstance(value, SavedReply | SavedAnswer):
        body = (value.raw_value or b"").decode(errors="backslashreplace")
        return f"(status {value.status}) {body}" if isinstance(value, SavedReply) else body
    return _json(value)


def _json(value: Any) -> str:
    try:
        return write_json(value).decode()
    except (TypeError, Failure):
        return json.dumps(value, default=str, skipkeys=True, ensure_ascii=False)
