"""An operator's actions while one of three secured brokers is lost."""

from contextlib import closing

import pytest

from harness import eventually
from harness.cluster import SecuredCluster
from harness.metro import Metro
from harness.worker import Deployment

pytestmark = pytest.mark.faults
COUNT = 60


def carried_out(worker, path, body):
    """As the console does it. A refusal must have changed nothing, so it is asked again."""

    def ended():
        reply = worker.post(path, body, headers={"Prefer": "respond-async"})
        if reply.status_code == 202:
            action = f"/api/actions/{reply.json()['action']}"
            eventually(lambda: worker.get(action).status_code != 202, 180)
            reply = worker.get(action)
        assert reply.ok or reply.json()["detail"].startswith("Nothing was changed"), reply.text
        return reply.ok and reply.json()

    return eventually(ended, 240)


def test_a_replay_a_discard_and_an_exit_each_happen_once_and_say_so(tmp_path, endpoint):
    with (
        SecuredCluster(tmp_path, size=3) as cluster,
        closing(Deployment(tmp_path, cluster.kafka, endpoint)) as app,
    ):
        kafka, metro = cluster.kafka, Metro(app)
        kafka.set_password(app.id, "secret")
        app.broker.update(cluster.login(app.id, "secret") | {"create-topics": False})
        app.broker["session-timeout"], app.config["tables"] = "30s", {"partitions": 3}
        app.config["consumers"]["c"] = {"topic": (topic := f"{app.id}-c"), "script": "call.js"}
        inventory = app.inventory()
        kafka.create_all(inventory["topics"])
        kafka.grant(app.id, inventory["acls"])
        worker, _ = app.start(), app.start()
        again = [f"again {n}" for n in range(COUNT)]
        kafka.send(f"{topic}-dlt", *again, *["unwanted"] * COUNT, keys=COUNT)
        metro.put(*map(str, range(COUNT)), keys=COUNT)
        worker.await_letters(2 * COUNT)
        metro.settle()

        orders = {
            "/api/dead-letters/replay": {"filter": {"q": "again"}},
            "/api/dead-letters/discard": {"filter": {"q": "unwanted"}},
            "/api/metro/a/exit": {"to": metro.taken},
        }
        for broker, (path, body) in zip(cluster.brokers, orders.items(), strict=True):

            def counted(path=path, body=body):
                found = worker.post(path, body | {"dry-run": True}).json()
                return found.get("complete") and found["count"] == COUNT and found

            found = eventually(counted, 120)
            broker.child.kill()
            done = carried_out(
                worker, path, found.get("selection") or body | {"as-of": found["as-of"]}
            )
            assert (done["complete"], done["count"], done["refusal"]) == (True, COUNT, None), path
            broker.start()
            broker.wait()
            eventually(lambda: in_sync(kafka), 180)

        eventually(lambda: set(endpoint.done) == set(again))
        assert len(kafka.read(f"{app.id}-replays")) == COUNT
        for state in ("replayed", "discarded"):
            worker.await_letters(COUNT, state=state)
        assert sorted(metro.values(metro.taken)) == sorted(metro.sent) and metro.parked() == []
        actions = eventually(lambda: worker.items("/api/audit"))
        assert [one["action"] for one in actions] == ["exit", "discard", "replay"]


def test_a_search_a_release_and_a_skip_work_while_a_broker_is_lost(tmp_path, endpoint):
    with (
        SecuredCluster(tmp_path, size=3) as cluster,
        closing(Deployment(tmp_path, cluster.kafka, endpoint)) as app,
    ):
        kafka, metro = cluster.kafka, Metro(app)
        kafka.set_password(app.id, "secret")
        app.broker.update(cluster.login(app.id, "secret") | {"create-topics": False})
        app.broker["session-timeout"], app.config["tables"] = "30s", {"partitions": 3}
        app.config["triggers"] = {"t": {"topic": (topic := f"{app.id}-t"), "script": "call.js"}}
        inventory = app.inventory()
        kafka.create_all(inventory["topics"])
        kafka.grant(app.id, inventory["acls"])
        worker, _ = app.start(), app.start()
        endpoint.fail("bad")
        kafka.send(topic, "bad", "behind", key="k")
        metro.put("part", key="k")
        metro.settle()
        [blocked] = eventually(lambda: worker.flow("t")["blocked"])
        cluster.brokers[0].child.kill()

        def states():
            found = worker.get("/api/find", params={"key": "k"}).json()
            return found.get("complete") and sorted(one["state"] for one in found["items"])

        eventually(lambda: states() == ["handled", "not-read-yet", "parked", "waiting"], 180)
        place = {name: blocked[name] for name in ("partition", "offset")}
        assert (
            carried_out(worker, "/api/flows/t/skip", place)["message-id"] == blocked["message-id"]
        )
        assert (
            carried_out(worker, "/api/metro/a/exit", {"to": metro.taken, "correlation": "k"})[
                "sent"
            ]
            == 1
        )
        eventually(lambda: states() == ["dead-letter", "handled", "handled", "released"], 180)
        assert (endpoint.done, metro.values(metro.taken)) == (["behind"], [b"part"])


def in_sync(kafka):
    partitions = (one for topic in kafka.topics().values() for one in topic.partitions.values())
    return all(len(one.isrs) == len(one.replicas) for one in partitions)
