"""For each type of Avro that holds no other: how its values become JSON, and back."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from metroline.formats.exact_float import ExactFloat
from metroline.formats.schemas import scalars
from metroline.formats.schemas.codec import Misfit, not_a

Convert = Callable[[Any], Any]


def same(value: Any) -> Any:
    return value


@dataclass(eq=False)
class Type:
    #: The same bytes, with no logical type, for fastavro. Its own would round, and raise at will.
    plain: Any
    #: From what fastavro has read, to JSON.
    show: Convert
    #: From JSON, to what fastavro writes.
    take: Convert
    #: From a default, as a schema spells it, to JSON.
    default: Convert = same
    #: The least bytes that one takes, and how many values it holds then.
    size: int = 1
    values: int = 1
    #: In a union, the lowest that fits is written.
    rank: int = 0
    #: What `$type` calls it: its full name, or else its kind, such as "bytes".
    name: str = ""
    is_record: bool = False
    symbols: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not self.name and not isinstance(self.plain, list):
            self.name = self.plain if isinstance(self.plain, str) else self.plain["type"]


def _to_null(value: Any) -> None:
    if value is not None:
        raise not_a("null", value)


_to_int = partial(scalars.to_integer, -(2**31), 2**31 - 1)
_to_long = partial(scalars.to_integer, -(2**63), 2**63 - 1)
_to_float = partial(scalars.to_float, 3.4028235e38)
_to_double = partial(scalars.to_float, sys.float_info.max)
#: Ranks.
WHOLE, FLOATING, BINARY = 3, (5, 6), 7


def _binary(plain: Any, show: Convert, take: Convert, rank: int) -> Type:
    return Type(plain, show, take, lambda text: show(text.encode("latin-1")), rank=rank)


PRIMITIVES = {
    "null": Type("null", same, _to_null, size=0),
    "boolean": Type("boolean", same, scalars.to_boolean),
    "string": Type("string", same, scalars.to_text, rank=2),
    "int": Type("int", same, _to_int, rank=WHOLE),
    "long": Type("long", same, _to_long, rank=WHOLE),
    "double": Type("double", scalars.show_double, _to_double, size=8, rank=5),
    "float": Type("float", scalars.show_single, _to_float, size=4, rank=6),
    "bytes": _binary("bytes", scalars.show_bytes, scalars.to_bytes, BINARY),
}


def _time(plain: str, show: Convert, take: Convert) -> Type:
    whole = PRIMITIVES[plain].take
    return Type(plain, show, lambda value: whole(take(value)), default=show, rank=4)


_TIMES = {("int", "date"): _time("int", scalars.show_date, scalars.to_days)}
for _unit, _places in (("millis", 3), ("micros", 6), ("nanos", 9)):
    for _prefix, _zone in (("", "Z"), ("local-", "")):
        _TIMES["long", f"{_prefix}timestamp-{_unit}"] = _time(
            "long",
            partial(scalars.show_moment, _places, _zone),
            partial(scalars.to_ticks, _places, _zone),
        )
for _plain, _unit, _places in (("int", "millis", 3), ("long", "micros", 6)):
    _TIMES[_plain, f"time-{_unit}"] = _time(
        _plain, partial(scalars.show_time, _places), partial(scalars.to_ticks_of_day, _places)
    )


def primitive(schema: Mapping[str, Any]) -> Type:
    """Avro says to ignore a logical type that is not known."""
    kind, logical = schema["type"], schema.get("logicalType", "")
    if (kind, logical) == ("bytes", "decimal"):
        return _decimal(schema, "bytes", None)
    return _TIMES.get((kind, logical)) or PRIMITIVES[kind]


def _decimal(schema: Mapping[str, Any], plain: Any, size: int | None) -> Type:
    """Kafka Connect writes scales that Avro forbids: negative ones, and 127 for Oracle's NUMBER."""
    scale, precision = int(schema.get("scale", 0)), int(schema.get("precision", 0))
    if max(abs(scale), precision) > scalars.MOST_DIGITS:
        raise ValueError(f"a decimal may have at most {scalars.MOST_DIGITS:,} digits")
    # Connect says 64 where it knows no precision, and does not hold its values to that.
    is_open = precision < max(scale, 1) or (precision == 64 and "connect.name" in schema)
    limit = 10 ** (scalars.MOST_DIGITS if is_open else precision)

    def take(value: Any) -> bytes:
        if abs(units := scalars.to_units(value, scale)) >= limit:
            raise Misfit(f"has more than {len(str(limit)) - 1 - scale} digits before its point")
        try:
            return scalars.complement_of(units, size)
        except OverflowError:
            raise Misfit(f"is too large for {size} bytes") from None

    def show_unpadded(data: bytes) -> ExactFloat | int:
        digits = repr(scalars.show_decimal(scale, data)).rstrip("0")
        return int(digits[:-1]) if digits.endswith(".") else ExactFloat(digits)

    show = show_unpadded if scale > precision > 0 else partial(scalars.show_decimal, scale)
    return _binary(plain, show, take, 4)


def fixed(schema: Mapping[str, Any], name: str) -> Type:
    size, logical = int(schema["size"]), schema.get("logicalType")
    if not 0 <= size < 2**31:
        raise ValueError("the size of a fixed is out of range")
    plain = {"type": "fixed", "name": name, "size": size}

    def take(value: Any) -> bytes:
        if len(data := scalars.to_bytes(value)) != size:
            raise Misfit(f"must be {size} bytes in base64")
        return data

    if logical == "decimal":
        made = _decimal(schema, plain, size)
    elif logical == "uuid" and size == 16:
        made = _binary(plain, lambda data: str(UUID(bytes=data)), _to_uuid, 1)
    else:
        made = _binary(plain, scalars.show_bytes, take, BINARY)
    made.size = size
    return made


def _to_uuid(value: Any) -> bytes:
    try:
        return UUID(scalars.to_text(value)).bytes
    except ValueError:
        raise Misfit("must be a UUID") from None


def enum(symbols: list[str], name: str) -> Type:
    known = frozenset(symbols)

    def take(value: Any) -> str:
        if isinstance(value, str) and value in known:
            return value
        raise Misfit(f"must be one of {', '.join(symbols[:20])}")

    plain = {"type": "enum", "name": name, "symbols": symbols}
    return Type(plain, same, take, rank=1, symbols=known)
