"""Records of one key, and parts of one split, are written without waiting for each other."""

import asyncio
import json
import os
import random
import re
import ssl
import subprocess
from contextlib import closing

import pytest
import trustme
from confluent_kafka import KafkaError

from metroline.config.brokers import Broker
from metroline.kafka import pipeline
from metroline.kafka.producer import Client
from metroline.kafka.records import Outgoing

from harness.kafka import unique
from harness.kafka_proxy import Api, KafkaProxy
from harness.waiting import eventually

SMALL_TOPIC = {"max.message.bytes": "20000"}
TOO_LARGE = random.Random(0).randbytes(150_000).hex()
ONCE = {"max-attempts": 1}


def numbers(records):
    return [json.loads(one.value)["n"] for one in records]


def values(count, large=()):
    return [json.dumps({"n": n, "text": TOO_LARGE * (n in large)}) for n in range(count)]


def lists(count, parts, large=()):
    every = values(count * parts, large)
    return [f"[{','.join(every[at : at + parts])}]" for at in range(0, len(every), parts)]


async def connected(kafka, address=None):
    line, topic = pipeline.Pipeline(Broker(servers=address or kafka.address)), kafka.topic()
    async with asyncio.timeout(60):
        while left := await line.send({0: (topic, Outgoing(b"k", b""))}):
            await (left[0] or asyncio.sleep(0.05))
    return line


@pytest.mark.parametrize("bad", [0, 1, 200])
def test_nothing_overtakes_a_record_that_is_refused_even_as_a_partitions_first(kafka, bad):
    out = kafka.topic(settings=SMALL_TOPIC)
    records = {n: (out, Outgoing(b"k", v.encode())) for n, v in enumerate(values(400, [bad]))}

    async def main():
        line, waiting, written = await connected(kafka), records, []
        async with asyncio.timeout(60):
            while True:
                left = await line.send(waiting)
                fates = {n: its and await its for n, its in left.items()}
                written += [n for n in waiting if fates.get(n, True)]
                if False in fates.values():
                    line.close()
                    return written
                waiting = {n: records[n] for n, fate in sorted(fates.items()) if fate is None}
                await asyncio.sleep(0.05)

    written = asyncio.run(main())
    assert numbers(kafka.read(out)) == written == list(range(len(written))) and len(written) <= bad


def test_what_is_not_confirmed_in_time_is_given_up_and_never_written_later(
    kafka, kafka_proxy, monkeypatch
):
    monkeypatch.setattr(pipeline, "CONFIRM_SECONDS", 0.5)
    monkeypatch.setattr(pipeline, "GRACE_SECONDS", 0.1)
    out = kafka.topic()

    async def main():
        line = await connected(kafka, kafka_proxy.address)
        async with asyncio.timeout(60):
            while left := await line.send({0: (out, Outgoing(b"k", b"first"))}):
                if await (left[0] or asyncio.sleep(0.05)):
                    break
            with kafka_proxy.cut_off():
                left = await line.send(dict.fromkeys(range(5), (out, Outgoing(b"k", b"late"))))
                assert await left[0] is False
                assert not any([its and await its for its in left.values()])
        line.close()

    asyncio.run(main())
    assert [one.value for one in kafka.read(out)] == [b"first"]


def test_a_purge_does_not_block_the_event_loop_while_a_brokers_thread_hangs(kafka, tmp_path):
    """A silent broker does not stop librdkafka's thread, but a CA file that is a named pipe does.

    Another process holds the pipe open, since a purge that blocks would stop all of our threads.
    """
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    hashing = ["openssl", "x509", "-noout", "-subject_hash"]
    name = subprocess.check_output(hashing, input=authority.cert_pem.bytes()).decode().strip()
    os.mkfifo(pipe := tmp_path / f"{name}.0")
    hold = ["sh", "-c", 'exec 3>"$0"; rm "$0"; echo held; exec sleep 30', pipe]

    async def main(proxy):
        settings = {"security.protocol": "SSL", "ssl.ca.location": str(tmp_path)}
        holder = await asyncio.create_subprocess_exec(*hold, stdout=subprocess.PIPE)
        client, reported = Client(Broker(servers=proxy.address), settings), asyncio.Future()
        try:
            await holder.stdout.readline()
            client.write("t", Outgoing(b"k", b""), lambda _, e, __: reported.set_result(e), None)
            client.purge()
            assert (await reported).code() == KafkaError._PURGE_QUEUE
            holder.terminate()
            assert await holder.wait(), "the purge has waited until the thread was released"
        finally:
            if holder.returncode is None:
                holder.kill()
            client.close()

    with closing(KafkaProxy(kafka.address, (tls, None))) as proxy:
        asyncio.run(asyncio.wait_for(main(proxy), 60))


