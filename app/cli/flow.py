from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import click

from metroline.cli.output import show_json, show_line
from metroline.cli.remote import Remote, remote_command


@click.group()
def flow() -> None:
    """Unblock a trigger. `metroline status` shows which record blocks it."""


def _blocking_record(function: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        click.option("--note", default="", help="Why."),
        click.option("--offset", type=click.IntRange(0), required=True, help="Of the record."),
        click.option("--partition", type=click.IntRange(0), required=True, help="Of the record."),
        click.argument("name"),
    ):
        function = decorate(function)
    return remote_command(function)


@flow.command()
@_blocking_record
def skip(remote: Remote, name: str, **body: Any) -> None:
    """Keep the blocking record as a dead letter, and go on behind it."""
    _report(remote, remote.post(f"flows/{quote(name, safe='')}/skip", body), "is now a dead letter")


@flow.command()
@_blocking_record
def retry(remote: Remote, name: str, **body: Any) -> None:
    """Try the blocking record now."""
    _report(remote, remote.post(f"flows/{quote(name, safe='')}/retry", body), "is being tried")


def _report(remote: Remote, reply: Any, outcome: str) -> None:
    if remote.as_json:
        show_json(reply)
    else:
        show_line(f"{reply['message-id']} {outcome}.")
