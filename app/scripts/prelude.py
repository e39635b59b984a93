"""Puts together the JavaScript that runs before a script and its libraries."""

import json
import re
from functools import cache
from importlib.resources import files

from metroline.scripts.sandbox.errors import ScriptSource

# A global that is made when it is first read, and that a script may replace with its own.
_PROVIDE = """(name, get) => own.includes(name) || Object.defineProperty(globalThis, name, {
  get, configurable: true,
  set: (value) => Object.defineProperty(globalThis, name, {value, writable: true}),
})"""


@cache
def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _function(name: str) -> str:
    """QuickJS keeps each function's text, in the heap that is copied for every message."""
    code = re.sub(r"^\s*(//.*\n\s*)*", "", _read(name), flags=re.MULTILINE)
    return f"({code.rstrip().removesuffix(';')})"


def compose(source: ScriptSource, has_own_clock: bool, has_zone: bool) -> str:
    text = "\n".join(one.text for one in (source, *source.libraries))
    own = [name for name in ("Decimal", "Variables") if _fills_in(name, text)]
    is_wanted = "parseExact" in text or (
        bool(re.search(r"\bDecimal\s*[(.]", text)) and not _defines("Decimal", source.text)
    )
    variables = f"{_function('variables.js')}({{...decimal, ...digits, provide}})"
    api = f"{_function('api.js')}(host, {{...decimal, ...digits}}, {variables})"
    return f"""(host) => {{
      const own = {json.dumps(own)}, isWanted = {json.dumps(is_wanted)}, provide = {_PROVIDE};
      {_function("locales.js")}();
      {f"{_function('zone.js')}(host);" if has_zone else ""}
      const decimal = {_function("decimal.js")}(host, {{isWanted, provide}});
      const digits = {_function("digits.js")}(decimal);
      return {f"{_function('clock.js')}(host)({api})" if has_own_clock else api};
    }}"""


def _defines(name: str, text: str) -> bool:
    return bool(re.search(rf"\b(function|class)\s+{name}\b|\b{name}\s*=[^=]", text))


def _fills_in(name: str, text: str) -> bool:
    """Whether it defines its own only if there is none, as in `var Decimal = Decimal || ...`."""
    asks = rf"\b{name}\s*(\|\||\?\?)|(typeof\s+|!\s*)(\w+\.)?{name}\b(?!\s*[.(])|{name}['\"]\s+in\b"
    return bool(re.search(asks, text)) and (
        _defines(name, text) or bool(re.search(rf"\b{name}\s*(\|\||\?\?)=", text))
    )


def big_js(source: ScriptSource) -> str:
    """On lines beyond the user's files, so that an error names the line that called it."""
    code = re.sub(r"^\s*(/\*[\s\S]*?\*/|//.*)?\s*", "", _read("big.js"), flags=re.MULTILINE)
    return "\n" * source.lines_before(len(source.libraries)) + (
        f"(function (define, module) {{{code}}})"
    )
