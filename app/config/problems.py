"""Mistakes in a configuration, in words for the person who wrote it."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from metroline.failure import Mistake

KeyPath = tuple[str | int, ...]


class Problem(NamedTuple):
    path: KeyPath
    text: str
    #: Only where the path alone does not lead to it.
    line: int | None = None


class ConfigError(Mistake):
    """One line of text for each problem."""

    def __init__(self, *lines: str) -> None:
        super().__init__("\n".join(lines))


class UnknownKey(NamedTuple):
    """Stands in for the value of an unknown key, to carry the known ones into pydantic's error."""

    known: list[str]


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lowercase = {name.lower(): name for name in known}
    for match in get_close_matches(word := word.lower(), by_lowercase):
        # One slip changes much of a short word. Long ones must share more than a few letters.
        is_short = max(len(word), len(match)) <= 5
        is_cut = word.startswith(match) or match.startswith(word)
        if is_short or is_cut or SequenceMatcher(None, word, match).ratio() >= 0.8:
            return by_lowercase[match]
    return None


def suggest(word: str, known: Iterable[str]) -> str:
    known = list(known)
    if match := nearest(word, known):
        return f'Did you mean "{match}"?'
    return f"Choose from: {', '.join(known)}." if known else "None is declared."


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
            yield Problem(under + path, _explain(detail))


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
