"""A deployment with every kind of flow, a steady load on it, and the reading of its history."""

import asyncio
import math
import random
import struct
import threading
import time
from collections import Counter
from contextlib import suppress
from operator import attrgetter

import msgspec
from aiohttp import web
from confluent_kafka import KafkaException

from harness import checks
from harness.checks import Commit, Moved, Run, Sent
from harness.metro import Metro
from harness.parcels import Parcels
from harness.waiting import eventually

RETRY_MS = 300
#: An outage must not use up the attempts.
PERSISTENT = {
    "max-attempts": 10_000,
    "initial-interval": RETRY_MS,
    "multiplier": 3,
    "max-interval": 3 * RETRY_MS,
}
WAKE = """function callService(context) {
    const [instance, branch] = context.getMessage().value.split(' ');
    api.process.v1.byInstanceId(instance).correlateMessage(branch ?? 'get-notification');
}"""
UNWRAP = "function callService(context) { return JSON.parse(context.getMessage().value).text; }"
#: With so few keys, a batch holds several messages of each.
FEW_KEYS = {"held": 20, "checked": 5, "divided": 5}
PARTS = 3
#: The share of a flow's calls that fail.
FAILING = {"doomed": 1, "held": 0.1, "served": 0}
BRANCHES = ("x", "y", "z")
STAMPED = {"message.timestamp.type": "LogAppendTime"}
#: The load is fixed, so on a slow machine the backlog grows with each round.
DRAIN_SECONDS = 600


