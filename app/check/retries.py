"""What `check` says of retries: where they go on, and which nobody would run."""

from collections.abc import AsyncIterator

from metroline.config.flows import ConsumerSettings
from metroline.config.model import Config
from metroline.delivery.retry_topics import is_read_by_name, may_be_springs
from metroline.delivery.stranded import Stranded
from metroline.kafka.admin.admin import Admin
from metroline.kafka.records import TopicPartition


async def retry_warnings(config: Config, connection: str, admin: Admin) -> AsyncIterator[str]:
    """Raises one of BROKER_ERRORS."""
    existing = (await admin.list()).partitions
    for name, consumer in config.all_consumers.items():
        if config.broker_of(consumer) != connection:
            continue
        for topic in sorted(existing):
            if is_read_by_name(consumer, topic) or may_be_springs(config, consumer, topic):
                async for text in _other_group(config, name, topic, existing[topic], admin):
                    yield text
        has_a_past = name in config.consumers and consumer.topic in existing
        if has_a_past and await _may_have_hidden_topics(config, consumer, admin):
            yield (
                f"{name} takes over the group {config.group_of(consumer)}, and an ACL hides any "
                f"retry topics or DLTs that it had under other names. List those under "
                f"consumers.{name}.take-over, and ask for what `metroline topics` prints."
            )
    look = Stranded(config, connection, trusts_live_groups=False)
    async for text in look.warnings(admin, existing):
        yield text


async def _other_group(
    config: Config, name: str, topic: str, partitions: int, admin: Admin
) -> AsyncIterator[str]:
    group, other = config.groups_on(config.all_consumers[name], topic)
    topic_partitions = [TopicPartition(topic, number) for number in range(partitions)]
    own = await admin.committed_if_allowed(group, topic_partitions) or {}
    theirs = await admin.committed_if_allowed(other, topic_partitions)
    if theirs is None:
        if not own and any(at.lag for at in (await admin.progress(None, [topic])).values()):
            yield (
                f"An ACL hides the group {other}, so {name} would run again any retries on {topic} "
                "that it has run. Grant Describe on that group."
            )
    elif any(offset > own.get(tp, -1) for tp, offset in theirs.items()):
        style = "shared" if other == config.group_of(config.all_consumers[name]) else "suffixed"
        yield (
            f"{name} goes on from the offsets of the group {other} on {topic}, but commits in "
            f"{group}. If you may go back to its old reader, set `retry-groups: {style}`."
        )


async def _may_have_hidden_topics(config: Config, consumer: ConsumerSettings, admin: Admin) -> bool:
    """Something else has read the source in this group, and we see only the topics granted."""
    source, retries = consumer.topic, consumer.failure_topics(config)[:-1]
    if consumer.take_over.model_fields_set or not retries:
        return False
    if not (await admin.list([f"{source}-retry"])).denied:
        return False
    if not await admin.committed_if_allowed(config.group_of(consumer), [TopicPartition(source, 0)]):
        return False
    for group in config.groups_on(consumer, retries[0]):
        if await admin.committed_if_allowed(group, [TopicPartition(retries[0], 0)]):
            return False
    return True
