"""Retries that keep a key's order."""

import asyncio
import os
import random
import shutil
import time
from contextlib import AsyncExitStack

import psutil
import pytest
from aiohttp import web

from metroline.config.brokers import Broker
from metroline.core.health import Health
from metroline.kafka.admin.admin import Admin
from metroline.kafka.lane import LaneClosed
from metroline.kafka.lone_lane import LoneLane
from metroline.kafka.records import HeldUp, TopicPartition
from metroline.tables.held_keys.queues import TALLY, HeldCount, holds_messages, namespace_of
from metroline.tables.held_keys.store import HeldStore
from metroline.tables.storage.checkpoint import BARRIER
from metroline.tables.storage.writer import ChangelogPartition

from harness import checks, eventually, never
from harness.checks import Run, Sent
from harness.worker import metroline

LATER = {"initial-interval": "1h", "max-interval": "1h"}


def keeping(app, topic, retry, name="flow", **flow):
    retry = {"keep-order": True, "max-attempts": "unlimited"} | retry
    steps = [{"http": {"url": f"{app.endpoint.url}/{name}"}}]
    app.config.setdefault("consumers", {})[name] = {"topic": topic, "steps": steps, "retry": retry}
    app.config["consumers"][name] |= flow
    app.config.pop("bpms", None)
    return app.with_tables()


def held(worker, flow="flow"):
    found = worker.flow(flow)["held"]
    return found and (found["keys"], found["messages"])


@pytest.mark.core
def test_a_held_key_delays_no_other_outlasts_its_disk_and_runs_in_order_after_a_skip(
    kafka, endpoint, app
):
    topic, behind = kafka.topic(), [f"behind {n}" for n in range(3049)]
    endpoint.fail("head")
    first = keeping(app, topic, LATER).start()
    kafka.send(topic, "head", *behind[:2999], key="a")
    kafka.send(topic, *["other"] * 20, keys=20)
    app.drain(topic)
    assert endpoint.done == ["other"] * 20 and len(endpoint.calls) == 21
    first.kill()
    worker = app.start()
    [one] = eventually(lambda: worker.items("/api/flows/flow/waiting"))
    assert [one[name] for name in ("state", "offset", "attempt", "behind")] == ["held", 0, 2, 2999]
    assert "answers 503" in one["error"]["message"] and held(worker) == (1, 3000)
    assert 'metroline_held_messages{flow="flow"} 3000.0' in worker.get("/metrics").text
    assert worker.post("/api/flows/flow/skip", {"partition": 0, "offset": 1}).status_code == 409
    assert worker.post("/api/flows/flow/retry", {"partition": 0, "offset": 0}).ok
    eventually(lambda: worker.items("/api/flows/flow/waiting", key="a")[0]["attempt"] == 3)
    skipped = worker.cli("flow", "skip", "flow", "--partition", 0, "--offset", 0)
    assert skipped.stdout == f"{one['message-id']} is now a dead letter.\n"
    kafka.send(topic, *behind[2999:], key="a")
    eventually(lambda: behind[-1] in endpoint.done[-1:], 120)
    assert endpoint.done[20:] == behind
    [letter] = worker.await_letters(1)
    assert (letter["message-id"], letter["value"]) == (one["message-id"], {"text": "head"})
    eventually(lambda: held(worker) == (0, 0))


@pytest.mark.slow
def test_a_partition_that_holds_nothing_costs_no_file_and_no_thread(kafka, endpoint, app):
    topic = kafka.topic(100)
    worker = keeping(app, topic, LATER).start(ready=False)
    worker.process.rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))

    def is_small():
        return worker.process.num_fds() < 300 and worker.process.num_threads() < 100

    worker.await_ready()
    endpoint.fail("head")
    kafka.send(topic, *["other"] * 300, keys=300)
    kafka.send(topic, "head", "behind", key="a")
    app.drain(topic)
    assert held(worker) == (1, 2) and len(endpoint.done) == 300
    eventually(is_small)
    assert len(list((worker.data_dir / f"{topic}-held").iterdir())) == 1
    worker.stop()

    # Where an earlier owner has written, the next one fences it, and then closes the partition.
    barrier = namespace_of(app.id) + BARRIER
    for partition in range(100):
        kafka.send(f"{topic}-held", "", key=barrier, partition=partition)
    worker = app.start(ready=False)
    worker.process.rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
    eventually(lambda: worker.get("/readyz").ok and held(worker) == (1, 2), 120)
    eventually(is_small)
    worker.stop()


