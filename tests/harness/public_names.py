"""Prints the commands of whichever Metroline runs it, and the manual's Python names, as JSON.

No other Python name is promised, so none is listed here.
"""

import inspect
import json

import click
import faust

import metroline
from metroline.cli import main

CLASSES = ["Message", "MessageNotReadyToProcessException", "MessageRejectedException"]
MESSAGE_FIELDS = [
    *("key", "value", "json", "xml", "attributes", "vars", "raw_key", "raw_value", "headers"),
    *("id", "topic", "partition", "offset", "timestamp", "attempt", "now", "part", "error"),
    *("on_start", "replace"),
]
REPLACE_ARGUMENTS = ["key", "value", "json", "attributes", "vars", "headers"]


def commands(command, path):
    """Arguments count by their place, and flags by each of their names."""
    inputs, place = {}, 0
    for parameter in command.params:
        info = parameter.to_info_dict()
        kind = info["type"]
        shape = {"type": "string" if kind["name"] in ("text", "choice") else kind["name"]}
        shape |= {"enum": list(kind["choices"])} if "choices" in kind else {}
        shape |= {"minimum": kind.get("min"), "maximum": kind.get("max")}
        shape["default"] = info["default"]
        shape["const"] = [info["nargs"], info["multiple"], info["envvar"]]
        is_argument = isinstance(parameter, click.Argument)
        place += is_argument
        names = [f"argument {place}"] if is_argument else info["opts"] + info["secondary_opts"]
        inputs |= dict.fromkeys(names, (shape, info["required"]))
    yield path, as_schema(inputs)
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def as_schema(inputs):
    return {
        "properties": {name: shape for name, (shape, _) in inputs.items()},
        "required": [name for name, (_, is_required) in inputs.items() if is_required],
    }


def python_names():
    from metroline.app import app  # The import reads the configuration.

    yield "metroline.app.app", {"const": isinstance(app, faust.App)}
    for name in CLASSES:
        yield name, {"const": issubclass(getattr(metroline, name), Exception)}
    for name in MESSAGE_FIELDS:
        if hasattr(metroline.Message, name):
            yield f"Message.{name}", {}
    taken = inspect.signature(metroline.Message.replace).parameters
    yield from ((f"Message.replace({name})", {}) for name in REPLACE_ARGUMENTS if name in taken)


if __name__ == "__main__":
    found = {"commands": dict(commands(main, "metroline")), "python": dict(python_names())}
    print(json.dumps(found, default=lambda _: None))
