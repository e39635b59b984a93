"""A topic that is needed, and what it must be like."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from metroline.config.brokers import Broker
from metroline.config.topic_settings import LEFT_OUT, SIZE_LIMIT
from metroline.kafka.admin.retention import BY_TIME, TOMBSTONES, limit, shortfalls, span

MOST_REPLICAS = 3
#: For the headers that a retry or a command adds to its source's record.
HEADROOM_BYTES = 256 << 10


@dataclass(frozen=True)
class TopicSpec:
    """A topic that is needed, and how it is created if that is our job."""

    name: str
    #: The topic whose partition count and record size it follows.
    like: str | None = None
    partitions: int | None = None
    replicas: int | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    #: False if work can start without it.
    essential: bool = True
    #: The cleanup.policy without which records would be lost. It is checked, as `partitions` is.
    cleanup: str | None = None
    #: Ends the message for a topic with a wrong number of partitions. `{}` is the right number.
    why: str = "tables.partitions is {}. That number cannot change: set it back"
    #: It must have exactly as many partitions as `like`.
    is_alike: bool = False
    #: Its records go on to another topic with more around them, so it must take less than that.
    leaves_headroom: bool = False
    #: How long its records are planned to wait for us. None if its retention is not our concern.
    wait_ms: int | None = None
    #: How long a tombstone must stay, so that a reader who has seen the value also sees that.
    tombstone_ms: int = 0

    def settings_on(
        self, broker: Broker, source: Mapping[str, str] = {}, replicas: int = 0
    ) -> dict[str, str]:
        """The settings to create it with. `source` has those of `like`, if they are known."""
        settings, source_bytes = dict(self.settings), int(source.get(SIZE_LIMIT, 0))
        if (
            self.wait_ms is not None
            and BY_TIME in source
            and "delete" in source.get("cleanup.policy", "")
        ):
            # A pause that the source outlasts must not lose the source's retries either.
            kept = max(limit(settings.get(BY_TIME)), limit(source[BY_TIME]) + self.wait_ms)
            settings[BY_TIME] = str(kept if kept < 2**63 else -1)
        least = source_bytes + HEADROOM_BYTES if source_bytes else 0
        if size := max(int(settings.get(SIZE_LIMIT, 0)), least):
            most = (broker.max_message_bytes or 2**31 - 1) - HEADROOM_BYTES * self.leaves_headroom
            settings[SIZE_LIMIT] = str(min(size, most))
        if replicas >= MOST_REPLICAS:
            settings["min.insync.replicas"] = "2"
        settings |= broker.topic_settings | {"cleanup.policy": self.cleanup or LEFT_OUT}
        return {name: value for name, value in settings.items() if value != LEFT_OUT}

    def misfit(self, counts: Mapping[str, int], cleanup: str | None, broker: Broker) -> str | None:
        """Why the topic that exists will not do. `counts` has the topics' partitions."""
        count, wanted = counts.get(self.name), counts.get(self.like or "")
        alter = self._alter(broker)
        if self.partitions not in (None, count):
            return f"it has {count} partitions, and {self.why.format(self.partitions)}."
        if self.is_alike and count and wanted and count != wanted:
            fix = (
                "Added partitions move keys, and no order survives that. To go on, run "
                f"`kafka-topics.sh {alter} --partitions {wanted}`."
                if count < wanted
                else "Kafka cannot take any away. If nothing is held there, run `kafka-topics.sh "
                f"{alter.replace('--alter', '--delete')}` and then `metroline topics --create`."
            )
            return f"it has {count} partitions, and {self.like} has {wanted}. {fix}"
        if self.cleanup and cleanup not in (None, self.cleanup):
            return (
                f"with cleanup.policy={cleanup}, Kafka would delete records that are still "
                f"needed. Set it to {self.cleanup}. Run "
                f"`{self.command_to_set({'cleanup.policy': self.cleanup}, broker)}`."
            )
        return None

    def faults_of_retention(self, actual: Mapping[str, str], broker: Broker) -> dict[str, str]:
        """By setting, how it lets Kafka delete what is still needed."""
        if self.wait_ms is not None:
            return dict(shortfalls(self.wait_ms, self.settings_on(broker), actual))
        if (kept := limit(actual.get(TOMBSTONES))) < self.tombstone_ms:
            effect = f"a worker that reads it for over {span(kept)} can bring deleted keys back"
            return {TOMBSTONES: f"{TOMBSTONES} is {kept}, so {effect}"}
        return {}

    def forgets_too_soon(self, actual: Mapping[str, str], broker: Broker) -> str | None:
        """`faults_of_retention` as one sentence, with the command that mends them."""
        if not (faults := self.faults_of_retention(actual, broker)):
            return None
        mend = self.command_to_set({name: self.settings[name] for name in faults}, broker)
        return f"{'; '.join(faults.values())}. Run `{mend}`."

    def command_to_set(self, settings: Mapping[str, str], broker: Broker) -> str:
        pairs = ",".join(f"{name}={value}" for name, value in settings.items())
        return f"kafka-configs.sh {self._alter(broker)} --add-config {pairs}"

    def _alter(self, broker: Broker) -> str:
        return f"--bootstrap-server {','.join(broker.servers)} --alter --topic {self.name}"

    def strictness(self) -> tuple[bool, bool, int]:
        """Of several specs for one topic, the strictest counts."""
        return self.cleanup is not None, self.essential, self.wait_ms or 0