@pytest.mark.parametrize("was_open", [False, True])
def test_a_former_owner_cannot_hold_a_key_where_the_next_found_none(kafka, tmp_path, was_open):
    """The former owner has not noticed anything: only the group no longer takes its commits."""
    tp = TopicPartition(kafka.topic(settings={"cleanup.policy": "compact"}), 0)
    share, folders = (
        ChangelogPartition(tp, "g", namespace_of("g")),
        (tmp_path / name for name in "abc"),
    )

    async def run(stack):
        admin, refused = (
            await Admin.connect(Broker.model_validate({"servers": [kafka.address]})),
            asyncio.Event(),
        )
        stack.push_async_callback(admin.close)

        async def own(lane):
            store = HeldStore(lane, lambda: admin, share, next(folders), Health().condition())
            stack.callback(store.close)
            await store.take_over()
            return store

        async def refuse(_):
            refused.set()

        former = await own(lane := LoneLane(tp))
        if was_open:
            await former.commit({TALLY: HeldCount("g").encode()})
        lane._owner.commit = refuse
        await own(LoneLane(tp))
        holding = asyncio.create_task(former.commit({TALLY: HeldCount("g", 1, 1).encode()}))
        if not was_open:
            await refused.wait()
            lane.stop_intake()
        with pytest.raises(HeldUp if was_open else LaneClosed):
            await holding
        assert not holds_messages(await own(LoneLane(tp)))

    async def main():
        async with asyncio.timeout(90), AsyncExitStack() as stack:
            await run(stack)

    asyncio.run(main())


@pytest.mark.slow
def test_all_that_is_held_is_listed_and_made_due_across_workers(kafka, endpoint, app):
    topic = kafka.topic(2)
    workers = [keeping(app, topic, LATER).start(), app.start()]
    eventually(lambda: len(set(kafka.owners(app.id, topic).values())) == 2)
    endpoint.fail("bad")
    kafka.send(topic, *["bad"] * 9, keys=9)
    kafka.send(topic, "bad", "good")  # With no key, they hold nothing.
    eventually(lambda: held(workers[0]) == (9, 9) and endpoint.done == ["good"])
    found = eventually(
        lambda: len(all := workers[1].items("/api/flows/flow/waiting", limit=2) or ()) == 10 and all
    )
    assert [one["state"] for one in found] == ["held"] * 9 + ["waiting"]
    assert len({one["message-id"] for one in found}) == 10
    endpoint.mend("bad")
    assert workers[0].post("/api/flows/flow/retry", {"all": True}).ok
    eventually(lambda: len(endpoint.done) == 11 and held(workers[0]) == (0, 0))


@pytest.mark.slow
def test_two_groups_hold_tombstones_and_large_records_each_for_itself(kafka, endpoint, app):
    topic, large = kafka.topic(), os.urandom(1_040_000)
    out = kafka.topic(settings={"max.message.bytes": 2 << 20})
    keeping(app, topic, LATER, "two", group=f"{app.id}-2")
    keeping(app, topic, {"max-attempts": 3} | LATER, ordering="partition", concurrency=1)
    app.config["consumers"]["flow"]["steps"].append({"publish": {"topic": out}})
    endpoint.fail("head")
    first = app.start()
    kafka.send(topic, "head", None, large, key="a", headers=[("h", b"\xff"), ("h", None)])
    eventually(lambda: held(first) == held(first, "two") == (1, 3))
    first.stop()
    worker = app.start()
    for attempts in (3, 4):
        assert eventually(lambda: worker.post("/api/flows/flow/retry", {"all": True}).ok)
        eventually(lambda: len(endpoint.calls_of("head")) == attempts)  # noqa: B023
        eventually(lambda: [w["attempt"] for w in worker.items("/api/flows/flow/waiting")] != [2])
    copies = kafka.await_records(out, 2)
    assert [(r.value, r.headers[:2]) for r in copies] == [
        (value, [("h", b"\xff"), ("h", None)]) for value in (None, large)
    ]
    assert [r.value for r in kafka.read(f"{topic}-dlt")] == [b"head"]
    assert held(worker, "two") == (1, 3)


def test_an_outage_and_a_pause_use_no_attempt_of_a_held_key(kafka, endpoint, app):
    topic, retry = kafka.topic(), {"keep-order": True, "max-attempts": 2} | LATER
    worker = app.call_service(topic, flow={"retry": retry}).start()
    endpoint.refusal = (500, {})
    kafka.send(topic, *map(str, range(30)), keys=10)
    eventually(lambda: held(worker) == (10, 30))
    worker.post("/api/flows/flow/pause", {})
    endpoint.refusal = (503, {})
    worker.post("/api/flows/flow/retry", {"all": True})
    never(lambda: len(endpoint.calls) > 10, seconds=1)
    worker.post("/api/flows/flow/resume", {})
    eventually(lambda: worker.service("crm")["state"] == "down" and len(endpoint.calls) > 21)
    endpoint.refusal = None
    eventually(lambda: held(worker) == (0, 0))
    for key in range(10):
        assert [n for n in map(int, endpoint.done) if n % 10 == key] == [*range(key, 30, 10)]
    assert kafka.read(f"{topic}-dlt") == []


