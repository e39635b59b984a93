"""`sql`: run one statement."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from metroline.config.document import Unquoted
from metroline.config.values import Section, Text
from metroline.connectors.sql.statement import Result, Statement
from metroline.core.errors import Failure
from metroline.core.run_context import Exchange, RunContext
from metroline.core.suggestions import suggest
from metroline.flow.step import StepContext
from metroline.flow.templates import JsonTemplate, Template
from metroline.flow.templates.compiler import compile_lone, parse
from metroline.flow.templates.fields import NotText
from metroline.formats.documents import read_json
from metroline.message import Message


def _no_template(text: str) -> str:
    if "{{" in text or "{%" in text:
        raise ValueError(
            "cannot be a template, or a message could change what it does. Write :name in it, "
            "and put the template under params."
        )
    return text


def _parameter(block: Any) -> Callable[[Message], Any]:
    """As in a `json` block, a lone expression keeps its type."""
    if isinstance(block, dict | list):
        render = JsonTemplate(block).render
        return lambda message: read_json(render(message).decode())
    constant = block.typed() if isinstance(block, Unquoted) else block
    if isinstance(constant, str):
        fill = compile_lone(parse(block)) or Template(block).render
        return lambda message: it.refuse() if isinstance(it := fill(message), NotText) else it
    return lambda _: constant


class SqlOptions(Section):
    database: Text
    """One of `databases`."""
    statement: Annotated[Text, AfterValidator(_no_template)]
    """One statement, with `:name` where a value goes."""
    params: dict[str, Annotated[Any, AfterValidator(_parameter)]] = Field(default_factory=dict)
    """The values, by name. A template that is one expression keeps its type."""
    save_as: Text | None = None
    """The result becomes vars.NAME, with `rows` and `count`."""
    max_rows: Annotated[int, Field(ge=1, le=100_000)] = 1000
    """With `save-as`, a statement that gives more fails."""


class RunSql:
    """Runs one statement in a database."""

    acts_on = ("database", "statement")

    def __init__(self, options: SqlOptions, context: StepContext) -> None:
        name, known = options.database, context.resources.databases
        if name not in known:
            hint = suggest(name, known)
            raise ValueError(f'there is no database "{name}" under databases. {hint}')
        most_rows = options.max_rows if options.save_as else 0
        self._statement = Statement(options.statement, most_rows, context.settings.limits.record)
        self._statement.check(options.params)
        self._options = options
        self.has_effect = not self._statement.is_query
        self._database = known[name]
        self._database.prepare(context.project.folder_of(("databases", name)))
        context.services.add(self._database)

    async def run(self, message: Message, context: RunContext) -> Message:
        options = self._options
        parameters = {name: fill(message) for name, fill in options.params.items()}
        result = await self._database.run(self._statement, parameters, context)
        if context.exchanges is not None:
            sent, got = (json.dumps(one, default=str) for one in (parameters, result))
            context.exchanges.append(Exchange(options.statement, sent, None, got))
        return message.replace(vars={options.save_as: result}) if options.save_as else message

    def with_result(self, message: Message, result: bytes) -> Message:
        name = self._options.save_as
        return message.replace(vars={name: _result_in(result)}) if name else message


def _result_in(text: bytes) -> Result:
    match read_json(text.decode(errors="replace"), "the result"):
        case {"count": int(count), **rest} if not rest:
            return Result(rows=[], count=count)
        case {"rows": list(rows)} | list(rows) if all(isinstance(row, dict) for row in rows):
            return Result(rows=rows, count=len(rows))
    raise Failure('the result of an sql step must be a list of rows, or such as {"count": 1}')
