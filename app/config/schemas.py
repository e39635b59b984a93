"""The settings of a schema registry."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, PlainValidator
from pydantic.json_schema import SkipJsonSchema

from metroline.config.services import OutageSettings, Remote
from metroline.config.values import AnyCase, File, HttpUrl, OneOrMore, Section, Text, Timeout

KINDS: dict[str, Literal["AVRO", "PROTOBUF", "JSON"]] = {
    ".avsc": "AVRO",
    ".proto": "PROTOBUF",
    ".json": "JSON",
}
Format = Annotated[Literal["text", "registry"], AnyCase]
KeyFormat = Annotated[Literal["text", "registry", "long", "int"], AnyCase]
NumberFormat = Annotated[Literal["long", "int"], AnyCase]


def registry_name(connection: str) -> str:
    """Among the services."""
    return f"schema-registry:{connection}"


def _of_a_known_kind(path: Path) -> Path:
    if path.suffix.lower() not in KINDS:
        raise ValueError(
            "must end in .avsc for Avro, .proto for Protobuf or .json for JSON Schema."
        )
    return path


Versions = Annotated[
    list[Annotated[File, AfterValidator(_of_a_known_kind)]], Field(min_length=1), OneOrMore
]


class RegistrySettings(Remote):
    url: HttpUrl = ""
    """Of Confluent's API."""
    files: dict[Text, Versions] = Field(default_factory=dict)
    """By subject, its schema or a list of its versions. `dev` and `test` use these in place of
    the registry."""
    timeout: Timeout = timedelta(seconds=10)
    """For each request."""
    outage: OutageSettings | None = Field(default_factory=OutageSettings)
    """Its first failed request begins one, whatever `after` says. `false` turns that off."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = 4
    """The most requests that one worker has under way."""
    rate: SkipJsonSchema[None] = None


class Subject(NamedTuple):
    subject: str
    version: int | None = None
    message: str | None = None


class SubjectOptions(Section):
    subject: Text
    """In the connection's schema registry."""
    version: Annotated[int, Field(ge=1)] | None = None
    """By default, the latest."""
    message: Text | None = None
    """Which message of a Protobuf schema. By default, the one that the value fits."""


def _subject(block: Any) -> Subject:
    block = {"subject": block} if isinstance(block, str) else block
    if isinstance(block, dict) and block.get("version") == "latest":
        block = block | {"version": None}
    options = SubjectOptions.model_validate(block)
    return Subject(options.subject, options.version, options.message)


SchemaChoice = Annotated[
    Subject, PlainValidator(_subject, json_schema_input_type=str | SubjectOptions)
]
