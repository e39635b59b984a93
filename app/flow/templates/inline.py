"""One function for a whole JSON block, in which `json.customer.id` is only two subscripts."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jinja2 import nodes

from metroline.flow.templates.scope import Item, current_scope
from metroline.formats.json_outline import Fields, add_path
from metroline.formats.parse_cache import LARGE
from metroline.message import Message, json_with

Evaluate = Callable[[Message], Any]
Loop = Callable[[Message, Sequence[Any]], list[Any]]
#: What a `$when` that does not hold gives, if it has no `$else`.
LEFT_OUT: Any = object()
#: Of a large value, only the fields that the code names are built.
_DOCUMENT = (
    f"(message.json if len(message.raw_value or '') < {LARGE} else json_with(message, fields))"
)


class JsonPath(NamedTuple):
    names: tuple[str, ...]
    #: Where it starts, if not at `json`.
    item: Item | None = None

    @property
    def is_json(self) -> bool:
        return self.item is None or self.item.is_json


class Choice(NamedTuple):
    """A `$when` between two shapes, either of which may be LEFT_OUT."""

    holds: Evaluate
    then: Any
    otherwise: Any


def json_path(node: nodes.Node) -> JsonPath | None:
    match node:
        case nodes.Name(name="json"):
            return JsonPath(())
        case nodes.Name(name=name) if item := current_scope().items.get(name):
            return JsonPath((), item)
        case nodes.Getattr(attr=name) | nodes.Getitem(arg=nodes.Const(value=str(name))):
            owner = json_path(node.node)
            return JsonPath((*owner.names, name), owner.item) if owner else None
    return None


def document_for(names: tuple[str, ...]) -> Evaluate:
    """Gives as much of a message's `json` as that path needs."""
    add_path(fields := Fields(), names)
    return lambda m: m.json if len(m.raw_value or b"") < LARGE else json_with(m, fields)


def inlined(shape: Any, careful: Evaluate) -> Evaluate:
    """`shape` is dicts, lists and choices of paths and functions.

    `careful` gives the same result slowly, and says what is missing.
    """
    code = _Code(careful, {None: _DOCUMENT})
    evaluate: Evaluate = code.function(f"""def evaluate(message):
        try:
            return {code.of(shape)}
        except (LookupError, TypeError):
            return careful(message)""")
    return evaluate


def inlined_loop(shape: Any, item: Item, careful: Loop) -> Loop:
    """Makes the shape for each of some items."""
    # A large value is in a cache, which is too slow to ask for each item.
    code = _Code(careful, {None: f"(document := document or {_DOCUMENT})", item: "item"})
    evaluate: Loop = code.function(f"""def evaluate(message, items):
        made, document = [], None
        try:
            for item in items:
                {code.variable(item.current)}.value = item
                {code.entry(shape, "made.append({})", "None")}
        except (LookupError, TypeError):
            return careful(message, items)
        return made""")
    return evaluate


class _Code:
    """Python's text for a shape. No text of the user's is in it: each name is a variable."""

    def __init__(self, careful: Any, starts: dict[Item | None, str]) -> None:
        self._fields: Fields = {}
        self._names = {"careful": careful, "json_with": json_with, "fields": self._fields}
        self._starts = starts
        #: The paths that have surely been looked up at this point of the code.
        self._found: dict[JsonPath, str] = {}

    def function(self, source: str) -> Any:
        try:
            exec(source, self._names)
        except (SyntaxError, RecursionError, MemoryError):  # Python's own limit to nesting.
            return self._names["careful"]
        return self._names["evaluate"]

    def variable(self, value: Any) -> str:
        self._names[name := f"v{len(self._names)}"] = value
        return name

    def of(self, shape: Any) -> str:
        if shape == JsonPath(()):
            return "message.json"
        if isinstance(shape, JsonPath):
            if shape.item is None:
                add_path(self._fields, shape.names)
            return self._path(shape)
        if isinstance(shape, Choice):
            return self.entry(shape, "{}", "None")
        if isinstance(shape, dict):
            return f"{{{', '.join(self._field(*pair) for pair in shape.items())}}}"
        if isinstance(shape, list):
            return f"[{', '.join(map(self._element, shape))}]"
        return f"{self.variable(shape)}(message)"

    def entry(self, shape: Any, present: str, absent: str) -> str:
        """`present`, with the shape in the place of its {}; or `absent` where it is left out."""
        if not isinstance(shape, Choice):
            return absent if shape is LEFT_OUT else present.replace("{}", self.of(shape))
        found, branches = self._found, []
        for branch in (shape.then, shape.otherwise):
            self._found = dict(found)
            branches.append(self.entry(branch, present, absent))
        self._found = found
        return f"({branches[0]} if {self.of(shape.holds)} else {branches[1]})"

    def _field(self, key: str, shape: Any) -> str:
        if isinstance(shape, Choice):
            return "**" + self.entry(shape, "{" + self.variable(key) + ": {}}", "{}")
        return f"{self.variable(key)}: {self.of(shape)}"

    def _element(self, shape: Any) -> str:
        return f"*{self.entry(shape, '[{}]', '()')}" if type(shape) is Choice else self.of(shape)

    def _path(self, path: JsonPath) -> str:
        """What several paths share is looked up once."""
        if path in self._found:
            return self._found[path]
        if path.names:
            owner = self._path(JsonPath(path.names[:-1], path.item))
            way = f"{owner}[{self.variable(path.names[-1])}]"
        elif path.item and path.item not in self._starts:
            way = f"{self.variable(path.item.current)}.value"
        else:
            way = self._starts[path.item]
        self._found[path] = name = f"found{len(self._found)}"
        return f"({name} := {way})"
