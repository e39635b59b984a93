"""A YAML block that becomes JSON, with templates as its texts."""

import re
from typing import Any

from pydantic_core import CoreSchema, core_schema

from metroline.config.document import Unquoted
from metroline.config.values import not_null
from metroline.flow.templates.compiler import compile_lone, parse, pieces_of
from metroline.flow.templates.inline import Evaluate, inlined, json_path
from metroline.flow.templates.text import Template
from metroline.formats.documents import write_json
from metroline.message import Message

NULL_BLOCK = """Give it a block, or write "{{ null }}" for JSON's null."""
NotNullBlock = not_null(NULL_BLOCK)


class DataTemplate:
    """Gives what the block holds, and not its text."""

    def __init__(self, block: Any) -> None:
        careful, shape = _compile(block)
        self.fill = inlined(shape, careful)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.any_schema())


class JsonTemplate(DataTemplate):
    def __init__(self, block: Any) -> None:
        if isinstance(block, str) and re.match(r'\s*(\{\s*"|\[)', block):
            raise ValueError("must be a YAML block, not JSON in quotes. Remove the outer quotes.")
        super().__init__(block)

    def render(self, message: Message) -> bytes:
        return write_json(self.fill(message))


def _compile(block: Any) -> tuple[Evaluate, Any]:
    """Its function, and its shape for `inlined`."""
    if isinstance(block, dict):
        keys, inners = list(map(Template, block)), list(map(_compile, block.values()))
        pairs = [(key.render, inner) for key, (inner, _) in zip(keys, inners, strict=True)]

        def fill(message: Message) -> Any:
            return {key(message): inner(message) for key, inner in pairs}

        shape = {key.constant: its for key, (_, its) in zip(keys, inners, strict=True)}
        return fill, fill if None in shape or len(shape) < len(keys) else shape
    if isinstance(block, list):
        items = [_compile(item) for item in block]
        return lambda message: [item(message) for item, _ in items], [its for _, its in items]
    constant = block.typed() if isinstance(block, Unquoted) else block
    if not isinstance(constant, str):
        return (give := lambda _: constant), give
    pieces = pieces_of(tree := parse(block)) or []
    path = json_path(pieces[0]) if len(pieces) == 1 else None  # First: compiling rewrites the tree.
    render = compile_lone(tree) or Template(block).render
    return render, path or render
