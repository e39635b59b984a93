"""A YAML file as plain data, with the line of every key."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from metroline.config.kept_files import to_read
from metroline.config.problems import ConfigError, FileError, KeyPath, Problem
from metroline.formats.documents import read_json

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 100_000  # Aliases can multiply a small file.
_VARIABLE = re.compile(r"\$(?P<escaped>\$)?\{(?P<name>[\w.-]+)(?::(?P<default>[^{}]*))?\}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_PASTED_SPACE = re.compile(r"^[ -]*([\w.-]+:)?\xa0", re.MULTILINE)
_SYNTAX_ADVICE = (
    "Indent with spaces, and put quotes around a value that holds {, } or a colon and a space."
)
_ALIAS_ADVICE = (
    "An anchor counts only further down in its own file. Put quotes around a text that starts "
    "with *."
)
_SPRING_BLOCK = "script"
_TAG = "tag:yaml.org,2002:"


class Scalar(str):
    """A text of the file, with its variables filled in."""

    #: As the file has it, before any variable is filled in.
    written: str = ""
    #: That of its file, to which it is relative if it is a path.
    folder: Path | None = None
    #: By turns the file's own text and what a variable holds, which is never a template.
    parts: tuple[str, ...] = ()
    #: Where parts have come from, by their index.
    files: Mapping[int, Path] = {}
    #: What the file calls them, such as ${TOKEN}, by their index.
    names: Mapping[int, str] = {}

    def refilled(self) -> str:
        """With what its files hold now. Raises a ConfigError."""
        parts = list(self.parts)
        for index, file in self.files.items():
            parts[index] = _read_secret(file)
            if self.parts[index].strip() and not parts[index].strip():
                raise ConfigError(f"{file} is empty.")
        return "".join(parts)


class Unquoted(Scalar):
    """A scalar written without quotes.

    All scalars stay text until the model says what they are: `007` is a fine password, `no` a
    fine topic, and `"3"` a fine number.
    """

    def typed(self) -> object:
        """For where no model says: a number or a truth value, if JSON would read it as one."""
        if self.lower() in ("true", "false"):
            return self.lower() == "true"
        return read_json(str(self)) if _NUMBER.fullmatch(self) else str(self)


class Document:
    def __init__(self, path: Path, stand_in: Callable[[KeyPath, str], str] | None = None) -> None:
        """`stand_in` gives the value of a variable or a file that is absent."""
        self.path = path
        self.folder = path.absolute().parent
        #: The files that were merged into this one, and which of them each block has come from.
        self.included: dict[Path, Document] = {}
        self.sources: dict[KeyPath, Document] = {}
        self._stand_in = stand_in
        self._lines: dict[KeyPath, int] = {}
        self.problems: list[Problem] = []
        self._values = 0
        root = self._parse()
        self.data: Any = None if root is None else self._convert(root, ())

    def override(self, path: KeyPath, value: Any) -> None:
        """What was wrong with the value that it replaces no longer counts."""
        blocks: list[tuple[KeyPath, Any]] = [((), self.data)]
        for key in path[:-1]:
            blocks = [
                (
                    (*at, name),
                    block[name] if value is None or key == "*" else block.setdefault(name, {}),
                )
                for at, block in blocks
                if isinstance(block, dict)
                for name in (block if key == "*" else [key])
                if name in block or value is not None
            ]
        for at, block in blocks:
            if isinstance(block, dict):
                block.pop(path[-1], None)
                block.update({} if value is None else {path[-1]: value})
                place = (*at, path[-1])
                self.problems = [p for p in self.problems if p.path[: len(place)] != place]

    def describe(self, problems: Iterable[Problem]) -> list[str]:
        """By file and line, with this file first."""
        placed = sorted(map(self._placed, problems), key=lambda p: (p[0] != self.path, *p[:2]))
        return list(dict.fromkeys(f"{file}:{line}: {text}" for file, line, text in placed))

    def _placed(self, problem: Problem) -> tuple[Path, int, str]:
        file, text = problem.file or self.source_of(problem.path).path, problem.text
        if problem.other and self.source_of(problem.other).path != file:
            text += f" The other is at {self.place_of(problem.other)}."
        line = problem.line or self.included.get(file, self).line_of(problem.path)
        return file, line, ": ".join(filter(None, [dotted(problem.path), text]))

    def source_of(self, path: KeyPath) -> "Document":
        """The file that has this key."""
        while path and path not in self.sources:
            path = path[:-1]
        return self.sources.get(path, self)

    def place_of(self, path: KeyPath) -> str:
        source = self.source_of(path)
        return f"{source.path}:{source.line_of(path)}"

    def refuse(self, problems: Iterable[Problem]) -> None:
        """Raise a ConfigError that lists the problems, if there are any."""
        if lines := self.describe(problems):
            raise ConfigError(*lines)

    def line_of(self, path: KeyPath) -> int:
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 1)

    def _parse(self) -> Node | None:
        text = read_text(self.path)
        try:
            root: Node | None = YAML(typ="safe", pure=True).compose(text)
        except MarkedYAMLError as error:
            if pasted := _PASTED_SPACE.search(text):
                line = text.count("\n", 0, pasted.end()) + 1
                raise FileError(
                    self.path,
                    line,
                    "not valid YAML: there is a non-breaking space, as in "
                    "text that is pasted from a web page. Type a plain space instead.",
                ) from None
            if "single document" in str(error.context):
                raise FileError(
                    self.path,
                    error.problem_mark.line + 1,
                    "a second document starts here. Remove the ---, or all from there on.",
                ) from None
            # Without the library's excerpt of the file, which may hold a secret.
            cause = ", ".join(filter(None, [error.context, error.problem]))
            advice = _ALIAS_ADVICE if "alias" in cause else _SYNTAX_ADVICE
            line = error.problem_mark.line + 1
            raise FileError(self.path, line, f"not valid YAML: {cause}. {advice}") from None
        except (YAMLError, RecursionError) as error:
            cause = str(error).splitlines()[0]
            raise FileError(self.path, None, f"not valid YAML: {cause}.") from None
        return root

    def _convert(self, node: Node, path: KeyPath) -> Any:
        self._values += 1
        if len(path) > MAX_DEPTH or self._values > MAX_VALUES:
            limits = f"{MAX_DEPTH} levels or {MAX_VALUES:,} values"
            raise FileError(
                *self._placed(Problem(path[:2], f"the file expands to more than {limits}."))
            )
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, path)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*path, index] = item.start_mark.line + 1
            return [self._convert(item, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag == f"{_TAG}null":
            return None
        parts, end, files, names = [""], 0, {}, {}
        for match in _VARIABLE.finditer(node.value):
            parts[-1] += node.value[end : match.start()]
            if not match["escaped"] and match["name"] in os.environ:
                names[len(parts)] = f"${{{match['name']}}}"
                parts += [os.environ[match["name"]], ""]
            elif not match["escaped"] and match["name"] == "file" and match["default"]:
                if os.path.isfile(file := self.folder / match["default"]):  # noqa: PTH113
                    files[len(parts)] = file  # A pipe can be read only once.
                names[len(parts)] = match[0]
                parts += [self._secret_in(match["default"], path), ""]
            else:
                parts[-1] += self._without_a_value(match, path)
            end = match.end()
        parts[-1] += node.value[end:]
        text = (Scalar if node.style else Unquoted)("".join(parts))  # type: ignore[attr-defined]
        text.parts, text.files, text.names = tuple(parts), files, names
        text.written, text.folder = node.value, self.folder
        return text

    def _convert_mapping(self, node: MappingNode, path: KeyPath) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key.value, str):
                text = "a key must be text. Put quotes around a value that starts with {{."
                self.problems.append(Problem(path, text, line))
            elif key.tag == f"{_TAG}merge":
                for parent in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(block := self._convert(parent, path), dict):
                        inherited = block | inherited
                    else:
                        self.problems.append(Problem(path, "<< needs a block.", line))
            else:
                names = _split_key(path, key.value)
                for depth in range(1, len(names) + 1):
                    self._lines.setdefault((*path, *names[:depth]), line)
                converted = self._convert(value, (*path, *names))
                for name in reversed(names[1:]):
                    converted = {name: converted}
                self._add(own, (*path, names[0]), converted, line)
        return inherited | own

    def _add(self, block: dict[str, Any], path: KeyPath, value: Any, line: int) -> None:
        name = str(path[-1])
        if name not in block:
            block[name] = value
        elif path[0] == _SPRING_BLOCK and isinstance(value, dict) and isinstance(block[name], dict):
            for inner, inner_value in value.items():
                self._add(block[name], (*path, inner), inner_value, line)
        else:
            text = f"repeats the key on line {self._lines[path]}. Keep one of them."
            self.problems.append(Problem(path, text, line))

    def _secret_in(self, name: str, path: KeyPath) -> str:
        try:
            return _read_secret(self.path.parent / name)
        except ConfigError as error:
            if self._stand_in and not os.access(self.path.parent / name, os.R_OK):
                return self._stand_in(path, name)
            self.problems.append(Problem(path, str(error)))
            return ""

    def _without_a_value(self, match: re.Match[str], path: KeyPath) -> str:
        if match["escaped"]:
            return match[0][1:]
        name, value = match["name"], match["default"]
        if value is None and self._stand_in:
            return self._stand_in(path, name)
        if value is None:
            text = (
                f"the environment variable {name} is not set. Set it, or write ${{{name}:value}}."
            )
            self.problems.append(Problem(path, text))
        return value or ""


def read_text(path: Path) -> str:
    """A file that a user wrote: the configuration or a script."""
    try:
        if to_read(path).stat().st_size > MAX_BYTES:
            raise FileError(
                path, None, f"the file is larger than {MAX_BYTES >> 20} MB. Shorten it."
            )
        return to_read(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FileError(path, None, f"cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(path, line, "the file is not UTF-8. Save it as UTF-8.") from None


def _read_secret(path: Path) -> str:
    """Editors end it with a line break, and Windows's `echo token > file` with a space too."""
    return read_text(path).rstrip()


def _split_key(path: KeyPath, key: str) -> list[str]:
    """Spring's block may be written with dotted keys. Elsewhere a dot is part of a name."""
    names = key.split(".")
    return names if (*path, *names)[0] == _SPRING_BLOCK else [key]


def leaves(written: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each value that is neither a block nor a list, however deep, with its path."""
    if isinstance(written, dict | list):
        for key, one in written.items() if isinstance(written, dict) else enumerate(written):
            yield from leaves(one, (*path, key))
    else:
        yield path, written


def dotted(path: KeyPath) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")
