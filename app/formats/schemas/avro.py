"""Avro. fastavro reads and writes the bytes; this says what they are as JSON, and bounds them."""

from io import BytesIO
from typing import Any

import fastavro
from fastavro import _read_py
from fastavro.schema import SchemaParseException

from metroline.formats.documents import read_json
from metroline.formats.schemas.avro_schema import Types, holding
from metroline.formats.schemas.codec import MOST_VALUES, Branches, Damaged, SchemaSource, Tries


class _ByIndex(dict[int, Any]):
    def __missing__(self, index: int) -> Any:
        raise Damaged("it names a branch or a symbol that its schema does not have")


def _strict(choices: list[Any]) -> Any:
    """A union's branches or an enum's symbols, as a list that has no negative indexes.

    The compiled reader adds the length to a negative index first, so that must be 0. With a class
    for each list, a look-up runs no Python.
    """
    look_up = _ByIndex(enumerate(choices)).__getitem__
    return type("Choices", (list,), {"__getitem__": look_up, "__len__": lambda _: 0})(choices)


def _guard(schema: Any) -> None:
    """Make the lists of a parsed schema strict, in place."""
    for part in (*schema.get("fields", ()), schema):
        for key in ("type", "items", "values", "symbols"):
            inner = part.get(key)
            if type(inner) is list:
                part[key] = _strict(inner)
            for one in inner if type(inner) is list else [inner]:
                if isinstance(one, dict):
                    _guard(one)


class Avro:
    def __init__(self, source: SchemaSource) -> None:
        """Raises a ValueError, LookupError, TypeError or RecursionError."""
        schema = read_json(source.text, "it")
        self._types = types = Types([read_json(t, name) for name, t in source.references.items()])
        self._top = top = types.of(schema, "")
        branches = top.plain if isinstance(top.plain, list) else [top.plain]
        self.is_text = "string" in branches
        self.has_lookalikes = any(union.has_lookalikes for union in types.unions)
        # Confluent writes these with no length before them.
        self._is_bare = top.plain == "bytes"
        named: dict[str, Any] = {}
        try:
            whole = holding(top.plain, "whole", "whole")
            self._parsed = fastavro.parse_schema(whole)
            self._guarded = fastavro.parse_schema(whole, named)
        except SchemaParseException as error:
            raise ValueError(str(error)) from None
        for part in (self._guarded, *named.values()):
            _guard(part)
        # The compiled reader has no limit on its depth, and would overflow the stack.
        self._read: Any = (_read_py if types.is_recursive else fastavro).schemaless_reader

    def read(self, data: bytes) -> Any:
        if self._is_bare:
            return self._top.show(data)
        if self._types.surplus * (len(data) + 1) > MOST_VALUES:
            raise Damaged(f"it could expand to more than {MOST_VALUES:,} values")
        stream = BytesIO(data)
        try:
            content = self._top.show(self._read(stream, self._guarded)["whole"])
        except Damaged:
            raise
        except RecursionError:
            raise Damaged("it is nested too deeply") from None
        except Exception:  # noqa: BLE001 - Bad bytes make fastavro raise nearly anything.
            if stream.tell() >= len(data):
                raise Damaged("it ends too early") from None
            raise Damaged(f"it is damaged near byte {stream.tell() + 5}") from None
        if rest := len(data) - stream.tell():
            raise Damaged(f"{rest:,} bytes are left over at its end")
        return content

    def write(self, content: Any, message: str | None, earlier: Branches | None) -> bytes:
        run = self._types.run
        run.tries, run.earlier = Tries(content), earlier
        taken = self._top.take(content)
        if self._is_bare:
            return bytes(taken)
        stream = BytesIO()
        fastavro.schemaless_writer(stream, self._parsed, {"whole": taken})
        return stream.getvalue()

    def prepare_to_write(self, message: str | None) -> None:
        return None

    def branches_of(self, data: bytes) -> Branches:
        noted: Branches = {}
        if self.has_lookalikes:
            self._types.run.noted = noted
            try:
                self.read(data)
            finally:
                self._types.run.noted = None
        return {key: names[::-1] for key, names in noted.items()}  # Writing pops them.
