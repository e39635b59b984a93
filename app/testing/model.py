"""What a file of cases may say."""

from base64 import b64decode
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
    model_validator,
)

from metroline.config.document import Document
from metroline.config.problems import Problem, problems_of
from metroline.config.schemas import SchemaChoice
from metroline.config.values import Duration, Name, Section, Text
from metroline.connectors.engine.stub import Correlated, StartedProcess
from metroline.connectors.resources import KINDS
from metroline.connectors.service.stub import HttpStub
from metroline.connectors.stubs import Json, Stub, by_name, one_or_many
from metroline.flow.templates import Expression
from metroline.formats import charsets
from metroline.formats.documents import write_json
from metroline.tables.runs.records import State


class Content(Section):
    key: str | None = None
    value: str | None = None
    json_: Annotated[Json, Field(alias="json")] = None
    headers: dict[str, str | None] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_value(self) -> Self:
        if {"value", "json_"} <= self.model_fields_set:
            raise ValueError("has both value and json. Keep one of them.")
        return self

    @property
    def raw_value(self) -> bytes | None:
        if "json_" in self.model_fields_set:
            return write_json(self.json_)
        return None if self.value is None else charsets.write(self.value)


def _base64(text: str) -> str:
    try:
        b64decode(text, validate=True)
    except ValueError:
        raise ValueError("must be base64, such as AAEC.") from None
    return text


Base64 = Annotated[str, AfterValidator(_base64)]


class Send(Content):
    topic: Name
    broker: Text | None = None
    schema_: Annotated[SchemaChoice | None, Field(alias="schema")] = None
    key_schema: SchemaChoice | None = None
    key_base64: Base64 | None = None
    """In place of `key`: its very bytes."""
    value_base64: Base64 | None = None
    """In place of `value`: its very bytes."""
    headers_base64: list[tuple[str, Base64 | None]] = Field(default_factory=list)
    """More headers, as pairs of a name and its very bytes. A name may repeat."""

    @model_validator(mode="after")
    def _has_each_part_once(self) -> Self:
        for raw, others in (("key", {"key"}), ("value", {"value", "json_"})):
            if f"{raw}_base64" in self.model_fields_set and others & self.model_fields_set:
                raise ValueError(f"has its {raw} twice, once as {raw}-base64. Keep one of them.")
        return self


class Receive(Content):
    """Something arrives at a source. No login is asked for."""

    source: Text
    name: Text | None = None
    """That of the file, the MQTT topic or the node."""
    file: Text | None = None
    """In place of `value`: a file's very bytes, by its path from this file."""


class _Waited(Stub):
    outcome: Literal["ok", "timeout"] = "ok"


class LineStub(Content, _Waited):
    """What a `wait-for` takes from its line."""


class PythonStub(Stub):
    outcome: Literal["ok", "run", "fail"] = "ok"
    returns: Content | None = None


_STUBS = {
    "http": (one_or_many(HttpStub), ()),
    "python": (one_or_many(PythonStub), ()),
    "lines": by_name(LineStub),
    **{name: kind.stubs_field for name, kind in KINDS.items() if kind.stubs_field},
}
if TYPE_CHECKING:
    Stubs = Section
else:
    _DOC = "A list answers one call with each item. A single stub answers them all."
    Stubs = create_model("Stubs", __base__=Section, __doc__=_DOC, **_STUBS)


class Call(Section):
    method: str | None = None
    url: str | None = None
    body: str | None = None
    json_: Annotated[Json, Field(alias="json")] = None
    headers: dict[str, str | None] = Field(default_factory=dict)


class Executed(Section):
    database: str | None = None
    statement: str | None = None
    params: Json = None


class Sent(Content):
    """By write-file, email, mqtt, opcua or respond."""

    server: str | None = None
    file: str | None = None
    to: str | None = None
    subject: str | None = None
    attached: list[str] = Field(default_factory=list)
    topic: str | None = None
    write: Json = None
    call: str | None = None
    arguments: Json = None
    read: list[str] = Field(default_factory=list)
    status: int | None = None


class Parked(Content):
    correlation: str | None = None


class DeadLetter(Content):
    consumer: str | None = None
    error: str | None = None


class ExpectedHeld(DeadLetter):
    attempt: int | None = None


def variable_at(path: str) -> Expression:
    return Expression(f"vars.{path}")


