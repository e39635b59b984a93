"""How soon a worker warns of what it finds by looking. Scenarios shorten these pauses."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from metroline.core import clock
from metroline.core.health import Health
from metroline.delivery import stranded
from metroline.kafka.records import TopicPartition
from metroline.operations.flows import lags

from harness.clock import run


def new_connection():
    admin = SimpleNamespace(list=AsyncMock(return_value=Mock()))
    topics = SimpleNamespace(admin=admin, reachable_admin=lambda: admin, partitions={})
    topics.is_surveyed = True
    return SimpleNamespace(name="main", health=Health(), topics=topics)


def changes_of_warnings(watching, health, seconds):
    """Gives the second of each change, and how many warnings there were after it."""

    async def sample():
        task, changes = asyncio.create_task(watching), [(0, 0)]
        await asyncio.sleep(0.5)
        for second in range(seconds):
            if len(health.warnings) != changes[-1][1]:
                changes.append((second, len(health.warnings)))
            await asyncio.sleep(1)
        assert task.cancel()
        return changes[1:]

    return run(sample(), start=0)


def test_stranded_retries_are_looked_for_soon_after_the_start_and_then_each_minute(monkeypatch):
    connection, looks = new_connection(), []

    async def warnings(self, admin, existing):
        looks.append(clock.time())
        if clock.time() < 100:
            yield "Retries are stranded."

    monkeypatch.setattr(stranded.Stranded, "warnings", warnings)
    watching = stranded.watch_for_stranded(SimpleNamespace(flows=list), connection)
    assert changes_of_warnings(watching, connection.health, 200) == [(2, 1), (122, 0)]
    assert looks == [2, 6, 14, 30, 62, 122, 182]


def test_no_topic_is_called_missing_before_a_slow_cluster_has_listed_its_topics(monkeypatch):
    connection = new_connection()
    connection.topics.is_surveyed = False

    async def warnings(self, admin, existing):
        yield "A topic does not exist."

    async def watching():
        asyncio.get_running_loop().call_later(9, setattr, connection.topics, "is_surveyed", True)
        await stranded.watch_for_stranded(SimpleNamespace(flows=list), connection)

    monkeypatch.setattr(stranded.Stranded, "warnings", warnings)
    assert changes_of_warnings(watching(), connection.health, 20) == [(10, 1)]


def test_only_a_transaction_that_is_open_at_two_looks_is_a_warning(monkeypatch):
    connection, place = new_connection(), TopicPartition("orders", 0)

    async def hidden_ranges(admin, places):
        """Short transactions follow each other, until the one at offset 30 stays open."""
        first_open = min(int(clock.time()), 30)
        return {place: range(first_open, 99)} if clock.time() < 60 else {}

    monkeypatch.setattr(lags, "hidden_ranges", hidden_ranges)
    watching = lags._watch(connection, {"orders"}, connection.health.optional())
    assert changes_of_warnings(watching, connection.health, 100) == [(35, 1), (60, 0)]
