"""JSON Schema. A record is JSON already, so the schema only checks what is written."""

from functools import cached_property
from typing import Any

from metroline.formats.documents import InvalidJson, read_json, write_json
from metroline.formats.schemas.codec import BadSchema, Branches, Damaged, SchemaSource
from metroline.formats.schemas.json_validator import JsonValidator


class JsonSchema:
    has_lookalikes = False

    def __init__(self, source: SchemaSource) -> None:
        self._source, schema = source, read_json(source.text, "it")
        for name, text in source.references.items():
            read_json(text, name)
        self.is_text = isinstance(schema, dict) and schema.get("type") == "string"

    @cached_property
    def _validator(self) -> JsonValidator:
        """Reading needs none, and so works with a pattern that only Java knows."""
        try:
            return JsonValidator(self._source)
        except ValueError as error:
            place = ".".join(["$", *map(str, getattr(error, "instance_path", []))])
            why = f"{place}: {getattr(error, 'message', error)}"
            raise BadSchema(f"the schema {self._source.id} cannot be written by: {why}") from None

    def read(self, data: bytes) -> Any:
        try:
            return read_json(data.decode("utf-8-sig"), "what follows its schema id")
        except UnicodeDecodeError:
            raise Damaged("what follows its schema id is not UTF-8") from None
        except InvalidJson as failure:
            raise Damaged(failure.discreet) from None

    def write(self, content: Any, message: str | None, earlier: Branches | None) -> bytes:
        self._validator.check(data := write_json(content))
        return data

    def prepare_to_write(self, message: str | None) -> object:
        return self._validator

    def branches_of(self, data: bytes) -> Branches:
        return {}