def test_a_refused_write_keeps_the_offset_and_says_why(kafka, endpoint, app):
    topic = kafka.topic()
    worker = keeping(app, topic, LATER).start()
    endpoint.fail("head")
    with kafka.denied("write", f"{topic}-held"):
        kafka.send(topic, "head", "behind", key="a")
        kafka.send(topic, "other", key="b")
        eventually(lambda: f"{topic}-held cannot be written" in worker.reasons)
        assert "ACL" in worker.reasons and app.committed(topic) == 0
    app.drain(topic)
    worker.await_ready()
    assert held(worker) == (1, 2) and sorted(endpoint.values) == ["head", "other"]


@pytest.mark.slow
def test_setting_the_option_or_taking_it_away_strands_nothing(kafka, endpoint, app):
    topic = kafka.topic()
    endpoint.fail("old"), endpoint.fail("head")
    off = keeping(app, topic, {"keep-order": False} | LATER).start()
    kafka.send(topic, "old", key="b")
    kafka.await_records(f"{topic}-retry-0")
    assert f"{topic}-held" not in kafka.topics()
    config = app.config["consumers"]["flow"]
    off.stop()
    config["retry"]["keep-order"] = True
    on = app.start()
    kafka.send(topic, "head", "behind", key="a")
    eventually(lambda: held(on) == (1, 2))
    moved = app.file(consumers={"flow": config | {"group": "another"}})
    assert f"holds messages on {topic}-held (2)" in metroline("check", "-c", moved).stdout
    config["retry"]["keep-order"] = False
    off = app.start(ready=False)
    on.stop()
    kafka.send(topic, "later", key="a")
    eventually(lambda: held(off) == (1, 3))
    endpoint.mend("old"), endpoint.mend("head")
    off.post("/api/flows/flow/retry", {"all": True})
    eventually(lambda: len(endpoint.done) == 4)
    assert [value for value in endpoint.done if value != "old"] == ["head", "behind", "later"]


@pytest.mark.core
def test_check_names_a_held_topic_that_will_not_do_and_topics_its_rights(kafka, app):
    few, deleting = kafka.topic(3), kafka.topic()
    kafka.topic(2, f"{few}-held", {"cleanup.policy": "compact"})
    kafka.topic(1, f"{deleting}-held")
    config = keeping(keeping(app, few, LATER), deleting, LATER, "two").file()
    checked, request = metroline("check", "-c", config), metroline("topics", "-c", config).stdout
    assert checked.returncode == 1
    said = " ".join(checked.stdout.split())
    assert f"--alter --topic {few}-held --partitions 3`" in said
    assert f"--alter --topic {deleting}-held --add-config cleanup.policy=compact`" in said
    assert f"exactly as many partitions as {few}" in request
    assert (
        f"--transactional-id {deleting}-held-{app.id}- --resource-pattern-type prefixed" in request
    )


@pytest.mark.slow
def test_ten_thousand_records_keep_their_order_through_faults(kafka, endpoint, app):
    topic, chance, runs, woken = kafka.topic(4), random.Random(1), [], []

    async def answer(request, call):
        await asyncio.sleep(0.005)
        succeeds = chance.random() > 0.1
        runs.append(Run(call.body, 1, call.started * 1000, time.time() * 1000, succeeds))
        return web.Response(status=204 if succeeds else 500)

    def restart(worker):
        return app.start(ready=False, data_dir=worker.data_dir)

    endpoint.routes["/flow"] = answer
    workers = [keeping(app, topic, {"initial-interval": 300, "multiplier": 1}).start(), app.start()]
    for turn in range(8):
        kafka.send(topic, *map(str, range(1250 * turn, 1250 * turn + 1250)), keys=200)
        eventually(lambda: len(runs) > 1250 * turn + 400)  # noqa: B023
        worker = workers[turn // 4]
        if turn % 4 == 0:
            worker.process.suspend()
            time.sleep(7)
            woken.append(time.time() * 1000)
            worker.process.resume()
            continue
        worker.stop() if turn % 4 == 1 else worker.kill()
        if turn % 4 == 3:
            shutil.rmtree(worker.data_dir)
        workers[turn // 4] = restart(worker)
    app.drain(topic)
    eventually(lambda: held(workers[0]) == (0, 0))
    sent = [Sent(r.value, r.key, r.partition, r.offset) for r in kafka.read(topic)]
    assert len(sent) == 10_000
    checks.nothing_is_lost(sent, runs)
    checks.keys_are_held(sent, runs, woken)
    print(f"{len(runs):,} calls, {checks.repeats(runs):,} repeats")
