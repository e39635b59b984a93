"""Jinja's arithmetic and its filters for numbers, where they would round in binary."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from string import Formatter
from typing import Any

from jinja2 import Undefined

from metroline.core.limits import LimitExceeded, check_room, check_time, track
from metroline.flow.templates.fields import (
    NotText,
    TemplateFailed,
    defined,
    follow,
    kind_of,
    look_up,
    text_of,
)
from metroline.flow.templates.sizes import OwnList, own, size_of
from metroline.formats.exact_float import ExactFloat, exact

NUMBER_AS_TEXT = re.compile(r"\s*[-+]?[0-9][0-9.,]*\s*")
#: Python writes no longer whole number as text, and arithmetic on longer ones cannot be stopped.
_MOST_DIGITS = 4300
_MOST_BITS = int(_MOST_DIGITS / math.log10(2))
_NO_DEFAULT: Any = object()
_SLOT = re.compile(
    r"%(\((?P<name>[^)]*)\))?(?P<flags>[-+ #0]*)(?P<size>(\*|\d*)(\.(\*|\d*))?)[hlL]?(?P<kind>.?)",
    re.DOTALL,
)


def literal(digits: str) -> ExactFloat:
    """A template's own 1.10 is 1.1, as in Jinja, but no digit that counts is lost."""
    short, number = repr(float(digits)), Decimal(digits)
    return ExactFloat(short) if Decimal(short) == number else ExactFloat.of(number)


def _divide(left: Any, right: Any) -> Any:
    if not (isinstance(left, int) and isinstance(right, int)):
        return left / right
    quotient = ExactFloat.of(Decimal(left)) / right
    return quotient if left % right else ExactFloat(f"{left // right}.0")


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and exponent < 0:
        base = ExactFloat.of(Decimal(base))
    elif isinstance(base, int) and isinstance(exponent, int):
        _check_bits((abs(base).bit_length() - 1) * exponent)
    elif max(size_of(base), size_of(exponent)) > 200:
        raise ArithmeticError("a power takes numbers of up to 200 digits")
    return base**exponent


def _check_bits(bits: int) -> None:
    if bits > _MOST_BITS:
        raise LimitExceeded(
            f"the template works out a number of more than {_MOST_DIGITS:,} digits. Check the "
            "numbers in the message"
        )


def _add(left: Any, right: Any) -> Any:
    if not isinstance(left, str | bytes | list | tuple):
        return left + right
    check_room(size := size_of(left) + size_of(right))
    is_own = OwnList in (type(left), type(right))
    return own(left + right, size) if is_own else track(left + right)


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, (int, float)) and isinstance(right, (int, float)):
        return left * right
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, str | bytes | list | tuple) and isinstance(times, int):
            check_room(size := size_of(repeated) * max(times, 0))
            return own(left * right, size) if type(repeated) is OwnList else track(left * right)
    return left * right


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        return _format(left, *(right if isinstance(right, tuple) else [right]))
    if isinstance(left, bytes):
        raise TypeError
    return left % right


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": _add,
    "-": operator.sub,
    "*": _multiply,
    "//": operator.floordiv,
    "/": _divide,
    "**": _power,
    "%": _modulo,
}


def _is_number_as_text(value: Any, source: str) -> bool:
    """Only the template's own `'0' * 5` or `'0' + key` surely means text."""
    return (
        isinstance(value, str)
        and bool(NUMBER_AS_TEXT.fullmatch(value))
        and repr(value) not in source
    )


def calculate(left: Any, sign: str, right: Any, source: str) -> Any:
    try:
        if isinstance(left, str) or isinstance(right, str):
            numbers = _is_number_as_text(left, source) + _is_number_as_text(right, source)
            if sign == "*" and numbers:  # `xml('/amount') * 100` would repeat the text.
                raise TypeError
            if sign == "+" and numbers == 2:
                raise TemplateFailed(
                    f"{source} would join two numbers that are text. Add them with `| float` on "
                    "both sides, or join them with ~"
                )
        result = _OPERATORS[sign](exact(defined(left)), exact(defined(right)))
    except ArithmeticError as error:
        raise TemplateFailed(f"{source} cannot be worked out: {error}") from None
    except TypeError:
        hint = ". Make a number of text with `| float`" if str in (type(left), type(right)) else ""
        kinds = " and ".join(map(kind_of, (left, right)))
        raise TemplateFailed(f"{source} cannot be worked out from {kinds}{hint}") from None
    if type(result) is int:
        _check_bits(result.bit_length())
    return result


def _sum(iterable: Iterable[Any], attribute: str | int | None = None, start: Any = 0) -> Any:
    start = own(start) if isinstance(start, list) else start
    for item in iterable:
        start = calculate(start, "+", follow(item, attribute), "a sum")
        check_time()
    return list(start) if isinstance(start, list) else start


