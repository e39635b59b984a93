import signal
from contextlib import suppress
from pathlib import Path

import click

from metroline.cli.options import PORT, config_option, web_port_option


@click.command()
@config_option
@click.option("--kafka-port", type=PORT, help="Default: 9092, or a free one.")
@click.option(
    "--engine", is_flag=True, help="Also start a process engine, with the project's .bpmn files."
)
@click.option("--engine-port", type=PORT, help="Default: 8080. It implies --engine.")
@click.option(
    "--no-servers",
    is_flag=True,
    help="Reach none of `servers`. Steps log what they would send, and `send --source` plays.",
)
@web_port_option
def dev(
    config_file: Path | None,
    kafka_port: int | None,
    engine: bool,
    engine_port: int | None,
    no_servers: bool,
    web_port: int | None,
) -> None:
    """Run the project on a local Kafka.

    It stands in for every connection. Topics are created, saved files reload, and the data survives
    restarts. Meanwhile send, tail, check and status in this project go to it.
    """
    from metroline.local.dev import develop

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        develop(
            config_file,
            kafka_port,
            engine or bool(engine_port),
            web_port,
            engine_port,
            not no_servers,
        )
