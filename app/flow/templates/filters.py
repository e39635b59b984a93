"""Jinja's filters, where they would turn a null or a typing error into data, or pass a limit."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import wraps
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from jinja2 import Undefined
from jinja2.filters import FILTERS
from markupsafe import Markup, escape

from metroline.core.limits import check_room, track, try_in_a_child
from metroline.flow.templates.comparisons import extreme, sort
from metroline.flow.templates.digests import DIGEST_FILTERS
from metroline.flow.templates.fields import (
    Missing,
    TemplateFailed,
    attribute_of,
    defined,
    follow,
    kind_of,
    quoting,
    text_of,
)
from metroline.flow.templates.numbers import NUMBER_FILTERS
from metroline.flow.templates.regexes import REGEX_FILTERS
from metroline.flow.templates.sizes import FILTER_SIZES, bounded_list, is_slow_search, replaced_size
from metroline.flow.templates.times import TIME_FILTERS
from metroline.formats.charsets import BOM
from metroline.formats.documents import read_json, write_json

#: What they are given becomes text first, by our rules.
TEXT_FILTERS = {
    *("capitalize", "center", "e", "escape", "forceescape", "indent", "lower", "replace", "safe"),
    *("string", "striptags", "title", "trim", "truncate", "upper", "urlize", "wordcount"),
    "wordwrap",
}
#: Jinja's give generators, which count as true even when they are empty.
_LIST_FILTERS = (
    *("batch", "items", "map", "reject", "rejectattr", "reverse", "select", "selectattr"),
    *("slice", "unique"),
)
#: They make nothing, and take no time.
FREE_FILTERS = ("count", "d", "default", "length")
#: These cannot check the time. From this length of their input on, they might need much of it.
_SLOW_FROM = {
    **dict.fromkeys(("pprint", "urlize"), 2_000),
    **dict.fromkeys(("dictsort", "groupby", "sort", "striptags", "unique", "wordwrap"), 30_000),
    **dict.fromkeys(("batch", "title", "trim", "wordcount"), 500_000),
    **dict.fromkeys(("max", "min"), 100_000),
}
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class UrlEncoded(str):
    """A URL does not encode it again."""


def careful_filters() -> dict[str, Any]:
    ours: dict[str, Any] = {"join": _join, "urlencode": _urlencode, "tojson": _tojson}
    ours |= {"e": escape_xml, "escape": escape_xml, "forceescape": lambda s: escape_xml(str(s))}
    ours |= {"attr": _attr, "replace": _replace, "xmlattr": _xmlattr}
    ours |= {name: extreme(FILTERS[name]) for name in ("min", "max")}
    ours |= {"length": _length, "count": _length, "sort": sort, "fromjson": _fromjson}
    every = FILTERS | ours | TIME_FILTERS | DIGEST_FILTERS | NUMBER_FILTERS | REGEX_FILTERS
    return {
        name: its if name in FREE_FILTERS else _careful(name, its) for name, its in every.items()
    }


def _careful(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    #: Some take Jinja's context or environment before the value.
    at = int(hasattr(function, "jinja_pass_arg"))
    size, slow_from = FILTER_SIZES.get(name), _SLOW_FROM.get(name)
    takes_text, gives_items = name in TEXT_FILTERS, name in _LIST_FILTERS

    def call(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        found = function(*arguments, **options)
        if not gives_items or isinstance(found, str):
            return found
        makes_items = name == "map" and (arguments[at + 1 :] or "default" in options)
        return bounded_list(found) if makes_items else list(found)

    @wraps(function)
    def careful(*arguments: Any, **options: Any) -> Any:
        value = arguments[at]
        if takes_text and type(value) is not str:
            value = text_of(value, f"what {name} is given")
            arguments = (*arguments[:at], value, *arguments[at + 1 :])
        try:
            if size:
                check_room(size(*arguments[at:], **options))
            if (slow_from and isinstance(value, Sized) and len(value) > slow_from) or (
                name == "trim" and is_slow_search(*arguments, *options.values())
            ):
                try_in_a_child(lambda: call(arguments, options))
            return track(call(arguments, options))
        except (TypeError, ValueError, ArithmeticError, AttributeError, AssertionError) as error:
            mixed = "'str'" in str(error) and re.search("'(int|ExactFloat)'", str(error))
            hint = ". Make a number of text with `| float` or `| int`" if mixed else ""
            raise quoting(f"the filter {name} failed: {{}}{hint}", error) from None

    return careful


def escape_xml(text: str) -> Markup:
    if found := _NOT_XML.search(text):
        raise TemplateFailed(
            f"the text to escape has the character U+{ord(found[0]):04X}, which XML cannot hold. "
            "Remove it with `| replace`, or send the text with `| b64encode`"
        )
    check_room(len(text) + 4 * sum(map(text.count, "<>&'\"")))
    return escape(text)


def _xmlattr(d: Mapping[str, Any], autospace: bool = True) -> Markup:
    pairs = []
    for name, value in d.items():
        if not re.fullmatch(r"[^\W\d][\w.:-]*", name):
            raise quoting("{} cannot be the name of an XML attribute", name)
        if value is not None and not isinstance(value, Undefined):
            pairs.append(f'{name}="{escape_xml(text_of(value, "a value of xmlattr"))}"')
    return Markup(" " * bool(autospace and pairs) + " ".join(pairs))


def _attr(obj: Any, name: str) -> Any:
    found = attribute_of(defined(obj), name)
    return Missing(name="what attr asks for") if found is Missing else found


def _length(value: Any) -> int:
    try:
        return len(value)
    except TypeError:
        raise TemplateFailed(f"length was given {kind_of(value)}, which has none") from None


def _replace(s: str, old: Any, new: Any, count: int | None = None) -> str:
    old, new = (text_of(text, "an argument of replace") for text in (old, new))
    check_room(replaced_size(s, old, new, count))
    return str(s).replace(old, new, -1 if count is None else count)


def join_texts(texts: Sequence[str], between: str = "") -> str:
    check_room(sum(map(len, texts)) + len(between) * len(texts))
    return between.join(texts)


def _join(value: Iterable[Any], d: Any = "", attribute: str | int | None = None) -> str:
    texts = (text_of(follow(item, attribute), "an item of a join") for item in value)
    return join_texts(bounded_list(texts), str(text_of(d, "what join puts between the items")))


def _urlencode(value: Any) -> UrlEncoded:
    if isinstance(value, Mapping | list | tuple):
        pairs = value.items() if isinstance(value, Mapping) else value
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise TemplateFailed("urlencode takes text, an object, or a list of pairs")
        fields = [tuple(text_of(it, "a parameter of urlencode") for it in pair) for pair in pairs]
        return UrlEncoded(urlencode(fields, quote_via=quote))  # type: ignore[arg-type]
    return UrlEncoded(quote(text_of(value, "what urlencode is given"), safe=""))


def _levels(value: Any) -> int:
    """The sum of the depths of its lines, when it is indented."""
    total, depth, level = 0, 0, [value]
    while level:
        total += depth * len(level)
        inner = (
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list | tuple)
        )
        depth, level = depth + 1, [item for items in inner for item in items]
    return total


def _fromjson(value: Any) -> Any:
    if not isinstance(defined(value), str):
        raise TemplateFailed(f"fromjson was given {kind_of(value)}, and reads only text")
    # Each of these marks stands for a value, which takes far more room than its text.
    check_room(len(value) + 64 * sum(map(value.count, ",[{")))
    return read_json(value.removeprefix(BOM), "what fromjson is given")


def _tojson(value: Any, indent: int | None = None) -> str:
    """Jinja's is for HTML."""
    data = write_json(value)
    if indent is None:
        return data.decode()
    check_room(len(data) + indent * _levels(value))
    return msgspec.json.format(data, indent=indent).decode()
