"""JSON Schema. A record is JSON already, so the schema only checks what is written."""

import re
from collections.abc import Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from functools import cached_property
from typing import Any
from urllib.parse import urljoin

from jsonschema import SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry, Resource
from referencing.exceptions import NoSuchResource, Unresolvable
from referencing.jsonschema import specification_with

from metroline.formats.documents import InvalidJson, read_json, write_json
from metroline.formats.schemas.codec import (
    BadSchema,
    Branches,
    Damaged,
    Misfit,
    Source,
    Tries,
    not_a,
    unknown_field,
)
from metroline.formats.schemas.slow_patterns import PATTERN_WATCH

_tries: ContextVar[Tries | None] = ContextVar("tries", default=None)


def _counting(version: str, kind: Any) -> Any:
    """It is registered for its draft, as jsonschema picks a class anew at each `$schema`."""

    def follow(*arguments: Any) -> Iterator[ValidationError]:
        if tries := _tries.get():
            tries.count()
        yield from kind.VALIDATORS["$ref"](*arguments)

    return validators.extend(kind, {"$ref": follow}, version)  # type: ignore[no-untyped-call]


_DRAFTS = {
    "draft-04": _counting("draft4", validators.Draft4Validator),
    "draft-06": _counting("draft6", validators.Draft6Validator),
    "draft-07": _counting("draft7", validators.Draft7Validator),
    "2019-09": _counting("draft2019-09", validators.Draft201909Validator),
    "2020-12": _counting("draft2020-12", validators.Draft202012Validator),
}


def _with_draft(schema: Any, default: Any) -> tuple[Any, Any]:
    """The schema with its `$schema` spelt as jsonschema knows it, and the class for that draft."""
    if not isinstance(schema, dict):
        return schema, default
    found = re.search("|".join(_DRAFTS), str(schema.get("$schema")))
    kind = _DRAFTS[found[0]] if found else default
    return schema | {"$schema": kind.META_SCHEMA["$schema"]}, kind


class JsonSchema:
    has_lookalikes = False

    def __init__(self, source: Source) -> None:
        self._id, self._schema = source.id, read_json(source.text, "it")
        self._references = {name: read_json(t, name) for name, t in source.references.items()}
        self._has_patterns = any(
            '"pattern' in t for t in (source.text, *source.references.values())
        )
        self.is_text = isinstance(self._schema, dict) and self._schema.get("type") == "string"

    @cached_property
    def _validator(self) -> Any:
        """Reading needs none, and so works with a pattern that only Java knows."""
        schema, kind = _with_draft(self._schema, _DRAFTS["draft-07"])  # Confluent's default.
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            why = f"{error.json_path}: {error.message}"
            raise BadSchema(f"the schema {self._id} cannot be written by: {why}") from None
        base = _resource(schema, kind).id() or ""
        named = {name: _resource(one, kind) for name, one in self._references.items()}
        listed = {urljoin(base, name).removeprefix("./"): one for name, one in named.items()}
        bases = ["", *listed, *(one.id() or "" for one in named.values())]

        def retrieve(uri: str) -> Resource[Any]:
            """A reference's name may also be relative to the reference that lists it."""
            for name, resource in named.items():
                is_alike = name.rpartition("/")[2] == uri.rpartition("/")[2]
                if is_alike and any(uri in (urljoin(one, name), f"./{name}") for one in bases):
                    return resource
            raise NoSuchResource(uri)

        # With a registry of ours, no address is ever fetched.
        known: Any = Registry(retrieve=retrieve)  # type: ignore[call-arg]
        return kind(schema, registry=known.with_resources(listed.items()))

    def read(self, data: bytes) -> Any:
        try:
            return read_json(data.decode("utf-8-sig"), "what follows its schema id")
        except UnicodeDecodeError:
            raise Damaged("what follows its schema id is not UTF-8") from None
        except InvalidJson as failure:
            raise Damaged(failure.discreet) from None

    def write(self, content: Any, message: str | None, earlier: Branches | None) -> bytes:
        validator = self._validator
        token = _tries.set(Tries(content))
        try:
            with PATTERN_WATCH if self._has_patterns else nullcontext():
                error = best_match(validator.iter_errors(content))
        except Unresolvable as missing:
            raise BadSchema(f"the schema refers to {missing.ref}, which it does not list") from None
        except re.error:
            raise BadSchema("the schema has a pattern that Python does not know") from None
        finally:
            _tries.reset(token)
        if error:
            misfit = _misfit(error)
            misfit.path[:0] = error.absolute_path
            raise misfit
        return write_json(content)

    def prepare_to_write(self, message: str | None) -> object:
        return self._validator

    def branches_of(self, data: bytes) -> Branches:
        return {}


def _resource(schema: Any, default: Any) -> Resource[Any]:
    schema, kind = _with_draft(schema, default)
    return specification_with(kind.META_SCHEMA["$schema"]).create_resource(schema)


def _misfit(error: Any) -> Misfit:
    """jsonschema's own words quote the value."""
    rule, wanted, found = error.validator, error.validator_value, error.instance
    if rule == "required":
        return Misfit("is missing", next(name for name in wanted if name not in found))
    if rule == "additionalProperties" and "patternProperties" not in error.schema:
        known = error.schema.get("properties", {})
        return unknown_field(next(name for name in found if name not in known), known)
    if rule == "type":
        return not_a(
            f"of the type {' or '.join(wanted) if type(wanted) is list else wanted}", found
        )
    return Misfit(f"breaks the rule {rule}: {write_json(wanted).decode()[:200]}")
