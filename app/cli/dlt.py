import json
from base64 import b64encode
from collections.abc import Callable
from typing import IO, Any
from urllib.parse import quote

import click

from metroline.cli.options import limit_option, reveal_option, yes_option
from metroline.cli.output import show_json, show_line, text_of, working
from metroline.cli.remote import WorkerApi, remote_command
from metroline.cli.replay_words import plan_in_words, standing_in_words
from metroline.core.errors import CommandFailed
from metroline.core.printable import printable

_FILTERS = {
    "consumer": "Only this flow's.",
    "cause": "Only those of this cause, by its id.",
    "error": "Text in the error.",
    "q": "Text in the key, the value, the headers, the error, the message id or a note.",
    "since": "A time such as 2026-03-01T14:00:00Z.",
    "until": "Likewise.",
}
_state_option = click.option(
    "--state", type=click.Choice(["open", "replayed", "discarded"]), help="Default: open."
)


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for name, text in reversed(_FILTERS.items()):
        flags = ("-q", "--search") if name == "q" else (f"--{name}",)
        function = click.option(*flags, name, help=text)(function)
    text = "Only those that no flow has."
    return click.option("--no-flow", flag_value=True, default=None, help=text)(function)


def _query(filters: dict[str, Any]) -> dict[str, Any]:
    return {
        name.replace("_", "-"): value
        for name, value in filters.items()
        if value not in (None, False)
    }


def _flow(letter: dict[str, Any]) -> str:
    return letter["consumer"] or ("(foreign)" if letter.get("foreign") else "(no flow)")


def _choice(function: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        yes_option,
        click.option("--note", help="Why, for the letters' history."),
        click.option("--dry-run", is_flag=True, help="Only say what would be done."),
        _filters,
        click.option("--all", "everything", is_flag=True, help="With no filter."),
        click.argument("ids", nargs=-1),
    ):
        function = decorate(function)
    return function


@click.group()
def dlt() -> None:
    """Find, replay, discard and reopen dead letters."""


@dlt.command("list")
@remote_command
@_filters
@_state_option
@limit_option
def list_letters(remote: WorkerApi, limit: int, **filters: Any) -> None:
    """List dead letters, newest first."""
    letters = list(remote.items("dead-letters", limit, **_query(filters)))
    rows = (
        (
            x["id"],
            x["failed-at"][:19],
            _flow(x),
            text_of(x["key"]),
            x["error"]["message"][:200],
        )
        for x in letters
    )
    remote.show(
        letters, ["ID", "FAILED (UTC)", "FLOW", "KEY", "ERROR"], rows, "No dead letter matches."
    )


@dlt.command()
@remote_command
@click.argument("id")
@reveal_option
def show(remote: WorkerApi, id: str, reveal: bool) -> None:
    """Show one letter, with its stack trace and its history."""
    if id == "causes":
        raise click.UsageError("For that, run `metroline dlt causes`.")
    letter = remote.get(f"dead-letters/{quote(id, safe='')}", reveal="true" if reveal else None)
    if remote.as_json:
        show_json(letter)
        return
    letter["state"] += ", and queued for replay" if letter["queued"] else ""
    letter["consumer"] = " ".join(filter(None, (_flow(letter), letter.get("no-flow"))))
    lines = [(name, letter[name]) for name in ("message-id", "consumer", "state")]
    lines += [("run", letter["run"])] if "run" in letter else []
    if letter["too-large"]:
        lines += [
            ("too large", "It is at {topic}/{partition}/{offset}.".format(**letter["record"]))
        ]
    else:
        lines += [(name, text_of(letter[name])) for name in ("key", "value")]
    lines += [("header", f"{h['name']}: {text_of(h['value'])}") for h in letter["headers"]]
    if mended := letter.get("mended"):
        lines += [(f"new {name}", text_of(mended[name])) for name in ("key", "value")]
    if again := letter.get("failed-again"):
        lines += [("replay", f"It failed again, and is now the letter {again}.")]
    if earlier := letter.get("earlier"):
        lines += [("earlier", f"It is the failed replay of the letter {earlier}.")]
    lines += standing_in_words(letter.get("steps"))
    lines += [("error", letter["error"]["message"])]
    lines += [("", line) for line in letter["error"]["stack-trace"].splitlines()]
    for step in letter["history"]:
        words = (
            step["at"],
            step["action"],
            step["by"] and f"by {step['by']}",
            step["note"] and f"({step['note']})",
        )
        lines.append(("history", " ".join(filter(None, words))))
    for name, text in lines:
        show_line(f"{name:11} {text}")


@dlt.command()
@remote_command
@click.option("--consumer", help=_FILTERS["consumer"])
def causes(remote: WorkerApi, consumer: str | None) -> None:
    """Count the open letters by consumer and cause."""
    found = list(remote.items("dead-letters/causes", consumer=consumer))
    rows = ((cause["count"], _flow(cause), cause["id"], cause["cause"]) for cause in found)
    remote.show(found, ["OPEN", "FLOW", "ID", "CAUSE"], rows, "There are no open dead letters.")


