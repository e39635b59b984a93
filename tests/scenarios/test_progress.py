"""A message goes on after its last effect, wherever it has waited."""

import json
import random
from collections import Counter

import pytest
from aiohttp import web

from metroline.flow.stored_progress import read_progress
from metroline.kafka.retry_headers import PROGRESS

from harness import eventually

LATER = {"initial-interval": "1h", "max-interval": "1h", "max-attempts": "unlimited"}
KINDS = ("retried", "held", "blocked")


class Bank:
    """Its flows reserve, ask and book. Each value begins with the name of its flow."""

    def __init__(self, app):
        self.app, self.kafka, self.calls = app.with_tables(), app.kafka, app.endpoint.calls
        #: By path and value, the statuses of its first calls.
        self.statuses = {}
        self.topics = {}
        app.config.pop("bpms")
        for path in ("reserve", "ready", "book", "early", "late", "alarm"):
            app.endpoint.routes[f"/{path}"] = self._answer
        self.reserve = self.step("reserve", **{"save-as": "reservation"})
        self.ready = self.step("ready", method="GET")
        self.book = self.step("book", headers={"X-Reserved": "{{ vars.reservation.json.id }}"})
        self.steps = [self.reserve, self.ready, self.book]

    async def _answer(self, request, call):
        call.path, call.value = request.path[1:], request.query["of"]
        call.status = (self.statuses.get((call.path, call.value)) or [200]).pop(0)
        return web.json_response({"id": f"R-{call.value}"}, status=call.status)

    def step(self, path, **more):
        where = {"path": f"/{path}"} if "service" in more else {"url": f"{self.url}/{path}"}
        return {"http": where | {"query": {"of": "{{ value }}"}, "reject": [422]} | more}

    @property
    def url(self):
        return self.app.endpoint.url

    def deploy(self, steps, retry={}, kinds=KINDS, **more):  # noqa: B006
        """A flow of each kind."""
        for name in kinds:
            self.topics[name] = self.topics.get(name) or self.kafka.topic(1)
            flow = {"topic": self.topics[name], "steps": steps} | more
            if name == "blocked":
                flow |= {"wait-for-transfer": "active", "max-backoff": "200ms"}
            else:
                flow["retry"] = retry | {"keep-order": name == "held"}
            section = "triggers" if name == "blocked" else "consumers"
            self.app.config.setdefault(section, {})[name] = flow
        return self.app

    def send(self, suffix="", kinds=KINDS, **statuses):
        for name in kinds:
            self.statuses |= {(path, name + suffix): list(its) for path, its in statuses.items()}
            self.kafka.send(self.topics[name], name + suffix, key="k")

    def paths(self, value):
        return [call.path for call in self.calls if call.value == value]

    def await_call(self, path, status, suffix="", kinds=KINDS):
        def have_come():
            seen = {(call.value, call.path, call.status) for call in self.calls}
            return all((name + suffix, path, status) in seen for name in kinds)

        eventually(have_come)

    def has_one_key_for_each_step(self):
        keys = {(one.value, one.path, one.headers["Idempotency-Key"]) for one in self.calls}
        return len(keys) == len({key[:2] for key in keys}) == len({key[2] for key in keys})


@pytest.fixture
def bank(app):
    return Bank(app)


def test_an_effect_is_made_once_and_a_read_each_time(bank):
    app = bank.deploy(bank.steps)
    again = {"topic": bank.kafka.topic(1), "retry": {"from": "start"}}
    app.config["triggers"]["again"] = app.config["triggers"]["blocked"] | again
    bank.topics["again"] = again["topic"]
    worker = app.start()
    bank.send(kinds=(*KINDS, "again"), book=[500, 500])
    bank.await_call("book", 200, kinds=(*KINDS, "again"))
    for name in KINDS:
        assert bank.paths(name) == ["reserve", *["ready", "book"] * 3]
    assert bank.paths("again") == ["reserve", "ready", "book"] * 3
    assert all(c.headers["X-Reserved"] == f"R-{c.value}" for c in bank.calls if c.path == "book")
    assert bank.has_one_key_for_each_step()

    # What is skipped takes its progress along, and leaves none for the next of its key.
    app.drain(bank.topics["blocked"])
    bank.send(" 2", ["blocked"], book=[500] * 1000)
    bank.send(" 3", ["blocked"])
    eventually(lambda: bank.paths("blocked 2").count("book") > 1)
    assert worker.post("/api/flows/blocked/skip", {"partition": 0, "offset": 1}).ok
    bank.await_call("book", 200, " 3", ["blocked"])
    assert bank.paths("blocked 3") == ["reserve", "ready", "book"]
    [letter] = worker.await_letters(1)
    bank.statuses.clear()
    assert worker.post("/api/dead-letters/replay", {"ids": [letter["id"]]}).ok
    bank.await_call("book", 200, " 2", ["blocked"])
    assert bank.paths("blocked 2").count("reserve") == 1


