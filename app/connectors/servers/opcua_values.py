"""Between JSON and the types of OPC UA."""

import math
import struct
from base64 import b64decode, b64encode
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from asyncua import ua

from metroline.connectors.servers.session import RefusedForGood
from metroline.formats.documents import write_json

_Type = ua.VariantType
_RANGES = {
    **{
        getattr(_Type, f"Int{bits}"): range(-(1 << bits - 1), 1 << bits - 1)
        for bits in (16, 32, 64)
    },
    **{getattr(_Type, f"UInt{bits}"): range(1 << bits) for bits in (16, 32, 64)},
    _Type.SByte: range(-128, 128),
    _Type.Byte: range(256),
}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def as_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def as_json(value: Any, kind: ua.VariantType | None = None) -> Any:
    match value:
        case ua.Variant():
            return as_json(value.Value, value.VariantType)
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else f"{'-' * (value < 0)}Infinity"
        case float() if kind == _Type.Float:  # 0.1 is to stay 0.1, and not gain digits.
            shorter = (float(f"{value:.{digits}g}") for digits in range(1, 10))
            return next((one for one in shorter if _single(one) == _single(value)), value)
        case None | bool() | float():
            return value
        case str():  # Controllers send Latin-1, where the standard asks for UTF-8.
            return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
        case int():
            return int(value)
        case list() | tuple():
            return [as_json(one, kind) for one in value]
        case bytes():
            return b64encode(value).decode()
        case datetime():
            return as_time(value)
        case ua.LocalizedText():
            return as_json(value.Text)
        case ua.NodeId() | ua.QualifiedName():
            return as_json(value.to_string())
        case ua.StatusCode():
            return value.name
    if is_dataclass(value):
        return {one.name: as_json(getattr(value, one.name)) for one in fields(value)}
    return str(value)


def _single(number: float) -> bytes | None:
    try:
        return struct.pack("<f", number)
    except OverflowError:
        return None


def as_variant(value: Any, kind: ua.VariantType, what: str) -> ua.Variant:
    """Nothing is rounded to a whole number, or cut off. Raises RefusedForGood."""
    try:
        if isinstance(value, list | tuple):
            return ua.Variant([_converted(one, kind) for one in value], kind)
        return ua.Variant(_converted(value, kind), kind)
    except (ValueError, KeyError, InvalidOperation):
        raise RefusedForGood(f"the value does not fit {what}, whose type is {kind.name}") from None


def _converted(value: Any, kind: ua.VariantType) -> Any:
    if value is None or isinstance(value, dict):
        raise ValueError
    text = str(value) if isinstance(value, str) else write_json(value).decode()
    if kind in _RANGES:
        number, allowed = Decimal(text), _RANGES[kind]
        if not allowed.start <= number < allowed.stop or number % 1:
            raise ValueError
        return int(number)
    match kind:
        case _Type.Float | _Type.Double:
            real = float(Decimal(text))
            if math.isfinite(real) and (kind == _Type.Double or _single(real)):
                return real
        case _Type.Boolean:
            return _TRUTHS[text.strip().lower()]
        case _Type.String:
            return text
        case _Type.LocalizedText:
            return ua.LocalizedText(text)
        case _Type.ByteString:
            return b64decode(text, validate=True)
        case _Type.DateTime if (time := datetime.fromisoformat(text)).tzinfo:
            return time.astimezone(UTC)
    raise ValueError
