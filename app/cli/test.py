from dataclasses import asdict
from pathlib import Path
from typing import IO

import click

from metroline.cli.options import config_option, json_option
from metroline.cli.output import show_json, show_line


@click.command()
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path))
@config_option
@json_option
@click.option("--junit", type=click.File("wb"), metavar="FILE", help="Also write a JUnit report.")
@click.option(
    "--log", "with_log", is_flag=True, help="Show each case's whole log, also if it passes."
)
def test(
    path: Path | None,
    config_file: Path | None,
    as_json: bool,
    junit: IO[bytes] | None,
    with_log: bool,
) -> None:
    """Run flow cases, with no broker and no engine.

    PATH is a file or a folder. By default it is tests/ beside the configuration.
    """
    from metroline.testing.runner import as_junit, run_cases

    outcomes = []
    for outcome in run_cases(config_file, path, with_log):
        outcomes.append(outcome)
        if not as_json:
            mark, colour = ("✗", "red") if outcome.failure else ("✓", "green")
            show_line(f"{mark} {outcome.name}", fg=colour)
            for line in (*outcome.log, *outcome.failure):
                click.echo(f"    {line}")
    failed = sum(bool(outcome.failure) for outcome in outcomes)
    if junit:
        junit.write(as_junit(outcomes))
    if as_json:
        show_json({"ok": not failed, "cases": list(map(asdict, outcomes))})
    else:
        click.echo(f"{len(outcomes) - failed} passed, {failed} failed")
    if failed:
        raise SystemExit(1)
