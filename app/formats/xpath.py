"""XPath 1.0 with decimal numbers.

libxml2 has only binary ones. So a path is rewritten: its arithmetic, comparisons and functions of
numbers become calls of ours, between which a number travels as text.
"""

import operator
import re
from collections import deque
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from enum import Enum, auto
from functools import reduce
from typing import Any, NamedTuple

from lxml import etree

from metroline.core.limits import check_room, check_time
from metroline.formats.exact_float import DECIMAL, ExactFloat

_DIGITS = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_NUMBER = re.compile(rf"\s*-?{_DIGITS}\s*")
_PART = r"""[^-.0-9\s'"()\[\]@,:/|+=!<>*$][^\s'"()\[\]@,:/|+=!<>*$]*"""
_NAME = re.compile(rf"\$?{_PART}(?::(?:{_PART}|\*))?")
_TOKEN = re.compile(rf"""'[^']*'|"[^"]*"|{_DIGITS}|{_NAME.pattern}|::|//|\.\.|[!<>]=|\S""")
#: The loosest first.
_LEVELS = (("or",), ("and",), ("=", "!="), ("<", "<=", ">", ">="), ("+", "-"), ("*", "div", "mod"))
_ENDS = {"", ")", "]", ",", *(sign for level in _LEVELS for sign in level)}
_BEFORE_A_NAME = ("", "@", "::", "/", "//", "|")

