"""Comparisons and Jinja's tests, which refuse to give a wrong answer for a number that is text."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial, wraps
from typing import Any

from jinja2 import pass_environment
from jinja2.filters import FILTERS

from metroline.flow.templates.fields import TemplateFailed, defined, follow, kind_of
from metroline.flow.templates.numbers import NUMBER_AS_TEXT

#: By their names in Jinja's syntax tree.
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
    "in": lambda item, all: item in all,
    "notin": lambda item, all: item not in all,
}
_PLAIN_NUMBER = re.compile(r"\s*[-+]?[0-9]+(\.[0-9]+)?\s*")
_AS_NUMBER = "Make a number of text with `| float`, or text of a number with `| string`"


def compare(left: Any, sign: str, right: Any, source: str) -> Any:
    try:
        holds = COMPARISONS[sign](left, right)
    except TypeError:
        kinds = [kind_of(defined(left)), kind_of(defined(right))]
        hint = f". {_AS_NUMBER}" if set(kinds) == {"text", "a number"} else ""
        raise TemplateFailed(f"{source} compares {' with '.join(kinds)}{hint}") from None
    if sign in ("eq", "ne"):
        if type(left) is not type(right):
            _refuse_mixed(left, right, source)
    elif sign in ("in", "notin"):
        if holds == (sign == "notin") and isinstance(right, list | tuple | dict | range):
            # One of each type stands for the others. A list that has the item's type means it.
            samples = dict(zip(map(type, right), right, strict=True))
            for sample in () if type(left) in samples else samples.values():
                _refuse_mixed(left, sample, source)
    elif _are_numbers(left, right) and holds != COMPARISONS[sign](Decimal(left), Decimal(right)):
        raise TemplateFailed(f"{source} compares numbers as text. Add `| float` to both sides")
    return holds


def _are_numbers(left: Any, right: Any) -> bool:
    return isinstance(left, str) and all(map(_PLAIN_NUMBER.fullmatch, (left, right)))


def _refuse_mixed(left: Any, right: Any, source: str) -> None:
    """Text never equals a number, though `<amount>0</amount>` means one."""
    text, other = (left, right) if isinstance(left, str) else (right, left)
    if not isinstance(text, str):
        return
    if isinstance(other, bool):
        if text.strip().lower() in ("true", "false", "0", "1"):
            raise TemplateFailed(f"{source} compares text with true or false. Put quotes around it")
    elif isinstance(other, int | float | Decimal) and NUMBER_AS_TEXT.fullmatch(text):
        raise TemplateFailed(f"{source} compares text with a number. {_AS_NUMBER}")


def extreme(stock: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max`. As text, '9' is the largest of '9' and '10'."""

    @wraps(stock)
    def find(
        environment: Any, value: Any, case_sensitive: bool = False, attribute: Any = None
    ) -> Any:
        found = stock(environment, value := list(value), case_sensitive, attribute)
        if value and isinstance(best := follow(found, attribute), str):
            texts = [follow(item, attribute) for item in value]
            if all(map(_PLAIN_NUMBER.fullmatch, texts)):
                numbers = list(map(Decimal, texts))
                if stock(environment, numbers) != Decimal(best):
                    text = "min or max compares numbers as text. Put `| map('float')` before it"
                    raise TemplateFailed(text)
        return found

    return find


@pass_environment
def sort(
    environment: Any,
    value: Any,
    reverse: bool = False,
    case_sensitive: bool = False,
    attribute: Any = None,
) -> Any:
    found = FILTERS["sort"](environment, value, reverse, case_sensitive, attribute)
    first = attribute.split(",")[0] if isinstance(attribute, str) else attribute
    numbers = []
    for item in found:
        if not (isinstance(text := follow(item, first), str) and _PLAIN_NUMBER.fullmatch(text)):
            return found
        numbers.append(Decimal(text))
    if numbers != sorted(numbers, reverse=reverse):
        raise TemplateFailed("sort compares numbers as text. Put `| map('float')` before it")
    return found


def _test(sign: str, name: str, value: Any, other: Any = None, seq: Any = None) -> Any:
    return compare(value, sign, other if seq is None else seq, f"the test '{name}'")


def _remainder(value: Any, divisor: Any) -> Any:
    """On text, Python's % would take it for a format."""
    for number in (value, divisor):
        if not isinstance(defined(number), int | float | Decimal):
            kind = kind_of(number)
            raise TemplateFailed(f"odd, even or divisibleby was given {kind}. Add `| float`")
    return value % divisor


_TEST_NAMES = {
    "eq": ("eq", "==", "equalto"),
    "ne": ("ne", "!="),
    "gt": ("gt", ">", "greaterthan"),
    "gteq": ("ge", ">="),
    "lt": ("lt", "<", "lessthan"),
    "lteq": ("le", "<="),
    "in": ("in",),
}
TESTS: dict[str, Callable[..., Any]] = {
    **{name: partial(_test, sign, name) for sign, names in _TEST_NAMES.items() for name in names},
    "odd": lambda value: _remainder(value, 2) == 1,
    "even": lambda value: _remainder(value, 2) == 0,
    "divisibleby": lambda value, num: _remainder(value, num) == 0,
}
