"""Process variables, as the engine wants them typed."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from metroline.connectors.engine.failures import VariableTooLong, WrongVariable
from metroline.connectors.engine.types import wire_form
from metroline.formats.exact_float import ExactFloat

#: The engine counts UTF-16 units, and answers a longer text with a 500 that explains nothing.
MAX_TEXT_UNITS = 4000

Variables = Mapping[str, Any]
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Typed(NamedTuple):
    """A variable whose form is settled."""

    #: As a case compares them.
    value: Any
    type: str
    #: As the engine takes it.
    wire: dict[str, Any]


def read_variables(sent: Iterable[list[Any]], time_zone: str) -> Variables:
    """From a script: each with its name, the type that it must have if any, and its JSON text."""
    variables: dict[str, Any] = {}
    for name, kind, text in sent:
        if kind is None and text[0] not in "[{":
            variables[name] = json.loads(text)
            continue
        try:
            value = json.loads(text, parse_float=ExactFloat)
        except RecursionError:
            raise WrongVariable(f"the variable {name} is nested too deeply") from None
        if kind is None:  # The script's own text has every digit.
            variables[name] = Typed(value, "String", _typed(name, text))
        else:
            wire = wire_form(name, kind, value, text, time_zone)
            shown = value if kind in ("Json", "List") else wire["value"]
            is_text = kind == "String" and shown is not None
            variables[name] = Typed(shown, kind, _typed(name, shown) if is_text else wire)
    return variables


def typed(variables: Variables) -> dict[str, dict[str, Any]]:
    return {name: _typed(name, value) for name, value in variables.items()}


def _typed(name: str, value: Any) -> dict[str, Any]:
    match value:
        case Typed():
            return value.wire
        case None:
            return {"value": None, "type": "Null"}
        case bool():
            return {"value": value, "type": "Boolean"}
        case int() if -(2**63) <= value < 2**63:
            return {"value": value, "type": "Integer" if -(2**31) <= value < 2**31 else "Long"}
        case int():
            raise WrongVariable(f"the variable {name} does not fit into a Long. Pass it as text")
        case float():
            return {"value": float(value), "type": "Double"}
    # The type Json needs a plug-in that not every engine has.
    text = value if isinstance(value, str) else _as_json(value)
    if (units := len(text.encode("utf-16-le", "surrogatepass")) // 2) > MAX_TEXT_UNITS:
        raise VariableTooLong(
            f"the variable {name} is {units:,} characters long, and the engine holds "
            f"{MAX_TEXT_UNITS:,}"
        )
    return {"value": text, "type": "String"}
