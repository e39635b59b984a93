"""The `metroline` command. Each subcommand imports what it needs when it runs, so help is quick."""

import io
import sys
from typing import Any

import click

from metroline.cli.check import check
from metroline.cli.demo import demo
from metroline.cli.dev import dev
from metroline.cli.dlt import dlt
from metroline.cli.find import find
from metroline.cli.flow import flow
from metroline.cli.init import init
from metroline.cli.metro import metro
from metroline.cli.run import run
from metroline.cli.send import send
from metroline.cli.status import status
from metroline.cli.tail import tail
from metroline.cli.test import test
from metroline.cli.topics import topics
from metroline.cli.trial import try_
from metroline.cli.worker import worker
from metroline.core.errors import UsageError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order in which a new user meets them.

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may lack a character.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except UsageError as mistake:
            click.echo(mistake, err=True)
            ctx.exit(mistake.exit_status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="metroline")
def main() -> None:
    """Business flows on Kafka that lose nothing. To see them at work, run `metroline demo`."""


_LOCAL = (demo, init, dev, send, tail, check, test, try_, topics, worker)
for command in (*_LOCAL, status, find, flow, dlt, run, metro):
    main.add_command(command)
