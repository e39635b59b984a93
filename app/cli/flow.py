from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import click

from metroline.cli.options import limit_option, yes_option
from metroline.cli.output import show_json, show_line, text_of
from metroline.cli.remote import WorkerApi, remote_command

_TIME = "A time such as 2026-03-01T14:00:00Z."
_note_option = click.option("--note", default="", help="Why.")


@click.group()
def flow() -> None:
    """Pause, resume, unblock or reprocess a flow. `metroline status` shows how each is doing."""


def _about_a_flow(function: Callable[..., None]) -> Callable[..., None]:
    return remote_command(click.argument("name")(function))


def _path(name: str, action: str) -> str:
    return f"flows/{quote(name, safe='')}/{action}"


def _report(remote: WorkerApi, reply: Any, text: str) -> None:
    if remote.as_json:
        show_json(reply)
    else:
        show_line(text)


@flow.command()
@_about_a_flow
@_note_option
def pause(remote: WorkerApi, name: str, **body: Any) -> None:
    """Let running messages finish, and start no other, on all workers."""
    reply, text = remote.post(_path(name, "pause"), body), f"{name} is paused."
    if first := reply.get("already"):
        text = f"{name} was paused already, by {first['by']}. {first['note'] or ''}".strip()
    _report(remote, reply, text)


@flow.command()
@_about_a_flow
@_note_option
def resume(remote: WorkerApi, name: str, **body: Any) -> None:
    """End a pause, and any outage of the flow's services."""
    _report(remote, remote.post(_path(name, "resume"), body), f"{name} is resumed.")


@flow.command()
@_about_a_flow
@click.option("--key", help="Only those of this key.")
@limit_option
def waiting(remote: WorkerApi, name: str, key: str | None, limit: int) -> None:
    """List the held keys, and the retries that wait."""
    items = list(remote.items(_path(name, "waiting"), limit, key=key))
    rows = (
        [
            text_of(one["key"])[:40],
            *(one[field] for field in ("state", "partition", "offset", "attempt", "behind")),
            (one["due"] or "")[:19],
            (one["error"] or {}).get("message", "")[:100],
        ]
        for one in items
    )
    headings = ["KEY", "STATE", "PARTITION", "OFFSET", "ATTEMPT", "BEHIND", "DUE (UTC)", "ERROR"]
    remote.show(items, headings, rows, "Nothing waits.")


@flow.command()
@_about_a_flow
@click.option("--partition", type=click.IntRange(0), required=True, help="Of the record.")
@click.option("--offset", type=click.IntRange(0), required=True, help="Of the record.")
@_note_option
def skip(remote: WorkerApi, name: str, **body: Any) -> None:
    """Keep the record that blocks a trigger or holds a key as a dead letter, and go on."""
    reply = remote.post(_path(name, "skip"), body)
    _report(remote, reply, f"{reply['message-id']} is now a dead letter.")


@flow.command()
@_about_a_flow
@click.option("--partition", type=click.IntRange(0), help="Of the record.")
@click.option("--offset", type=click.IntRange(0), help="Of the record.")
@click.option("--all", is_flag=True, help="All that waits in the flow.")
@_note_option
def retry(remote: WorkerApi, name: str, **body: Any) -> None:
    """Try the record that blocks a trigger or holds a key now, or all that waits."""
    if (body["partition"], body["offset"]).count(None) != (2 if body["all"] else 0):
        raise click.UsageError("Give either --partition and --offset, or --all.")
    reply = remote.post(_path(name, "retry"), body | {"all": body["all"] or None})
    endings = {
        "succeeded": "has succeeded",
        "failed": "has failed again",
        "not-tried": "is not tried",
    }
    ending = endings.get(reply.get("outcome"), "is being tried")
    why = reply.get("reason") or (reply.get("error") or {}).get("message") or ""
    _report(remote, reply, f"{reply['message-id'] or 'All that waits'} {ending}. {why}".strip())


@flow.command()
@_about_a_flow
@click.option("--since", required=True, help=_TIME)
@click.option("--until", help="Likewise. By default, now.")
@click.option("--key", help="Only the records of this key.")
@click.option("--as-new", is_flag=True, help="With new ids, so that they count as no repeats.")
@click.option("--rate", help="At most this many a second, or a rate such as 100/m.")
@click.option("--dry-run", is_flag=True, help="Only count them.")
@_note_option
@yes_option
def reprocess(
    remote: WorkerApi,
    name: str,
    as_new: bool,
    rate: str | None,
    dry_run: bool,
    yes: bool,
    **body: Any,
) -> None:
    """Give a flow the records of a time again, leaving out those that it has not finished."""
    path = _path(name, "reprocess")
    body |= {"as-new": as_new, "rate": rate and (rate if "/" in rate else f"{rate}/s")}
    if dry_run or not yes:
        reply = remote.post(path, body | {"dry-run": True})
        count = "too many to count" if reply["count"] is None else f"{reply['count']:,}"
        if dry_run or reply["count"] == 0:
            return _report(
                remote, reply, f"Records that would run again: {count}.{_left_out(reply)}"
            )
        remote.confirm(f"{_left_out(reply)} Reprocess these records ({count})?".strip(), yes)
        body["until"] = reply["until"]
    reply = remote.post(path, body)
    started = f"The job {reply['job']} has started. `metroline flow jobs` shows how far it is."
    text = started if reply["job"] else "No record runs again."
    return _report(remote, reply, text + _left_out(reply))


def _left_out(reply: Any) -> str:
    count = reply.get("left-out")
    return f" Left out, as the flow has not finished them yet: {count:,}." if count else ""


@flow.command()
@remote_command
def jobs(remote: WorkerApi) -> None:
    """List the replays and the reprocessing that are under way."""
    items, fields = list(remote.items("jobs")), ("id", "kind", "flow", "by", "done", "left", "rate")
    rows = ([one[field] for field in fields] for one in items)
    remote.show(items, [field.upper() for field in fields], rows, "No job is under way.")


@flow.command()
@remote_command
@click.argument("job")
@_note_option
def cancel(remote: WorkerApi, job: str, **body: Any) -> None:
    """Stop a JOB. Its running messages finish."""
    reply = remote.post(f"jobs/{quote(job, safe='')}/cancel", body)
    _report(remote, reply, f"The job {job} is cancelled.")


@flow.command()
@remote_command
def services(remote: WorkerApi) -> None:
    """Show each service's state, since when, and when it has last answered."""
    items = list(remote.items("services"))
    rows = (
        [
            one["name"],
            one["state"],
            one["since"][:19],
            (one["last-answer"] or "none yet")[:19],
            one["reason"] or "",
        ]
        for one in items
    )
    headings = ["SERVICE", "STATE", "SINCE (UTC)", "LAST ANSWER (UTC)", "WHY"]
    remote.show(items, headings, rows, "There are no services.")


@flow.command()
@remote_command
@click.option("-q", "--search", "q", help="Text in who acted, what was done, or the note.")
@click.option("--about", "subject", metavar="NAME", help="Only those about this flow or line.")
@limit_option
def audit(remote: WorkerApi, limit: int, **filters: Any) -> None:
    """List what operators have done, newest first."""
    items = list(remote.items("audit", limit, **filters))
    rows = ([one["at"][:19], one["by"], one["what"], one["note"] or ""] for one in items)
    remote.show(items, ["WHEN (UTC)", "WHO", "WHAT", "NOTE"], rows, "Nothing has been done.")
