"""What stands in `vars` for a variable, or a piece of a reply, that a Progress has not kept.

No step is ever given these to read. They stay until a step sets that variable anew, so that a flow
which comes to need the variable is refused, and does not take it for one that was never set.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from multidict import CIMultiDict

from metroline.flow.templates.variables import VarPath
from metroline.http import Reply
from metroline.http.replies import SavedReply

_BODY, _HEADERS, _HEADER = "body", "headers", "header "


class NotKept:
    __slots__ = ()


NOT_KEPT = NotKept()


class TrimmedReply(SavedReply):
    """Has its status, and only the `pieces` that later steps read."""

    def __init__(self, whole: Reply, namespaces: Mapping[str, str], pieces: Iterable[str]) -> None:
        self.pieces = kept = frozenset(pieces)
        headers = CIMultiDict(
            (name, value)
            for name, value in whole.headers.items()
            if _is_among(_HEADER + name.lower(), kept)
        )
        body = whole.body if _BODY in kept else b""
        super().__init__(Reply(whole.status, body, whole.charset, headers), namespaces)


def kept_of(value: Any, reads: list[VarPath], namespaces: Mapping[str, str]) -> Any:
    """Of a variable, what these paths in it lead to."""
    if not reads:
        return NOT_KEPT
    if not isinstance(value, SavedReply):
        return value
    pieces = {piece for path in reads for piece in _pieces_for(path)}
    if isinstance(value, TrimmedReply):
        had = value.pieces
        pieces = {p for p in pieces | had if _is_among(p, pieces) and _is_among(p, had)}
    return value if {_BODY, _HEADERS} <= pieces else TrimmedReply(value.reply(), namespaces, pieces)


def lacks(value: Any, path: VarPath) -> bool:
    if isinstance(value, TrimmedReply):
        return not all(_is_among(piece, value.pieces) for piece in _pieces_for(path))
    return isinstance(value, NotKept)


def _pieces_for(path: VarPath) -> tuple[str, ...]:
    match path:
        case ("status", *_):
            return ()
        case ("json" | "text" | "xml" | "raw_value", *_):
            return (_BODY,)
        case ("cookies", *_):
            return (_HEADER + "set-cookie",)
        case ("headers", name, *_):
            return (_HEADER + name.lower(),)
        case ("headers",):
            return (_HEADERS,)
    return _BODY, _HEADERS


def _is_among(piece: str, pieces: frozenset[str] | set[str]) -> bool:
    return piece in pieces or (piece.startswith(_HEADER) and _HEADERS in pieces)
