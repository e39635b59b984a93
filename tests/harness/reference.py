"""Prints docs/reference.md, from the configuration's model and the commands' own help."""

import json
import re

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


def cell(value):
    text = json.dumps(value, ensure_ascii=False).strip('"').replace("|", r"\|")
    return f"`{text}`"


def default_of(field):
    """As a user would write it."""
    default, kind = field.get("default"), field.get("format")
    if default in (None, [], ""):
        return ""
    if kind == "size" and default % (1 << 20) == 0:
        return cell(f"{default >> 20}MB")
    if kind == "rate":
        return cell(f"{default * 3600:g}/h")
    if kind == "duration" and re.fullmatch(r"\d+h", default) and int(default[:-1]) % 24 == 0:
        return cell(f"{int(default[:-1]) // 24}d")
    return cell(default)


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
                shown = "required" if key in block.get("required", ()) else default_of(field)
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
            return ", ".join(map(cell, choices))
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
