"""From Jinja's syntax to a function of a message.

Jinja alone would parse the value even for a branch that is not taken, write None for a null, take
`json.items` for a method, and not say which name was undefined. So its syntax tree is rewritten.
"""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.compiler import operators
from jinja2.visitor import NodeTransformer

from metroline.core.limits import run_within
from metroline.core.suggestions import nearest
from metroline.flow.templates import syntax
from metroline.flow.templates.arguments import CHECKED_FILTERS, check_arguments
from metroline.flow.templates.environment import JINJA as _jinja
from metroline.flow.templates.environment import Field
from metroline.flow.templates.fields import FIELDS, TemplateFailed, defined, text_of
from metroline.flow.templates.filters import FREE_FILTERS, TEXT_FILTERS
from metroline.flow.templates.inline import Evaluate
from metroline.flow.templates.plain import NotPlain, compile_plain
from metroline.flow.templates.scope import current_scope
from metroline.flow.templates.variables import note_reads
from metroline.formats.documents import check_path
from metroline.formats.exact_float import ExactFloat
from metroline.message import Message

Escape = Callable[[str], str]
#: What other tools call our filters.
_KNOWN_ELSEWHERE = {
    **dict.fromkeys(("date", "strftime"), "format_time"),
    **dict.fromkeys(("to_datetime", "strptime"), "parse_time"),
    "base64": "b64encode",
    "hash": "sha256",
}
#: An expression with no other filters makes nothing large and has no loop, so it needs no limits.
_FREE = {*FREE_FILTERS, "_read", "_look_up", "_look_up_computed", "_compare", "_exact", "_text"}
_FREE |= {"abs", "first", "float", "int", "last", "lower", "string", "upper"}


def parse(source: str, *, trim: bool = False, is_expression: bool = False) -> nodes.Template:
    """Like all that compiles, this raises a ValueError."""
    try:
        tree = syntax.read(_jinja, source, trim or is_expression, is_expression)
    except TemplateSyntaxError as error:
        raise _refusal(error) from None
    for node in tree.find_all((nodes.Filter, nodes.Call)):
        match node:
            case nodes.Filter(name=name) if name not in _jinja.filters or name[0] == "_":
                text = f"the template does not compile: there is no filter {name}.{_hint(name)}"
                raise ValueError(text)
            case nodes.Call(node=nodes.Name(name="xml"), args=[nodes.Const(value=str(path)), *_]):
                check_path(path)
            case nodes.Call(node=nodes.Name(name="now")) if not tree.find(nodes.Macro):
                raise ValueError("now is a value, and not a function. Remove the ().")
            case nodes.Filter(name=name) if name in CHECKED_FILTERS:
                check_arguments(node)
    note_reads(tree)
    return tree


def _hint(filter: str) -> str:
    if re.fullmatch("(from|parse|load)_?json", filter, re.IGNORECASE):
        return " `json` is the value, parsed already. To parse a field, use `fromjson`."
    known = [name for name in _jinja.filters if name[0] != "_"]
    near = _KNOWN_ELSEWHERE.get(filter) or nearest(filter, known)
    return f' Did you mean "{near}"?' if near else ""


def unknown_names(source: str, is_expression: bool = False) -> set[str]:
    """Those that will be undefined whenever they are reached."""
    return meta.find_undeclared_variables(parse(source, is_expression=is_expression)) - {"lookup"}


def reads_field(name: str, source: str, is_expression: bool = False) -> bool:
    """False if the template has its own use for the name."""
    names = parse(source, is_expression=is_expression).find_all(nodes.Name)
    return {node.ctx for node in names if node.name == name} == {"load"}


def pieces_of(tree: nodes.Template) -> list[nodes.Expr] | None:
    """The literal texts and the expressions of a template that has no statements."""
    outputs = [node for node in tree.body if isinstance(node, nodes.Output)]
    return [n for out in outputs for n in out.nodes] if len(outputs) == len(tree.body) else None


def compile_expression(node: nodes.Expr) -> Evaluate:
    """Its result can be undefined."""
    is_path = isinstance(node, nodes.Name | nodes.Getattr) and all(
        isinstance(inner, nodes.Name | nodes.Getattr) for inner in node.find_all(nodes.Node)
    )
    _check_lookups(node)
    rewritten = _Rewriter().visit(node)
    try:
        plain = compile_plain(rewritten, _jinja)
    except NotPlain:
        return by_jinja(rewritten)
    if is_path:
        return plain
    filters = nodes.Template([rewritten]).find_all(nodes.Filter)
    is_free = _FREE.issuperset(one.name for one in filters)

    def evaluate(message: Message) -> Any:
        try:
            return plain(message) if is_free else run_within(message.limits, plain, message)
        except TemplateError as error:
            raise TemplateFailed(str(error.message)) from None

    return evaluate


