"""Checks JSON against a schema with jsonschema-rs, which is never allowed to fetch a reference.

The library decides quickly. But it explains a failed anyOf or oneOf with every error of every
branch, which doubles for each level of a recursive schema and cannot be interrupted. So errors
come from validators in which those two keywords are ours, and we follow only one branch.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import cache, partial, reduce
from itertools import islice
from operator import getitem
from typing import Any
from urllib.parse import quote, urljoin

import jsonschema_rs
from jsonschema_rs import Registry, ValidationError

from metroline.formats.documents import write_json
from metroline.formats.schemas.codec import BadSchema, Misfit, SchemaSource, not_a, unknown_field

_DRAFTS = {f"draft-0{n}": f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 6, 7)} | {
    year: f"https://json-schema.org/draft/{year}/schema" for year in ("2019-09", "2020-12")
}
#: What relative addresses are relative to.
_BASE = "https://schemas.invalid/"
_OPTIONS: dict[str, Any] = {
    "offline": True,
    # With this syntax, \w matches the letters of any language.
    "pattern_options": jsonschema_rs.FancyRegexOptions(20_000_000, 200 << 20, syntax="engine"),
}
_ALTERNATIVES = ("anyOf", "oneOf")
_read_exactly = partial(json.loads, parse_float=Decimal)


class JsonValidator:
    def __init__(self, source: SchemaSource, checks_formats: bool = False) -> None:
        """Raises a ValueError if the schema breaks the rules of its draft."""
        options: dict[str, Any] = _OPTIONS | {"validate_formats": checks_formats}
        root = _load(source.text, _DRAFTS["draft-07"])  # Confluent's default.
        self._named = {
            name: _load(text, root["$schema"]) for name, text in source.references.items()
        }
        base = urljoin(_BASE, _id_of(root))
        listed = {urljoin(base, name): one for name, one in self._named.items()} | {_BASE: root}
        self._bases = [*listed, *(urljoin(at, _id_of(one)) for at, one in listed.items())]
        self._registry = Registry(list(listed.items()), retriever=self._retrieve)
        located = Registry(
            [(at, _located(one, f"{at}#")) for at, one in listed.items()],
            retriever=lambda at: _located(self._retrieve(at), f"{at}#"),
        )
        #: The references that the value being checked has reached, and that are not listed.
        self._unlisted: list[str] = []
        unlisted = {"x-unlisted": _keyword(lambda _, address, __: self._unlisted.append(address))}
        self._root = jsonschema_rs.JsonTextValidator(
            root, registry=self._registry, base_uri=_BASE, keywords=unlisted, **options
        )
        ours = {rule: _keyword(partial(self._try_branches, rule)) for rule in _ALTERNATIVES}
        build: Any = partial(jsonschema_rs.validator_for, **options)
        self._deciding = cache(lambda at: build({"$ref": at}, registry=self._registry))
        self._explaining = cache(lambda at: build({"$ref": at}, registry=located, keywords=ours))

    def _retrieve(self, uri: str) -> Any:
        """A reference's name may also be relative to the reference that lists it."""
        for name, schema in self._named.items():
            is_alike = name.rpartition("/")[2] == uri.rpartition("/")[2]
            if is_alike and any(uri == urljoin(base, name) for base in self._bases):
                return schema
        return {"x-unlisted": uri.removeprefix(_BASE)}

    def check(self, data: bytes) -> None:
        if not self._fits(data):
            content = _read_exactly(data)
            error = self._first_error(_BASE, content)
            raise self._explain(error, content) if error else Misfit("breaks one of its rules")

    def misfits(self, data: bytes, most: int) -> list[Misfit]:
        """Each wrong place, where `check` raises the first."""
        try:
            if self._fits(data):
                return []
        except Misfit as misfit:
            return [misfit]
        content = _read_exactly(data)
        found = list(islice(self._all_misfits(_BASE, content), most))
        return found or [Misfit("breaks one of its rules")]

    def _all_misfits(self, address: str, value: Any) -> Iterator[Misfit]:
        for error in self._explaining(address).iter_errors(value):
            found = reduce(getitem, error.instance_path, value)
            misfits: Iterable[Misfit]
            if meant := self._meant_branch(error, found):
                misfits = self._all_misfits(meant[0], found)
            elif isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties):
                misfits = (Misfit("is not in the schema", name) for name in error.kind.unexpected)
            else:
                misfits = [self._reword(error, found)]
            for misfit in misfits:
                misfit.path[:0] = error.instance_path
                yield misfit

    def _fits(self, data: bytes) -> bool:
        self._unlisted.clear()
        try:
            is_valid: bool = self._root.is_valid(data)
        except ValueError:  # It reads JSON to a depth of 128.
            raise Misfit("is nested too deeply") from None
        if self._unlisted:
            raise BadSchema(f"the schema refers to {self._unlisted[0]}, which it does not list")
        return is_valid

    def _try_branches(self, rule: str, schema: Any, branches: list[Any], value: Any) -> None:
        """If none fits, the error that this raises has their addresses."""
        if "x-address" not in schema:  # It is in a draft's own schema, which the library holds.
            return
        addresses = [f"{schema['x-address']}/{rule}/{n}" for n in range(len(branches))]
        fits = sum(self._deciding(address).is_valid(value) for address in addresses)
        if not fits or (fits > 1 and rule == "oneOf"):
            raise ValueError(*([] if fits else addresses))

    def _first_error(self, address: str, value: Any) -> ValidationError | None:
        try:
            self._explaining(address).validate(value)
        except ValidationError as error:
            return error
        return None

    def _explain(self, error: ValidationError, value: Any) -> Misfit:
        found = reduce(getitem, error.instance_path, value)
        meant = self._meant_branch(error, found)
        misfit = self._explain(meant[1], found) if meant else self._reword(error, found)
        misfit.path[:0] = error.instance_path
        return misfit

    def _meant_branch(
        self, error: ValidationError, found: Any
    ) -> tuple[str, ValidationError] | None:
        """It gets furthest into the value, or alone has the right type. With its first error."""
        addresses = error.__cause__.args if error.__cause__ else ()
        errors = {at: one for at in addresses if (one := self._first_error(at, found))}
        ranks = {
            at: (len(one.instance_path), one.kind.name != "type") for at, one in errors.items()
        }
        best = max(ranks.values(), default=None)
        meant = [at for at, rank in ranks.items() if rank == best]
        return (meant[0], errors[meant[0]]) if len(meant) == 1 else None

    def _reword(self, error: ValidationError, found: Any) -> Misfit:
        """The library's own words quote the value."""
        match error.kind:
            case jsonschema_rs.ValidationErrorKind.Required(name):
                return Misfit("is missing", name)
            case jsonschema_rs.ValidationErrorKind.Type(types):
                return not_a(f"of the type {' or '.join(types)}", found)
            case jsonschema_rs.ValidationErrorKind.FalseSchema():
                return Misfit("is not allowed")
            case jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded():
                return Misfit(
                    "has a text that takes too long to match. Simplify the schema's pattern"
                )
        if not error.absolute_keyword_location:
            return Misfit(f"breaks the rule {error.kind.name}")
        address, _, rule = error.absolute_keyword_location.rpartition("/")
        schema: Any = self._registry.resolver(_BASE).lookup(address).contents
        if rule == "additionalProperties" and "patternProperties" not in schema:
            known = schema.get("properties", {})
            return unknown_field(next(name for name in found if name not in known), known)
        if rule in ("exclusiveMinimum", "exclusiveMaximum") and schema[rule] is True:  # Draft 4.
            rule = rule.removeprefix("exclusive").lower()
        return Misfit(f"breaks the rule {rule}: {write_json(schema.get(rule)).decode()[:200]}")


