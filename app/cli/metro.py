from collections import Counter
from typing import Any
from urllib.parse import quote

import click

from metroline.cli.options import limit_option, yes_option
from metroline.cli.output import show_json, show_line, text_of
from metroline.cli.remote import WorkerApi, remote_command
from metroline.core.errors import CommandFailed
from metroline.core.printable import printable

_correlation_option = click.option("--correlation", help="Only the messages of this correlation.")


@click.group()
def metro() -> None:
    """Look into Metro's lines, or empty one."""


@metro.command("list")
@remote_command
def list_lines(remote: WorkerApi) -> None:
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
@click.option("--kind", type=click.Choice(["parked", "waiting", "stuck"]), help="Only these.")
@click.option("-q", "--search", "q", help="Text in the correlation, the key or the value.")
@click.option("--ids", is_flag=True, help="With the id of each, for `exit --id`.")
@limit_option
def show(remote: WorkerApi, line: str, ids: bool, limit: int, **filters: Any) -> None:
    """Show a line's parked messages and waiting gets, oldest first."""
    found = list(remote.items(f"metro/{quote(line, safe='')}", limit, **filters))
    rows = (
        (
            *[x.get("id")] * ids,
            _kind(x),
            x["correlation"],
            x["since"][:19],
            x["until"] and x["until"][:19],
            x.get("to") or x.get("run"),
            text_of(x["value"])[:200],
        )
        for x in found
    )
    headings = [*["ID"] * ids, "KIND", "CORRELATION", "SINCE (UTC)", "UNTIL", "TO", "VALUE"]
    remote.show(found, headings, rows, "No message is parked, and no get is waiting.")
    reasons = Counter(x["reason"] for x in found if x.get("reason") and not remote.as_json)
    for reason, count in reasons.items():
        show_line(f"Stuck ({count:,}): {reason}", fg="yellow")


def _kind(entry: dict[str, Any]) -> str:
    has = entry.get("expects") and f"has {entry['has']:,} of {entry['expects']:,}"
    return ", ".join(filter(None, (entry["kind"], has, entry["stuck"] and "stuck")))


@metro.command("exit")
@remote_command
@click.argument("line")
@click.option("--to", required=True, metavar="TOPIC", help="Where they go.")
@_correlation_option
@click.option("--id", help="Only this message, as `show --ids` names it.")
@click.option("--note", help="Why.")
@yes_option
def exit_line(remote: WorkerApi, line: str, yes: bool, **body: Any) -> None:
    """Take the parked messages off a line, and send them to a topic."""
    path, to = f"metro/{quote(line, safe='')}/exit", body["to"]
    counted = remote.post(path, body | {"dry-run": True})
    count = f"{'at least ' if remote.shortfall else ''}{counted['count']:,} messages"
    whole = "" if body["correlation"] or body["id"] else "the whole line, "
    if (waiting := counted.get("waiting")) and not remote.as_json:
        show_line(f"Merges or runs that wait, and would lose parts: {waiting:,}", fg="yellow")
    remote.confirm(f"Send {whole}{count}{',' * bool(whole)} to {to}?", yes)
    reply = remote.post(path, body | {"as-of": counted.get("as-of")})
    if remote.as_json:
        show_json(reply)
    elif reply.get("under-way", True):
        show_line(f"On their way to {to}: {reply['count']:,}")
    else:
        show_line(f"Sent to {to}: {reply['count'] - reply['stayed']:,}")
    if reply.get("refusal"):
        raise CommandFailed(printable(reply["refusal"]))
