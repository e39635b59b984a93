"""What a file of cases may say."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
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
from metroline.connectors.stubs import Json, Stub, one_or_many
from metroline.formats import charsets
from metroline.formats.documents import write_json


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


class Send(Content):
    topic: Name
    broker: Text | None = None
    schema_: Annotated[SchemaChoice | None, Field(alias="schema")] = None
    key_schema: SchemaChoice | None = None


class PythonStub(Stub):
    outcome: Literal["ok", "run", "fail"] = "ok"
    returns: Content | None = None


_STUBS = {
    "http": (one_or_many(HttpStub), ()),
    "python": (one_or_many(PythonStub), ()),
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


class Parked(Content):
    correlation: str | None = None


class DeadLetter(Content):
    consumer: str | None = None
    error: str | None = None


class ExpectedHeld(DeadLetter):
    attempt: int | None = None


class Expect(Section):
    correlated: list[Correlated] = Field(default_factory=list)
    started: list[StartedProcess] = Field(default_factory=list)
    calls: list[Call] = Field(default_factory=list)
    statements: list[Executed] = Field(default_factory=list)
    topics: dict[str, list[Content]] = Field(default_factory=dict)
    parked: dict[str, list[Parked]] = Field(default_factory=dict)
    dead_letters: list[DeadLetter] = Field(default_factory=list)
    held: list[ExpectedHeld] = Field(default_factory=list)
    blocked: list[str] = Field(default_factory=list)

    @classmethod
    def normalize(cls, data: Any) -> Any:
        for key, expected in data.items() if isinstance(data, dict) else ():
            if expected in (None, {}):
                none = "{NAME: []}" if key in ("topics", "parked") else "[]"
                raise ValueError(f"{key} says nothing. To expect none, write `{key}: {none}`.")
        return data


class PlayedOutage(Section):
    service: Text
    for_: Annotated[Duration, Field(alias="for")]


class Action(Section):
    send: Send | None = None
    advance: Duration | None = None
    expect: Expect | None = None
    outage: PlayedOutage | None = None

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if [self.send, self.advance, self.expect, self.outage].count(None) != 3:
            raise ValueError(
                "must be exactly one of send, advance, outage and expect. Start each with `- `."
            )
        return self


class Case(Section):
    name: Text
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
