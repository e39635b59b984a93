from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import IO, Any
from urllib.parse import quote

import click

from metroline.cli.options import limit_option, reveal_option, yes_option
from metroline.cli.output import show_json, show_line, show_table, text_of, working
from metroline.cli.remote import WorkerApi, remote_command
from metroline.cli.replay_words import plan_in_words
from metroline.core.errors import CommandFailed, UsageError
from metroline.core.printable import printable

_FILTERS = {
    "flow": "Only this flow's.",
    "key": "The whole business key, or the record's key.",
    "state": "Such as waiting, failed or in-doubt.",
    "step": "Only those that stand at this step.",
}


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for name, text in reversed(_FILTERS.items()):
        function = click.option(f"--{name}", help=text)(function)
    return function


def _choice(function: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        yes_option,
        click.option("--note", help="Why, for the audit log."),
        click.option("--dry-run", is_flag=True, help="Only say what would be done."),
        _filters,
        click.argument("ids", nargs=-1),
    ):
        function = decorate(function)
    return function


@click.group()
def run() -> None:
    """Find, cancel and resume the runs of durable flows."""


@run.command("list")
@remote_command
@_filters
@limit_option
def list_runs(remote: WorkerApi, limit: int, **filters: Any) -> None:
    """List runs, newest first."""
    runs = list(remote.items("runs", limit, **filters))
    rows = (
        (
            *(x["id"], x["started-at"][:19], x["flow"], x["business-key"] or x["key"]),
            *(x["state"], x["step"], "; ".join(text for _, text in _standing(x))[:200]),
        )
        for x in runs
    )
    headings = ["ID", "STARTED (UTC)", "FLOW", "KEY", "STATE", "STEP", "WHY"]
    remote.show(runs, headings, rows, "No run matches.")


@run.command()
@remote_command
@click.option("--flow", help=_FILTERS["flow"])
def counts(remote: WorkerApi, flow: str | None) -> None:
    """Count the runs by flow, state and step."""
    found = list(remote.items("runs/counts", flow=flow))
    rows = ((one["count"], one["flow"], one["state"], one["step"]) for one in found)
    remote.show(found, ["RUNS", "FLOW", "STATE", "STEP"], rows, "There are no runs.")


@run.command()
@remote_command
@click.argument("id")
@reveal_option
def show(remote: WorkerApi, id: str, reveal: bool) -> None:
    """Show one run, with the times, attempts and errors of its steps."""
    if id == "counts" or not id.strip(". "):
        raise click.UsageError("ID must be one that `metroline run list` has given.")
    whole = remote.get(f"runs/{quote(id, safe='')}", reveal="true" if reveal else None)
    if remote.as_json:
        show_json(whole)
        return
    names = ("flow", "business-key", "key", "message-id", "state", "step", "letter")
    lines = [*((name, whole[name]) for name in names if whole[name]), *_standing(whole)]
    lines += [("value", text_of(whole["message"]["value"]))] if whole["message"] else []
    lines += [(f"vars.{name}", text) for name, text in whole["vars"].items()]
    for name, text in lines:
        show_line(f"{name:12} {text}")
    click.echo()
    headings = ["STEP", "OUTCOME", "ATTEMPTS", "BEGAN (UTC)", "ENDED", "LAST ERROR"]
    show_table(headings, map(_step_row, whole["steps"]), "No step has been stored yet.")
    if dropped := whole["steps-dropped"]:
        show_line(f"{dropped:,} steps from the middle are not kept.")
    for step, call in ((one, its) for one in whole["steps"] for its in one["calls"]):
        show_line(f"{_name_of(step)}: {call['target']} {call['status'] or ''}".rstrip(), bold=True)
        for name in filter(call.get, ("sent", "got")):
            show_line(f"  {name:4} {call[name]}")