#: As in XPath, what cannot be worked out is NaN or infinite.
_QUIET = DECIMAL.copy()
_QUIET.clear_traps()
_ARITHMETIC: dict[str, Callable[..., Decimal]] = {
    "+": _QUIET.add,
    "-": _QUIET.subtract,
    "*": _QUIET.multiply,
    "div": _QUIET.divide,
    "mod": _QUIET.remainder,
    "number": lambda number: number,
    "floor": lambda number: number.to_integral_value(ROUND_FLOOR),
    "ceiling": lambda number: number.to_integral_value(ROUND_CEILING),
    "round": lambda number: _QUIET.add(number, Decimal("0.5")).to_integral_value(ROUND_FLOOR),
}
_COMPARISONS: dict[str, Callable[[float, int], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_string = etree.XPath("string()", smart_strings=False)


class XPath:
    def __init__(self, path: str, namespaces: dict[str, str]) -> None:
        """Like a search, this raises an etree.XPathError."""
        etree.XPath(path)  # The rewriter counts on sound syntax.
        rewriter = _XPathRewriter(path)
        term = rewriter.expression()
        #: Those of the elements that it asks for, with their prefixes.
        self.names = rewriter.names
        self.sums = term.kind is _Kind.DECIMAL and "decimal-sum(" in term.text
        self._is_number = term.kind in (_Kind.DECIMAL, _Kind.COUNT)
        self._search = etree.XPath(
            term.decimal if self._is_number else term.text,
            namespaces=namespaces,
            extensions=_FUNCTIONS,
            smart_strings=False,
            regexp=False,
        )

    def nodes(self, tree: Any) -> list[Any] | None:
        """Its matches as they are. None if it gives a number, a text or a truth value."""
        return found if isinstance(found := self._search(tree), list) else None

    def search(self, tree: Any) -> list[str | float | bool] | None:
        """The text of each match, or a function's one result. None if that is not a number."""
        found = self._search(tree)
        if not self._is_number:
            return _texts(found)
        if not (number := Decimal(_as_text(Decimal(found)))).is_finite():
            return None
        is_whole = number == number.to_integral_value() and number.adjusted() < 100
        return [int(number) if is_whole else ExactFloat.of(number)]


class _Kind(Enum):
    #: A number as text.
    DECIMAL = auto()
    #: A whole number that libxml2 holds exactly, such as a position.
    COUNT = auto()
    BOOLEAN = auto()
    #: Nodes or text.
    OTHER = auto()


class _Term(NamedTuple):
    text: str
    kind: _Kind

    @property
    def decimal(self) -> str:
        if self.kind is _Kind.DECIMAL:
            return self.text
        convert = "string" if self.kind is _Kind.OTHER else "number"
        return f"decimal-of({convert}({self.text}))"

    @property
    def native(self) -> str:
        """For where a number means a position, or true unless it is 0."""
        return f"decimal-native({self.text})" if self.kind is _Kind.DECIMAL else self.text


class _XPathRewriter:
    def __init__(self, path: str) -> None:
        self._tokens = deque([*_TOKEN.findall(path), ""])
        self.names: list[str] = []

    def expression(self, level: int = 0) -> _Term:
        if level == len(_LEVELS):
            return self._operand()
        term = self.expression(level + 1)
        while self._tokens[0] in _LEVELS[level]:
            term = _combine(term, self._tokens.popleft(), self.expression(level + 1))
        return term

    def _operand(self) -> _Term:
        tokens, last = self._tokens, ""
        if tokens[0] == "-":
            return _combine(_Term("0", _Kind.COUNT), tokens.popleft(), self._operand())
        pieces: list[_Term] = []
        # Where a name is due, div is an element and * is any.
        while tokens[0] not in _ENDS or (
            last in _BEFORE_A_NAME and tokens[0] in ("*", "or", "and", "div", "mod")
        ):
            pieces.append(self._piece(token := tokens.popleft(), last))
            last = "@" if (last, token) == ("attribute", "::") else token
        if len(pieces) == 1:
            return pieces[0]
        return _Term(" ".join(piece.text for piece in pieces), _Kind.OTHER)

    def _piece(self, token: str, last: str) -> _Term:
        if token == "[":
            return _Term(f"[{self._enclosed()[0].native}]", _Kind.OTHER)
        if token == "(":
            inner = self._enclosed()[0]
            return _Term(f"({inner.text})", inner.kind)
        if _NUMBER.fullmatch(token):
            if token.isdigit() and len(token) < 10:
                return _Term(token, _Kind.COUNT)
            return _Term(f"'{_as_text(Decimal(token))}'", _Kind.DECIMAL)
        if _NAME.fullmatch(token):
            if self._tokens[0] == "(":
                self._tokens.popleft()
                return _call(token, self._enclosed())
            if last != "@" and self._tokens[0] != "::":
                self.names.append(token)
        return _Term(token, _Kind.OTHER)

    def _enclosed(self) -> list[_Term]:
        terms = []
        while self._tokens[0] not in (")", "]"):
            if not self._tokens[0]:
                raise etree.XPathSyntaxError("a bracket is not closed")
            terms.append(self.expression())
            if self._tokens[0] == ",":
                self._tokens.popleft()
        self._tokens.popleft()
        return terms


def _combine(left: _Term, sign: str, right: _Term) -> _Term:
    kinds = {left.kind, right.kind}
    native = f"{left.native} {sign} {right.native}"
    if sign in _ARITHMETIC:
        if kinds == {_Kind.COUNT} and sign in ("+", "-"):
            return _Term(f"({native})", _Kind.COUNT)
        return _Term(f"decimal-work('{sign}', {left.decimal}, {right.decimal})", _Kind.DECIMAL)
    compares_texts = kinds == {_Kind.OTHER} and sign in ("=", "!=")
    if sign in ("or", "and") or compares_texts or kinds == {_Kind.COUNT} or _Kind.BOOLEAN in kinds:
        return _Term(native, _Kind.BOOLEAN)
    return _Term(f"decimal-compare('{sign}', {left.text}, {right.text})", _Kind.BOOLEAN)


def _call(name: str, arguments: list[_Term]) -> _Term:
    if name == "number" and not arguments:
        arguments = [_Term(".", _Kind.OTHER)]
    if name in _ARITHMETIC and name not in _ENDS and len(arguments) == 1:
        return _Term(f"decimal-work('{name}', {arguments[0].decimal})", _Kind.DECIMAL)
    if name == "sum" and len(arguments) == 1:  # The | refuses what is not nodes, as sum() does.
        return _Term(f"decimal-sum(({arguments[0].text}) | /..)", _Kind.DECIMAL)
    is_test = name in ("boolean", "not", "true", "false", "contains", "starts-with", "lang")
    texts = (one.native if name in ("boolean", "not") else one.text for one in arguments)
    is_count = name in ("count", "position", "last", "string-length")
    kind = _Kind.BOOLEAN if is_test else _Kind.COUNT if is_count else _Kind.OTHER
    return _Term(f"{name}({', '.join(texts)})", kind)


def _texts(found: Any) -> list[Any]:
    if not isinstance(found, list):
        return [found]
    texts, size = [], 0
    for text in map(_text_of, found):  # Nested elements each repeat the text inside them.
        check_room(size := size + len(text))
        check_time()
        texts.append(text)
    return texts


def written(match: Any) -> str:
    """An element as a document, with the namespaces that it inherits. Of the rest, the text."""
    if etree.iselement(match) and isinstance(match.tag, str):
        return etree.tostring(match, encoding="unicode", with_tail=False)
    return _text_of(match)


def _text_of(match: Any) -> str:
    if not etree.iselement(match):
        return str(match)
    is_element = isinstance(match.tag, str)  # Or else a comment, or a processing instruction.
    return str(_string(match)) if is_element else match.text or ""


def _numbers(found: Any) -> list[Decimal]:
    check_time()
    texts = map(str, _texts(found))
    return [
        Decimal(text if _NUMBER.fullmatch(text) or text in ("Infinity", "-Infinity") else "NaN")
        for text in texts
    ]


def _as_text(number: Decimal) -> str:
    """As XPath writes it: with no exponent, and no zeros after the last digit that counts."""
    if not number.is_finite():
        return "NaN" if number.is_nan() else str(number)
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _compare(_: Any, sign: str, left: Any, right: Any) -> bool:
    holds, others = _COMPARISONS[sign], _numbers(right)
    return any(
        holds(float(_QUIET.compare(one, other)), 0) for one in _numbers(left) for other in others
    )


_FUNCTIONS: Any = {
    (None, "decimal-of"): lambda _, value: _as_text(_numbers(value)[0]),
    (None, "decimal-native"): lambda _, text: float(text),
    (None, "decimal-work"): lambda _, name, *of: _as_text(_ARITHMETIC[name](*map(Decimal, of))),
    (None, "decimal-sum"): lambda _, of: _as_text(reduce(_QUIET.add, _numbers(of), Decimal(0))),
    (None, "decimal-compare"): _compare,
}
