from typing import Any

import click

from metroline.cli.output import show_json, show_line, show_table
from metroline.cli.remote import WorkerApi, remote_command


@click.command()
@remote_command
@click.argument("key")
@click.option(
    "--since",
    metavar="TIME",
    help="How far back topics are read: 90m, 7d or 2026-03-01T14:00Z. Default: 24h.",
)
def find(remote: WorkerApi, key: str, since: str | None) -> None:
    """Show where the messages of a key or a correlation are."""
    found = remote.get("find", key=key or " ", since=since)
    if remote.shortfall:
        remote.shortfall = " ".join(found["problems"])
    if remote.as_json:
        show_json(found)
        return
    where = "" if found["complete"] else " in what could be searched"
    nothing = f"Nothing was found{where}. Topics were read from {found['since'][:19]} UTC on."
    rows = (
        (one["time"][:19], one["flow"] or one["line"], one["state"], _about(one))
        for one in found["items"]
    )
    show_table(["TIME (UTC)", "FLOW OR LINE", "STATE", "MESSAGE"], rows, nothing)
    if found["truncated"]:
        show_line(f"There are more than these {len(found['items']):,}.", fg="yellow")
    for problem in () if remote.shortfall else found["problems"]:
        show_line(problem, fg="yellow")


def _about(item: dict[str, Any]) -> str:
    words = [item["message-id"]] if item["message-id"] else []
    if "correlation" in item:
        words.append(f"correlation {item['correlation']}")
    if "letter" in item:
        words.append(f"letter {item['letter']} ({item['letter-state']})")
    if "run" in item:
        at = f" at {item['step']}" if "step" in item else ""
        words.append(f"run {item['run']} ({item['run-state']}{at})")
    if "to" in item:
        words.append(f"to {item['to']}")
    if "reason" in item:
        words.append(f"not moving ({item['reason']})")
    if "attempt" in item:
        words.append(f"attempt {item['attempt']}")
    if "due" in item:
        words.append(f"{'until' if item['line'] or 'run' in item else 'due'} {item['due'][:19]}")
    return ", ".join(words) + (f": {item['error']}" if "error" in item else "")
