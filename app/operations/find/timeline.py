"""From the records of a key and the commits to where each message is. It needs no broker."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import UNSET

from metroline.kafka.group.commit_metadata import Position
from metroline.kafka.records import TopicPartition
from metroline.kafka.retry_headers import Origin, Retry
from metroline.operations.find.holding import Holding
from metroline.operations.find.items import MOST_ITEMS, Sighting, Whereabouts
from metroline.operations.find.reading import Hit
from metroline.tables.browse import as_time
from metroline.tables.runs.records import ENDED_STATES

#: A message's id, and how often it had been replayed.
Run = tuple[str | None, int]
Commits = Mapping[str, Mapping[TopicPartition, Position]]


class MessagePath(NamedTuple):
    """The topics that one flow's messages can pass."""

    flow: str
    group: str
    source: str
    #: Each with the group that reads it.
    retries: Mapping[str, str] = {}
    dlt: str | None = None

    @property
    def failures(self) -> list[str]:
        return [*self.retries, *([self.dlt] if self.dlt else [])]


class Timeline:
    """Where each message of the key is in one flow."""

    def __init__(
        self,
        route: MessagePath,
        hits: Mapping[str, Sequence[Hit]],
        commits: Commits,
        deleted_until: Mapping[str, float] = {},
    ) -> None:
        """`deleted_until` has, by topic, the latest possible timestamp of a deleted record."""
        times = (deleted_until[topic] for topic in route.failures if topic in deleted_until)
        self._trail_starts = max(times, default=-math.inf)
        self._route = route
        self._commits = commits
        firsts = (_as_first(hit) for hit in hits.get(route.source, ()) if hit.key is not None)
        self._runs: dict[Run, list[Hit]] = defaultdict(list, {_run(hit): [hit] for hit in firsts})
        for hit in (hit for topic in route.failures for hit in hits.get(topic, ())):
            is_ours = hit.retry.group in (None, route.group)
            if is_ours and (hit.key is not None or _run(hit) in self._runs):
                self._runs[_run(hit)].append(hit)

    @property
    def message_ids(self) -> set[str]:
        """As letters are filed, without the ending of one that runs as new."""
        return {hits[0].retry.origin.message_id for hits in self._runs.values()}

    def items(self, letters: Sequence[Sighting], holding: Holding) -> tuple[list[Sighting], int]:
        """The messages that are no letters, and how many are left out for unknown offsets."""
        failed_at = {(one.message_id, one.replays): one.time for one in letters}
        items = [one for one in holding.items if (one.message_id, 0) not in failed_at]
        placed, unknown = {(one.message_id, 0) for one in holding.items}, 0
        heads = {(partition, key): offset for partition, key, offset in holding.heads}
        for run, hits in self._runs.items():
            dead = [hit for hit in hits if hit.topic_partition.topic == self._route.dlt]
            if dead and run not in failed_at:  # It has not been made a letter yet.
                items.append(self._item(last := max(dead, key=_age), "dead-letter"))
                failed_at[run] = as_time(last.timestamp)
            live = [hit for hit in hits if hit not in dead]
            if run in failed_at:  # Unless it has been reprocessed since, it stays there.
                live = [
                    h for h in live if h.retry.attempt and as_time(h.timestamp) > failed_at[run]
                ]
            if not live or run in placed:
                continue
            if any(self._group_on(hit) not in self._commits for hit in live):
                unknown += 1
                continue
            open_hits = [hit for hit in live if not self._is_finished(hit)]
            last = max(open_hits or live, key=_age)
            ending: Whereabouts = "handled" if last.timestamp > self._trail_starts else "unknown"
            if last.topic_partition.topic != self._route.source:
                items.append(self._item(last, "waiting" if open_hits else ending))
            elif last.offset >= heads.get(
                (last.topic_partition.partition, last.key), last.offset + 1
            ):
                items.append(self._item(last, "not-read-yet" if open_hits else "held"))
            else:
                items.append(self._item(last, "not-read-yet" if open_hits else ending))
        return items, unknown

    def _group_on(self, hit: Hit) -> str:
        return self._route.retries.get(hit.topic_partition.topic, self._route.group)

    def _is_finished(self, hit: Hit) -> bool:
        at = self._commits[self._group_on(hit)].get(hit.topic_partition)
        return bool(at and at.has_finished(hit.offset, hit.key, hit.epoch))

    def _item(self, hit: Hit, state: Whereabouts) -> Sighting:
        origin, attempt, due, _ = hit.retry
        return Sighting(
            self._route.flow,
            None,
            _run(hit)[0],
            state,
            as_time(hit.timestamp),
            *origin[:3],
            attempt=max(attempt - (state == "dead-letter"), 1) if attempt else UNSET,
            error=hit.error if hit.error and state != "handled" else UNSET,
            due=as_time(due) if due and state == "waiting" else UNSET,
            replays=origin.replays,
        )


def _as_first(hit: Hit) -> Hit:
    """On a source, headers that tell of a failure are another flow's."""
    origin = Origin(*hit.topic_partition, hit.offset, hit.timestamp)
    return hit._replace(retry=Retry(origin, None, None, None), renewal="", error=None)


def _run(hit: Hit) -> Run:
    return hit.retry.origin.message_id + hit.renewal, hit.retry.origin.replays


def _age(hit: Hit) -> tuple[int, int]:
    return hit.retry.attempt or 0, hit.timestamp


def oldest_first(items: Sequence[Sighting]) -> list[Sighting]:
    """If there are too many, finished messages are left out first, from the oldest on."""

    def urgency(item: Sighting) -> tuple[bool, float]:
        is_over = item.state in ("handled", "unknown", "no-run") or item.run_state in ENDED_STATES
        is_over |= item.letter_state not in (UNSET, "open")
        return is_over, item.time.timestamp() * (-1 if is_over else 1)

    kept = sorted(items, key=urgency)[:MOST_ITEMS]
    return sorted(kept, key=lambda one: (one.time, one.flow or "", one.offset or 0))