@dlt.command()
@remote_command
@_filters
@_state_option
def export(remote: WorkerApi, **filters: Any) -> None:
    """Write every letter that matches to standard output, as JSON Lines."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn

    console = Console(stderr=True)
    columns = (SpinnerColumn(), "{task.completed:,.0f} exported")
    quiet = not console.is_terminal or click.get_text_stream("stdout").isatty()
    with Progress(*columns, console=console, redirect_stdout=False, disable=quiet) as progress:
        for letter in progress.track(remote.items("dead-letters", **_query(filters))):
            if letter.get("cut") and not letter["too-large"]:
                whole = remote.get(f"dead-letters/{letter['id']}")
                letter |= {name: whole[name] for name in ("key", "value", "headers", "cut")}
            click.echo(json.dumps(letter))


@dlt.command()
@remote_command
@_choice
@click.option("--rate", type=click.FloatRange(0.001), help="At most this many a second.")
@click.option("--value", help="For one letter: replay it with this value.")
@click.option("--value-file", type=click.File("rb"), help="Likewise, byte for byte from a file.")
@click.option("--key", help="For one letter: replay it with this key.")
@click.option("--into", metavar="FLOW", help="The flow for letters that have none.")
@click.option("--as-new", is_flag=True, help="With new ids, so that they count as no repeats.")
@click.option(
    "--from", "start", metavar="STEP", help="Go on at this step, or with `start` at the first."
)
@click.option("--skip", is_flag=True, help="Leave out the step that failed.")
def replay(
    remote: WorkerApi,
    start: str | None,
    skip: bool,
    as_new: bool,
    into: str | None,
    value: str | None,
    value_file: IO[bytes] | None,
    key: str | None,
    rate: float | None,
    **choice: Any,
) -> None:
    """Give letters to their flow again: those with these IDS, or all that match."""
    edit = {
        name: {"text": new} for name, new in (("key", key), ("value", value)) if new is not None
    }
    if value_file:
        edit["value"] = {"base64": b64encode(value_file.read()).decode()}
    body = {"rate": rate, "edit": edit or None, "into": into, "as-new": as_new or None}
    _resolve(remote, "replay", body | {"from": start, "skip": skip or None}, **choice)


@dlt.command()
@remote_command
@_choice
def discard(remote: WorkerApi, **choice: Any) -> None:
    """Mark letters as discarded: those with these IDS, or all that match."""
    _resolve(remote, "discard", {}, **choice)


@dlt.command()
@remote_command
@_choice
def reopen(remote: WorkerApi, **choice: Any) -> None:
    """Mark discarded letters as open again: those with these IDS, or all that match."""
    _resolve(remote, "reopen", {}, **choice)


def _resolve(
    remote: WorkerApi,
    action: str,
    body: dict[str, Any],
    ids: tuple[str, ...],
    everything: bool,
    dry_run: bool,
    note: str | None,
    yes: bool,
    **filters: Any,
) -> None:
    wanted = _query(filters)
    if bool(ids) == bool(wanted or everything):
        raise click.UsageError("Choose the letters either by their ids, or by filters or --all.")
    path = f"dead-letters/{action}"
    body["note"], which = note, {"ids": ids} if ids else {"filter": wanted}
    with working("Counting"):
        reply = counted = remote.post(path, body | which | {"dry-run": True})
    which = counted.pop("selection", which)  # Those that arrive meanwhile are left alone.
    plans = counted.get("plans", ())
    if not (dry_run and remote.as_json):
        for line in (line for plan in plans for line in plan_in_words(plan)):
            click.echo(printable(line), err=True)
    # One letter needs no question, unless the operator's choice would repeat an effect.
    is_risky = any(plan["repeated"] for plan in plans if body["from"] or plan["failed-at"])
    if reply["count"] and not dry_run:
        question = f"{action.title()} {reply['count']:,} dead letters?"
        remote.confirm(question, yes or (len(ids) == 1 and not is_risky))
        with working(f"{action.title()}ing {reply['count']:,}"):
            reply = remote.post(path, body | which)
        reply |= {name: counted[name] for name in ("refused", "refusal") if counted.get(name)}
    if remote.as_json:
        show_json(reply)
    else:
        done = "Queued for replay" if body.get("rate") else f"{action.title()}ed"
        show_line(f"{f'Would {action}' if dry_run else done}: {reply['count']:,}")
    if reply.get("refusal"):
        raise CommandFailed(
            printable(reply["refusal"].replace("`into`", "--into").replace("`skip`", "--skip"))
        )
    if len(set(ids)) > reply["count"] and not remote.shortfall:
        state = "a discarded letter" if action == "reopen" else "an open dead letter"
        queued = ", or it is queued already" * (action == "replay")
        raise CommandFailed(f"Not every id is that of {state}{queued}.")
