"""`Variables.typed(value, type)`: a value in the form that the engine takes for that type."""

import json
import math
import re
from base64 import b64decode
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from metroline.connectors.engine.failures import WrongVariable
from metroline.core.suggestions import suggest

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,4})?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LIST = {"objectTypeName": "java.util.ArrayList", "serializationDataFormat": "application/json"}


def _number(value: Any) -> Decimal:
    if not _NUMBER.fullmatch(str(value)):
        raise ValueError
    return Decimal(str(value))


def _whole(bits: int, value: Any) -> int:
    """The engine would cut a fraction off, and let a large number wrap around."""
    number = _number(value)
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1) or number != int(number):
        raise ValueError
    return int(number)


def _double(value: Any) -> float:
    if not math.isfinite(number := float(_number(value))):
        raise ValueError
    return number


def _of(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        _number(value)
    return str(value)


def _bytes(value: Any) -> str:
    b64decode(_of(str, value), validate=True)
    return str(value)


def _date(value: Any, time_zone: str = "UTC") -> str:
    """In the only format that the engine reads, unless it has been given another."""
    if type(value) is int:
        time = _EPOCH + timedelta(milliseconds=value)
    else:
        time = datetime.fromisoformat(_of(str, value))
        time = time if time.tzinfo else time.replace(tzinfo=ZoneInfo(time_zone))
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "+0000")


def _json(value: Any) -> Any:
    """Text is taken for a document, such as a message's value, and not for one JSON string."""
    if isinstance(value, str):
        json.loads(value)
    return value


#: Each with what its values must be.
_TYPES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "Double": (_double, "a number"),
    "Long": (partial(_whole, 64), "a whole number of up to 64 bits"),
    "Integer": (partial(_whole, 32), "a whole number of up to 32 bits"),
    "Short": (partial(_whole, 16), "a whole number of up to 16 bits"),
    "Boolean": (partial(_of, bool), "true or false"),
    "String": (_text, "text or a number"),
    "Date": (_date, "a Date, milliseconds since 1970, or text such as 2030-01-31T12:00:00Z"),
    "Bytes": (_bytes, "a Uint8Array, or text in base64"),
    "Json": (_json, "a value, or text that is JSON"),
    "List": (partial(_of, list), "an array"),
}


def wire_form(name: str, kind: str, value: Any, text: str, time_zone: str) -> dict[str, Any]:
    """`text` is the value as JSON."""
    if kind not in _TYPES:
        raise WrongVariable(
            f"the variable {name} has the unknown type {kind}. {suggest(kind, _TYPES)}"
        )
    convert, needs = _TYPES[kind]
    if kind == "Date":
        convert = partial(_date, time_zone=time_zone)
    try:
        content = None if value is None else convert(value)
    except (ValueError, OverflowError, RecursionError):
        raise WrongVariable(f"the variable {name} is a {kind}, so it must be {needs}") from None
    if kind in ("Json", "List") and not isinstance(value, str | None):
        content = text
    if kind == "List":
        return {"value": content, "type": "Object", "valueInfo": _LIST}
    return {"value": content, "type": kind}