@pytest.mark.parametrize("ending", ["stop", pytest.param("kill", marks=pytest.mark.slow)])
def test_a_deploy_that_adds_and_moves_steps_goes_on_where_each_message_stood(bank, ending):
    app = bank.deploy(bank.steps, LATER)
    first = app.start()
    bank.send(book=[500] * 1000)
    bank.send(" 2", ["held", "blocked"])
    app.drain(bank.topics["retried"], bank.topics["held"])
    eventually(lambda: bank.paths("blocked").count("book") > 3)
    [commit] = bank.kafka.commits(app.id, bank.topics["blocked"])
    assert commit.metadata.split(" ")[-1].startswith(":")  # The reply is not for all to read.
    getattr(first, ending)()
    bank.statuses.clear()
    before = {name: len(bank.paths(name)) for name in KINDS}

    moved = [bank.step("early"), bank.reserve, bank.book, bank.step("late"), bank.ready]
    second = bank.deploy(moved, LATER).start()  # With an empty disk.
    for name in ("retried", "held"):
        assert second.post(f"/api/flows/{name}/retry", {"all": True}).ok
    bank.await_call("ready", 200, " 2", ["held", "blocked"])
    eventually(lambda: bank.paths("retried")[-1] == "ready")
    for name in KINDS:
        assert bank.paths(name)[before[name] :] == ["book", "late", "ready"]
    assert bank.paths("held 2") == ["early", "reserve", "book", "late", "ready"]
    assert bank.has_one_key_for_each_step()
    app.drain(bank.topics["blocked"])
    second.stop()
    shelf = {one.key: one.value for one in bank.kafka.read(f"{app.id}-control")}
    assert {value for key, value in shelf.items() if key.startswith(b"bookmarks")} == {None}


@pytest.mark.slow
def test_a_message_that_an_earlier_release_held_starts_again_with_the_keys_that_it_had(bank):
    app = bank.deploy(bank.steps, LATER, ["held"])
    first = app.start(released="0.2.0")
    bank.send(kinds=["held"], book=[500, 500])
    app.drain(bank.topics["held"])
    first.stop()
    worker = app.start()
    for attempt in (2, 3):
        eventually(lambda: worker.items("/api/flows/held/waiting")[0]["attempt"] == attempt)  # noqa: B023
        assert worker.post("/api/flows/held/retry", {"all": True}).ok
    bank.await_call("book", 200, kinds=["held"])
    assert bank.paths("held") == [*["reserve", "ready", "book"] * 2, "ready", "book"]
    assert bank.has_one_key_for_each_step()


def test_a_stop_during_an_outage_keeps_each_place_and_uses_no_attempt(bank):
    core = {"url": bank.url, "outage": {"probe-every": "100ms"}}
    bank.app.config["services"] = {"core": core}
    headers = {"X-Reserved": "{{ vars.reservation.json.id }}", "X-Attempt": "{{ attempt }}"}
    steps = [bank.step("early"), bank.reserve, bank.step("book", service="core", headers=headers)]
    app = bank.deploy(steps, LATER)
    first = app.start()
    # A 401 begins an outage at once. These wait for it in their second attempt, or as a replay.
    consumers = ("retried", "held")
    bank.send(" dead", ["retried"], early=[422])
    [letter] = first.await_letters(1)
    bank.send(" again", consumers, early=[500], book=[401] * 1000)
    bank.await_call("early", 500, " again", consumers)
    app.drain(*map(bank.topics.get, consumers))
    bank.statuses["book", "retried dead"] = [401] * 1000
    assert first.post("/api/dead-letters/replay", {"ids": [letter["id"]]}).ok
    for name in consumers:
        assert first.post(f"/api/flows/{name}/retry", {"all": True}).ok
    bank.send(kinds=("retried", "blocked"), book=[401] * 1000)
    bank.send(" 2")
    values = ("retried", "blocked", "retried again", "held again", "retried dead")
    eventually(lambda: all("book" in bank.paths(value) for value in values))
    eventually(lambda: first.service("core")["state"] == "down")
    first.stop()
    bank.statuses.clear()
    count = len(bank.calls)

    app.start()
    bank.await_call("book", 200, " 2")
    bank.await_call("book", 200, kinds=values)
    after = bank.calls[count:]
    for value in values:
        [call] = [one for one in after if one.value == value]
        assert (call.path, call.headers["X-Reserved"]) == ("book", f"R-{value}")
        assert call.headers["X-Attempt"] == ("2" if "again" in value else "1")
    order = [call.value for call in after]
    for earlier in ("retried", "blocked", "held again"):
        assert order.index(earlier) < order.index(f"{earlier.split()[0]} 2")


