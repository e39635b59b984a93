"""Mistakes in a configuration, in words for the person who wrote it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from metroline.core.errors import UsageError
from metroline.core.suggestions import nearest, suggest

KeyPath = tuple[str | int, ...]


class Problem(NamedTuple):
    path: KeyPath
    text: str
    #: Only where the path alone does not lead to it.
    line: int | None = None
    #: True if the key itself is wrong, whatever its value.
    is_unknown_key: bool = False
    #: The words that the value may be, if it is none of them.
    choices: tuple[str, ...] = ()
    #: Only where the path alone does not say which of several files it is in.
    file: Path | None = None
    #: What it clashes with. That place is named too, if it is in another file.
    other: KeyPath = ()


class ConfigError(UsageError):
    """One line of text for each problem."""

    def __init__(self, *lines: str) -> None:
        super().__init__("\n".join(lines))


class FileError(ConfigError):
    """A file cannot be read at all."""

    def __init__(self, file: Path, line: int | None, text: str) -> None:
        super().__init__(f"{file}:{line}: {text}" if line else f"{file}: {text}")
        self.line, self.text = line, text


class UnknownKey(NamedTuple):
    """Stands in for the value of an unknown key, to carry the known ones into pydantic's error."""

    known: list[str]


def problems_of(error: ValidationError, under: KeyPath = ()) -> Iterator[Problem]:
    """No problem quotes a value, since that may be a secret."""
    details = error.errors()
    misspelt = {
        (*detail["loc"][:-1], nearest(str(detail["loc"][-1]), detail["input"].known))
        for detail in details
        if detail["type"] == "extra_forbidden"
    }
    for detail in details:
        if not (detail["type"] == "missing" and detail["loc"] in misspelt):
            path = tuple(part for part in detail["loc"] if part != "[key]")
            choices = tuple(re.findall(r"'([\w-]+)'", detail.get("ctx", {}).get("expected", "")))
            is_unknown = detail["type"] == "extra_forbidden"
            yield Problem(under + path, _explain(detail), None, is_unknown, choices)


def _explain(detail: ErrorDetails) -> str:
    context = detail.get("ctx", {})
    match detail["type"]:
        case "extra_forbidden" if detail["loc"][-1] in ("cert-file", "key-file"):  # Not ca-file.
            return "unknown key. Only a broker's security and web.tls take a certificate of ours."
        case "extra_forbidden":
            return f"unknown key. {suggest(str(detail['loc'][-1]), detail['input'].known)}"
        case "missing":
            return "is required. Add it."
        case "value_error":
            return str(context["error"])
        case "model_type" | "dict_type":
            return "must be a block of `key: value` lines."
        case "list_type" | "tuple_type":
            return "must be a list. Start each item with `- `."
        case "string_type" if detail["input"] is None:
            return "is null. Give it a value, write '' for an empty text, or remove it."
        case "string_type":
            return "must be text. Put it in quotes if it starts with { or [."
        case "bool_parsing" | "bool_type":
            return "must be true or false."
        case "int_parsing" | "int_type":
            return "must be a whole number."
        case "float_parsing" | "float_type":
            return "must be a number, such as 2.5."
        case "too_short" | "string_too_short":
            return "must not be empty."
    return detail["msg"].replace("Input should", "must") + "."
