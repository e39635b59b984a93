"""From an Avro schema to a Type: its names, records, arrays and maps."""

from dataclasses import replace
from itertools import count
from typing import Any

from metroline.formats.schemas import avro_types
from metroline.formats.schemas.avro_types import PRIMITIVES, Type, same
from metroline.formats.schemas.avro_unions import Run, Union, optional
from metroline.formats.schemas.codec import TYPE, Misfit, named, not_a, unknown_field

#: An honest record has no more values than this for each of its bytes.
VALUES_PER_BYTE = 8


def holding(plain: Any, name: str, field: str) -> dict[str, Any]:
    """A record of one field has the bytes of that field."""
    return {"type": "record", "name": name, "fields": [{"name": field, "type": plain}]}


def _full_name(name: str, space: str) -> str:
    return name if "." in name or not space else f"{space}.{name}"


class Types:
    def __init__(self, references: list[Any]) -> None:
        self.is_recursive = False
        #: The most values for each byte, beyond those that are allowed.
        self.surplus = 0
        self.run = Run()
        self.unions: list[Union] = []
        #: The name of the field that is being compiled.
        self._field = ""
        self._names = (f"t{number}" for number in count())
        self._made: dict[str, Type] = {}
        #: Each is compiled where it is first used, as fastavro must meet it there.
        self._declared: dict[str, tuple[Any, str]] = {}
        for schema in references:
            self._declare(schema, "")

    def _declare(self, schema: Any, space: str) -> None:
        if isinstance(schema, list):
            for branch in schema:
                self._declare(branch, space)
        elif isinstance(schema, dict):
            if "name" in schema:
                name = _full_name(schema["name"], schema.get("namespace", space))
                self._declared.setdefault(name, (schema, space))
                space = name.rpartition(".")[0]
            fields = [field["type"] for field in schema.get("fields", ())]
            self._declare([*fields, schema.get("items"), schema.get("values")], space)

    def of(self, schema: Any, space: str) -> Type:
        if isinstance(schema, list):
            return self._union([self.of(branch, space) for branch in schema])
        if isinstance(schema, str):
            return PRIMITIVES.get(schema) or self._known(schema, space)
        kind = schema["type"]
        if kind in ("record", "error", "enum", "fixed"):
            return self._named(schema, space)
        if kind == "array":
            return self._array(self.of(schema["items"], space))
        if kind == "map":
            return _map(self.of(schema["values"], space))
        is_primitive = isinstance(kind, str) and kind in PRIMITIVES
        return avro_types.primitive(schema) if is_primitive else self.of(kind, space)

    def _known(self, name: str, space: str) -> Type:
        for full in (_full_name(name, space), name):
            if made := self._made.get(full):
                self.is_recursive |= isinstance(made.plain, str)
                plain = made.plain if isinstance(made.plain, str) else made.plain["name"]
                return replace(made, plain=plain)
            if full in self._declared:
                return self._named(*self._declared[full])
        raise ValueError(f"the type {name} is not defined")

    def _named(self, schema: dict[str, Any], space: str) -> Type:
        full, own = _full_name(schema["name"], schema.get("namespace", space)), next(self._names)
        if full in self._made:
            return self._known(full, "")
        made: Type
        if schema["type"] == "enum":
            made = avro_types.enum(schema["symbols"], own)
        elif schema["type"] == "fixed":
            made = avro_types.fixed(schema, own)
        else:
            self._made[full] = Type(  # For its own fields to refer to.
                own,
                lambda v: made.show(v),
                lambda v: made.take(v),
                lambda v: made.default(v),
                name=full,
                is_record=True,
            )
            made = self._record(schema["fields"], own, full)
        made.name = full
        self._made[full] = made
        return made

    def _record(self, fields: list[dict[str, Any]], own: str, full: str) -> Type:
        types, outer = {}, self._field
        for field in fields:
            self._field = field["name"]
            types[field["name"]] = self.of(field["type"], full.rpartition(".")[0])
        self._field = outer
        shows = [(name, one.show) for name, one in types.items() if one.show is not same]
        takes = [(name, one.take) for name, one in types.items()]
        defaults = {field["name"]: field["default"] for field in fields if "default" in field}

        def show(record: dict[str, Any]) -> Any:
            for name, show_field in shows:
                record[name] = show_field(record[name])
            return record

        def left_out(name: str) -> Any:
            if name in defaults:
                return types[name].default(defaults[name])
            if isinstance(plain := types[name].plain, list) and "null" in plain:
                return None
            raise Misfit("is missing")

        def take(value: Any) -> Any:
            if not isinstance(value, dict):
                raise not_a("an object", value)
            if not value.keys() <= types.keys():
                self._check_other_fields(value, types, full)
            record = {}
            try:
                for name, take_field in takes:
                    record[name] = take_field(value[name] if name in value else left_out(name))
            except Misfit as misfit:
                raise misfit.inside(name) from None
            return record

        def default(value: dict[str, Any]) -> Any:
            return {name: types[name].default(one) for name, one in value.items() if name in types}

        size, values = sum(t.size for t in types.values()), sum(t.values for t in types.values())
        self.surplus = max(self.surplus, values // (size + 1) - VALUES_PER_BYTE)
        plain = [{"name": name, "type": one.plain} for name, one in types.items()]
        record = {"type": "record", "name": own, "fields": plain}
        return Type(
            record, show if shows else same, take, default, size, values + 1, is_record=True
        )

    def _check_other_fields(self, value: dict[str, Any], types: dict[str, Type], full: str) -> None:
        """A `$type` from another schema is no reason to refuse a record that has no rival."""
        for name in value:
            if name not in types and name != TYPE:
                raise unknown_field(name, types)
        if named(value[TYPE], self._made) not in (None, full):
            raise Misfit(f"must be {full}", TYPE)

    def _array(self, item: Type) -> Type:
        plain = item.plain
        if not item.size:  # Nine bytes could claim 2^62 of them, so only none can be read.
            plain = holding(plain, next(self._names), "item")
            never = avro_types.enum([], next(self._names)).plain
            plain["fields"].append({"name": "never", "type": never})

        def take(value: Any) -> Any:
            if not isinstance(value, list):
                raise not_a("a list", value)
            if value and not item.size:
                raise Misfit("must be empty, as its items would take no bytes")
            items: list[Any] = []
            try:
                items.extend(map(item.take, value))
            except Misfit as misfit:
                raise misfit.inside(len(items)) from None
            return items

        show = same if item.show is same else lambda items: list(map(item.show, items))
        array = {"type": "array", "items": plain}
        return Type(array, show, take, lambda items: list(map(item.default, items)))

    def _union(self, branches: list[Type]) -> Type:
        others = [branch for branch in branches if branch.plain != "null"]
        if len(others) == 1:
            return optional(others[0], branches)
        names = {next(self._names): branch for branch in branches}
        plain = ["null" if b.plain == "null" else holding(b.plain, n, n) for n, b in names.items()]
        self.unions.append(union := Union(names, self._field, self.run))
        return Type(plain, union.show, union.take, union.default)


def _map(inner: Type) -> Type:
    def take(value: Any) -> Any:
        if not isinstance(value, dict):
            raise not_a("an object", value)
        items = {}
        try:
            for name, item in value.items():
                items[name] = inner.take(item)
        except Misfit as misfit:
            raise misfit.inside(name) from None
        return items

    def each(convert: avro_types.Convert) -> avro_types.Convert:
        return same if convert is same else lambda all: {k: convert(v) for k, v in all.items()}

    plain = {"type": "map", "values": inner.plain}
    return Type(plain, each(inner.show), take, each(inner.default), rank=8)
