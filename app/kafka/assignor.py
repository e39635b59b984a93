"""Shares partitions among the workers of a group, and tells each worker where the others are.

Faust's assignor spreads addresses only for apps with tables, merges workers that have the same
address, and gives equal partition numbers of all topics to one worker, which balances flows badly.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

from metroline.kafka.partitions import by_topic
from metroline.kafka.records import Place


class Peer(msgspec.Struct):
    """A worker, with the partitions that it would like to keep or that it was given."""

    url: str
    places: list[Place]


def share(
    partitions: Mapping[str, Sequence[int]],
    readers: Mapping[str, Collection[str]],
    wishes: Mapping[str, Collection[Place]],
) -> dict[str, list[Place]]:
    """Share each topic evenly among the members that read it, moving as little as that allows."""
    given: dict[str, list[Place]] = {member: [] for member in sorted(readers)}
    for topic, numbers in sorted(partitions.items()):
        members = [member for member in given if topic in readers[member]]
        if not members:
            continue
        free = [Place(topic, number) for number in sorted(numbers)]
        each, spare = divmod(len(free), len(members))
        wished = {member: [p for p in free if p in wishes[member]] for member in members}
        members.sort(key=lambda member: (len(given[member]), -len(wished[member])))
        room = Counter({member: each + (rank < spare) for rank, member in enumerate(members)})
        for candidates in (wished, dict.fromkeys(members, tuple(free))):
            for member in members:
                for place in candidates[member]:
                    if room[member] and place in free:
                        room[member] -= 1
                        free.remove(place)
                        given[member].append(place)
    return given


class Assignor:
    """What aiokafka calls. Its messages are a format that workers of two releases exchange."""

    name = "metroline-1"

    def __init__(self, introduce: Callable[[], Peer]) -> None:
        self._introduce = introduce
        #: As of the last rebalance. None if that used another client's assignor.
        self.peers: list[Peer] | None = None

    def metadata(self, topics: Collection[str]) -> Any:
        self.peers = None
        return ConsumerProtocolMemberMetadata(
            0, list(topics), msgspec.json.encode(self._introduce())
        )

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        peers = {m: msgspec.json.decode(data.user_data, type=Peer) for m, data in members.items()}
        readers = {member: set(data.subscription) for member, data in members.items()}
        topics = set().union(*readers.values())
        partitions = {topic: list(cluster.partitions_for_topic(topic) or ()) for topic in topics}
        given = share(partitions, readers, {m: set(peer.places) for m, peer in peers.items()})
        directory = msgspec.json.encode([Peer(peers[m].url, given[m]) for m in given])
        return {
            member: ConsumerProtocolMemberAssignment(
                0, by_topic((place, place.partition) for place in places), directory
            )
            for member, places in given.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self.peers = msgspec.json.decode(assignment.user_data, type=list[Peer])
