import shlex
from collections.abc import Iterator
from typing import Any

import click

from metroline.cli.output import show_json, show_line, show_table, text_of
from metroline.cli.remote import Remote, remote_command


@click.command()
@remote_command
def status(remote: Remote) -> None:
    """Show each flow's state, and whatever is blocked or waiting."""
    reply = remote.get("flows")
    if remote.as_json:
        show_json(reply)
        return
    show_table(
        ["FLOW", "KIND", "STATE", "LAG", "RETRIES", "DEAD", "HANDLED/S", "TOPIC"],
        (
            [flow["name"], flow["kind"], _state(flow)]
            + ["?" if flow[name] is None else flow[name] for name in ("lag", "waiting-retries")]
            + ["?" if reply["missing-partitions"] else flow["dead-letters"]]
            + [flow["rates"]["handled"], flow["topic"]]
            for flow in reply["items"]
        ),
        "There are no flows.",
    )
    for name in reply.get("unanswered", ()):
        show_line(f"Kafka does not answer on {name}.", fg="red")
    for problem in reply["problems"]:
        show_line(problem, fg="yellow")
    for flow in reply["items"]:
        if flow["reason"] and flow["reason"] not in reply["problems"]:
            show_line(f"{flow['name']}: {flow['reason']}", fg="yellow")
        if due := flow.get("next-due"):
            show_line(f"{flow['name']} is next due at {due[:19]} UTC.")
        for warning in _warnings(flow):
            show_line(f"{flow['name']} {warning}", fg="yellow")
        if (held := flow.get("held", {"keys": 0})) is None:
            show_line(f"{flow['name']}: it is not known what it holds.", fg="yellow")
        elif held["keys"]:
            counts = f"held keys: {held['keys']:,}, with messages: {held['messages']:,}"
            command = f"metroline flow waiting {shlex.quote(flow['name'])}"
            show_line(f"{flow['name']} has {counts}. `{command}` lists them.", fg="yellow")
    for url in reply["unreachable"]:
        show_line(f"The worker at {url} does not answer.", fg="yellow")
    for flow in reply["items"]:
        for blocked in flow["blocked"]:
            click.echo()
            since, error = blocked["since"][:19], blocked["error"]["message"]
            show_line(f"{flow['name']} is blocked since {since} UTC: {error}", fg="red")
            key, value = text_of(blocked["key"])[:100], text_of(blocked["value"])[:200]
            show_line(f"  key {key}, value {value}")
            place = f"--partition {blocked['partition']} --offset {blocked['offset']}"
            show_line(f"  To set it aside: metroline flow skip {shlex.quote(flow['name'])} {place}")


def _state(flow: dict[str, Any]) -> str:
    return str((flow["state"] == "running" and flow.get("warning")) or flow["state"])


def _warnings(flow: dict[str, Any]) -> Iterator[str]:
    for one in (stuck := flow.get("stuck", ())):
        yield f"has been stuck on {one['message-id']} since {one['since'][:19]} UTC."
    if (since := flow.get("stalled-since")) and not (stuck or flow["blocked"]):
        yield f"has finished nothing since {since[:19]} UTC."
    if hidden := flow.get("lag-behind-transaction"):
        yield f"has records that wait for a producer to end its open transaction: {hidden:,}."
    if dropped := flow.get("dropped"):
        yield f"has failed on records that are not delivered again: {dropped:,}."
    if flow.get("warning") and (error := flow["last-error"]) and not flow["blocked"]:
        yield f"last failed at {error['at'][:19]} UTC: {error['message']}"
    if due := flow.get("next-attempt"):
        yield f"has its next attempt at {due[:19]} UTC."
