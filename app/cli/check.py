import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from metroline.cli.options import config_option, json_option
from metroline.cli.output import show_json, show_line
from metroline.core.redaction import redact

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "problem": ("✗", "red")}


@click.command()
@config_option
@json_option
@click.option(
    "--offline", is_flag=True, help="Only the configuration and the scripts. It needs no secret."
)
def check(config_file: Path | None, as_json: bool, offline: bool) -> None:
    """Check the configuration, the scripts, the brokers and the engine.

    It lists all problems at once, says where each flow will start reading, and changes nothing.
    """
    from metroline.check.checking import check_project
    from metroline.local.running import overrides_for

    with redirect_stdout(sys.stderr):  # A user's module may print.
        findings, status = check_project(config_file, overrides_for, offline)
    findings = [finding._replace(text=redact(finding.text)) for finding in findings]
    if as_json:
        show_json({"ok": not status, "findings": [finding._asdict() for finding in findings]})
    else:
        for level, text in findings:
            show_line(f"{_MARKS[level][0]} {text}", fg=_MARKS[level][1])
    raise SystemExit(status)