def _check_lookups(tree: nodes.Node) -> None:
    """Unless the template has its own use for the name."""
    every = list(nodes.Template([tree]).find_all(nodes.Node))
    named = (node for node in every if getattr(node, "name", "") == "lookup")
    if all(getattr(node, "ctx", "") == "load" for node in named):
        for node in every:
            current_scope().lookups.check(node)


def by_jinja(rewritten: nodes.Expr) -> Evaluate:
    keep = _filter("_apply", rewritten, nodes.Name("_keep", "load"))
    render = _compile(nodes.Template([nodes.ExprStmt(keep)]))

    def evaluate(message: Message) -> Any:
        kept: list[Any] = []
        render(_message=message, _keep=kept.append)
        return kept[0]

    return evaluate


def compile_text(
    tree: nodes.Template,
    escape: Escape,
    literal: Escape,
    write: Callable[[Any, str], str] = text_of,
) -> Callable[[Message], str]:
    """`escape` is for what is inserted, and `literal` for the template's own text.

    `write` makes text of a value, in a template that has no statements.
    """
    for data in tree.find_all(nodes.TemplateData):
        data.data = literal(data.data)
    pieces = pieces_of(tree)
    if pieces is None:
        _check_lookups(tree)
        render = _compile(_Rewriter(has_statements=True).visit(tree))
        return lambda message: render(_message=message, _escape=escape, _as_it_is=str)
    parts = [_compile_piece(piece, escape, write) for piece in pieces]
    return parts[0] if len(parts) == 1 else lambda message: "".join([p(message) for p in parts])


def _compile_piece(
    node: nodes.Expr, escape: Escape, write: Callable[[Any, str], str]
) -> Callable[[Message], str]:
    if isinstance(node, nodes.TemplateData):
        return lambda _: node.data
    source, evaluate = _source_of(node), compile_expression(node)

    def render(message: Message) -> str:
        found = evaluate(message)
        return escape(found if type(found) is str else write(found, source))

    return render


def _compile(tree: nodes.Template) -> Callable[..., str]:
    fields = {name: Field(read) for name, read in current_scope().readers.items()}
    try:
        template = _jinja.from_string(tree.set_lineno(1).set_environment(_jinja), fields)  # type: ignore[arg-type]
    except TemplateSyntaxError as error:
        raise _refusal(error) from None

    def render(**names: Any) -> str:
        try:
            return run_within(names["_message"].limits, template.render, names)
        except TemplateError as error:
            raise TemplateFailed(str(error.message)) from None

    return render


def _refusal(error: TemplateSyntaxError) -> ValueError:
    return ValueError(f"the template does not compile: {str(error.message).rstrip('.')}.")


def _source_of(node: nodes.Node) -> str:
    match node:
        case nodes.Name():
            return node.name
        case nodes.Const():
            return repr(node.value)
        case nodes.Getattr():
            return f"{_source_of(node.node)}.{node.attr}"
        case nodes.Getitem():
            return f"{_source_of(node.node)}[{_source_of(node.arg)}]"
        case nodes.Call():
            return f"{_source_of(node.node)}({', '.join(map(_source_of, node.args))})"
        case nodes.Filter() if node.node:
            return f"{_source_of(node.node)} | {node.name}"
        case nodes.BinExpr():
            sides = ((side, _source_of(side)) for side in (node.left, node.right))
            texts = (f"({t})" if isinstance(side, nodes.BinExpr) else t for side, t in sides)
            return f" {node.operator} ".join(texts)
        case nodes.Compare():
            others = (f"{operators[one.op]} {_source_of(one.expr)}" for one in node.ops)
            return " ".join([_source_of(node.expr), *others])
        case nodes.List() | nodes.Tuple():
            return f"[{', '.join(map(_source_of, node.items))}]"
    return "an expression"


def _filter(name: str, node: nodes.Node, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None)


def _counting(size: int) -> nodes.ExprStmt:
    """A statement that counts so many bytes of output, and checks the time."""
    return nodes.ExprStmt(_filter("_count_output", nodes.Const(size)))


