"""A YAML block that becomes JSON, with templates as its texts."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic_core import CoreSchema, InitErrorDetails, ValidationError, core_schema

from metroline.config.document import Unquoted
from metroline.config.problems import KeyPath
from metroline.config.values import not_null
from metroline.flow.templates.compiler import compile_lone, parse, pieces_of
from metroline.flow.templates.directives import DIRECTIVES, is_directed, item_name, mistakes_in
from metroline.flow.templates.each import Each
from metroline.flow.templates.inline import LEFT_OUT, Choice, Evaluate, inlined, json_path
from metroline.flow.templates.scope import Item, compiling_in, current_scope
from metroline.flow.templates.text import Condition, Expression, Template
from metroline.formats.documents import write_json
from metroline.message import Message

T = TypeVar("T")

NULL_BLOCK = """Give it a block, or write "{{ null }}" for JSON's null."""
NotNullBlock = not_null(NULL_BLOCK)


class DataTemplate:
    """Gives what the block holds, and not its text."""

    def __init__(self, block: Any) -> None:
        self.fill = _Compiler(is_written=False).whole(block)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.any_schema())


class JsonTemplate(DataTemplate):
    def __init__(self, block: Any) -> None:
        if isinstance(block, str) and re.match(r'\s*(\{\s*"|\[)', block):
            raise ValueError("must be a YAML block, not JSON in quotes. Remove the outer quotes.")
        self.fill = _Compiler(is_written=True).whole(block)

    def render(self, message: Message) -> bytes:
        return write_json(self.fill(message))


class _Part(NamedTuple):
    careful: Evaluate
    #: For `inlined`.
    shape: Any
    can_be_left_out: bool = False


_NOTHING = _Part(lambda _: LEFT_OUT, LEFT_OUT, can_be_left_out=True)


class _Compiler:
    """It goes on after a mistake, so that all of a block's are named, each at its own key."""

    def __init__(self, is_written: bool) -> None:
        self._is_written = is_written
        self._mistakes: list[InitErrorDetails] = []
        self._loops = 0

    def whole(self, block: Any) -> Evaluate:
        part = self._part(block, ())
        if part.can_be_left_out and not self._mistakes:
            text = "cannot leave out the whole block. Add $else, or give the step a `when`."
            self._note(("$when",), text)
        if self._mistakes:
            raise ValidationError.from_exception_data("json", self._mistakes)
        return inlined(part.shape, part.careful)

    def _note(self, path: KeyPath, text: str) -> None:
        context = {"error": ValueError(text)}
        self._mistakes.append({"type": "value_error", "loc": path, "input": None, "ctx": context})

    def _built(self, build: Callable[[Any], T], written: Any, path: KeyPath) -> T | None:
        try:
            return build(written)
        except ValueError as error:
            self._note(path, str(error))
            return None

    def _expression(self, kind: type[Expression], written: Any, path: KeyPath) -> Expression | None:
        if isinstance(written, str) and written.strip():
            return self._built(kind, written, path)
        self._note(path, "must be an expression. Put it in quotes if it starts with { or [.")
        return None

    def _part(self, block: Any, path: KeyPath) -> _Part:
        if isinstance(block, list):
            return _list([self._part(one, (*path, at)) for at, one in enumerate(block)])
        if not isinstance(block, dict):
            return self._built(_scalar, block, path) or _NOTHING
        if mistakes := list(mistakes_in(block)):
            for key, text in mistakes:
                self._note((*path, key), text)
            return _NOTHING
        if not is_directed(block):
            return self._fields(block, path)
        return self._each(block, path) if "$each" in block else self._choice(block, path)

    def _fields(self, block: dict[str, Any], path: KeyPath) -> _Part:
        fields = [
            (self._built(Template, key, (*path, key)), self._part(value, (*path, key)))
            for key, value in block.items()
        ]
        return _object([(key, part) for key, part in fields if key])

    def _choice(self, block: dict[str, Any], path: KeyPath) -> _Part:
        if "$value" in block:
            then = self._part(block["$value"], (*path, "$value"))
        else:
            then = self._fields({k: v for k, v in block.items() if k not in DIRECTIVES}, path)
        if "$when" not in block:
            return then
        other = self._part(block["$else"], (*path, "$else")) if "$else" in block else _NOTHING
        if not (condition := self._expression(Condition, block["$when"], (*path, "$when"))):
            return _NOTHING
        holds = condition.evaluate
        return _Part(
            lambda message: (then if holds(message) else other).careful(message),
            Choice(holds, then.shape, other.shape),
            then.can_be_left_out or other.can_be_left_out,
        )

    def _each(self, block: dict[str, Any], path: KeyPath) -> _Part:
        items = self._expression(Expression, block["$each"], (*path, "$each"))
        scope, item = current_scope(), Item(is_json=bool(items and _is_in_the_json(items)))
        self._loops = number = self._loops + 1
        with compiling_in(scope._replace(items={**scope.items, item_name(block): item})):
            body = self._choice(block, path)
        if not items or self._mistakes:
            return _NOTHING
        each = Each(items, item, body.careful, body.shape, self._is_written)
        each.is_nested = bool(scope.items) or self._loops > number
        return _Part(each.fill, each.fill)


def _is_in_the_json(expression: Expression) -> bool:
    [node] = pieces_of(parse(expression.source, is_expression=True)) or []
    return bool((path := json_path(node)) and path.is_json)


def _object(fields: list[tuple[Template, _Part]]) -> _Part:
    pairs = [(key.render, part.careful) for key, part in fields]

    def fill(message: Message) -> Any:
        return {key(message): it for key, inner in pairs if (it := inner(message)) is not LEFT_OUT}

    shape = {key.constant: part.shape for key, part in fields}
    return _Part(fill, fill if None in shape or len(shape) < len(fields) else shape)


def _list(parts: list[_Part]) -> _Part:
    def fill(message: Message) -> Any:
        return [it for part in parts if (it := part.careful(message)) is not LEFT_OUT]

    return _Part(fill, [part.shape for part in parts])


def _scalar(written: Any) -> _Part:
    constant = written.typed() if isinstance(written, Unquoted) else written
    if not isinstance(constant, str):
        return _Part(give := lambda _: constant, give)
    pieces = pieces_of(tree := parse(written)) or []
    path = json_path(pieces[0]) if len(pieces) == 1 else None  # First: compiling rewrites the tree.
    render = compile_lone(tree) or Template(written).render
    return _Part(render, path or render)