def test_the_pipeline_names_each_partition_and_sends_nothing_without_a_count(kafka, monkeypatch):
    out, copy, named, write = kafka.topic(5), kafka.topic(5), {}, Client.write
    kafka.send(copy, *values(20), keys=20)
    usual = {one.key: one.partition for one in kafka.read(copy)}

    def note_and_write(client, topic, record, *rest):
        named[record.key] = record.partition
        write(client, topic, record, *rest)

    async def main():
        with closing(await connected(kafka)) as line:
            monkeypatch.setattr(Client, "write", note_and_write)
            assert await line.send({0: (unique("missing"), Outgoing(b"k", b""))}) == {0: None}
            waiting = {n: (out, Outgoing(key, b"")) for n, key in enumerate(usual)}
            while waiting:
                left = await line.send(waiting)
                waiting = {n: waiting[n] for n in sorted(left) if not (left[n] and await left[n])}
                await asyncio.sleep(0.05)

    asyncio.run(asyncio.wait_for(main(), 60))
    assert named == usual == {one.key: one.partition for one in kafka.read(out)}


def test_a_record_behind_a_purged_one_on_its_partition_is_sent_again_too(kafka, monkeypatch):
    """The purged one may be written all the same. Its repeat must not be the last of its key."""
    out, write = kafka.topic(2), Client.write
    places = [(0, b"before"), (0, b"purged"), (1, b"beside"), (0, b"behind")]
    records = {n: (out, Outgoing(None, value, (), at)) for n, (at, value) in enumerate(places)}

    def write_and_purge_one(client, topic, record, report, tag):
        def purged(tag, _, message):
            report(tag, KafkaError(KafkaError._PURGE_INFLIGHT), message)

        write(client, topic, record, purged if record.value == b"purged" else report, tag)

    async def main():
        with closing(await connected(kafka)) as line:
            monkeypatch.setattr(Client, "write", write_and_purge_one)
            # So that all four share a wave: the count is awaited, and partition 0 is known.
            monkeypatch.setattr(pipeline, "TOGETHER_SECONDS", 60)
            assert not await line.send({0: (out, Outgoing(None, b"first", (), 0))})
            return {n: its and await its for n, its in (await line.send(records)).items()}

    assert asyncio.run(asyncio.wait_for(main(), 60)) == {1: False, 3: False}


def test_with_keep_order_a_refused_record_holds_all_that_follow_it(kafka, app):
    topic, out = kafka.family(), kafka.topic(settings=SMALL_TOPIC)
    retry = {"keep-order": True, "max-attempts": "unlimited", "initial-interval": "200ms"}
    flow = {"topic": topic, "steps": [{"publish": {"topic": out}}], "retry": retry}
    kafka.send(topic, *values(4000, [3000]), key="k")
    app.with_tables().start(consumers={"c": flow})
    app.drain(topic)
    assert numbers(kafka.read(out)) == list(range(3000))
    kafka.alter(out, "max.message.bytes", 1_000_000)
    assert numbers(kafka.await_records(out, 4000)) == list(range(4000))


