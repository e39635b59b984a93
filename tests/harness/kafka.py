"""Sets scenarios up and checks them, with librdkafka."""

import re
import subprocess
import uuid
from contextlib import closing, contextmanager
from typing import NamedTuple

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from confluent_kafka.admin import AlterConfigOpType as Alter

from metroline.local.java import QUICK_START, java_command

from harness.waiting import eventually

_NO_COORDINATOR = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)


def _from_coordinator(ask):
    """A broker that has just started names a group's coordinator before that has taken office."""

    def answers():
        try:
            return [ask()]
        except KafkaException as error:
            if error.args[0].code() not in _NO_COORDINATOR:
                raise
            return []

    return eventually(answers)[0]


def unique(prefix="t"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list
    partition: int
    offset: int
    timestamp: int

    def header(self, name):
        return dict(self.headers).get(name)

    def number(self, name):
        return int.from_bytes(self.header(name), signed=True)

    @property
    def error(self):
        return self.header("kafka_exception-message").decode()


class Kafka:
    def __init__(self, address, replicas=1):
        self.replicas = replicas
        self.address = address
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.config)
        self.producer = self.new_producer()

    def new_producer(self, **settings):
        defaults = {
            "linger.ms": 5,
            "enable.idempotence": True,
            "message.max.bytes": 50 << 20,
            "queue.buffering.max.messages": 0,
            "partitioner": "murmur2_random",
        }
        return Producer(self.config | defaults | settings)

    def topic(self, partitions=1, name=None, settings={}):  # noqa: B006
        name = name or unique()
        self.admin.create_topics([NewTopic(name, partitions, self.replicas, config=settings)])[
            name
        ].result()
        eventually(lambda: self._has_leaders(name))
        return name

    def _has_leaders(self, topic):
        try:
            return bool(self.ends(topic))
        except KafkaException:
            return False

    def family(self, partitions=1, retries=2):
        """A consumer's topics. Returns the source's name."""
        source = self.topic(partitions)
        for suffix in [*(f"retry-{number}" for number in range(retries)), "dlt"]:
            self.topic(partitions, f"{source}-{suffix}")
        return source

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.topics())

        def is_free():  # With ZooKeeper, the name stays taken a little longer.
            trial = self.admin.create_topics([NewTopic(topic, 1, 1)], validate_only=True)
            return not trial[topic].exception()

        eventually(is_free)
        self.producer = self.new_producer()  # The old one remembers its sequence numbers.

    def grow(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        eventually(lambda: self.partitions(topic) == partitions and self._has_leaders(topic))
        self.producer = self.new_producer()

    def topics(self):
        return self.admin.list_topics(timeout=20).topics

    def partitions(self, topic):
        return len(self.admin.list_topics(topic, timeout=20).topics[topic].partitions)

    def settings(self, topic):
        [answer] = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in answer.result().items()}

    def alter(self, topic, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=Alter.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        eventually(lambda: self.settings(topic)[name] == str(value))

    def send(self, topic, *values, key=None, keys=0, producer=None, **fields):
        producer = self.producer if producer is None else producer
        errors = []
        for index, value in enumerate(values):
            producer.produce(
                topic,
                value,
                f"key{index % keys}" if keys else key,
                on_delivery=lambda error, _: error and errors.append(error),
                **fields,
            )
        assert producer.flush(60) == 0 and not errors, errors[:1]

    def ends(self, topic, partitions=None):
        partitions = partitions or range(self.partitions(topic))
        wanted = {TopicPartition(topic, p): OffsetSpec.latest() for p in partitions}
        answers = self.admin.list_offsets(wanted) if wanted else {}
        return [answers[partition].result().offset for partition in wanted]

    def read(self, topic, isolation="read_committed"):
        settings = {
            "group.id": "reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": isolation,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        records = []
        with closing(Consumer(self.config | settings)) as consumer:
            # A consumer that has not asked for the leaders waits half a second for its offsets.
            unfinished = set(consumer.list_topics(topic, timeout=20).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, partition, -2) for partition in unfinished])
            while unfinished:
                for r in consumer.consume(10_000, 0.02):
                    if not r.error():
                        place = (r.partition(), r.offset(), r.timestamp()[1])
                        records.append(Record(r.key(), r.value(), r.headers() or [], *place))
                    elif r.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(r.partition())
                    else:
                        raise KafkaException(r.error())
        return records

    def await_records(self, topic, count=1):
        records = eventually(lambda: len(found := self.read(topic)) >= count and found)
        assert len(records) == count
        return records

    def offsets(self, group, topic):
        """For each partition. Negative where the group has none."""
        return [commit.offset for commit in self.commits(group, topic)]

    def commits(self, group, topic):
        wanted = [TopicPartition(topic, p) for p in range(self.partitions(topic))]
        # Asked as a consumer: librdkafka's admin client crashes once a coordinator has moved.
        settings = {"group.id": group, "enable.auto.commit": False}
        with closing(Consumer(self.config | settings)) as consumer:
            return _from_coordinator(lambda: consumer.committed(wanted, timeout=20))

    def committed(self, group, topic):
        return sum(max(offset, 0) for offset in self.offsets(group, topic))

    def is_drained(self, group, topic):
        return [max(offset, 0) for offset in self.offsets(group, topic)] == self.ends(topic)

    def set_committed(self, group, topic, offset, note=""):
        request = [ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset, note)])]

        def is_set():  # A coordinator that is still loading says so only in the partition's result.
            alter = self.admin.alter_consumer_group_offsets
            done = _from_coordinator(lambda: alter(request)[group].result())
            return not done.topic_partitions[0].error

        eventually(is_set)

    def _describe(self, group):
        describe = self.admin.describe_consumer_groups
        return _from_coordinator(lambda: describe([group])[group].result())

    def members(self, group):
        """How many partitions each member has, once the group is stable."""
        found = self._describe(group)
        if found.state.name != "STABLE":
            return []
        return sorted(len(member.assignment.topic_partitions) for member in found.members)

    def owners(self, group, topic):
        """By partition, the member's id."""
        return {
            place.partition: member.member_id
            for member in self._describe(group).members
            for place in member.assignment.topic_partitions
            if place.topic == topic
        }

    def grant(self, user, acls):
        """As `metroline topics --json` lists them."""
        kinds = {"transactional-id": "transactional_id", "cluster": "broker"}
        bindings = [
            AclBinding(
                *(
                    kinds.get(acl["kind"], acl["kind"]),
                    acl["name"],
                    acl.get("pattern", "literal"),
                    f"User:{user}",
                    "*",
                ),
                *(re.sub(r"\B([A-Z])", r"_\1", operation), "allow"),
            )
            for acl in acls
            for operation in acl["operations"]
        ]
        for created in self.admin.create_acls(bindings).values():
            created.result()

    def set_password(self, user, password, mechanism="SCRAM-SHA-512"):
        info = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = UserScramCredentialUpsertion(user, info, password.encode())
        self.admin.alter_user_scram_credentials([change])[user].result()

    def create_all(self, topics, settings={}):  # noqa: B006
        """As `metroline topics --json` lists them."""
        for topic in topics:
            if topic["name"] not in self.topics():
                self.topic(topic["partitions"] or 3, topic["name"], topic["settings"] | settings)

    @contextmanager
    def quota(self, name, value, user=None):
        """For a user, or the workers' clients. librdkafka has no call for it, but Kafka a tool."""
        tool = [*java_command("kafka"), *QUICK_START, "kafka.admin.ConfigCommand", "--alter"]
        tool += ["--bootstrap-server", self.address]
        tool += ["--user", user] if user else ["--client", "metroline"]

        def set_to(value):
            setting = ["--add-config", f"{name}={value}"]
            subprocess.run([*tool, *setting], check=True, capture_output=True)

        set_to(value)
        try:
            yield set_to
        finally:
            subprocess.run([*tool, "--delete-config", name], check=True, capture_output=True)

    @contextmanager
    def denied(self, operation, name, kind="topic", user="ANONYMOUS"):
        rules = [("all", "allow"), (operation, "deny")]
        rules = [(kind, name, "literal", f"User:{user}", "*", *rule) for rule in rules]
        acls = [AclBinding(*rule) for rule in rules]
        for acl in acls:
            self.admin.create_acls([acl])[acl].result()
        filters = [AclBindingFilter(*rule) for rule in rules]
        eventually(lambda: all(self.admin.describe_acls(one).result() for one in filters))
        try:
            yield
        finally:
            for one in reversed(filters):
                self.admin.delete_acls([one])[one].result()