class _Rewriter(NodeTransformer):
    _escape = "_escape"
    _is_in_a_loop = False

    def __init__(self, has_statements: bool = False) -> None:
        self._has_statements = has_statements
        self._fields = {*FIELDS, *current_scope().readers}

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        if node.ctx == "load" and node.name in self._fields:
            return _filter("_read", node, nodes.Name("_message", "load"))
        return node

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        source = nodes.Const(_source_of(node))
        return _filter("_look_up", self.visit(node.node), nodes.Const(node.attr), source)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if isinstance(node.arg, nodes.Slice):
            return _filter("_track", self.generic_visit(node))
        source = nodes.Const(_source_of(node))
        if isinstance(node.arg, nodes.Const):
            return _filter("_look_up", self.visit(node.node), self.visit(node.arg), source)
        turn = [nodes.Getattr(nodes.Name("loop", "load"), "index", "load")] * self._is_in_a_loop
        return _filter(
            "_look_up_computed", self.visit(node.node), self.visit(node.arg), source, *turn
        )

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        """Only what is called can be a method, as in `key.split('-')`."""
        callee = node.node
        if not isinstance(callee, nodes.Getattr):
            is_dict = isinstance(callee, nodes.Name) and callee.name == "dict"
            return self._own(node) if is_dict else self.generic_visit(node)
        named = [nodes.Const(callee.attr), nodes.Const(_source_of(callee))]
        node.node = callee.node
        self.generic_visit(node)
        rest = (node.kwargs, node.dyn_args, node.dyn_kwargs)
        call = nodes.Filter(node.node, "_call_method", [*named, *node.args], *rest)
        is_new = callee.attr in ("copy", "split", "rsplit", "splitlines")
        return _filter("_own", call) if is_new and self._has_statements else call

    def _own(self, node: nodes.Node) -> nodes.Node:
        """Only statements can change a list, or nest it in itself again and again."""
        self.generic_visit(node)
        is_made = self._has_statements and getattr(node, "ctx", "load") == "load"
        return _filter("_own", node) if is_made else node

    visit_List = visit_Dict = visit_Tuple = _own

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        texts = list(map(self._as_text, node.nodes))
        return _filter("_concat", *texts) if self._has_statements else nodes.Concat(texts)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        source = nodes.Const(_source_of(node))
        left, pairs = self.visit(node.expr), list[nodes.Expr]()
        for operand in node.ops:
            right = self.visit(operand.expr)
            pairs.append(_filter("_compare", left, nodes.Const(operand.op), right, source))
            left = right
        return reduce(nodes.And, pairs)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        body, node.body = nodes.Template(node.body), []
        self.generic_visit(node)
        outer, self._is_in_a_loop = self._is_in_a_loop, True
        writes = any(isinstance(one, nodes.Output) for one in body.body)  # That checks the time.
        node.body = [_counting(0)] * (not writes) + self.visit(body).body
        self._is_in_a_loop = outer
        node.test = node.test and _filter("_track", node.test)
        return node

    def _callable(self, node: nodes.Macro | nodes.CallBlock) -> nodes.Node:
        outer, self._is_in_a_loop = self._is_in_a_loop, False
        self.generic_visit(node)
        self._is_in_a_loop = outer
        node.body.insert(0, _counting(0))
        return node

    visit_Macro = visit_CallBlock = visit_Block = _callable

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        is_exact = isinstance(node.value, ExactFloat)
        return _filter("_exact", nodes.Const(repr(node.value))) if is_exact else node

    def _arithmetic(self, node: nodes.BinExpr) -> nodes.Node:
        sign, source = nodes.Const(node.operator), nodes.Const(_source_of(node))
        return _filter("_calculate", self.visit(node.left), sign, self.visit(node.right), source)

    visit_Add = visit_Sub = visit_Mul = visit_Div = _arithmetic
    visit_FloorDiv = visit_Mod = visit_Pow = _arithmetic

    def visit_AssignBlock(self, node: nodes.AssignBlock) -> nodes.Node:
        """Its text is escaped where it is inserted."""
        escape, self._escape = self._escape, "_as_it_is"
        self.generic_visit(node)
        self._escape = escape
        return node

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        source = nodes.Const(_source_of(node.node or node))
        self.generic_visit(node)
        if node.node and node.name in TEXT_FILTERS:
            node.node = _filter("_text", node.node, source)
        return _filter("_own", node) if self._has_statements and node.name == "list" else node

    def visit_Output(self, node: nodes.Output) -> list[nodes.Node]:
        escape = nodes.Name(self._escape, "load")
        parts = [
            part
            if isinstance(part, nodes.TemplateData)
            else _filter("_insert", self._as_text(part), escape)
            for part in node.nodes
        ]
        own_text = sum(len(part.data) for part in parts if isinstance(part, nodes.TemplateData))
        return [_counting(own_text + 8 * len(parts)), nodes.Output(parts)]

    def _as_text(self, node: nodes.Expr) -> nodes.Filter:
        source = nodes.Const(_source_of(node))
        return _filter("_text", self.visit(node), source)


def compile_lone(tree: nodes.Template) -> Callable[[Message], Any] | None:
    """For a template that is one `{{ expression }}` and nothing else: its value, not its text."""
    pieces = pieces_of(tree) or []
    if len(pieces) != 1 or isinstance(pieces[0], nodes.TemplateData):
        return None
    is_truth = isinstance(pieces[0], nodes.Compare | nodes.Not)
    evaluate = compile_expression(pieces[0])
    if is_truth:
        return evaluate
    return lambda message: defined(it) if isinstance(it := evaluate(message), Undefined) else it
