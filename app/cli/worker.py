import gc
from contextlib import suppress
from pathlib import Path

import click

from metroline.cli.options import config_option, web_port_option
from metroline.core import hangup
from metroline.processes.cores import usable_cores

MOST_PROCESSES = 256


def _count(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if text.strip().lower() == "auto":
        return min(usable_cores(), MOST_PROCESSES)
    with suppress(ValueError):
        if 1 <= int(text) <= MOST_PROCESSES:
            return int(text)
    raise click.BadParameter(f"write auto, or a number from 1 to {MOST_PROCESSES}.")


@click.command()
@config_option
@web_port_option
@click.option(
    "--data-dir", type=click.Path(file_okay=False, path_type=Path), help="Instead of data-dir."
)
@click.option(
    "--processes",
    metavar="N|auto",
    callback=_count,
    help="Run so many behind one port, and restart any that ends. auto: one for each core.",
)
def worker(
    config_file: Path | None, web_port: int | None, data_dir: Path | None, processes: int | None
) -> None:
    """Run one production worker.

    More of them, on any machines, share the partitions. SIGTERM lets running messages finish.
    SIGHUP takes up changed flows, services, lookups and lines.
    """
    hangup.hold()
    gc.set_threshold(50_000)  # Nearly all that a start makes stays, so collecting is in vain.
    from metroline.flow.loading import load_with_all_mistakes

    project = load_with_all_mistakes(config_file).with_options(web_port, data_dir)
    if processes:
        from metroline.processes.parent import supervise

        supervise(project, processes)
    else:
        from metroline.worker import make_app

        make_app(project).run()
