"""Steps that count as having an effect, but look as if a retry should run them again."""

import re
from collections.abc import Iterator
from typing import Any

from metroline.config.document import leaves
from metroline.config.flows import FlowSettings
from metroline.config.problems import KeyPath, Problem
from metroline.config.project import Project
from metroline.flow.beside_steps import STEP_LISTS

Block = dict[str, Any]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NOT_THE_PATH = re.compile(r"^\w+://[^/]*|\{\{.*?\}\}|\?.*")
_LOGIN = re.compile(r"\b(log ?(in|on)|sign ?in|o?auth|authenticate|token|session)\b")
_QUERY = re.compile(
    r"\b(get|query|search|find|look ?up|list|read|fetch|status|check|poll|graphql)\b"
)
#: The operation of a SOAP call is the first element in its body.
_SOAP = re.compile(r"Body[^<>]*>\s*<(?:[\w.-]+:)?([\w.-]+)")
_MEND = "If it changes nothing, add `effect: false` beside it, and otherwise `effect: true`."


def doubtful_effects(project: Project) -> Iterator[Problem]:
    for path, settings in project.config.flows():
        if not _goes_on(project, settings):
            continue
        steps = list(_in_order((*path, "steps"), settings.steps))
        for at, (place, block) in enumerate(steps[:-1]):
            later = [one for _, one in steps[at + 1 :]]
            if "effect" not in block and (why := _doubt(block, later)):
                again = "" if settings.is_durable else " `retry: {from: start}` repeats all steps."
                text = f"{why}, but a retry goes on after it with its old result. {_MEND}{again}"
                yield Problem((*place, "http" if "http" in block else "python"), text)


def _goes_on(project: Project, settings: FlowSettings) -> bool:
    config = project.config
    retries = settings.longest_retry_wait(config)
    return (retries is None or bool(retries)) and not settings.starts_again(config)


def _in_order(path: KeyPath, blocks: Any) -> Iterator[tuple[KeyPath, Block]]:
    """They may have mistakes, which are reported apart."""
    for at, block in enumerate(blocks if isinstance(blocks, list) else ()):
        if isinstance(block, dict):
            yield (*path, at), block
            if isinstance(split := block.get("split"), dict):
                yield from _in_order((*path, at, "split", "steps"), split.get("steps"))
            for key in (key for key in block if key in STEP_LISTS and key != "undo"):
                yield from _in_order((*path, at, key), block[key])


def _doubt(block: Block, later: list[Block]) -> str | None:
    if "python" in block:
        name = _in_words(f"{block.get('name', '')} {str(block['python']).rpartition(':')[2]}")
        return _what_it_looks_like(name)
    call = block.get("http")
    if not isinstance(call, dict) or str(call.get("method", "POST")).upper() != "POST":
        return None
    if not (saved := call.get("save-as")):
        return None
    if looks := _what_it_looks_like(_in_words(_names_of(block, call))):
        return looks
    uses = re.compile(rf"""vars(\.|\[['"]){re.escape(str(saved))}\b""")
    if any(uses.search(text) for one in later for text in _what_can_fail(one)):
        return f"has a reply that a later step tests, as vars.{saved}"
    return None


def _names_of(block: Block, call: Block) -> str:
    address = str(call.get("path") or call.get("url") or "")
    path = _NOT_THE_PATH.sub("", address).rstrip("/")
    headers = call.get("headers") if isinstance(call.get("headers"), dict) else {}
    actions = [str(text) for name, text in (headers or {}).items() if name.lower() == "soapaction"]
    operations = [one.rpartition("/")[2] for one in (path, *actions)]
    operations += _SOAP.findall(str(call.get("body")))
    return " ".join([str(block.get("name", "")), *operations])


def _what_can_fail(block: Block) -> Iterator[str]:
    """The conditions by which a step decides that the message is not ready, or is wrong."""
    inside = {key for place, _ in leaves(block, ()) for key in place}
    if inside & {"reject", "script", "python"}:
        yield from (str(block[key]) for key in ("when", "if") if key in block)


def _in_words(names: str) -> str:
    return " ".join(_WORD.findall(names)).lower()


def _what_it_looks_like(words: str) -> str | None:
    if _LOGIN.search(words):
        return "looks like a login"
    return "looks like a query" if _QUERY.search(words) else None
