"""Prints docs/reference.md, from the configuration's model and the commands' own help."""

import json

import click

from metroline.check.schema import strict_schema
from metroline.cli import main

INTRODUCTION = """# Reference

`make docs` writes this page from the code. [Configuration](configuration.md) has the file's rules.
"""
KINDS = {
    "string": "text",
    "integer": "whole number",
    "boolean": "true or false",
    "password": "secret",
}


class Keys:
    """A table for each block, under the first place at which that block can stand."""

    def __init__(self):
        self.schema = strict_schema()
        self.places = {}
        self.waiting = [("The top level", "", self.schema)]

    def lines(self):
        while self.waiting:
            title, path, block = self.waiting.pop(0)
            yield from (f"### {title}\n", "| key | value | default | |", "|---|---|---|---|")
            for key, field in block["properties"].items():
                default = field.get("default")
                if field.get("format") == "size" and default:
                    default = f"{default >> 20}MB"
                shown = "" if default in (None, []) else f"`{json.dumps(default).strip(chr(34))}`"
                shown = "required" if key in block.get("required", ()) else shown
                kind = self.kind(f"{path}.{key}".lstrip("."), field)
                yield f"| `{key}` | {kind} | {shown} | {' '.join(field['description'].split())} |"
            yield ""

    def kind(self, path, field):
        if name := field.get("$ref", "").rpartition("/")[2]:
            block = self.schema["$defs"][name]
            if "properties" not in block:
                return self.kind(path, block)
            if name not in self.places:
                self.places[name] = path = "step" if name == "Step" else path
                self.waiting.append((f"`{path}`", path, block))
            return f"[block](#{self.places[name].replace('.', '').lower()})"
        if "anyOf" in field:
            return " or ".join(self.kind(path, one) for one in field["anyOf"])
        if choices := field.get("enum") or ("const" in field and [field["const"]]):
            return ", ".join(f"`{choice}`" for choice in choices)
        if "items" in field:
            return f"list: {self.kind(path, field['items'])}"
        if isinstance(inner := field.get("additionalProperties"), dict):
            return f"by name: {self.kind(f'{path}.NAME', inner)}"
        kind = field.get("format") or field.get("type", "any")
        return KINDS.get(kind, kind)


def commands(command=main, parent=None, name="metroline"):
    context = click.Context(command, parent, name, terminal_width=100, max_content_width=100)
    if isinstance(command, click.Group):
        for inner in command.list_commands(context):
            yield from commands(command.commands[inner], context, inner)
    else:
        yield f"### {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"


def reference():
    return "\n".join([INTRODUCTION, "## Keys\n", *Keys().lines(), "## Commands\n", *commands()])


if __name__ == "__main__":
    print(reference(), end="")
