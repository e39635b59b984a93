import os
import re
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from metroline.cli.options import config_option, json_option, reveal_option
from metroline.cli.output import show_json, show_line
from metroline.cli.send import MOST_BYTES
from metroline.core.errors import CommandFailed, UsageError
from metroline.core.printable import printable

if TYPE_CHECKING:
    from metroline.cli.remote import WorkerApi
    from metroline.config.flows import FlowSettings
    from metroline.operations.trials.model import Given


@click.command("try")
@click.argument("flow")
@click.option("--value", help="The message's value. With `format: registry`, its JSON.")
@click.option("--file", type=click.File("rb"), help="Or the value is this file, byte for byte.")
@click.option("-k", "--key", help="The key of that value.")
@click.option(
    "-H", "--header", "headers", multiple=True, metavar="NAME=VALUE", help="May be repeated."
)
@click.option("--letter", metavar="ID", help="Or the message of this dead letter.")
@click.option("--run", metavar="ID", help="Or that of this durable run.")
@click.option("--record", metavar="PARTITION/OFFSET", help="Or this record of the flow's topic.")
@click.option(
    "--stub",
    "stubs",
    multiple=True,
    metavar="NAME=ANSWER",
    help="As under a case's `stubs`, such as http=200 or services.crm='{json: {id: 7}}'.",
)
@click.option(
    "--save-case",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Keep it as a case for `metroline test`, in a new file.",
)
@click.option(
    "--url", envvar="METROLINE_URL", help="A worker, to get a letter, run or record from."
)
@reveal_option
@config_option
@json_option
def try_(
    flow: str,
    value: str | None,
    file: IO[bytes] | None,
    key: str | None,
    headers: tuple[str, ...],
    letter: str | None,
    run: str | None,
    record: str | None,
    stubs: tuple[str, ...],
    save_case: Path | None,
    url: str | None,
    reveal: bool,
    config_file: Path | None,
    as_json: bool,
) -> None:
    """Run one message in memory, and show what each step got, made and would send.

    Nothing is sent. It ends with the status 1 unless the message would be handled.
    """
    if sum(one is not None for one in (value, file, letter, run, record)) != 1:
        raise click.UsageError("Give exactly one of --value, --file, --letter, --run and --record.")
    is_typed = value is not None or file is not None
    if (key is not None or headers) and not is_typed:
        raise click.UsageError("--key and --header go with --value or --file.")
    if not all("=" in header for header in headers):
        raise click.UsageError("A header is written NAME=VALUE.")
    if record is not None and not re.fullmatch(r"[0-9]{1,10}/[0-9]{1,19}", record):
        raise click.UsageError("--record is written PARTITION/OFFSET, such as 0/17.")
    if save_case and os.path.lexists(save_case):
        raise UsageError(printable(f"{save_case} exists already. Name a new file."))

    import gc

    gc.set_threshold(50_000)  # Nearly all that a start makes stays.
    import msgspec

    from metroline.cli.remote import WorkerApi
    from metroline.cli.trial_words import show_trial
    from metroline.local.running import overrides_for
    from metroline.testing.trial import saving
    from metroline.testing.trial.loading import load
    from metroline.testing.trial.running import try_message

    loaded = load(config_file, overrides_for(config_file))
    settings, written = loaded.settings_of(flow), _read_stubs(stubs)
    if is_typed:
        given = _typed(settings, key, file.read(MOST_BYTES + 1) if file else value or "", headers)
    else:
        given = _fetched(WorkerApi(url, config_file, as_json), flow, letter, run, record, reveal)
    given.stubs = written
    tried = try_message(loaded, flow, given)
    if as_json:
        show_json(msgspec.to_builtins(tried.trial))
    else:
        show_trial(tried.trial)
    if save_case:
        source = f"letter {letter}" if letter else f"run {run}" if run else f"record {record}"
        name = f"{flow} handles {save_case.stem if is_typed else f'the {source}'}"
        saving.save_case(save_case, name, tried, written)
        _tell_of_case(
            save_case, saving.failure_of_case(loaded.project, save_case), tried.trial.outcome
        )
    if tried.trial.outcome != "handled":
        raise SystemExit(1)


