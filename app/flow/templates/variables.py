"""Which `vars` a template can read, by its syntax tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jinja2 import nodes

#: The constant names after `vars`, as in ("crm", "headers", "etag"). With none it is all of them.
VarPath = tuple[str, ...]

_noted: ContextVar[set[VarPath] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_reads(reads: set[VarPath]) -> Iterator[None]:
    """Adds those of each template that is parsed meanwhile, whatever option it belongs to."""
    token = _noted.set(reads)
    try:
        yield
    finally:
        _noted.reset(token)


def note_reads(tree: nodes.Template) -> None:
    if (reads := _noted.get()) is not None:
        reads.update(_reads_in(tree))


def _reads_in(node: nodes.Node, after: VarPath = ()) -> Iterator[VarPath]:
    """`after` are the names that are looked up in what the node gives."""
    match node:
        case nodes.Name(name="vars"):
            yield after
        case (
            nodes.Getattr(node=owner, attr=name)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=str(name)))
        ):
            yield from _reads_in(owner, (name, *after))
        case nodes.Call(node=nodes.Getattr(node=owner, attr=method)):
            match method, node.args:
                case "get", [nodes.Const(value=str(name)), *_]:
                    yield from _reads_in(owner, (name,))
                case "xml", _:
                    yield from _reads_in(owner, (method,))
                case _:
                    yield from _reads_in(owner)
            for argument in node.iter_child_nodes(exclude=("node",)):
                yield from _reads_in(argument)
        case _:
            for inner in node.iter_child_nodes():
                yield from _reads_in(inner)
