"""The ways in which a script can fail."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from metroline.core.errors import Failure

# QuickJS calls the script "<input>"; frames of the bootstrap and the prelude have another name.
_POSITION = r"<input>:(?P<line>\d+):(?P<column>\d+)"
_CALL_FRAME = re.compile(rf"^    at (?P<function>.*) \({_POSITION}\)$", re.MULTILINE)
# A parser reports a position with no function. Only eval's is in the script: JSON.parse also
# says "<input>", but means the JSON text.
_SYNTAX_FRAME = re.compile(rf"    at {_POSITION}\n    at eval \(native\)")
_LINE_END = re.compile("[\n\u2028\u2029]")


@dataclass(frozen=True)
class ScriptSource:
    """A script's text and the name under which errors report it."""

    filename: str
    text: str
    #: Evaluated before it, in this order.
    libraries: tuple["ScriptSource", ...] = ()

    def excerpt(self, line: int) -> str:
        lines = self.text.split("\n")
        return lines[line - 1].strip()[:200] if 0 < line <= len(lines) else ""

    def lines_before(self, library: int) -> int:
        """All files have one name in QuickJS, so each is given line numbers of its own."""
        return sum(one._span for one in (self, *self.libraries[:library]))

    def locate(self, line: int) -> tuple["ScriptSource", int] | None:
        for one in (self, *self.libraries):
            if line <= one._span:
                # An unclosed brace is noticed only in the line that loading appends.
                return one, min(line, one.text.rstrip().count("\n") + 1)
            line -= one._span
        return None

    @property
    def _span(self) -> int:
        return len(_LINE_END.findall(self.text)) + 2


@dataclass(frozen=True)
class Frame:
    """A position in the script, or in a library."""

    function: str
    line: int
    column: int
    source: ScriptSource


class SandboxError(Failure):
    """Base class of every failure of a script."""


class WithProperties(Failure):
    """From the host, if the error that the script catches is to have more than a name."""

    properties: Mapping[str, Any]


class ScriptError(SandboxError):
    """The script did not compile, or threw something that it did not catch.

    If what it threw came from a host call, `__cause__` is the host's exception.

    `line` can be too low. QuickJS records no position for a plain read in a declaration, a
    condition or a `return` (`let id = a.b.c`), and reports the last position before it instead.
    """

    def __init__(self, name: str, message: str, source: ScriptSource, stack: str = "") -> None:
        self.name = name
        self.text = message
        #: Innermost first. Empty if the thrown value has no stack, as in `throw "text"`.
        self.frames = _script_frames(stack, source)
        self.line = self.frames[0].line if self.frames else None
        self.place = source.filename
        if self.frames:
            self.place = f"{self.frames[0].source.filename}:{self.line}"
        trace = "\n".join(
            f"    at {frame.function} ({frame.source.filename}:{frame.line}:{frame.column})"
            f"  {frame.source.excerpt(frame.line)}"
            for frame in self.frames
        )
        super().__init__(
            ": ".join(filter(None, (self.place, name, message))), type=name, trace=trace
        )


class SandboxLimitExceeded(SandboxError):
    """The script was stopped from outside, so there is no position to report."""


class CpuLimitExceeded(SandboxLimitExceeded):
    """The script computed for too long. Time spent waiting for the host does not count."""


class MemoryLimitExceeded(SandboxLimitExceeded):
    """The script's data, or the message itself, does not fit."""


class StackLimitExceeded(SandboxLimitExceeded):
    """The script recursed too deeply (about a thousand calls)."""


class TooManyHostCalls(SandboxLimitExceeded):
    """A loop of host calls uses almost no CPU, so it needs a limit of its own."""


class SandboxCrashed(SandboxError):
    """QuickJS trapped for an unknown reason. Other calls are not affected."""


def _script_frames(stack: str, source: ScriptSource) -> list[Frame]:
    found = [(match["function"], match) for match in _CALL_FRAME.finditer(stack)]
    if not found and (match := _SYNTAX_FRAME.match(stack)):
        found = [("<eval>", match)]
    return [
        Frame(function, place[1], int(match["column"]), place[0])
        for function, match in found
        if (place := source.locate(int(match["line"])))
    ]
