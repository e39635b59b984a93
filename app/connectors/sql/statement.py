"""What can be told from a statement's text."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

from metroline.core.suggestions import nearest

#: As SQLAlchemy finds them, which is also inside quotes and comments.
_PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)(?![:\w])")
_NO_CODE = re.compile(
    r"""\b[eE]'(\\.|[^'\\])*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(?P<tag>\$\w*\$).*?(?P=tag)""",
    re.DOTALL,
)
_WRITES = ("insert", "update", "delete", "merge", "replace")
_READS = ("select", "values", "table", "with")


class Result(TypedDict):
    rows: list[dict[str, Any]]
    #: Of the rows that came back or, if none can, of those that were changed. None if not told.
    count: int | None


@dataclass(frozen=True, eq=False)
class Statement:
    text: str
    #: Of its result. With 0, nobody looks at that.
    most_rows: int = 0
    most_bytes: int = 0

    @cached_property
    def _code(self) -> str:
        """With blanks for quotes and comments."""
        return _NO_CODE.sub(lambda match: " " * len(match[0]), self.text)

    @cached_property
    def _words(self) -> list[str]:
        return re.findall(r"\w+", self._code.lower()) or [""]

    @cached_property
    def may_share(self) -> bool:
        """Whether it can be rolled back and run again alone, if its database `rolls_back`."""
        return self._words[0] in _WRITES or self.is_query

    @cached_property
    def is_query(self) -> bool:
        changes = {"insert", "update", "delete", "merge", "into"}
        is_select = self._words[0] == "select" and "into" not in self._words
        return is_select or (self._words[0] in _READS and changes.isdisjoint(self._words))

    def with_parameters(self, replace: Callable[[str, str, str], str]) -> str:
        """`replace` is given each parameter's name, and the code before and after it."""
        code = self._code
        return _PARAMETER.sub(
            lambda found: replace(found[1], code[: found.start()], code[found.end() :]), self.text
        )

    def numbered(self, names: Sequence[str]) -> str:
        """As PostgreSQL itself takes it, with $1 for the first of the names."""
        text = self.with_parameters(lambda name, *_: f"${names.index(name) + 1}")
        return text.replace("\\:", ":")

    def check(self, given: Collection[str]) -> None:
        """Raises a ValueError unless it is one statement with just these parameters."""
        if self._words[0] in _WRITES + _READS and re.search(r";\s*[^\s;]", self._code):
            raise ValueError("has more than one statement. Give each a step of its own.")
        if cast := re.search(r"(?<![:\w\\]):(\w+)::", self._code):
            raise ValueError(f"a cast cannot follow a parameter. Write CAST(:{cast[1]} AS ...).")
        names = set()
        for match in _PARAMETER.finditer(self.text):
            names.add(name := match[1])
            if self._code[match.start()] != ":":
                raise ValueError(
                    f":{name} stands in quotes or in a comment. Remove the quotes, or write "
                    f"\\:{name} if it is no parameter."
                )
            if name not in given:
                hint = f' Did you mean "{near}"?' if (near := nearest(name, given)) else ""
                raise ValueError(f"the statement has :{name}, but params does not.{hint}")
        if unused := [name for name in given if name not in names]:
            raise ValueError(f"params has {unused[0]}, but the statement has no :{unused[0]}.")
