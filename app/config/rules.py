"""The rules that span more than one block of the configuration."""

from collections.abc import Iterable, Iterator

from metroline.config.flows import FlowSettings
from metroline.config.model import Config
from metroline.config.problems import KeyPath, Problem
from metroline.config.retry import (
    MAX_RETRY_TOPICS,
    dead_letter_topic,
    held_topic,
    retry_number,
    retry_topic,
    source_of,
)
from metroline.config.servers import Protocol
from metroline.config.services import ENGINE
from metroline.core.suggestions import suggest

LONGEST_TOPIC_NAME = 249


def broken_rules(config: Config) -> list[Problem]:
    unplaced = list(_connection_names(config))
    return [
        *unplaced,
        *_retry_blocks(config),
        *(() if unplaced else _shared_topics(config)),  # That needs each flow's connection.
        *_retry_topics(config),
        *_taken_over(config),
        *_flow_names(config),
        *_triggers(config),
        *_schedules(config),
        *_open_port(config),
        *_services(config),
        *_sources(config),
        *_listeners(config),
    ]


def unknown_broker(config: Config, name: str | None) -> str | None:
    if config.find_broker(name):
        return None
    if name:
        return f'there is no connection "{name}" under brokers. {suggest(name, config.brokers)}'
    return f"is required, as there are several connections: {', '.join(config.brokers)}."


def _connection_names(config: Config) -> Iterator[Problem]:
    if repeated := list(_same_but_for_case(("brokers",), config.brokers)):
        yield from repeated
        return
    needs_one = config.tables.broker or config.metro.lines or config.has_durable_flows
    if needs_one and (text := unknown_broker(config, config.tables.broker)):
        yield Problem(("tables", "broker"), text)
    for path, flow in config.flows():
        if text := unknown_broker(config, flow.broker):
            yield Problem((*path, "broker"), text)


def _retry_blocks(config: Config) -> Iterator[Problem]:
    yield from _same_but_for_case(("script", "events"), config.script.events)
    for name in config.script.events:
        if text := unknown_broker(config, name):
            yield Problem(("script", "events", name), text)


def _same_but_for_case(path: KeyPath, names: Iterable[str]) -> Iterator[Problem]:
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(name.lower(), name)) != name:
            text = f'repeats "{first}", as connection names ignore letter case. Keep one of them.'
            yield Problem((*path, name), text, other=(*path, first))


def _shared_topics(config: Config) -> Iterator[Problem]:
    flows = list(config.flows())
    for index, (path, flow) in enumerate(flows):
        for other_index, (other_path, other) in enumerate(flows):
            if not flow.topic.startswith(other.topic):
                continue
            same_cluster = config.is_one_cluster(config.broker_of(flow), config.broker_of(other))
            same_group = config.group_of(flow) == config.group_of(other)
            same_topic = other_index < index and flow.topic == other.topic
            its_retries = (
                other.failure_topics(config) and retry_number(other.topic, flow.topic) is not None
            )
            if same_cluster and same_group and (same_topic or its_retries):
                yield Problem(
                    (*path, "topic"),
                    f"{other_path[-1]} also reads {flow.topic} in the group "
                    f"{config.group_of(flow)}, so each would get only some of the records. "
                    "Set `group` on one of them.",
                    other=other_path,
                )


def _retry_topics(config: Config) -> Iterator[Problem]:
    for name, consumer in config.all_consumers.items():
        place = (f"{consumer.kind}s", name)
        count = len(config.retry_of(consumer).delays)
        if count > MAX_RETRY_TOPICS and not consumer.durable:
            text = (
                f"needs more than {MAX_RETRY_TOPICS} retry topics, one for each delay. "
                "Raise multiplier, or lower max-interval or max-attempts."
            )
            yield Problem((*place, "retry"), text)
        policy, broker = config.retry_of(consumer), config.broker_of(consumer)
        if policy.max_attempts == "unlimited" and not policy.delays[-1]:
            text = "would try again without end or pause. Set initial-interval and max-interval."
            yield Problem((*place, "retry"), text)
        for path, flow in config.flows() if policy.keep_order else ():
            is_near = config.is_one_cluster(config.broker_of(flow), broker)
            if is_near and flow.topic == held_topic(consumer.topic):
                text = f"keep-order needs {flow.topic} for itself, but {path[-1]} reads that."
                yield Problem((*place, "retry"), text)
        if len(retry_topic(consumer.topic, count)) > LONGEST_TOPIC_NAME:
            text = "is too long for Kafka once -retry-N is added. Use a shorter name."
            yield Problem((*place, "topic") if place[0] == "consumers" else place, text)


