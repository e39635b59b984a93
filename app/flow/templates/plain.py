"""An expression as plain Python functions, which cost a tenth of what Jinja's render does.

It is given the syntax tree as the compiler has rewritten it, and so calls the very filters that
Jinja would. What it does not know is left to Jinja.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import Environment, Undefined, nodes

from metroline.flow.templates.comparisons import COMPARISONS, compare
from metroline.flow.templates.fields import READERS, look_up
from metroline.flow.templates.inline import Evaluate, document_for, inlined, json_path
from metroline.flow.templates.scope import current_scope
from metroline.formats.exact_float import ExactFloat
from metroline.message import Message

#: What `look_up` gives as it finds it.
_AS_FOUND = frozenset({ExactFloat, str, int, bool, dict, list, type(None)})


class NotPlain(Exception):
    pass


def compile_plain(node: nodes.Node, jinja: Environment) -> Evaluate:
    """Raises NotPlain."""

    def of(node: nodes.Node) -> Evaluate:
        return compile_plain(node, jinja)

    match node:
        case nodes.Const(value=value):
            return lambda _: value
        case nodes.Name(name="null"):
            return lambda _: None
        case nodes.Filter(name="_read", node=nodes.Name(name=name)):
            return (READERS | current_scope().readers)[name]
        case nodes.Filter(name="_look_up", args=[nodes.Const(), nodes.Const()]):
            return _path(node, jinja)
        case nodes.Filter(
            name="_compare",
            node=nodes.Node() as first,
            args=[nodes.Const(value=sign), nodes.Const(value=value), nodes.Const(value=source)],
        ):
            return _compare_with_constant(of(first), sign, value, source)
        case nodes.Filter(
            name="_compare",
            node=nodes.Node() as first,
            args=[nodes.Const(value=sign), nodes.List(items=items), nodes.Const(value=source)],
        ) if all(isinstance(item, nodes.Const) for item in items):
            values = [item.as_const() for item in items]
            return _compare_with_constant(of(first), sign, values, source)
        case nodes.Filter(node=nodes.Node() as first) | nodes.Test(node=first):
            known: Any = jinja.filters if isinstance(node, nodes.Filter) else jinja.tests
            if (function := known.get(node.name)) and not hasattr(function, "jinja_pass_arg"):
                return _call(lambda _: function, [first, *node.args], node, of)
        case nodes.Call(node=nodes.Filter(name="_read", node=nodes.Name(name="xml" | "lookup"))):
            return _call(of(node.node), node.args, node, of)
        case nodes.And():
            left, right = of(node.left), of(node.right)
            return lambda message: left(message) and right(message)
        case nodes.Or():
            left, right = of(node.left), of(node.right)
            return lambda message: left(message) or right(message)
        case nodes.Not() | nodes.Neg():
            inner = of(node.node)
            return (lambda m: -inner(m)) if node.operator == "-" else (lambda m: not inner(m))
        case nodes.CondExpr(expr2=nodes.Node() as otherwise):
            test, left, right = of(node.test), of(node.expr1), of(otherwise)
            return lambda message: left(message) if test(message) else right(message)
        case nodes.Concat():
            parts = list(map(of, node.nodes))
            return lambda message: "".join([str(part(message)) for part in parts])
        case nodes.List() | nodes.Tuple():
            parts, kind = list(map(of, node.items)), list if type(node) is nodes.List else tuple
            return lambda message: kind([part(message) for part in parts])
    raise NotPlain


def _compare_with_constant(left: Evaluate, sign: str, value: Any, source: str) -> Evaluate:
    """Most conditions are like `json.amount > 100`, and find the type that they expect."""
    holds, expected = COMPARISONS[sign], set[type]()
    if type(value) is int and sign not in ("in", "notin"):
        expected = {int, ExactFloat}
    elif type(value) is str and sign in ("eq", "ne"):
        expected = {str}
    elif type(value) is list and sign in ("in", "notin"):
        expected = set(map(type, value))

    def evaluate(message: Message) -> Any:
        if type(found := left(message)) in expected:
            return holds(found, value)
        return compare(found, sign, value, source)

    return evaluate


def _call(
    function: Evaluate,
    arguments: Sequence[nodes.Node],
    node: nodes.Filter | nodes.Test | nodes.Call,
    of: Callable[[nodes.Node], Evaluate],
) -> Evaluate:
    if node.dyn_args or node.dyn_kwargs:
        raise NotPlain
    given = list(map(of, arguments))
    if named := [(str(pair.key), of(pair.value)) for pair in node.kwargs]:
        return lambda m: function(m)(*[one(m) for one in given], **{n: v(m) for n, v in named})
    return lambda message: function(message)(*[one(message) for one in given])


def _path(node: Any, jinja: Environment) -> Evaluate:
    """Most expressions are like `json.customer.id`, and nearly always all of it is there."""
    steps: list[tuple[Any, str]] = []
    while getattr(node, "name", "") == "_look_up" and isinstance(node.args[0], nodes.Const):
        steps.insert(0, (node.args[0].value, node.args[1].value))
        node = node.node
    start = compile_plain(node, jinja)

    def find(message: Message) -> Any:
        found = start(message)
        for name, source in steps:
            if type(found) is dict and name in found and type(found[name]) in _AS_FOUND:
                found = found[name]
            elif isinstance(found := look_up(found, name, source), Undefined):
                break
        return found

    names = tuple(name for name, _ in steps)
    root = json_path(node.node) if getattr(node, "name", "") == "_read" else None
    if root and root.is_json and all(type(name) is str for name in names):
        if root.item is None:
            start = document_for(names)
        return inlined(root._replace(names=names), find)
    return find
