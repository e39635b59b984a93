"""Options that several commands take."""

from pathlib import Path

import click

PORT = click.IntRange(1, 65535)

config_option = click.option(
    "-c",
    "--config",
    "config_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The configuration. Default: $METROLINE_CONFIG, else ./metroline.yaml.",
)
web_port_option = click.option("--web-port", type=PORT, help="Instead of web.port.")
