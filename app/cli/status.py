import shlex
from typing import Any

import click

from metroline.cli.output import show_json, show_line, show_table, text_of
from metroline.cli.remote import WorkerApi, remote_command

_COLOURS = {"error": "red", "warning": "yellow", "info": None}


@click.command()
@remote_command
def status(remote: WorkerApi) -> None:
    """Show each flow's state and version, and whatever is blocked or waiting."""
    reply = remote.get("flows")
    if remote.as_json:
        show_json(reply)
        return
    show_table(
        ["FLOW", "KIND", "STATE", "LAG", "RETRIES", "DEAD", "HANDLED/S", "VERSION", "TOPIC"],
        (
            [flow["name"], flow["kind"], flow["status"]]
            + ["?" if flow[name] is None else flow[name] for name in ("lag", "waiting-retries")]
            + ["?" if reply["missing-partitions"] else flow["dead-letters"]]
            + [flow["rates"]["handled"], _version_of(flow), flow["topic"]]
            for flow in reply["items"]
        ),
        "There are no flows.",
    )
    if sources := reply.get("sources"):
        show_line("")
        show_table(
            ["SOURCE", "KIND", "STATE", "WRITTEN", "REFUSED", "WRITTEN/S", "TOPIC"],
            map(_of_source, sources),
            "",
        )
    if described := [one for one in reply["items"] if one.get("owner") or one.get("description")]:
        show_line("")
        show_table(["FLOW", "OWNER", "DESCRIPTION"], map(_about, described), "")
        show_line("")
    for notice in reply["notices"]:
        show_notice(notice)
    for flow in reply["items"]:
        if runs := flow.get("runs"):
            counts = ", ".join(f"{count:,} {state}" for state, count in runs.items())
            show_line(f"Runs of {flow['name']}: {counts}.")
        if due := flow["next-due"]:
            show_line(f"{flow['name']} is next due at {due[:19]} UTC.")


def _version_of(flow: dict[str, Any]) -> str:
    """All that run. A worker of an older release tells none."""
    return ", ".join(one["version"] or "?" for one in flow.get("versions", ())) or "?"


def _of_source(source: dict[str, Any]) -> list[Any]:
    counts = [
        "?" if source[name] is None else source[name] for name in ("written", "refused", "rate")
    ]
    return [source["name"], source["kind"], source["state"], *counts, source["topic"]]


def _about(flow: dict[str, Any]) -> list[str | None]:
    return [flow["name"], flow["owner"], " ".join((flow["description"] or "").split()) or None]


def show_notice(notice: dict[str, Any]) -> None:
    since = f" since {notice['since'][:19]} UTC" if notice["since"] else ""
    show_line(notice["text"] + since, fg=_COLOURS[notice["level"]])
    for fact in notice["facts"]:
        show_line(
            f"  {fact['name']}: {fact['time'][:19] + ' UTC' if fact['time'] else fact['text']}"
        )
    flow = shlex.quote(notice["flow"] or "")
    if record := notice["record"]:
        show_line(f"  Message: {record['message-id']}")
    if notice["kind"] == "blocked":
        show_line(f"  Key: {text_of(record['key'])[:100]}")
        show_line(f"  Value: {text_of(record['value'])[:200]}")
        position = f"--partition {record['partition']} --offset {record['offset']}"
        show_line(f"  To set it aside: metroline flow skip {flow} {position}")
    elif notice["kind"] == "retrying":
        show_line(f"  To list them: metroline flow waiting {flow}")
    elif notice["kind"].startswith("runs-"):
        state = notice["kind"].removeprefix("runs-")
        show_line(f"  To list them: metroline run list --flow {flow} --state {state}")
