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
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "--limit", type=click.IntRange(1), default=50, help="At most this many. Default: 50."
)
reveal_option = click.option(
    "--reveal", is_flag=True, help="With no mask. The audit log notes that."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
