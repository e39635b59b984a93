import signal
from contextlib import suppress

import click

from metroline.cli.options import web_port_option


@click.command()
@click.option("--exit", "then_exit", is_flag=True, help="End once every outcome is checked.")
@web_port_option
def demo(then_exit: bool, web_port: int | None) -> None:
    """Run the example on a local Kafka and process engine.

    The first start downloads both. Neither Java nor Docker is needed.
    """
    from metroline.local.demo import play

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(*() if then_exit else [KeyboardInterrupt]):
        play(not then_exit, web_port)
