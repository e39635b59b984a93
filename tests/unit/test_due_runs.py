"""Runs that are due are read from the disk for their gate, which bounds their memory."""

import asyncio
from contextlib import closing

from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.records import TopicPartition
from metroline.runs.due_runs import DueRuns
from metroline.tables.runs import keys
from metroline.tables.runs.records import Run
from metroline.tables.storage.state_store import StateStore


def run_of(number, **fields):
    return Run("flow", number, "key", None, None, False, 0, 0, **fields).encode()


def test_large_runs_come_a_few_at_a_time_and_count_with_their_size(tmp_path):
    async def chunks(store, kind):
        lane = LoneLane(TopicPartition("runs", 0))
        due = DueRuns(lane, store, keys.of_flow(kind, "flow"), set(), lambda: 9).chunks()
        return [[(one.value, one.size >> 20) for one in await anext(due)] for _ in range(2)]

    with closing(StateStore(tmp_path, keys.INDEXES)) as store:
        for number, id in enumerate((b"a", b"b")):
            store.write({keys.RUN + id: run_of(number), keys.MESSAGE + id: bytes(1 << 20)})
        for number, id in enumerate((b"c", b"d"), 2):
            store.write({keys.RUN + id: run_of(number, due=5), keys.JOURNAL + id: bytes(2 << 20)})
        assert asyncio.run(chunks(store, keys.NEW_RUNS)) == [[(b"a", 1)], [(b"b", 1)]]
        assert asyncio.run(chunks(store, keys.TIMER)) == [[(b"c", 2)], [(b"d", 2)]]


def test_the_indexes_of_a_changed_run_are_those_of_a_fresh_disk(tmp_path):
    ended = {keys.RUN + b"a": run_of(1, state="done", due=None, kept_until=7)}
    with (
        closing(StateStore(tmp_path / "changed", keys.INDEXES)) as changed,
        closing(StateStore(tmp_path / "fresh", keys.INDEXES)) as fresh,
    ):
        changed.write({keys.RUN + b"a": run_of(1), keys.RUN + b"b": run_of(2)})
        changed.write(ended | {keys.RUN + b"b": None})
        fresh.write(ended)
        entries = list(changed.items(b"A", b"z"))
        assert entries == list(fresh.items(b"A", b"z")) and len(entries) == 4
