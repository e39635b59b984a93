"""The keys that make a part of a JSON block repeat or vanish, and the mistakes in their use."""

import re
from collections.abc import Iterator
from typing import Any

from metroline.config.problems import KeyPath
from metroline.core.suggestions import nearest
from metroline.flow.templates.fields import FIELDS

DIRECTIVES = ("$each", "$as", "$when", "$value", "$else")
#: Their values are expressions, and not templates.
EXPRESSIONS = ("$each", "$when")
#: What other tools call them.
_KNOWN_ELSEWHERE = {"$if": "$when", "$for": "$each", "$foreach": "$each"}
_JINJA_WORDS = ("true", "false", "none", "null", "and", "or", "not", "in", "is", "if", "else")
_TAKEN = (*FIELDS, *_JINJA_WORDS, "True", "False", "None", "lookup", "loop", "self")


def is_directed(block: dict[str, Any]) -> bool:
    """Other systems have a `$value` of their own, so that one alone is a field like any other."""
    return "$each" in block or "$when" in block


def item_name(block: dict[str, Any]) -> str:
    return str(block.get("$as", "item"))


def item_names(block: Any, path: KeyPath) -> Iterator[str]:
    """Those that the text at this path in a block can use."""
    for key in path:
        if isinstance(block, dict) and "$each" in block and key != "$each":
            yield item_name(block)
        block = block[key]


def mistakes_in(block: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with its key. After a misspelt key, the others would only mislead."""
    misspelt = [(key, meant) for key in block if (meant := _meant_by(key, block))]
    for key, meant in misspelt:
        yield key, f'unknown key. Did you mean "{meant}"? {_as_a_field(key)}'
    if misspelt:
        return
    for key, needed in (("$as", "$each"), ("$else", "$when")):
        if key in block and needed not in block:
            yield key, f"needs {needed} beside it. {_as_a_field(key)}"
    if not is_directed(block):
        return
    fields = [key for key in block if key not in DIRECTIVES]
    if "$value" in block and fields:
        yield fields[0], "cannot stand beside $value. Move it into $value, or remove that."
    elif "$value" not in block and not fields:
        key = "$each" if "$each" in block else "$when"
        yield key, f"needs fields or a $value beside it. {_as_a_field(key)}"
    if "$as" in block and "$each" in block:
        if not (isinstance(name := block["$as"], str) and re.fullmatch(r"[A-Za-z]\w*", name)):
            yield "$as", "must be a name of letters, digits and _, such as item."
        elif name in _TAKEN:
            yield "$as", f"{name} has a meaning in templates already. Choose another name."


def _as_a_field(key: str) -> str:
    return f"""For a field of that name, write "{{{{ '{key}' }}}}"."""


def _meant_by(key: str, block: dict[str, Any]) -> str | None:
    """Where nothing else points to a directive, `$search` and `$week` are another system's keys."""
    if not key.startswith("$") or key in DIRECTIVES:
        return None
    absent = [word for word in DIRECTIVES if word not in block]
    if _KNOWN_ELSEWHERE.get(key.lower()) in absent and block.keys() & DIRECTIVES:
        return _KNOWN_ELSEWHERE[key.lower()]
    if is_directed(block) or "$as" in block or "$else" in block:
        return nearest(key, absent)
    return next((word for word in EXPRESSIONS if key.lower() in _slips_of(word)), None)


def _slips_of(word: str) -> Iterator[str]:
    """It in any letter case, with a letter left out, or with two that have changed places."""
    for at in range(1, len(word)):
        yield word[:at] + word[at + 1 :]
        yield word[:at] + word[at : at + 2][::-1] + word[at + 2 :]