def _paths(vars: dict[str, Any]) -> dict[str, Any]:
    for path in vars:
        try:
            variable_at(path)
        except ValueError:
            raise ValueError(f'"{path}" is no path, such as reservation.json.id.') from None
    return vars


class ExpectedRun(Section):
    flow: str | None = None
    key: str | None = None
    """The business key, or else the record's."""
    state: State | None = None
    step: str | None = None
    reason: str | None = None
    """A part of why it is cancelled."""
    error: str | None = None
    vars: Annotated[dict[str, Json], AfterValidator(_paths)] = Field(default_factory=dict)
    """By their paths, such as reservation.json.id."""


class Expect(Section):
    correlated: list[Correlated] = Field(default_factory=list)
    started: list[StartedProcess] = Field(default_factory=list)
    calls: list[Call] = Field(default_factory=list)
    statements: list[Executed] = Field(default_factory=list)
    sent: list[Sent] = Field(default_factory=list)
    topics: dict[str, list[Content]] = Field(default_factory=dict)
    parked: dict[str, list[Parked]] = Field(default_factory=dict)
    dead_letters: list[DeadLetter] = Field(default_factory=list)
    held: list[ExpectedHeld] = Field(default_factory=list)
    blocked: list[str] = Field(default_factory=list)
    runs: list[ExpectedRun] = Field(default_factory=list)
    handled: dict[str, int] = Field(default_factory=dict)
    """By flow, how many messages have come to the end of its steps."""

    @classmethod
    def normalize(cls, data: Any) -> Any:
        for key, expected in data.items() if isinstance(data, dict) else ():
            if expected in (None, {}):
                none = "{NAME: []}" if key in ("topics", "parked") else "[]"
                none = "{NAME: 0}" if key == "handled" else none
                raise ValueError(f"{key} says nothing. To expect none, write `{key}: {none}`.")
        return data


class PlayedOutage(Section):
    service: Text
    for_: Annotated[Duration, Field(alias="for")]


class Crash(Stub):
    """The worker is killed when a run next comes to this step."""

    step: Text
    flow: Text | None = None
    sent: bool = True
    """With false, it is killed just before the step does its work, and not just after."""


class CancelRun(Stub):
    key: Text
    """The business key, or the record's."""
    flow: Text | None = None
    note: str = ""


class ResumeRun(CancelRun):
    skip: bool = False
    """Leave out the step that has failed. One that is in doubt counts as done."""
    result: Json = None
    """With `skip`: the JSON of the reply that the step in doubt would have saved."""
    again: bool = False
    """Send the step that is in doubt again."""
    from_: Annotated[Text | None, Field(alias="from")] = None
    """The step at which to go on, or start."""

    @model_validator(mode="after")
    def _asks_for_one_thing(self) -> Self:
        if self.skip + self.again + bool(self.from_) > 1:
            raise ValueError("can have only one of skip, again and from.")
        if "result" in self.model_fields_set and not self.skip:
            raise ValueError("has a result, which needs `skip: true` beside it.")
        return self


class Action(Section):
    send: Send | None = None
    receive: Receive | None = None
    advance: Duration | None = None
    expect: Expect | None = None
    outage: PlayedOutage | None = None
    crash: Crash | None = None
    cancel: CancelRun | None = None
    resume: ResumeRun | None = None
    deploy: Text | None = None
    """Another configuration, by its path from this file."""

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        kinds = type(self).model_fields
        if sum(getattr(self, kind) is not None for kind in kinds) != 1:
            raise ValueError(f"must be exactly one of {', '.join(kinds)}. Start each with `- `.")
        return self


class Case(Section):
    name: Text
    only: Text | None = None
    """Run this flow alone, and only on what the case sends."""
    stubs: Stubs = Field(default_factory=Stubs)
    steps: list[Action] = Field(default_factory=list)
    expect: Expect = Field(default_factory=Expect)

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not any(
            e and e.model_fields_set for e in (self.expect, *(s.expect for s in self.steps))
        ):
            raise ValueError("expects nothing, so it could not fail. Add `expect`.")
        return self


def read_cases(path: Path) -> tuple[Document, list[Case]]:
    """Raises a ConfigError."""
    document, cases = Document(path), []
    problems: list[Problem] = document.problems
    try:
        cases = TypeAdapter(list[Case]).validate_python(document.data or [])
    except ValidationError as error:
        problems += problems_of(error)
    document.refuse(problems)
    return document, cases
