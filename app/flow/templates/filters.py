"""Jinja's filters, where they would turn a null or a typing error into data."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from functools import wraps
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from metroline.documents import write_json
from metroline.exact_float import ExactFloat
from metroline.flow.templates.fields import TemplateFailed, defined, look_up, text_of

#: What they are given becomes text first, by our rules.
TEXT_FILTERS = {
    *("capitalize", "center", "e", "escape", "forceescape", "indent", "lower", "replace", "safe"),
    *("string", "striptags", "title", "trim", "truncate", "upper", "wordwrap"),
}
#: Jinja's give generators, which count as true even when they are empty.
_LIST_FILTERS = ("items", "map", "reject", "rejectattr", "select", "selectattr", "unique")


class UrlEncoded(str):
    """A URL does not encode it again."""


def careful_filters(stock: Mapping[str, Any]) -> dict[str, Any]:
    ours = {"join": _join, "format": _format, "urlencode": _urlencode, "tojson": _tojson}
    numbers = {"int": _number(int), "float": _number(lambda number: ExactFloat(str(number)))}
    return {name: _listing(stock[name]) for name in _LIST_FILTERS} | ours | numbers


def _listing(function: Any) -> Any:
    return wraps(function)(lambda *arguments, **options: list(function(*arguments, **options)))


def _join(items: Iterable[Any], d: str = "", attribute: str | None = None) -> str:
    if attribute is not None:
        items = (look_up(item, attribute, f"an item's {attribute}") for item in items)
    return d.join(text_of(item, "an item of a join") for item in items)


def _format(pattern: str, *values: Any) -> str:
    def plain(value: Any) -> Any:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return value if is_number else text_of(value, f"a value for {pattern}")

    return pattern % tuple(map(plain, values))


def _urlencode(value: Any) -> UrlEncoded:
    if isinstance(value, dict):
        fields = {name: text_of(field, name) for name, field in value.items()}
        return UrlEncoded(urlencode(fields, quote_via=quote))
    return UrlEncoded(quote(text_of(value, "what urlencode is given"), safe=""))


def _tojson(value: Any, indent: int = -1) -> str:
    """Jinja's is for HTML."""
    return msgspec.json.format(write_json(value), indent=indent).decode()


def _number(convert: Callable[[Decimal], Any]) -> Callable[..., Any]:
    def as_number(value: Any, default: Any = None) -> Any:
        try:
            number = Decimal(int(value) if isinstance(value, bool) else str(defined(value)))
            if number.is_finite() and number.adjusted() < 1000:
                return convert(number)
        except InvalidOperation:
            pass
        if default is None:
            raise TemplateFailed("`int` or `float` was given what is not a number, and no default")
        return default

    return as_number
