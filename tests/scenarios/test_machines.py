"""MQTT on Mosquitto, and OPC UA on two servers of different makers."""

import asyncio
import json
import signal
from contextlib import closing

import pytest

from metroline.config.servers import ServerSettings
from metroline.connectors.servers.server import Server
from metroline.connectors.servers.session import Refused, ServerDown, UseNodes

from harness import eventually, never
from harness.doors import (
    Mosquitto,
    NodePress,
    PythonPress,
    await_state,
    example,
    owner_among,
    source_of,
)

pytestmark = pytest.mark.slow

TEMPERATURE, SET_POINT = "ns=2;s=Press.Temperature", "ns=2;s=Press.SetPoint"


@pytest.fixture
def mosquitto(tmp_path):
    with closing(Mosquitto(tmp_path / "mosquitto")) as server:
        yield server.start()


def subscribed(app, mosquitto, **server):
    topic = app.kafka.topic(2)
    app.with_tables().config["servers"] = {"plant": {"url": mosquitto.url, **server}}
    mqtt = {"server": "plant", "topic": "plant/+/reading"}
    app.config["sources"] = {"readings": {"mqtt": mqtt, "to": topic}}
    return topic


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_the_manuals_reading_raises_an_alarm(kafka, app, mosquitto, version):
    replacing = {"mqtt://127.0.0.1:1883": mosquitto.url, "id: plant\n": ""}
    [topic] = example(app, "sources.md", "too-hot", ["readings"], replacing)
    app.config["brokers"] = {"main": app.broker}
    app.config["servers"]["plant"]["mqtt-version"] = version
    alarms = {"mqtt": {"server": "plant", "topic": "alarms/+"}, "to": kafka.topic()}
    app.config["sources"]["alarms"] = alarms
    worker = app.start()
    for name in ("readings", "alarms"):
        await_state(worker, "running", name)
    mosquitto.publish(
        "plant/7/reading", [json.dumps({"machine": "7/#", "celsius": n}) for n in (20, 93)]
    )
    [alarm] = kafka.await_records(alarms["to"])
    assert (alarm.key, alarm.value) == (b"alarms/7%2F%23", b'{"celsius":93}')
    assert {one.key for one in kafka.await_records(topic, 2)} == {b"plant/7/reading"}

    mosquitto.close()
    await_state(worker, "failing")
    assert worker.service("plant")["state"] == "down"
    (mosquitto.folder / "mosquitto.db").unlink(missing_ok=True)
    mosquitto.start()
    assert "no longer had the session" in await_state(worker, "running")["last-error"]["message"]
    worker.stop()


def test_no_reading_is_lost_through_kills_of_the_worker_kafka_and_mosquitto(app, spare, mosquitto):
    app.kafka, app.broker["servers"] = spare, spare.address
    topic, sent = subscribed(app, mosquitto), []
    workers = [app.start(), app.start()]
    eventually(lambda: len(spare.members(f"{app.id}-sources")) == 2)
    await_state(workers[0], "running")

    def publish(count=3000):
        mosquitto.publish("plant/7/reading", new := range(len(sent), len(sent) + count))
        sent.extend(new)

    def await_all():
        eventually(lambda: {int(one.value) for one in spare.read(topic)} == set(sent), 120)

    owner = owner_among(app, workers, "readings")
    publish()
    owner.kill()
    workers.remove(owner)
    publish()
    await_all()

    spare.server.child.kill()
    publish()  # The worker is given these, and must not acknowledge them.
    workers[0].kill()
    saved = (mosquitto.folder / "log").read_text().count("Saving")
    eventually(lambda: (mosquitto.folder / "log").read_text().count("Saving") > saved + 1)
    mosquitto.close()
    mosquitto.start()
    spare.server.start()
    worker = app.start()
    await_all()

    spare.server.child.kill()
    publish()
    spare.server.start()
    await_all()
    worker.post("/api/flows/readings/pause", {})
    publish()
    worker.post("/api/flows/readings/resume", {})
    await_all()
    assert list(dict.fromkeys(int(one.value) for one in spare.read(topic))) == sent


@pytest.fixture(params=[PythonPress, NodePress])
def press(request, tmp_path):
    with closing(request.param(tmp_path / "press")) as server:
        yield server.start()


def use(press, *requests, **changes):
    """The result of the last."""

    async def main():
        settings = ServerSettings.model_validate(press.settings | changes, context={"folder": "."})
        (server := Server("press", settings)).prepare(press.folder)
        try:
            return [await server.perform(one) for one in requests][-1]
        finally:
            await server.close()

    return asyncio.run(main())


def heat(press, *degrees):
    use(press, *(UseNodes({TEMPERATURE: one}, None, {}) for one in degrees))


def read(press, node):
    return use(press, UseNodes({}, None, {"it": node}))["it"]


def pressing(app, press):
    topics = example(app, "machines.md", "press-orders", ["press-readings", "press-orders"])
    app.config["servers"]["line-1"] = press.settings | {
        "timeout": "3s",
        "outage": {"probe-every": "300ms"},
    }
    app.config["triggers"]["set-point"]["max-backoff"] = "1s"
    return [app.kafka.topic(1, name) for name in topics]


