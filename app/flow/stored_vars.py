"""A variable as MessagePack, so that it comes back with the same type and the same digits."""

from collections import namedtuple
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from markupsafe import Markup
from msgspec.msgpack import Ext, decode, encode
from msgspec.structs import astuple
from multidict import CIMultiDict

from metroline.flow.not_kept import NOT_KEPT, NotKept, TrimmedReply
from metroline.flow.templates.fields import NotText
from metroline.flow.templates.filters import UrlEncoded
from metroline.formats.exact_float import ExactFloat
from metroline.http import Reply
from metroline.http.replies import SavedReply
from metroline.message import EscapedBytes, Message, Part
from metroline.saved_answer import SavedAnswer


class _Extension(NamedTuple):
    type: type
    to_plain: Callable[[Any], Any]
    #: It is also given the message whose variable it is.
    from_plain: Callable[[Any, Message], Any]


def _as_text(kind: Any) -> _Extension:
    return _Extension(kind, str, lambda text, _: kind(text))


def _as_iso(kind: Any) -> _Extension:
    return _Extension(kind, kind.isoformat, lambda text, _: kind.fromisoformat(text))


def _as_list(kind: Any) -> _Extension:
    return _Extension(kind, list, lambda items, _: kind(items))


def _escaped(data: bytes, _: Message) -> EscapedBytes:
    text = EscapedBytes(data.decode(errors="backslashreplace"))
    text.data = data
    return text


def _reply_fields(saved: SavedReply) -> list[Any]:
    reply = saved.reply()
    return [reply.status, reply.body, reply.charset, list(map(list, reply.headers.items()))]


def _reply(fields: list[Any], message: Message) -> SavedReply:
    status, body, charset, headers = fields
    return SavedReply(Reply(status, body, charset, CIMultiDict(headers)), message.xml_namespaces)


def _trimmed_reply(fields: list[Any], message: Message) -> TrimmedReply:
    return TrimmedReply(_reply(fields[1:], message).reply(), message.xml_namespaces, fields[0])


def _tuple(fields: list[Any], _: Message) -> tuple[Any, ...]:
    """Such as `error`, or a group of `groupby`, which templates read by their fields' names."""
    names, items = fields
    return _tuple_with(*names)(*items) if names else tuple(items)


@lru_cache(maxsize=64)
def _tuple_with(*names: str) -> Any:
    return namedtuple("Fields", names, rename=True)


#: Each is stored under its index, so new ones go at the end. A subclass stands before its base.
_EXTENSIONS = (
    _Extension(ExactFloat, repr, lambda digits, _: ExactFloat(digits)),
    _Extension(int, hex, lambda digits, _: int(digits, 16)),
    _Extension(EscapedBytes, lambda text: text.data, _escaped),
    _as_text(Markup),
    _as_text(UrlEncoded),
    _Extension(
        str,  # Only one with half of a surrogate pair, which UTF-8 cannot hold.
        lambda text: text.encode(errors="surrogatepass"),
        lambda data, _: data.decode(errors="surrogatepass"),
    ),
    _Extension(NotText, bytes, lambda data, _: NotText(data, "a variable")),
    _Extension(NotKept, lambda _: None, lambda *_: NOT_KEPT),
    _Extension(TrimmedReply, lambda its: [sorted(its.pieces), *_reply_fields(its)], _trimmed_reply),
    _Extension(SavedReply, _reply_fields, _reply),
    _Extension(
        SavedAnswer,
        lambda answer: list(answer.content()),
        lambda fields, message: SavedAnswer(fields[0], fields[1], fields[2], message),
    ),
    _as_text(Decimal),
    _as_text(UUID),
    *map(_as_iso, (datetime, date, time)),
    _Extension(
        timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda f, _: timedelta(*f)
    ),
    _Extension(tuple, lambda its: [list(getattr(its, "_fields", ())), list(its)], _tuple),
    *map(_as_list, (set, frozenset)),
    _Extension(range, lambda its: [its.start, its.stop, its.step], lambda f, _: range(*f)),
    _Extension(Part, lambda part: list(astuple(part)), lambda fields, _: Part(*fields)),
    _Extension(CIMultiDict, lambda its: list(map(list, its.items())), lambda f, _: CIMultiDict(f)),
)


_SPECIAL_TEXTS = (EscapedBytes, Markup, UrlEncoded)


def write_variable(value: Any) -> bytes:
    """Raises a TypeError for an object that only the user's own Python knows."""
    return encode(_plain(value))


def _plain(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, bytes, float) or (kind is int and -(2**63) <= value < 2**63):
        return value
    if isinstance(value, str) and kind not in _SPECIAL_TEXTS and _is_unicode(value):
        return str(value)
    if isinstance(value, dict):
        return {_plain_key(name): _plain(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    for code, extension in enumerate(_EXTENSIONS):
        if isinstance(value, extension.type):
            return Ext(code, write_variable(extension.to_plain(value)))
    raise TypeError(f"holds a {kind.__name__}")


def _plain_key(name: Any) -> Any:
    if isinstance(plain := _plain(name), Ext):
        raise TypeError(f"has a {type(name).__name__} as a key")
    return plain


def _is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def read_variable(data: bytes | memoryview, message: Message) -> Any:
    def extended(code: int, inner: memoryview) -> Any:
        return _EXTENSIONS[code].from_plain(read_variable(inner, message), message)

    return decode(data, ext_hook=extended)


def rewrite_variable(data: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """The stored variable, with each text and all bytes in it changed."""

    def rewritten(plain: Any) -> Any:
        match plain:
            case bytes():
                return change(plain)
            case str():
                return change(plain.encode()).decode()
            case list():
                return list(map(rewritten, plain))
            case dict():
                return {rewritten(name): rewritten(inner) for name, inner in plain.items()}
            case Ext():
                return Ext(plain.code, rewrite_variable(bytes(plain.data), change))
        return plain

    return encode(rewritten(decode(data)))
