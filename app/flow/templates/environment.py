"""Jinja, set up so that a template sees only data and keeps to the flow's limits."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, pass_eval_context
from jinja2.nodes import EvalContext
from markupsafe import Markup

from metroline.core.limits import check_time, count_output, track
from metroline.flow.templates.comparisons import TESTS, compare
from metroline.flow.templates.fields import (
    READERS,
    Missing,
    look_up,
    look_up_computed,
    quoting,
    text_of,
)
from metroline.flow.templates.filters import careful_filters, escape_xml, join_texts
from metroline.flow.templates.methods import call_method
from metroline.flow.templates.numbers import calculate
from metroline.flow.templates.sizes import bounded_lipsum, bounded_range, own
from metroline.formats.exact_float import ExactFloat
from metroline.message import Message


class _DataEnvironment(Environment):
    """Filters such as `selectattr` and `map` call these for each item."""

    def getitem(self, obj: Any, argument: Any) -> Any:
        check_time()
        return look_up(obj, argument, f"an item's {argument}")

    def call_test(self, name: str, *arguments: Any, **options: Any) -> Any:
        check_time()
        return super().call_test(name, *arguments, **options)

    def call_filter(self, name: str, *arguments: Any, **options: Any) -> Any:
        if str(name).startswith("_"):
            raise quoting("there is no filter {}", name)
        return super().call_filter(name, *arguments, **options)


class Field:
    """Stands for a field until it is used, unless the template has its own use for the name."""

    def __init__(self, of: Callable[[Message], Any]) -> None:
        self.of = of


def _read(name: Any, message: Message) -> Any:
    return name.of(message) if isinstance(name, Field) else name


@pass_eval_context
def _insert(context: EvalContext, text: str, escape: Callable[[str], str]) -> str:
    text = Markup(escape(escape_xml(text))) if context.autoescape else escape(text)
    count_output(len(text))
    return text


JINJA = _DataEnvironment(undefined=Missing, keep_trailing_newline=True, optimized=False)
JINJA.globals.update({name: Field(read) for name, read in READERS.items()}, null=None)
JINJA.globals.update(range=bounded_range, lipsum=bounded_lipsum)
JINJA.tests.update(TESTS)
JINJA.filters.update(careful_filters())
# The compiler rewrites a template's syntax tree to use these. A template cannot name them.
JINJA.filters.update(
    _apply=lambda value, function: function(value),
    _calculate=calculate,
    _call_method=call_method,
    _compare=compare,
    _concat=lambda *texts: track(join_texts(texts)),
    _count_output=count_output,
    _exact=ExactFloat,
    _insert=_insert,
    _look_up=look_up,
    _look_up_computed=look_up_computed,
    _own=own,
    _read=_read,
    _text=text_of,
    _track=track,
)