def await_values(kafka, topic, *values):
    def look():
        return [json.loads(one.value).get("value", "gap") for one in kafka.read(topic)]

    eventually(lambda: len(look()) >= len(values))
    assert look() == list(values)


def test_values_are_written_in_each_nodes_type_or_not_at_all(press):
    recipe = "nsu=urn:plant;s=Press.Recipe"
    call = ("ns=2;s=Press", "ns=2;s=Press.Double", ["21"])
    written = {SET_POINT: "180", TEMPERATURE: 0.1, recipe: 7}
    result = use(press, UseNodes(written, call, {str(n): node for n, node in enumerate(written)}))
    assert result == {"0": 180, "1": 0.1, "2": "7", "outputs": [42]}
    for wrong in (1.5, 70_000, "hot", None, True):
        with pytest.raises(Refused, match=r"does not fit .* Int16"):
            use(press, UseNodes({recipe: "changed", SET_POINT: wrong}, None, {}))
    assert read(press, recipe) == "7"
    for node, status in (
        ("Serial", "Bad(NotWritable|UserAccessDenied)"),
        ("No", "BadNodeIdUnknown"),
    ):
        with pytest.raises(Refused, match=status):
            use(press, UseNodes({f"ns=2;s=Press.{node}": 1}, None, {}))
    if "password" in press.settings:
        for wrong in ({"password": "wrong"}, {"server-cert-file": press.settings["cert-file"]}):
            with pytest.raises(ServerDown):
                use(press, UseNodes({}, None, {"it": recipe}), timeout="3s", **wrong)


def test_a_set_point_waits_for_good_and_a_restart_is_a_gap(kafka, app, press):
    readings, orders = pressing(app, press)
    worker = app.start()
    await_values(kafka, readings, 20)
    heat(press, 20.25)
    never(lambda: len(kafka.read(readings)) > 1, 1)
    heat(press, 71.5)
    await_values(kafka, readings, 20, 71.5)
    kafka.send(orders, '{"celsius": 180}')
    app.drain(orders)
    assert read(press, SET_POINT) == 180

    press.close()
    await_state(worker, "failing")
    kafka.send(orders, '{"celsius": 190}')
    never(lambda: app.committed(orders) != 1)
    press.start()
    app.drain(orders)
    assert read(press, SET_POINT) == 190
    await_values(kafka, readings, 20, 71.5, "gap", 20)
    _, last, gap, first = (json.loads(one.value) for one in kafka.read(readings))
    assert gap["node"] == TEMPERATURE and last["status"] == "Good"
    assert last["time"] == gap["gap"]["from"] < first["time"] <= gap["gap"]["to"]

    kafka.send(orders, '{"celsius": 1.5}')
    assert (
        "does not fit"
        in eventually(lambda: worker.flow("set-point")["blocked"])[0]["error"]["message"]
    )
    assert app.committed(orders) == 2
    worker.stop()


def test_what_was_missed_comes_from_the_history_or_is_a_gap(kafka, app, press):
    readings, _ = pressing(app, press)
    app.config["sources"]["press"]["opcua"]["nodes"].append("ns=2;s=Press.Late")
    worker = app.start()
    assert "Press.Late (BadNodeIdUnknown)" in await_state(worker, "failing")["reason"]
    await_values(kafka, readings, 20)
    heat(press, 25)
    await_values(kafka, readings, 20, 25)
    worker.kill()
    heat(press, 30, 40, 50)
    worker = app.start()
    so_far = [20, 25, *([30, 40] if isinstance(press, PythonPress) else ["gap"]), 50]
    await_values(kafka, readings, *so_far)

    press.child.process.send_signal(signal.SIGSTOP)  # The connection stays, and nothing comes.
    eventually(lambda: worker.service("line-1")["state"] == "down")
    press.child.process.send_signal(signal.SIGCONT)
    eventually(lambda: "Press.Late" in (source_of(worker)["reason"] or ""))
    heat(press, 60)
    await_values(kafka, readings, *so_far, 60)


def test_an_odd_property_or_a_large_message_holds_up_no_other(kafka, app, mosquitto):
    mosquitto.close()
    mosquitto.more = "max_packet_size 5000\n"
    topic, orders = subscribed(app, mosquitto.start()), kafka.family()
    steps = [{"mqtt": {"server": "plant", "topic": "plant/8/reading"}}]
    worker = app.start(consumers={"flow": {"topic": orders, "steps": steps}})
    await_state(worker, "running")
    odd = ["-V", "5", "-D", "publish", "user-property", "k", "\ufeffv"]
    mosquitto.publish("plant/7/reading", ["odd"], *odd)
    kafka.send(orders, *"abcd", "x" * 9000, *"efgh")
    assert "over 5,000 bytes" in worker.await_letters(1)[0]["error"]["message"]
    assert sorted(one.value.decode() for one in kafka.await_records(topic, 9)) == [
        *"abcdefgh",
        "odd",
    ]
    assert not kafka.read(f"{orders}-retry-0")
