from urllib.parse import quote

import click

from metroline.cli.options import limit_option, yes_option
from metroline.cli.output import show_json, show_line, text_of
from metroline.cli.remote import Remote, remote_command

_correlation_option = click.option("--correlation", help="Only the messages of this correlation.")


@click.group()
def metro() -> None:
    """Look into Metro's lines, or empty one."""


@metro.command("list")
@remote_command
def list_lines(remote: Remote) -> None:
    """List the lines, with their sizes."""
    lines = list(remote.items("metro"))
    names = ("line", "count", "bytes", "oldest-age", "waiting", "stuck")
    headings = ["LINE", "PARKED", "BYTES", "OLDEST (S)", "WAITING", "STUCK"]
    remote.show(
        lines, headings, ([line[name] for name in names] for line in lines), "There are no lines."
    )


@metro.command()
@remote_command
@click.argument("line")
@_correlation_option
@limit_option
def show(remote: Remote, line: str, correlation: str | None, limit: int) -> None:
    """Show a line's parked messages and waiting gets, oldest first."""
    found = list(remote.items(f"metro/{quote(line, safe='')}", limit, correlation=correlation))
    rows = (
        (
            x["kind"],
            x["correlation"],
            x["since"][:19],
            x["until"] and x["until"][:19],
            text_of(x["value"])[:200],
        )
        for x in found
    )
    headings = ["KIND", "CORRELATION", "SINCE (UTC)", "UNTIL", "VALUE"]
    remote.show(found, headings, rows, "No message is parked, and no get is waiting.")


@metro.command("exit")
@remote_command
@click.argument("line")
@click.option("--to", required=True, metavar="TOPIC", help="Where they go.")
@_correlation_option
@yes_option
def exit_line(remote: Remote, line: str, to: str, correlation: str | None, yes: bool) -> None:
    """Take the parked messages off a line, and send them to a topic."""
    path, body = f"metro/{quote(line, safe='')}/exit", {"to": to, "correlation": correlation}
    count = remote.post(path, {**body, "dry-run": True})["count"]
    remote.confirm(
        f"Send {'at least ' if remote.shortfall else ''}{count:,} messages to {to}?", yes
    )
    reply = remote.post(path, body)
    if remote.as_json:
        show_json(reply)
    else:
        show_line(f"On their way to {to}: {reply['count']:,}")