def test_only_refused_records_fail_and_the_others_of_their_key_keep_their_order(kafka, app):
    topic, out, copy = kafka.family(), kafka.topic(2, settings=SMALL_TOPIC), kafka.topic()
    steps = [{"publish": {"topic": copy}}, {"publish": {"topic": out}}]
    kafka.send(topic, *values(4000, large := [2500, 2501, 3700]), keys=2)
    app.start(consumers={"c": {"topic": topic, "steps": steps, "retry": ONCE}})
    app.drain(topic)
    assert sorted(numbers(kafka.read(f"{topic}-dlt"))) == large
    for target, wanted in (copy, range(4000)), (out, [n for n in range(4000) if n not in large]):
        by_key = sorted(numbers(kafka.read(target)), key=lambda n: n % 2)
        assert by_key == sorted(wanted, key=lambda n: n % 2)


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "parts"), [(1, 0), (1000, 0), (1, 3), (1000, 3)])
def test_a_slow_broker_a_lost_reply_and_a_stop_repeat_nothing(kafka, app, kafka_proxy, keys, parts):
    topic, out, sent = kafka.family(), kafka.topic(), values(8000)
    steps, each = [{"publish": {"topic": out}}], parts or 1
    if parts:
        steps, sent = [{"split": {"json": "json", "steps": steps}}], lists(8000, parts)
    app.config["consumers"] = {"c": {"topic": topic, "steps": steps}}
    worker = app.start()
    for start in range(0, 8000, 2000):
        if start == 4000:
            kafka_proxy.drop_reply(Api.PRODUCE, out)
        elif start:
            kafka_proxy.delay_reply(Api.PRODUCE, 2, out)
        kafka.send(topic, *sent[start : start + 2000], keys=keys)
        if start < 6000:
            app.drain(topic)
    eventually(lambda: kafka.ends(out)[0] > 6000 * each)
    worker.stop()
    app.start()
    app.drain(topic)
    by_key = sorted(numbers(kafka.read(out)), key=lambda n: n // each % keys)
    assert by_key == sorted(range(8000 * each), key=lambda n: n // each % keys)


@pytest.mark.parametrize("keys", [1, 500])
def test_among_short_splits_only_those_with_a_refused_part_fail(kafka, app, keys):
    topic, out = kafka.family(), kafka.topic(2, settings=SMALL_TOPIC)
    steps = [{"split": {"json": "json", "steps": [{"publish": {"topic": out}}]}}]
    kafka.send(topic, *lists(3000, 3, large=[4500, 7501]), keys=keys)
    app.start(consumers={"c": {"topic": topic, "steps": steps, "retry": ONCE}})
    app.drain(topic)
    errors = sorted(re.search(r"part \d of 3", one.error)[0] for one in kafka.read(f"{topic}-dlt"))
    assert errors == ["part 1 of 3", "part 2 of 3"]
    wanted = [n for n in range(9000) if n not in (4500, 4501, 4502, 7501, 7502)]
    by_key = sorted(numbers(kafka.read(out)), key=lambda n: n // 3 % keys)
    assert by_key == sorted(wanted, key=lambda n: n // 3 % keys)


@pytest.mark.parametrize("trouble", ["refused", "template"])
def test_a_split_that_publishes_goes_on_at_its_bad_part_and_repeats_no_other(kafka, app, trouble):
    topic, out = kafka.family(), kafka.topic(4, settings=SMALL_TOPIC)
    parts = [{"n": n, "text": ""} for n in range(3000)]
    parts[2500] = {"n": 2500, "text": TOO_LARGE} if trouble == "refused" else {"n": 2500}
    text = "{{ json.text if attempt < 3 else '' }}"
    publish = {"topic": out, "key": "{{ json.n % 7 }}", "json": {"n": "{{ json.n }}", "text": text}}
    steps = [{"split": {"json": "json", "steps": [{"publish": publish}]}}]
    kafka.send(topic, json.dumps(parts))
    worker = app.start(consumers={"c": {"topic": topic, "steps": steps}})
    by_key = sorted(numbers(kafka.await_records(out, 3000)), key=lambda n: n % 7)
    assert by_key == sorted(range(3000), key=lambda n: n % 7)
    assert "part 2501 of 3000" in worker.log
    app.drain(topic, f"{topic}-retry-0", f"{topic}-retry-1")
    assert sum(kafka.ends(out)) == 3000


def test_parts_side_by_side_sit_out_an_outage_and_a_stop_and_none_is_repeated(kafka, app, endpoint):
    topic = kafka.family()
    call = {"http": {"service": "crm", "path": "/events"}}
    steps = [{"split": {"json": "json", "concurrency": 8, "steps": [call]}}]
    app.call_service(topic, flow={"steps": steps, "concurrency": 1, "retry": ONCE})
    endpoint.delay = 0.02
    worker = app.start()
    kafka.send(topic, json.dumps(list(range(1000))))
    eventually(lambda: len(endpoint.done) > 50)
    for is_stopped in (False, True):
        endpoint.refusal = (503, {})
        eventually(lambda: worker.service("crm")["state"] == "down")
        if is_stopped:
            worker.stop()
        before, endpoint.refusal = len(endpoint.done), None
        if is_stopped:
            app.start()
        eventually(lambda: len(endpoint.done) > before + 50)  # noqa: B023
    app.drain(topic)
    assert sorted(map(int, endpoint.done)) == list(range(1000))
    assert endpoint.most_at_once() == 8 and not kafka.read(f"{topic}-dlt")


@pytest.mark.slow
def test_a_stop_while_a_second_cluster_is_away_repeats_nothing_on_the_first(kafka, app):
    topic, near, far = kafka.family(), kafka.topic(), kafka.topic()
    steps = [{"publish": {"topic": near}}, {"publish": {"topic": far, "broker": "far"}}]
    with closing(KafkaProxy(kafka.address)) as proxy:
        app.config["brokers"]["far"] = {"servers": proxy.address}
        app.config["tables"]["broker"] = "main"
        flow = {"topic": topic, "broker": "main", "steps": steps}
        app.config["consumers"] = {"c": flow}
        worker, sent = app.with_tables().start(), values(4000)
        kafka.send(topic, *sent[:3000], key="k")
        app.drain(topic)
        with proxy.cut_off():
            kafka.send(topic, *sent[3000:], key="k")
            eventually(lambda: kafka.ends(near)[0] > 3001)
            worker.stop()
        app.start()
        app.drain(topic)
    assert numbers(kafka.read(near)) == numbers(kafka.read(far)) == list(range(4000))