def _standing(run: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with its heading."""
    if wait := run["waits-for"]:
        yield "waits for", f"{wait['correlation']} on the line {wait['line']}"
    elif run["state"] == "waiting":
        yield "waits for", "an earlier run of its key"
    if run["until"]:
        yield "until", f"{run['until'][:19]} UTC"
    if run["reason"]:
        yield "reason", run["reason"]
    if run["error"]:
        yield "error", run["error"]["message"] or run["error"]["type"]


def _name_of(step: dict[str, Any]) -> str:
    return f"{step['step']}{step['part'] or ''}{' (undo)' * step['is-undo']}"


def _step_row(step: dict[str, Any]) -> tuple[object, ...]:
    times = (step[name] and step[name][:23].rstrip("Z") for name in ("began-at", "ended-at"))
    return _name_of(step), step["outcome"], step["attempts"], *times, step["error"]


@run.command()
@remote_command
@_choice
def cancel(remote: WorkerApi, **choice: Any) -> None:
    """Undo and end runs: those with these IDS, or all that match."""
    _steer(remote, "cancel", {}, **choice)


@run.command()
@remote_command
@_choice
@click.option(
    "--from", "start", metavar="STEP", help="Go on at this step, or with `start` at the first."
)
@click.option("--skip", is_flag=True, help="Leave out its step. One in doubt counts as done.")
@click.option("--again", is_flag=True, help="Send the step that is in doubt again.")
@click.option("--result", help="With --skip: the body of the answer of the step in doubt.")
@click.option("--result-file", type=click.File("rb"), help="Likewise, byte for byte from a file.")
def resume(
    remote: WorkerApi,
    start: str | None,
    skip: bool,
    again: bool,
    result: str | None,
    result_file: IO[bytes] | None,
    **choice: Any,
) -> None:
    """Let runs go on: those with these IDS, or all that match. The default --state is failed."""
    body: dict[str, Any] = {"from": start, "skip": skip, "again": again, "result": result}
    if result_file:
        body["result"] = {"base64": b64encode(result_file.read()).decode()}
    _steer(remote, "resume", body, **choice)


def _steer(
    remote: WorkerApi,
    action: str,
    body: dict[str, Any],
    ids: tuple[str, ...],
    dry_run: bool,
    note: str | None,
    yes: bool,
    **filters: Any,
) -> None:
    wanted = {name: value for name, value in filters.items() if value is not None}
    if not (ids or wanted):
        raise click.UsageError("Choose the runs by their ids, or by filters such as --flow.")
    path, body["note"] = f"runs/{action}", note
    which = {"ids": ids or None, "filter": wanted or None}
    try:
        with working("Counting"):
            reply = counted = remote.post(path, body | which | {"dry-run": True})
    except UsageError as mistake:
        raise UsageError(_with_options(str(mistake))) from None
    which = counted.pop("selection")  # Those that come to match meanwhile are left alone.
    plans = counted.get("plans", ())
    if not (dry_run and remote.as_json):
        for line in (line for plan in plans for line in plan_in_words(plan, "the run")):
            click.echo(printable(line), err=True)
    if (count := reply["count"]) and not dry_run:
        # A cancel cannot be taken back, so even one needs a question.
        is_plain = action == "resume" and not any(plan["repeated"] for plan in plans)
        question = f"{action.title()} {count:,} run{'s' * (count != 1)}?"
        remote.confirm(question, yes or (len(ids) == 1 and is_plain))
        with working(f"Changing {count:,}"):
            reply = remote.post(path, body | which)
        if "ids" in which:  # Those that were refused then have not been asked for now.
            reply["refused"] += counted["refused"]
            reply["refusal"] = (
                " ".join(filter(None, [counted["refusal"], reply["refusal"]])) or None
            )
    if remote.as_json:
        show_json(reply)
    else:
        done = "Resumed" if action == "resume" else "Being cancelled"
        show_line(f"{f'Would {action}' if dry_run else done}: {reply['count']:,}")
    if reply["refusal"]:
        raise CommandFailed(printable(_with_options(reply["refusal"])))


def _with_options(text: str) -> str:
    for name in ("skip", "again", "result", "from"):
        text = text.replace(f"`{name}`", f"--{name}")
    return text
