"""Process variables, as the engine wants them typed."""

import json
from collections.abc import Mapping
from typing import Any

from metroline.bpms.failures import VariableTooLong

#: The engine counts UTF-16 units, and answers a longer text with a 500 that explains nothing.
MAX_TEXT_UNITS = 4000

Variables = Mapping[str, Any]
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def typed(variables: Variables) -> dict[str, dict[str, Any]]:
    return {name: _typed(name, value) for name, value in variables.items()}


def _typed(name: str, value: Any) -> dict[str, Any]:
    match value:
        case None:
            return {"value": None, "type": "Null"}
        case bool():
            return {"value": value, "type": "Boolean"}
        case int() if -(2**63) <= value < 2**63:
            return {"value": value, "type": "Integer" if -(2**31) <= value < 2**31 else "Long"}
        case int() | float():
            return {"value": float(value), "type": "Double"}
    # The type Json needs a plug-in that not every engine has.
    text = value if isinstance(value, str) else _as_json(value)
    if (units := len(text.encode("utf-16-le", "surrogatepass")) // 2) > MAX_TEXT_UNITS:
        raise VariableTooLong(
            f"the variable {name} is {units:,} characters long, and the engine holds "
            f"{MAX_TEXT_UNITS:,}"
        )
    return {"value": text, "type": "String"}
