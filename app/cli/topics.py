from pathlib import Path

import click

from metroline.cli.options import config_option, json_option


@click.command()
@config_option
@json_option
@click.option("--create", is_flag=True, help="Create the topics that are missing. None is altered.")
def topics(config_file: Path | None, as_json: bool, create: bool) -> None:
    """List the topics, groups, transactional ids and ACLs that the configuration needs.

    This is the request to hand to Kafka's administrators. It needs no broker.
    """
    from metroline.check import request
    from metroline.cli.output import show_json, show_line
    from metroline.flow.loading import load_with_all_mistakes
    from metroline.worker import topology_of

    project = load_with_all_mistakes(config_file)
    config, inventories = project.config, topology_of(project).inventories
    if create:
        created = request.create_topics(config, inventories)
        if as_json:
            show_json({"created": created})
            return
        lines = [f"Created {topic} on {name}." for name in created for topic in created[name]]
        lines = lines or ["All topics exist already."]
    elif as_json:
        show_json({n: request.as_data(config.brokers[n], one) for n, one in inventories.items()})
        return
    else:
        lines = [
            x for n, one in inventories.items() for x in request.in_words(n, config.brokers[n], one)
        ]
    for line in lines:
        show_line(line)
