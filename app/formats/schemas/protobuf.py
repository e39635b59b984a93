"""Protobuf. Its own JSON would quote long numbers, rename fields and leave out zeros."""

import sys
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader, schemaless_writer
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from metroline.formats.schemas import scalars
from metroline.formats.schemas.codec import (
    MOST_VALUES,
    TYPE,
    Ambiguous,
    Branches,
    Damaged,
    Misfit,
    UnknownSchema,
    named,
    no_such_type,
    not_a,
    unknown_field,
)
from metroline.formats.schemas.protobuf_types import KNOWN

_SHOW: dict[int, Any] = {
    Field.TYPE_DOUBLE: scalars.show_double,
    Field.TYPE_FLOAT: scalars.show_single,
    Field.TYPE_BYTES: scalars.show_bytes,
}
_TAKE: dict[int, Any] = {
    Field.CPPTYPE_INT32: partial(scalars.to_integer, -(2**31), 2**31 - 1),
    Field.CPPTYPE_INT64: partial(scalars.to_integer, -(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT32: partial(scalars.to_integer, 0, 2**32 - 1),
    Field.CPPTYPE_UINT64: partial(scalars.to_integer, 0, 2**64 - 1),
    Field.CPPTYPE_DOUBLE: partial(scalars.to_float, sys.float_info.max),
    Field.CPPTYPE_FLOAT: partial(scalars.to_float, 3.4028235e38),
    Field.CPPTYPE_BOOL: scalars.to_boolean,
    Field.CPPTYPE_STRING: scalars.to_text,
}
_DEEPEST = 100


class Protobuf:
    is_text = has_lookalikes = False

    def __init__(self, file: FileDescriptor) -> None:
        #: By their place in the file, which a record names after the schema's id.
        self._messages = dict(_messages((), file.message_types_by_name.values()))
        self._places = {kind.full_name: place for place, kind in self._messages.items()}
        parts = _parts_of(self._messages.get((0,)))
        #: What a value that names no message may be: the first, or one that is no part of that.
        self._rivals = [
            name
            for name, place in self._places.items()
            if place == (0,) or (len(place) == 1 and name not in parts)
        ]
        self._values = 0

    def read(self, data: bytes) -> Any:
        stream = BytesIO(data)
        if not (kind := self._messages.get(_place_in(stream))):
            raise Damaged("it names no message of its schema")
        try:
            message = message_factory.GetMessageClass(kind).FromString(stream.read())
        except DecodeError:
            raise Damaged("it is cut, damaged or nested too deeply") from None
        self._values = 0
        content = self._show(message)
        if self._rivals == [kind.full_name] or not isinstance(content, dict):
            return content
        return {TYPE: kind.full_name, **content}

    def branches_of(self, data: bytes) -> Branches:
        kind = self._messages.get(_place_in(BytesIO(data)))
        return {TYPE: [kind.full_name]} if kind else {}

    def _show(self, message: Any) -> Any:
        kind = message.DESCRIPTOR
        if known := KNOWN.get(kind.full_name):
            return known.show(message)
        if _is_wrapper(kind):
            return self._show_one(kind.fields[0], message.value)
        self._values += len(kind.fields) + 1
        self._refuse_over(self._values)
        shown = {field.name: self._show_field(message, field) for field in kind.fields}
        for field, value in message.ListFields() if kind.extension_ranges else ():
            if field.is_extension:
                show = partial(self._show_one, field)
                shown[f"[{field.full_name}]"] = (
                    [*map(show, value)] if field.is_repeated else show(value)
                )
        return shown

    def _refuse_over(self, values: int) -> None:
        if values > MOST_VALUES:
            raise Damaged(f"it expands to more than {MOST_VALUES:,} values")

    def _show_field(self, message: Any, field: Any) -> Any:
        if field.has_presence and not message.HasField(field.name):
            if _is_closed_enum(field) and _unknown_values(message, field):
                return None
            if field.is_required:
                raise Damaged(f"it lacks the required {field.name}")
            if field.containing_oneof or not field.has_default_value:
                return None
        value = getattr(message, field.name)
        if entry := _entry_of(field):
            shown = {_as_name(key): self._show_one(entry[1], value[key]) for key in sorted(value)}
            for data in _unknown_values(message, field) if _is_closed_enum(entry[1]) else ():
                kind = message_factory.GetMessageClass(field.message_type)
                shown[_as_name(kind.FromString(data).key)] = None  # type: ignore[attr-defined]
            return shown
        if field.is_repeated:
            if field.message_type and field.message_type.full_name not in KNOWN:
                self._refuse_over(self._values + len(value) * len(field.message_type.fields))
            unknown = _unknown_values(message, field) if _is_closed_enum(field) else ()
            return [self._show_one(field, item) for item in value] + [None] * len(unknown)
        return self._show_one(field, value)

    def _show_one(self, field: Any, value: Any) -> Any:
        if field.message_type:
            return self._show(value)
        if field.enum_type:
            symbol = field.enum_type.values_by_number.get(value)
            return symbol.name if symbol else value
        return _SHOW[field.type](value) if field.type in _SHOW else value

    def prepare_to_write(self, message: str | None) -> list[str]:
        """The full names of the messages that a value may be."""
        if not message and self._rivals:
            return self._rivals
        for name in self._places:
            if message in (name, name.rpartition(".")[2]):
                return [named(message, self._places) or name]
        raise UnknownSchema(f"the schema has no message {message or 'at all'}")

    def write(self, content: Any, message: str | None, earlier: Branches | None) -> bytes:
        names = self.prepare_to_write(message)
        if isinstance(content, dict) and TYPE in content:
            name = named(content[TYPE], self._places)
            if (message and name not in (None, *names)) or (not name and len(names) > 1):
                raise no_such_type(names)
            names = [name] if name else names
        elif earlier and not message:
            names = earlier.get(TYPE, names)
        fits, misfits = {}, []
        for name in names:
            made = message_factory.GetMessageClass(self._messages[self._places[name]])()
            try:
                _fill(made, content)
                fits[name] = made
            except Misfit as misfit:
                misfits.append(misfit)
        if len(fits) != 1:
            raise Ambiguous(list(fits)) if fits else misfits[0]
        [(name, made)] = fits.items()
        place, stream = self._places[name], BytesIO()
        for number in (0,) if place == (0,) else (len(place), *place):
            schemaless_writer(stream, "int", number)
        return stream.getvalue() + bytes(made.SerializeToString())


def _messages(outer: tuple[int, ...], kinds: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    for index, kind in enumerate(kinds):
        yield (*outer, index), kind
        yield from _messages((*outer, index), kind.nested_types)


def _parts_of(kind: Any) -> set[str]:
    """The full names of the messages that it holds, at any depth."""
    names, kinds = set(), [kind] if kind else []
    for outer in kinds:
        for field in outer.fields:
            if field.message_type and field.message_type.full_name not in names:
                names.add(field.message_type.full_name)
                kinds.append(field.message_type)
    return names


def _is_closed_enum(field: Any) -> bool:
    return bool(field.enum_type and field.enum_type.is_closed)


def _unknown_values(message: Any, field: Any) -> list[Any]:
    """proto2 sets aside a number that its enum lacks, and leaves the field at its default."""
    unknown: Any = UnknownFieldSet(message)
    return [one.data for one in unknown if one.field_number == field.number]


def _place_in(stream: BytesIO) -> tuple[Any, ...]:
    """Its numbers are written as Avro writes them. A count of 0 stands for the first message."""
    try:
        count: Any = schemaless_reader(stream, "int")
        if 0 <= count <= _DEEPEST:
            return tuple(schemaless_reader(stream, "int") for _ in range(count)) or (0,)
    except (EOFError, TypeError, IndexError, OverflowError):
        return ()
    return ()


def _is_wrapper(kind: Any) -> bool:
    return bool(kind.file.name == "google/protobuf/wrappers.proto")


def _entry_of(field: Any) -> Any:
    """The key and the value, if it is a map."""
    kind = field.message_type
    return kind.fields if kind and field.is_repeated and kind.GetOptions().map_entry else None


def _as_name(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _fill(message: Any, content: Any) -> None:
    kind = message.DESCRIPTOR
    message.SetInParent()
    if known := KNOWN.get(kind.full_name):
        return known.fill(message, content)
    if _is_wrapper(kind):
        return _fill_field(message, kind.fields[0], content)
    if not isinstance(content, dict):
        raise not_a("an object", content)
    for name, value in content.items():
        if not (field := kind.fields_by_name.get(name) or _extension(kind, name)):
            if name == TYPE:
                continue
            raise unknown_field(name, list(kind.fields_by_name))
        try:
            # Here null stands for an unknown number, and must not turn into the default.
            is_lost = field.has_default_value and field.enum_type and not field.containing_oneof
            if value is not None or is_lost:
                _fill_field(message, field, value)
        except Misfit as misfit:
            raise misfit.inside(name) from None
    for field in kind.fields:
        if field.is_required and not message.HasField(field.name):
            raise Misfit("is missing", field.name)
    return None


def _fill_field(message: Any, field: Any, value: Any) -> None:
    if field.containing_oneof and (other := message.WhichOneof(field.containing_oneof.name)):
        raise Misfit(f"cannot be set together with {other}")
    if field.is_repeated or field.message_type:
        inner = message.Extensions[field] if field.is_extension else getattr(message, field.name)
        _fill_many(inner, field, value) if field.is_repeated else _fill(inner, value)
    elif field.is_extension:
        message.Extensions[field] = _take(field, value)
    else:
        setattr(message, field.name, _take(field, value))


def _extension(kind: Any, name: str) -> Any:
    """It is named as in Protobuf's own JSON: `[bank.fee]`."""
    extensions = kind.file.pool.FindAllExtensions(kind)
    return next((field for field in extensions if name == f"[{field.full_name}]"), None)


def _fill_many(many: Any, field: Any, value: Any) -> None:
    entry = _entry_of(field)
    if not isinstance(value, dict if entry else list):
        raise not_a("an object" if entry else "a list", value)
    for at, item in value.items() if isinstance(value, dict) else enumerate(value):
        try:
            if entry:
                is_switch = entry[0].type == Field.TYPE_BOOL and at in ("true", "false")
                key = at == "true" if is_switch else _take(entry[0], at)
                if entry[1].message_type:
                    _fill(many[key], item)
                else:
                    many[key] = _take(entry[1], item)
            elif field.message_type:
                _fill(many.add(), item)
            else:
                many.append(_take(field, item))
        except Misfit as misfit:
            raise misfit.inside(at) from None


def _take(field: Any, value: Any) -> Any:
    if not (enum := field.enum_type):
        return (
            scalars.to_bytes(value)
            if field.type == Field.TYPE_BYTES
            else _TAKE[field.cpp_type](value)
        )
    if type(value) is int and (value in enum.values_by_number or not enum.is_closed):
        return _TAKE[Field.CPPTYPE_INT32](value)
    if isinstance(value, str) and value in enum.values_by_name:
        return enum.values_by_name[value].number
    raise Misfit(f"must be one of {', '.join(list(enum.values_by_name)[:20])}")
