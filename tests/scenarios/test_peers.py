"""Workers know each other through a consumer group, whose members may name any URL."""

import threading
from contextlib import closing

from confluent_kafka import Consumer

from harness import eventually

OLGA = {"name": "olga", "token": "operator-token", "role": "operator"}


def test_two_workers_with_one_url_count_as_two(kafka, endpoint, app):
    topic, steps = kafka.topic(2), [{"http": {"url": endpoint.url}}]
    app.config["triggers"] = {"t": {"topic": topic, "wait-for-transfer": True, "steps": steps}}
    first = app.with_tables().start()
    second = app.start(web={"url": first.url})
    eventually(lambda: kafka.members(app.id) == [1, 1])
    endpoint.fail("stuck")
    eventually(lambda: len(first.get("/api/flows").json()["unreachable"]) == 1)
    [unreachable] = first.get("/api/flows").json()["unreachable"]
    # The id of a member starts with its client id, which has its address.
    [partition] = [n for n, member in kafka.owners(app.id, topic).items() if unreachable in member]
    kafka.send(topic, "stuck", partition=partition)
    eventually(lambda: second.flow("t")["state"] == "blocked")

    flows = first.get("/api/flows").json()
    assert (flows["items"][0]["state"], flows["complete"]) == ("unknown", False)
    assert any("web.url" in problem for problem in flows["problems"])
    pause = first.post("/api/flows/t/pause", {}).json()
    assert (pause["complete"], pause["unconfirmed"]) == (False, [unreachable])
    assert "web.url" in pause["reason"]


def test_a_member_that_names_a_url_gets_nothing_that_it_can_use(kafka, endpoint, app):
    topic = kafka.topic(2)
    app.config["triggers"] = {"t": {"topic": topic, "steps": [{"log": "x"}]}}
    worker = app.with_tables().start(web={"users": [OLGA]})
    name = f"metroline-{'5' * 18}-{endpoint.url}#stranger"
    settings = {"bootstrap.servers": kafka.address, "group.id": app.id, "client.id": name}
    olga, ended = ("olga", OLGA["token"]), threading.Event()

    def attend():
        with closing(Consumer(settings)) as member:
            member.subscribe([topic])
            while not ended.is_set():
                member.poll(0.1)

    (attending := threading.Thread(target=attend)).start()
    try:
        eventually(
            lambda: endpoint.url in worker.get("/api/flows", auth=olga).json()["unreachable"]
        )
        pause = worker.post("/api/flows/t/pause", {"note": "a deploy"}, auth=olga).json()
        assert pause["unconfirmed"] == [endpoint.url]
        assert worker.post("/login", {"name": "olga", "password": OLGA["token"]}).ok
        assert not worker.get("/api/flows").json()["complete"]
        worker.http.cookies.clear()
    finally:
        ended.set()
        attending.join()

    assert len(endpoint.calls) >= 3
    for call in endpoint.calls:
        assert "Authorization" not in call.headers and "Cookie" not in call.headers
        assert not any(text in call.body for text in (b"olga", b"operator-token", b"a deploy"))
        kind = {"Content-Type": call.headers["Content-Type"]}
        replayed = worker.http.post(worker.url + call.path, call.body, headers=kind, timeout=60)
        assert replayed.status_code == 401