def _round(value: Any, precision: int = 0, method: str = "common") -> Any:
    """Halves go away from zero."""
    if not isinstance(value := exact(defined(value)), int | float):
        raise TemplateFailed(f"`round` was given {kind_of(value)}. Put `| float` before it")
    if method in ("ceil", "floor"):
        scale = _power(10, precision)
        return _divide(getattr(math, method)(value * scale), scale)
    if method != "common":
        raise TemplateFailed("the method of `round` must be common, ceil or floor")
    if isinstance(value, int) and precision < 0:
        return int(round(ExactFloat(str(value)), precision))
    return round(value, precision)


def _format_filter(value: Any, /, *values: Any, **named: Any) -> str:
    if values and named:
        raise TemplateFailed("`format` takes values either in order or by name, and not both")
    return _format(text_of(value, "what format is given"), *(values or [named]))


def _check_widths(layout: str) -> None:
    check_room(sum(int(digits[:20]) for digits in re.findall(r"[1-9]\d*|(?![0-9])\d+", layout)))


def _format(pattern: str, *values: Any) -> str:
    """Python's `%`, one slot at a time, because that makes a binary number of what `%f` gets."""
    waiting, length = list(reversed(values)), 0

    def take() -> Any:
        if not waiting:
            raise TemplateFailed("a format has more slots than values")
        return waiting.pop()

    def fill(slot: re.Match[str]) -> str:
        nonlocal length
        if slot[0] == "%%":
            return "%"
        _check_widths(size := re.sub(r"\*", lambda _: str(take()), slot["size"]))
        if slot["name"] is None:
            value = take()
        else:
            waiting.clear()
            value = look_up(values[0] if values else {}, slot["name"], slot["name"])
        text = _fill(slot["flags"], size, slot["kind"], value)
        check_room(length := length + len(text))
        check_time()
        return text

    text = _SLOT.sub(fill, pattern)
    if waiting and not isinstance(waiting[0], Mapping):
        raise TemplateFailed("a format has more values than slots")
    return track(text)


def _fill(flags: str, size: str, kind: str, value: Any) -> str:
    slot = f"%{flags}{size}{kind}"
    if not isinstance(value := exact(value), int | float) or isinstance(value, bool):
        value = text_of(value, f"a value for {slot}")
        if kind in tuple("diueEfFgG"):
            raise TemplateFailed(f"{slot} needs a number. Make one of text with `| float`")
    elif kind in tuple("eEfFgG") and math.isfinite(value):
        sign = "+" if "+" in flags else " " * (" " in flags)
        layout = f"<{sign}" if "-" in flags else sign + "0" * ("0" in flags)
        return format(ExactFloat(str(value)), layout + re.sub(r"\.$", ".0", size) + kind)
    return str(slot % value)


class _Braces(Formatter):
    """Python's own reaches any attribute, and makes a binary number of a whole one for `{:.2f}`."""

    _length = 0

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        first, *names = re.findall(r"[^.\[\]]+", field_name)
        found = self.get_value(int(first) if first.isdigit() else first, args, kwargs)
        return follow(found, ".".join(names) or None), first

    def format_field(self, value: Any, format_spec: str) -> Any:
        _check_widths(format_spec)
        if type(value) is int and format_spec.endswith(("f", "F", "%")):
            value = ExactFloat(str(value))
        elif isinstance(value, bool | dict | list | tuple | bytes | None | Undefined | NotText):
            value = text_of(value, "a value of a format")
        text = format(exact(value), format_spec)
        self._length += len(text)
        check_room(self._length)
        check_time()
        return text


def format_braces(pattern: str, values: Sequence[Any], named: Mapping[str, Any]) -> str:
    return track(_Braces().vformat(pattern, values, named))


def _number(value: Any, default: Any, convert: Callable[[Decimal], Any]) -> Any:
    with suppress(InvalidOperation):
        number = Decimal(int(value) if isinstance(value, bool) else str(defined(value)))
        if number.is_finite() and number.adjusted() < 1000:
            return convert(number)
    if default is _NO_DEFAULT:
        raise TemplateFailed("`int` or `float` was given what is not a number, and no default")
    return default


def _int(value: Any, default: Any = _NO_DEFAULT, base: int = 10) -> Any:
    if base == 10 or not isinstance(value, str):
        return _number(value, default, int)
    try:
        number = int(value, base)
    except ValueError:
        return _number("", default, int)
    _check_bits(number.bit_length())
    return number


def _float(value: Any, default: Any = _NO_DEFAULT) -> Any:
    return _number(value, default, ExactFloat.of)


NUMBER_FILTERS: dict[str, Callable[..., Any]] = {
    "int": _int,
    "float": _float,
    "sum": _sum,
    "round": _round,
    "format": _format_filter,
}
