"""Printing. Nothing that comes from a message can act on the terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import click

from metroline.core.printable import printable

LONGEST_CELL = 60


def show_json(content: Any) -> None:
    click.echo(json.dumps(content, indent=2))


def show_line(text: str, **style: Any) -> None:
    click.secho(printable(text), **style)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str) -> None:
    """Only the last column is never cut."""
    cells = [[_cell(value) for value in row] for row in rows]
    if not cells:
        click.echo(if_empty)
        return
    widths = [
        min(max(map(len, column)), LONGEST_CELL) for column in zip(headings, *cells, strict=True)
    ]
    for row in (headings, *cells):
        cut = [
            text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - 1] + "…" for text in row
        ]
        line = "  ".join([*map(str.ljust, cut[:-1], widths), row[-1]])
        click.secho(line.rstrip(), bold=row is headings)


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{round(value, 1):,}"
    return "-" if value is None else printable(str(value))


def text_of(data: Mapping[str, str] | None) -> str:
    """Bytes, as the API gives them."""
    if data is None:
        return "(null)"
    if "decoded" in data:
        return data["decoded"]
    text = data["text"] if "text" in data else f"(base64) {data['base64']}"
    return f"{text} (not decoded: {data['undecoded']})" if "undecoded" in data else text


def working(text: str) -> AbstractContextManager[Any]:
    """A spinner, at a terminal."""
    from rich.console import Console

    return Console(stderr=True).status(text)