def _load(text: str, default_draft: str) -> Any:
    """The schema, with its `$schema` spelt as the library knows it."""
    if not isinstance(schema := _read_exactly(text), dict):
        return {"$schema": _DRAFTS["draft-07"], "allOf": [schema]}
    found = re.search("|".join(_DRAFTS), str(schema.get("$schema")))
    return schema | {"$schema": _DRAFTS[found[0]] if found else default_draft}


def _id_of(schema: Any) -> str:
    return str(schema.get("id" if "draft-04" in schema["$schema"] else "$id", ""))


def _located(node: Any, address: str) -> Any:
    """A copy in which each schema with alternatives has its address, for `_try_branches`."""
    if isinstance(node, list):
        return [_located(item, f"{address}/{n}") for n, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    copy = {
        name: _located(item, f"{address}/{quote(name.replace('~', '~0').replace('/', '~1'))}")
        for name, item in node.items()
    }
    has_alternatives = any(isinstance(node.get(rule), list) for rule in _ALTERNATIVES)
    return copy | {"x-address": address} if has_alternatives else copy


def _keyword(validate: Callable[[Any, Any, Any], None]) -> Any:
    """`validate` is given the schema, the keyword's setting, and the value."""

    class Keyword:
        def __init__(self, schema: Any, setting: Any, _: Any) -> None:
            self.validate = partial(validate, schema, setting)

    return Keyword