def _tell_of_case(file: Path, failure: list[str], outcome: str) -> None:
    state = "fails" if failure else "passes"
    show_line(f"Saved {file}, which holds the message. The case {state} now.", err=True)
    if not failure and outcome not in ("handled", "cancelled"):
        text = "So it does not show this fault. A case has another time, offset and no secrets."
        show_line(text, err=True)
    elif failure and not failure[0].endswith(": differs"):
        show_line(f"  {failure[0]}", err=True)


def _typed(
    settings: "FlowSettings", key: str | None, value: str | bytes, headers: tuple[str, ...]
) -> "Given":
    from metroline.operations.trials.model import Given

    if len(value) > MOST_BYTES:
        raise UsageError(f"A value may be up to {MOST_BYTES >> 20} MB.")
    if isinstance(value, bytes) and settings.format == "registry" and value[:1] != b"\0":
        try:
            value = value.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UsageError("The file is neither JSON in UTF-8 nor a registry's record.") from None
    pairs = [(name, os.fsencode(text)) for name, _, text in (h.partition("=") for h in headers)]
    return Given(key and _argument(key), _argument(value), [(printable(n), v) for n, v in pairs])


def _argument(given: str | bytes) -> str | bytes:
    """A shell can pass bytes that are no text."""
    is_bytes = isinstance(given, str) and re.search("[\udc80-\udcff]", given)
    return os.fsencode(given) if is_bytes else given


def _fetched(
    remote: "WorkerApi",
    flow: str,
    letter: str | None,
    run: str | None,
    record: str | None,
    reveal: bool,
) -> "Given":
    from urllib.parse import quote

    from msgspec import convert

    from metroline.operations.errors import InvalidInput
    from metroline.operations.flows.records import SourceRecord
    from metroline.operations.trials import sources
    from metroline.tables.dead_letters.view import Letter
    from metroline.tables.runs.view import WholeRun

    get = partial(remote.get, reveal="true" if reveal else None)

    def run_of(id: str) -> WholeRun:
        return convert(get(f"runs/{quote(id, safe='') or '-'}"), WholeRun)

    try:
        if record:
            partition, offset = record.split("/")
            path = f"flows/{quote(flow, safe='')}/record"
            found = get(path, partition=partition, offset=offset)
            return sources.of_record(convert(found, SourceRecord))
        if letter is None:
            return sources.of_run(run_of(run or ""))
        shown = convert(get(f"dead-letters/{quote(letter, safe='') or '-'}"), Letter)
        try:
            return sources.of_letter(shown, run_of(shown.run) if shown.run else None)
        except CommandFailed as failure:
            show_line(f"Its run's history cannot answer any call. {failure}", err=True)
            return sources.of_letter(shown, None)
    except InvalidInput as refusal:
        raise UsageError(str(refusal)) from None


def _read_stubs(stubs: tuple[str, ...]) -> dict[str, Any]:
    """Each answer is read as a case's file is, so that it means the same there."""
    from tempfile import TemporaryDirectory

    from metroline.config.document import Document
    from metroline.config.escaping import escape_variables
    from metroline.config.problems import ConfigError
    from metroline.connectors.stubs import typed

    written: dict[str, Any] = {}
    for stub in stubs:
        path, _, answer = stub.partition("=")
        kind, _, name = path.partition(".")
        with TemporaryDirectory() as folder:
            (file := Path(folder, "stub")).write_bytes(os.fsencode(escape_variables(answer)))
            try:
                (document := Document(file)).refuse(document.problems)
            except ConfigError as error:
                cause = str(error).replace(str(file), f"--stub {path}")
                raise UsageError(printable(cause)) from None
        if document.data is None:
            raise click.UsageError("A stub is written NAME=ANSWER, such as http=200.")
        block = written.setdefault(kind, {}) if name else written
        if not isinstance(block, dict) or (name or kind) in block:
            text = f"--stub {path} is given twice. For several calls, give a list: [503, 200]."
            raise UsageError(printable(text))
        block[name or kind] = typed(document.data)
    return written
