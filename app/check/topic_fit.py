"""Warnings of topics that work, but not as those that Metroline would have created."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from metroline.config.brokers import Broker
from metroline.config.topic_settings import SIZE_LIMIT
from metroline.kafka.admin.admin import Listing
from metroline.kafka.admin.retention import BY_SIZE, BY_TIME, limit
from metroline.kafka.admin.topic_spec import TopicSpec

#: The effect of a setting that is lower than we ask for.
_IF_LESS = {
    SIZE_LIMIT: "large messages do not fit. If the cluster allows no more, set max-message-bytes",
    BY_TIME: "a long pause or outage can lose records. `metroline topics` lists the settings",
    BY_SIZE: "Kafka may delete records that are still needed",
}
_TIMES = "message.timestamp.type"


def fit_warnings(
    name: str,
    broker: Broker,
    specs: Mapping[str, TopicSpec],
    listing: Listing,
    settings: Mapping[str, Mapping[str, str]],
) -> Iterator[str]:
    """Topics with the same fault share a line. `settings` has those of the topics that tell."""
    faults: dict[str, list[str]] = defaultdict(list)
    for topic, actual in settings.items():
        failed = specs[topic].faults_of_retention(actual, broker)  # Reported as problems.
        wanted = {k: v for k, v in specs[topic].settings_on(broker).items() if k not in failed}
        for fault in _faults(wanted, actual, listing.replicas[topic]):
            faults[fault].append(topic)
    for fault, topics in faults.items():
        more = f" and {len(topics) - 3} more" if topics[3:] else ""
        yield f"{', '.join(sorted(topics)[:3])}{more} on {name}: {fault}."
    if not all(listing.ids.values()):
        yield (
            f"{name} gives its topics no ids, as Kafka before 2.8. A topic that is deleted and "
            "created again can pass for the old one, and its first records are then skipped."
        )


def _faults(wanted: Mapping[str, str], actual: Mapping[str, str], replicas: int) -> Iterator[str]:
    for setting, effect in _IF_LESS.items():
        if setting in wanted and limit(actual.get(setting)) < limit(wanted[setting]):
            yield f"{setting} is {actual[setting]}, not {wanted[setting]}, so {effect}"
    if _TIMES in wanted and actual.get(_TIMES, wanted[_TIMES]) != wanted[_TIMES]:
        yield f"{_TIMES} is {actual[_TIMES]}, not {wanted[_TIMES]}, so the wrong clock sets times"
    in_sync = actual.get("min.insync.replicas", "")
    if in_sync.isdecimal() and int(in_sync) > replicas:
        yield (
            f"min.insync.replicas is {in_sync} and the replication factor only {replicas}, so "
            "the cluster may refuse every write"
        )
