"""The topics of one flow."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from metroline.config.flows import ConsumerSettings
from metroline.config.model import Config
from metroline.config.schedules import ScheduleSettings
from metroline.config.values import MILLISECOND
from metroline.core import clock
from metroline.flow.flow import Flow
from metroline.kafka.admin.retention import DAY_MS, outlasting
from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.kafka.records import TopicPartition
from metroline.tables.held_keys.queues import namespace_of
from metroline.tables.storage.writer import ChangelogPartition
from metroline.tables.topics import DEAD_LETTERS, METRO, RUNS, TableTopics, control_topic, held_spec
from metroline.topology.roles import Role, TopicUse
from metroline.topology.tables import copier_group, table_topics

#: A schedule's last record shows which times were missed, however long ago, so none expires.
_DUE_TIMES = {
    "retention.ms": "-1",
    "retention.bytes": str(64 << 20),
    "segment.bytes": str(16 << 20),
    "message.timestamp.type": "CreateTime",
}


def flow_topics(flow: Flow) -> Iterator[TopicUse]:
    config, settings = flow.config, flow.settings
    home, group = config.broker_of(settings), config.group_of(settings)
    use = partial(TopicUse, user=flow.name)
    consumer, trigger = config.all_consumers.get(flow.name), config.triggers.get(flow.name)
    if schedule := config.schedules.get(flow.name):
        yield use(home, schedule_topic(config, schedule), Role.DUE_TIMES, group=group)
    else:
        yield use(home, TopicSpec(settings.topic), Role.SOURCE, group=group)
    if consumer:
        yield from _failure_topics(config, flow.name, consumer)
    if trigger and trigger.rejected == "dead-letter":
        for one in table_topics(config, DEAD_LETTERS):
            yield use(one.connection, one.spec, Role.TARGET)
    if settings.is_durable:
        yield use(config.tables_broker, TableTopics.of(config, RUNS).commands, Role.TARGET)
        yield use(config.tables_broker, control_topic(config), Role.BACKLOG)
    commands = TableTopics.of(config, METRO).commands
    for connection, topic in sorted((to.connection, to.topic) for to in flow.targets if to.topic):
        spec = TopicSpec(topic, settings.topic if connection == home else None, essential=False)
        yield use(connection, commands if topic == commands.name else spec, Role.TARGET)
    if any(service.rate_limiter for service in flow.services.usable):
        yield use(config.tables_broker, control_topic(config), Role.RATES)
    if consumer:
        taken_over = partial(use, home, role=Role.TAKEN_OVER, is_optional=True)
        for topic in consumer.take_over.retry_topics:
            reader, older = config.groups_on(consumer, topic)
            yield taken_over(TopicSpec(topic), group=reader, older_group=older)
        yield from (taken_over(TopicSpec(topic)) for topic in consumer.take_over.dlts)


def _failure_topics(config: Config, name: str, consumer: ConsumerSettings) -> Iterator[TopicUse]:
    def spec(topic: str, wait: int) -> TopicSpec:
        kept = outlasting(wait)
        return TopicSpec(topic, consumer.topic, settings=kept, cleanup="delete", wait_ms=wait)

    use = partial(TopicUse, config.broker_of(consumer), user=name)
    policy, (*retries, dlt) = config.retry_of(consumer), consumer.failure_topics(config)
    for topic, delay in zip(retries, policy.delays, strict=not consumer.durable):
        longest = math.ceil(delay / MILLISECOND * (1 + policy.jitter))
        group, older = config.groups_on(consumer, topic)
        yield use(spec(topic, longest), Role.RETRIES, group=group, older_group=older)
    yield use(spec(dlt, 0), Role.DLT, group=copier_group(config))
    if policy.keep_order and not consumer.durable:
        held, group = held_spec(consumer), config.group_of(consumer)
        share = ChangelogPartition(TopicPartition(held.name, 0), group, namespace_of(group))
        yield use(held, Role.HELD, id_prefix=share.id_prefix)


def schedule_topic(config: Config, schedule: ScheduleSettings) -> TopicSpec:
    spec = TopicSpec(schedule.topic, None, 1, config.tables.replicas, _DUE_TIMES, cleanup="delete")
    return replace(spec, why="it must have 1", wait_ms=_longest_gap(schedule))


def _longest_gap(schedule: ScheduleSettings) -> int:
    """Between the due times of the coming year. The topic must keep a record for that long."""
    now, longest = int(clock.time() * 1000), 0
    at = now
    while at < now + 366 * DAY_MS:
        due = schedule.due_after(at)
        longest = max(longest, due - at, schedule.due_after(due) - due)
        at = max(due, at + DAY_MS)
    return longest
