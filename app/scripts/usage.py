"""Which services a script may call, as far as its text tells. Its flow must know before it runs."""

import re
from collections.abc import Collection, Sequence

from metroline.config.services import ENGINE
from metroline.core.suggestions import suggest
from metroline.scripts.rhino import without_comments
from metroline.scripts.sandbox import Source

_BY_NAME = r"""\s*\(\s*(?P<quote>['"`])(?P<name>[^'"`$\\\n]*)(?P=quote)\s*\)"""
_API = re.compile(rf"(?<![\w$])api\s*\.\s*service\b({_BY_NAME})?")
_REST_OF_API = re.compile(r"\bapi\b(?!\s*\.\s*service\b)")
_ANY_CALL = re.compile(rf"\bservice{_BY_NAME}")
_WORD = re.compile(r"[\w$]+")


def check_names(script: Source, declared: Collection[str]) -> None:
    """Raises a ValueError for a name that is not declared."""
    for source in (script, *script.libraries):
        code = without_comments(source.text)
        for call in _API.finditer(code):
            if call["name"] is not None and call["name"] not in declared:
                line = code.count("\n", 0, call.start()) + 1
                raise ValueError(
                    f'{source.filename}:{line}: there is no service "{call["name"]}" under '
                    f"services. {suggest(call['name'], declared)}"
                )


def services_of(
    script: Source, library_names: Sequence[Collection[str]], declared: Collection[str]
) -> set[str]:
    """With the engine, if it has any other use for `api`."""
    code = _reachable(script, library_names)
    engine = {ENGINE} if _REST_OF_API.search(code) else set()
    if any(call["name"] is None for call in _API.finditer(code)):
        return set(declared) | engine
    return {call["name"] for call in _ANY_CALL.finditer(code)} & set(declared) | engine


def _reachable(script: Source, library_names: Sequence[Collection[str]]) -> str:
    """With each library of which it uses a name. One that defines none may do anything."""
    code = without_comments(script.text)
    left = list(zip(script.libraries, library_names, strict=True))
    while True:
        words = set(_WORD.findall(code))
        used = [(one, names) for one, names in left if not names or not words.isdisjoint(names)]
        if not used:
            return code
        left = [pair for pair in left if pair not in used]
        code = "\n".join([code, *(without_comments(one.text) for one, _ in used)])