class Everything:
    """`rates` are records a second, by flow."""

    def __init__(self, app, endpoint, engine, proxy, rates):
        self.app, self.kafka, self.engine, self.rates = app, app.kafka, engine, rates
        self.metro = Metro(app, line={"ttl": "5s"})
        self.parcels = Parcels(self.metro)
        self.topics = {name: f"{app.id}-{name}" for name in (*rates, "copies")}
        self.runs = {name: [] for name in rates}
        self.process = engine.define(loop=True)
        self.branching = engine.define_branches(BRANCHES, loop=True)
        endpoint.routes["/run"], endpoint.calls = self._note_run, _Nowhere()
        query = "flow={{ flow }}&attempt={{ attempt }}&offset={{ offset }}"
        call = {"http": {"url": f"{endpoint.url}/run?{query}"}}
        headers = {"attempt": "{{ attempt }}", "offset": "{{ offset }}"}
        copy = {"publish": {"topic": self.topics["copies"], "headers": headers}}
        flows = {
            "bulk": {"steps": [copy], "concurrency": 512},
            "ordered": {"steps": [call]},
            "doomed": {"steps": [call], "retry": {"max-attempts": 2}},
            "waking": {"script": app.write("wake.js", WAKE), "concurrency": 4},
            "optional": {"steps": [call]},
        }
        #: While it is set, the service answers with this status and these headers.
        self.refusal = None
        #: In milliseconds: when a frozen worker went on, and from when to when a flow was paused.
        self.woken, self.pauses = [], []
        if "held" in rates:
            retry = {"keep-order": True, "max-attempts": "unlimited", "jitter": 0.2}
            flows["held"] = {"steps": [call], "retry": retry}
        if "checked" in rates:
            schema = app.write("text.json", '{"required": ["text"]}')
            steps = [
                {"value": {"json": {"text": "{{ value }}"}}},
                {"validate": {"json-schema": schema}},
                {"script": app.write("unwrap.js", UNWRAP)},
            ]
            flows["checked"] = {"steps": [*steps, copy]}
        if "divided" in rates:
            numbered = copy["publish"] | {"headers": headers | {"part": "{{ part.index }}"}}
            split = {"lines": True, "steps": [{"publish": numbered}]}
            lines = "\n".join(["{{ value }}"] * PARTS)
            flows["divided"] = {"steps": [{"value": lines}, {"split": split}]}
        if "served" in rates:
            service = {"url": endpoint.url, "rate": "300/s", "outage": {"probe-every": "500ms"}}
            app.config["services"] = {"crm": service}
            names = {name: f"{{{{ {name} }}}}" for name in ("flow", "attempt", "offset")}
            flows["served"] = {
                "steps": [{"http": {"service": "crm", "path": "/run", "query": names}}]
            }
        app.config["consumers"] |= {
            n: {"topic": self.topics[n], **flow} for n, flow in flows.items()
        }
        app.config["triggers"] = {
            "strict": {"topic": self.topics["strict"], "steps": [call], "max-backoff": 200}
        }
        app.config["script"] = {"events": {"main": {"retry": PERSISTENT}}}
        app.config["bpms"] = engine.bpms | {"url": f"{proxy.url}/engine-rest", "timeout": "1s"}
        app.config["tables"] = {"partitions": 3}
        app.broker["create-topics"] = False
        self.inventory = app.inventory()
        self.kafka.create_all(self.inventory["topics"], STAMPED)
        self._chance = random.Random(0)
        self._stop = threading.Event()
        self._producer = self.kafka.new_producer(**{"delivery.timeout.ms": 0})
        self._load = threading.Thread(target=self._send, daemon=True)
        self.written = {name: [] for name in rates}

    async def _note_run(self, request, call):
        flow, attempt = request.query["flow"], int(request.query["attempt"])
        refusal = self.refusal if flow == "served" else None
        succeeds = not refusal and self._chance.random() >= FAILING.get(flow, 0.03)
        if flow == "held":
            await asyncio.sleep(0.005)  # So that calls can be seen to overlap.
        name = (call.body, int(request.query["offset"]))
        self.runs[flow].append(
            Run(name, attempt, call.started * 1000, time.time() * 1000, succeeds)
        )
        status, headers = refusal or (204 if succeeds else 503, {})
        return web.Response(status=status, headers=headers)

    def start_load(self):
        self.metro.start_load()
        self.parcels.park()
        self._load.start()

    def _send(self):
        began = time.monotonic()
        while not self._stop.wait(0.05):
            for name, rate in self.rates.items():
                wanted = math.ceil((time.monotonic() - began) * rate)
                for n in range(len(self.written[name]), wanted):
                    for value in self._replies(n) if name == "waking" else [f"{name} {n}"]:
                        key = str(len(self.written[name]) % FEW_KEYS.get(name, 997))
                        self._producer.produce(self.topics[name], value, key)
                        self.written[name].append(value.encode())
            self._producer.poll(0)

    def _replies(self, n):
        """To a new instance. Those for parallel branches come at once, and race."""
        if n % 4:
            return [self.engine.begin(self.process)]
        instance = self.engine.begin(self.branching)
        return [f"{instance} {branch}" for branch in BRANCHES]

    def drain(self):
        """Return how many seconds that took."""
        began = time.monotonic()
        self._stop.set()
        self._load.join()
        self.metro.stop_load()
        self.parcels.stop_load()
        assert self._producer.flush(DRAIN_SECONDS) == 0
        quiet = 0
        while quiet < 3 and time.monotonic() < began + DRAIN_SECONDS:  # A retry may be on its way.
            time.sleep(0.5)
            with suppress(KafkaException):
                quiet = 0 if any(self._lags().values()) else quiet + 1
        checks.it_drains(self._lags())
        return time.monotonic() - began

    def _lags(self):
        name, lags = self.app.id, {}
        for topic in (one["name"] for one in self.inventory["topics"]):
            group = (
                name
                if topic.removesuffix("-retry-0").removesuffix("-retry-1") in self._sources
                else None
            )
            group = f"{name}-dead-letters" if topic.endswith("-dlt") else group
            group = topic.replace("-commands", "-table") if topic.endswith("-commands") else group
            if group:
                lags[topic] = sum(self.kafka.ends(topic)) - self.kafka.committed(group, topic)
            elif topic.endswith("-held"):
                entries = {(r.partition, r.key): r.value for r in self._held_entries()}
                lags[topic] = sum(value is not None for value in entries.values())
        return lags

    def _held_entries(self):
        return [r for r in self.kafka.read(f"{self.topics['held']}-held") if r.key[11:12] == b"e"]

    @property
    def _sources(self):
        return {
            flow["topic"]
            for kind in ("consumers", "triggers")
            for flow in self.app.config[kind].values()
        }

    def check(self, worker):
        """Return how many records there were, and how many ran to success more than once."""
        letters = eventually(lambda: worker.items("/api/dead-letters", limit=1000))
        self.parcels.await_exits()
        self.metro.check()
        self.parcels.check()
        next_parts = Counter()
        for r in self.kafka.read(self.topics["copies"]):
            name, attempt = (r.value, int(r.header("offset"))), int(r.header("attempt"))
            if part := r.header("part"):  # A split has run once its parts have come in order.
                next_parts[name] += int(part) == next_parts[name]
                if not int(part) + 1 == next_parts[name] == PARTS:
                    continue
            flow = r.value.decode().split()[0]
            self.runs[flow].append(Run(name, attempt, r.timestamp, r.timestamp, True))
        commits = self._commits()
        for name in self.rates:
            topic = self.topics[name]
            records = self.kafka.read(topic)
            values = Counter(r.value for r in records)
            checks.the_input_is_whole(self.written[name], values)
            if name == "waking":
                woken = {
                    v: self.engine.times_woken(*v.decode().split()) / n for v, n in values.items()
                }
                checks.each_process_is_woken_once(woken)
            else:
                sent = [Sent((r.value, r.offset), r.key, r.partition, r.offset) for r in records]
                self._check_flow(name, sent, commits.get(topic, ()))
            if name == "doomed":
                checks.each_is_in_one_place(values, [x["value"]["text"].encode() for x in letters])
        total = sum(sum(self.kafka.ends(topic)) for topic in self._sources)
        return total, sum(map(checks.repeats, self.runs.values()))

    def _check_flow(self, name, sent, commits):
        runs, moved, dead = self.runs[name], [], []
        for suffix in ("retry-0", "retry-1", "dlt"):
            if (topic := f"{self.topics[name]}-{suffix}") in self.kafka.topics():
                here = list(map(_moved, self.kafka.read(topic)))
                moved += here
                dead += [one.name for one in here if suffix == "dlt"]
        if name == "held":
            assert not moved
            checks.keys_are_held(sent, runs, self.woken)
            moved = [_held(r) for r in self._held_entries() if r.value]
        if name == "ordered":
            checks.nothing_runs_while_paused(runs, self.pauses)
        assert commits
        checks.nothing_is_lost(sent, runs, dead)
        checks.no_commit_passes_unfinished_work(sent, runs, moved, commits)
        checks.order_holds(
            sent, runs, moved, attrgetter("partition" if name == "strict" else "key")
        )
        if name not in ("strict", "held"):
            checks.no_retry_runs_early(runs, moved, RETRY_MS)

    def _commits(self):
        """By topic, from the brokers' own log of them."""
        start, commits = struct.pack(">hh", 1, len(self.app.id)) + self.app.id.encode(), {}
        for r in self.kafka.read("__consumer_offsets", "read_uncommitted"):
            if r.key.startswith(start) and r.value:
                commit = Commit(
                    int.from_bytes(r.key[-4:]), int.from_bytes(r.value[2:10]), r.timestamp
                )
                commits.setdefault(r.key[len(start) + 2 : -4].decode(), []).append(commit)
        return commits


def _moved(record):
    name = (record.value, record.number("kafka_original-offset"))
    due = record.number("retry_topic-backoff-timestamp")
    return Moved(name, record.number("retry_topic-attempts"), record.timestamp, due)


def _held(record):
    _, value, _, offset, *_ = msgspec.msgpack.decode(record.value[4:])
    return Moved((value, offset), 1, record.timestamp, 0)


class _Nowhere(list):
    def append(self, call):
        """The runs are noted instead, which takes far less memory."""
