"""`lookup(table, code)`: what a code stands for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

from jinja2 import nodes
from msgspec import UNSET

from metroline.core.suggestions import suggest
from metroline.flow.templates.fields import TemplateFailed, defined, kind_of, quoting, text_of
from metroline.formats.documents import write_json

_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])")
_NUMBER = re.compile(r"(-?)0*([1-9][0-9]*|0)(?:\.0+|(\.[0-9]*[1-9])0*)?")


class Entry(NamedTuple):
    code: str
    value: Any
    #: In a CSV file.
    line: int | None = None

    def __str__(self) -> str:
        return f'"{self.code}" on line {self.line}' if self.line else f'"{self.code}"'


def _loosely(code: str) -> str:
    return _LEADING_ZEROS.sub("", code.strip()).casefold()


def _as_number(code: str) -> str | None:
    """Without the zeros that say nothing."""
    return "".join(parts.groups("")) if (parts := _NUMBER.fullmatch(code)) else None


class LookupTable:
    """Raises a ValueError if two entries have one code.

    `codes` is the setting of that name, and `written` the content with no variable filled in.
    """

    def __init__(
        self,
        name: str,
        entries: Iterable[Entry],
        codes: str | None = None,
        columns: Sequence[str] = (),
        written: Any = None,
    ) -> None:
        self.name, self.columns, self._codes = name, columns, codes
        self._written = written
        self._values: dict[str, Any] = {}
        self._alike: dict[str, str] = {}
        #: None where several codes are one number.
        self._by_number: dict[str, str | None] = {}
        seen: dict[str, Entry] = {}
        for entry in entries:
            code, loose = entry.code, _loosely(entry.code)
            if (first := seen.setdefault(loose if codes == "loose" else code, entry)) is not entry:
                raise ValueError(f"{first} and {entry} are the same code. Keep one of them")
            self._values[code] = entry.value
            self._alike.setdefault(loose, code)
            if number := _as_number(code):
                self._by_number[number] = None if number in self._by_number else code

    @cached_property
    def digest(self) -> str:
        """For the versions of the flows that use it."""
        content = self._values if self._written is None else self._written
        return blake2b(write_json([self.name, self._codes, content])).hexdigest()

    def find(self, code: Any, default: Any = UNSET) -> Any:
        if type(code) is str and code in self._values:
            return self._values[code]
        if isinstance(defined(code), dict | list | tuple):
            raise TemplateFailed(f"the code for the table {self.name} is {kind_of(code)}")
        text = "null" if code is None else text_of(code, f"the code for the table {self.name}")
        if code is not None and (known := self._code_for(code, text)) is not None:
            return self._values[known]
        if default is not UNSET:
            return default
        fix = "Add it to the table, or give lookup a `default`"
        raise quoting(f"the table {self.name} has no code {{}}. {fix}", text)

    def _code_for(self, code: Any, text: str) -> str | None:
        if text in self._values:
            return text
        # A number cannot have leading zeros, so 7 is the table's 007.
        if not isinstance(code, str) and (number := _as_number(text) or "") in self._by_number:
            if (same := self._by_number[number]) is None:
                cause = "fits several codes that differ only in their zeros. Give lookup the text"
                raise quoting(f"in the table {self.name}, the number {{}} {cause}", text)
            return same
        if self._codes == "exact" or (alike := self._alike.get(_loosely(text))) is None:
            return None
        if self._codes == "loose":
            return alike
        # A default must not hide that a spreadsheet has dropped the zeros of all the codes.
        raise quoting(
            f"the table {self.name} has no code {{}}, but one that differs in letter case, spaces "
            "or leading zeros. Give the table `codes: loose` if they are the same, or else "
            "`codes: exact`",
            text,
        )


class Lookups:
    """The tables, as the templates of one flow see them."""

    def __init__(self, tables: Mapping[str, LookupTable]) -> None:
        self._tables = tables
        #: Those that its templates name.
        self.used: dict[str, LookupTable] = {}

    def find(self, table: str, code: Any, default: Any = UNSET) -> Any:
        if table not in self.used:
            raise TemplateFailed("lookup must be called by its own name, with a table in quotes")
        return self.used[table].find(code, default)

    def check(self, node: nodes.Node) -> None:
        """Raises a ValueError if it is a wrong call of `lookup`, or reads a column not there."""
        match node:
            case nodes.Call(node=nodes.Name(name="lookup")):
                self._table_of(node)
            case (
                nodes.Getattr(node=nodes.Call(node=nodes.Name(name="lookup")) as call, attr=name)
                | nodes.Getitem(
                    node=nodes.Call(node=nodes.Name(name="lookup")) as call,
                    arg=nodes.Const(value=str(name)),
                )
            ):
                table = self._table_of(call)
                if table.columns and name not in table.columns:
                    hint = suggest(name, table.columns)
                    raise ValueError(f'the table {table.name} has no column "{name}". {hint}')

    def _table_of(self, call: nodes.Call) -> LookupTable:
        match call.args, [pair.key for pair in call.kwargs]:
            case ([nodes.Const(value=str(name)), _], [] | ["default"]) | (
                [nodes.Const(value=str(name)), _, _],
                [],
            ):
                if name not in self._tables:
                    hint = suggest(name, self._tables)
                    raise ValueError(f'there is no table "{name}" under lookups. {hint}')
                return self.used.setdefault(name, self._tables[name])
        raise ValueError(
            "lookup takes the name of a table in quotes, a code, and perhaps a default, as in "
            "lookup('units', json.unit, default=null)."
        )
