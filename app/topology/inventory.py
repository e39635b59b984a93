"""The topics, groups, transactional ids and rights that are needed on one connection."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from metroline.kafka.admin.topic_spec import TopicSpec
from metroline.topology.roles import Role, TopicUse


class Acl(NamedTuple):
    kind: Literal["topic", "group", "transactional-id", "cluster"]
    name: str
    operations: tuple[str, ...]
    pattern: Literal["literal", "prefixed"] = "literal"


class Inventory:
    def __init__(self, uses: Sequence[TopicUse]) -> None:
        #: By topic.
        self.uses: dict[str, list[TopicUse]] = defaultdict(list)
        #: Those that should exist, each with the strictest of its specs.
        self.topics: dict[str, TopicSpec] = {}
        #: By topic, the groups whose offsets say what is still needed on it.
        self.readers: dict[str, set[str]] = defaultdict(set)
        for use in uses:
            self.uses[use.topic].append(use)
            if use.role is not Role.TAKEN_OVER:
                known = self.topics.get(use.topic, use.spec)
                self.topics[use.topic] = max(known, use.spec, key=TopicSpec.strictness)
            if use.group:
                self.readers[use.topic].add(use.group)
        self.groups = {use.group for use in uses if use.group}
        self._older_groups = {use.older_group for use in uses if use.older_group} - self.groups
        self.transactional_ids = [id for use in uses for id in use.transactional_ids]
        self.id_prefixes = [use.id_prefix for use in uses if use.id_prefix]
        self.acls = list(self._acls())

    def purposes(self, topic: str) -> list[str]:
        return list(dict.fromkeys(map(str, self.uses[topic])))

    def is_optional(self, topic: str) -> bool:
        return all(use.is_optional for use in self.uses[topic])

    def _acls(self) -> Iterator[Acl]:
        writes = False
        for topic, uses in self.uses.items():
            rights = {right for use in uses for right in use.role.rights}
            writes |= "Write" in rights
            yield Acl("topic", topic, tuple(sorted(rights)))
        yield from (Acl("group", name, ("Read",)) for name in sorted(self.groups))
        yield from (Acl("group", name, ("Describe",)) for name in sorted(self._older_groups))
        yield from (Acl("transactional-id", id, ("Write",)) for id in self.transactional_ids)
        yield from (
            Acl("transactional-id", one, ("Write",), "prefixed") for one in self.id_prefixes
        )
        if writes:
            yield Acl("cluster", "kafka-cluster", ("IdempotentWrite",))