def test_a_step_that_is_cut_off_at_the_drain_timeout_is_all_that_repeats(bank, endpoint):
    hanging = {"http": {"url": f"{bank.url}/hangs", "timeout": "5m"}}
    app = bank.deploy([bank.step("early"), bank.reserve, hanging], {"max-attempts": 3})
    app.config["drain-timeout"] = "200ms"
    first = app.start()
    endpoint.held |= set(KINDS)
    bank.statuses["early", "held"] = [500]
    bank.send()
    eventually(lambda: all("/hangs" in bank.paths(name) for name in KINDS))
    first.stop()
    endpoint.held.clear()
    app.start()
    bank.await_call("/hangs", 204)
    eventually(lambda: all(bank.paths(name).count("/hangs") == 2 for name in KINDS))
    assert [bank.paths(name).count("reserve") for name in KINDS] == [1, 1, 1]


def test_progress_that_does_not_fit_makes_a_letter_that_says_so(bank, endpoint):
    async def large(request, call):
        return web.Response(text=random.randbytes(1 if "next" in call.value else 5 << 19).hex())

    endpoint.routes["/large"] = large
    fetch = [{"http": {"url": f"{bank.url}/large", "save-as": name}} for name in "ab"]
    book = bank.step("book", body="{{ vars.a.text == vars.b.text }}")
    kinds = ("retried", "held")
    app = bank.deploy([*fetch, book], kinds=kinds)
    worker = app.start()
    bank.send(kinds=kinds, book=[500])
    bank.send(" next", kinds)
    bank.await_call("book", 200, " next", kinds)
    app.drain(*bank.topics.values())
    letters = worker.await_letters(2)
    assert all("its progress does not fit" in one["error"]["message"] for one in letters)
    for name in kinds:
        [letter] = bank.kafka.read(f"{bank.topics[name]}-dlt")
        assert letter.value == name.encode() and read_progress(letter.header(PROGRESS)).lost
        assert bank.paths(name) == ["/large", "/large", "book"]


def test_a_service_that_only_on_failure_uses_never_stops_the_flow(bank):
    app, count = bank.app, 300
    pager = {"url": bank.url, "rate": "10000/s", "outage": {"after": 3, "probe-every": "300ms"}}
    app.config["services"] = {"pager": pager}
    script = """function callService(context) {
        api.service('pager').request({path: '/alarm', query: {of: 'all'}, body: ''});
    }"""
    for name, step in {
        "retried": bank.step("alarm", service="pager", query={"of": "all"}),
        "held": {"script": app.write("alarm.js", script)},
    }.items():
        bank.deploy([{"reject": "no"}], kinds=[name], **{"on-failure": [step]})
    worker = app.start()

    def endings(name):
        letters = bank.kafka.read(f"{bank.topics[name]}-dlt")
        return [one.header("kafka_dlt-metroline-on-failure").decode() for one in letters]

    bank.statuses["alarm", "all"] = [503] * 100_000
    for topic in bank.topics.values():
        bank.kafka.send(topic, *["x"] * count, keys=count)
        app.drain(topic)
    for name in bank.topics:
        assert all(one.startswith("on-failure failed: ") for one in endings(name))
        assert any("the service pager is down" in one for one in endings(name))
        assert worker.flow(name)["state"] == "running"
    assert len(bank.calls) < count and sorted(worker.service("pager")["flows"]) == sorted(
        bank.topics
    )

    def has_recovered():
        bank.kafka.send(bank.topics["retried"], "y")
        return "on-failure succeeded" in endings("retried")

    bank.statuses.clear()
    eventually(has_recovered)
    assert worker.service("pager")["state"] == "up"
    id = eventually(lambda: worker.items("/api/dead-letters", limit=1000))[0]["id"]
    assert worker.get(f"/api/dead-letters/{id}").json()["history"][0]["note"].startswith("on-fail")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("retried", 30_000), ("held", 4000), ("blocked", 4000)])
def test_a_split_that_is_stopped_moves_and_fails_repeats_no_part(bank, kind, size):
    headers = {"X-Attempt": "{{ attempt }}"}
    split = {"split": {"json": "json", "steps": [bank.step("book", headers=headers)]}}
    app = bank.deploy([split], {"max-attempts": 2}, [kind])
    first = app.start()
    failing = str(size // 2)
    bank.statuses["book", failing] = [500]
    bank.kafka.send(bank.topics[kind], json.dumps(list(range(size))), "[-1]", key="k")
    eventually(lambda: len(bank.calls) > size // 20, 120)
    first.stop()
    assert len(bank.calls) < size // 2 and "cut off" not in first.log
    second = app.start()
    eventually(lambda: len(bank.calls) > size // 2 + 10, 240)
    app.start(ready=False)
    second.stop()
    eventually(lambda: len(bank.calls) >= size + 2, 240)
    once = dict.fromkeys(map(str, range(-1, size)), 1)
    assert Counter(call.value for call in bank.calls) == once | {failing: 2}
    values = [call.value for call in bank.calls]
    assert values.index("-1") == size + 1 if kind != "retried" else values.index("-1") > size // 2
    attempts = [call.headers["X-Attempt"] for call in bank.calls if call.value != "-1"]
    assert attempts == ["1"] * (size // 2 + 1) + ["2"] * (size // 2)