def _taken_over(config: Config) -> Iterator[Problem]:
    """A topic belongs to one source, and has one part to play."""
    for name, consumer in config.consumers.items():
        older = consumer.take_over
        for key, topics in (("retry-topics", older.retry_topics), ("dlts", older.dlts)):
            for topic in topics:
                for path, flow in config.flows():
                    if not config.is_one_cluster(
                        config.broker_of(flow), config.broker_of(consumer)
                    ):
                        continue
                    parts = _parts_of(config, str(path[-1]), flow, topic)
                    if parts - ({key} if flow.topic == consumer.topic else set()):
                        text = f"{path[-1]} already has another use for {topic}. Remove it here."
                        yield Problem(("consumers", name, "take-over", key), text)
                        break


def _parts_of(config: Config, name: str, flow: FlowSettings, topic: str) -> set[str]:
    parts = {"topic"} if topic == flow.topic else set()
    if consumer := config.all_consumers.get(name):
        if source_of(topic) == flow.topic or topic in consumer.take_over.retry_topics:
            parts.add("retry-topics")
        if topic in (dead_letter_topic(flow.topic), *config.older_dlts_of(consumer)):
            parts.add("dlts")
    return parts


def _flow_names(config: Config) -> Iterator[Problem]:
    firsts: dict[str | int, FlowSettings] = {}
    for path, flow in config.flows():
        if (first := firsts.setdefault(path[-1], flow)) is not flow:
            text = f"is also the name of a {first.kind}. Rename one of them."
            yield Problem(path, text, other=(f"{first.kind}s", path[-1]))


def _triggers(config: Config) -> Iterator[Problem]:
    for name, trigger in config.triggers.items():
        if (
            trigger.on_failure
            and config.waits_for_transfer(trigger)
            and trigger.rejected == "block"
        ):
            text = (
                "would never run, since a trigger that waits for the transfer never gives up. "
                "Remove it, or set `wait-for-transfer: inactive` or `rejected: dead-letter`."
            )
            yield Problem(("triggers", name, "on-failure"), text)


def _schedules(config: Config) -> Iterator[Problem]:
    for name in config.schedules:
        for other in config.schedules:
            if name in (dead_letter_topic(other), held_topic(other)) or source_of(name) == other:
                yield Problem(("schedules", name), f"would read a topic of {other}. Rename one.")


def _services(config: Config) -> Iterator[Problem]:
    for name in config.databases:
        if name == ENGINE or name in config.services:
            text = "is also the name of a service. Choose another."
            other = ("services", name) if name in config.services else ()
            yield Problem(("databases", name), text, other=other)
    for name in config.servers.keys() & {ENGINE, *config.services, *config.databases}:
        yield Problem(("servers", name), "is also the name of a service or a database. Rename it.")
    if ENGINE in config.services:
        yield Problem(("services", ENGINE), "is the name of the engine. Choose another.")


def unknown_server(config: Config, name: str, protocol: Protocol) -> str | None:
    if name not in config.servers:
        return f'there is no server "{name}" under servers. {suggest(name, config.servers)}'
    if (other := config.servers[name].protocol) != protocol:
        url = config.servers[name].url
        return f"the server {name} at {url} speaks {other}, and this needs one for {protocol}."
    return None


def _sources(config: Config) -> Iterator[Problem]:
    flows, homes = {path[-1]: path for path, _ in config.flows()}, list[str]()
    for name, source in config.sources.items():
        path, kind, home = ("sources", name), source.kind, config.broker_of(source)
        if name in flows:
            yield Problem(path, "is also the name of a flow. Rename one.", other=flows[name])
        if text := unknown_broker(config, source.broker):
            yield Problem((*path, "broker"), text)
        if f"{config.id}-sources" in source.topics:
            yield Problem(path, f"{config.id}-sources is for positions. Choose another topic.")
        if kind == "http":
            continue
        protocol: Protocol = "sftp" if kind == "files" else kind
        if source.server and (text := unknown_server(config, source.server, protocol)):
            yield Problem((*path, kind, "server"), text)
        # They share one group, in which a worker can be only one member.
        if other := next((h for h in homes if h != home and config.is_one_cluster(h, home)), None):
            text = f"another source reaches this cluster as {other}. Use that connection here too."
            yield Problem((*path, "broker"), text)
        homes.append(home)


def _listeners(config: Config) -> Iterator[Problem]:
    hooks = [(name, one.http) for name, one in config.sources.items() if one.http]
    for at, (name, hook) in enumerate(hooks):
        path = ("sources", name, "http")
        if hook.address[1] == config.web.port:
            yield Problem((*path, "listen"), "has the console's port. Choose another.")
        for first, other in (one for one in hooks[:at] if one[1].address == hook.address):
            files = [one.tls.pem_files if one.tls else None for one in (hook, other)]
            if other.path == hook.path:
                yield Problem(path, f"has the address and the path of {first}. Change one.")
            elif files[0] != files[1]:
                yield Problem(path, f"shares its port with {first}, and so needs the same `tls`.")


def _open_port(config: Config) -> Iterator[Problem]:
    if refusal := config.web.refusal_to_bind(config.web.bind):
        yield Problem(("web", "bind"), refusal)
