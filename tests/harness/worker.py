"""Projects on disk, and the worker processes that run them."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

from metroline.local.process import Child, free_port, is_listening

from harness import forked
from harness.endpoint import SCRIPT
from harness.kafka import unique
from harness.release import released_bin
from harness.waiting import eventually

BIN = Path(sys.executable).parent
QUICK_RETRY = {"initial-interval": 200, "multiplier": 2}


def metroline(*arguments, released=None, forks=True, **options):
    if forks and not released:
        return forked.run(list(map(str, arguments)), **options)
    command = [(released_bin(released) if released else BIN) / "metroline", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class Deployment:
    """One id, with any number of workers, whose configurations may differ."""

    def __init__(self, folder, kafka, endpoint, forks=False):
        self.forks = forks
        self.id = unique("app")
        self.folder = folder
        self.kafka = kafka
        self.endpoint = endpoint
        self.workers = []
        self.broker = {"servers": kafka.address, "session-timeout": "4s"}
        self.config = {
            "id": self.id,
            "brokers": {"main": self.broker},
            "script": {"events": {"main": {"retry": QUICK_RETRY}}},
            "tables": {"partitions": 2},
            # The endpoint answers 503 for chosen messages, which must fail and not wait.
            "bpms": {"url": endpoint.url, "delivery": "direct", "timeout": "5m", "outage": False},
        }
        self.write("call.js", SCRIPT)

    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")
        return name

    def file(self, **blocks):
        return self.folder / self.write(
            f"{unique('config')}.yaml", json.dumps(self.config | blocks)
        )

    def start(self, *, ready=True, faust=False, released=None, data_dir=None, options=(), **blocks):
        data_dir = data_dir or self.folder / unique("data")
        tools = released_bin(released) if released else BIN
        forks = self.forks and not (released or faust)
        if released and (bpms := (self.config | blocks).get("bpms")):  # 0.1.0 has no such key.
            blocks["bpms"] = {key: value for key, value in bpms.items() if key != "outage"}
        worker = Worker(self.file(**blocks), data_dir, faust, tools, forks, options)
        self.workers.append(worker)
        worker.child.wait_until(lambda: is_listening(worker.port))
        if ready:
            worker.await_ready()
        return worker

    def start_from(self, file):
        self.workers.append(worker := Worker(file, self.folder / unique("data"), forks=self.forks))
        worker.child.wait_until(lambda: is_listening(worker.port))
        worker.await_ready()
        return worker

    def consume(self, topic, *, ready=True, **settings):
        consumer = {"topic": topic, "script": "call.js", "limits": {"timeout": "5m"}, **settings}
        return self.start(consumers={"flow": consumer}, ready=ready)

    def call_service(self, topic, service={}, flow={}):  # noqa: B006
        """The consumer `flow` sends each value to the endpoint, as the service `crm`."""
        crm = {"url": self.endpoint.url, "outage": {"probe-every": "500ms"}}
        self.config["services"] = {"crm": crm | service}
        steps = [{"http": {"service": "crm", "path": "/events"}}]
        self.config["consumers"] = {"flow": {"topic": topic, "steps": steps} | flow}
        return self.with_tables()

    def inventory(self, **blocks):
        return json.loads(metroline("topics", "--json", "-c", self.file(**blocks)).stdout)["main"]

    def with_tables(self):
        self.broker["create-topics"] = True
        return self

    def committed(self, topic):
        return self.kafka.committed(self.id, topic)

    def drain(self, *topics, seconds=60):
        for topic in topics:
            eventually(lambda: self.kafka.is_drained(self.id, topic), seconds)  # noqa: B023

    def close(self):
        for worker in self.workers:
            worker.kill()
        for worker in self.workers[-4:]:
            print(f"--- {worker.url}\n{worker.log[-6000:]}")


class Worker:
    def __init__(self, config, data_dir, faust=False, tools=BIN, forks=False, options=()):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.data_dir = data_dir
        command = [tools / "metroline", "worker", "--data-dir", data_dir]
        if faust:
            module = "metroline.app" if faust is True else faust
            command = [tools / "faust", "-A", module, "--datadir", data_dir, "worker"]
        command += ["--web-port", self.port, *options]
        log = config.with_suffix(".log")
        environment = {"METROLINE_CONFIG": str(config)}
        if isinstance(faust, str):
            environment["PYTHONPATH"] = str(config.parent)
        kind, command = (forked.ForkedChild, command[1:]) if forks else (Child, command)
        self.child = kind("worker", list(map(str, command)), log, environment)
        self.process = psutil.Process(self.child.process.pid)
        self.kill = self.child.kill
        self.http = requests.Session()
        self.http.trust_env = False

    @property
    def log(self):
        return self.child.log.read_text(errors="replace")

    def get(self, path, **options):
        return self.http.get(self.url + path, timeout=60, **options)

    def post(self, path, body=None, **options):
        return self.http.post(self.url + path, json=body, timeout=60, **options)

    def items(self, path, **query):
        """All pages of a list, or None if one of them is not complete."""
        found = []
        while (page := self.get(path, params=query).json())["complete"]:
            found += page["items"]
            if not page["next"]:
                return found
            query["cursor"] = page["next"]
        return None

    def await_letters(self, count, **query):
        def look():
            found = self.items("/api/dead-letters", limit=1000, **query)
            return found is not None and len(found) == count and [found]

        return eventually(look)[0]

    def flow(self, name):
        return next(f for f in self.get("/api/flows").json()["items"] if f["name"] == name)

    def handled(self, flow):
        """By this worker."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        wanted = {"flow": flow, "outcome": "handled"}.items()
        return sum(
            s.value
            for one in families
            for s in one.samples
            if s.labels.items() >= wanted and s.name.endswith("_total")
        )

    def service(self, name):
        return next(s for s in self.get("/api/services").json()["items"] if s["name"] == name)

    def cli(self, *arguments, **options):
        return metroline(*arguments, "--url", self.url, **options)

    @property
    def reasons(self):
        return "\n".join(self.get("/readyz").json()["reasons"])

    def await_ready(self):
        eventually(lambda: self.get("/readyz").ok)

    @property
    def megabytes(self):
        return self.process.memory_info().rss >> 20

    def stop(self):
        self.child.stop()
        assert self.child.process.returncode == 0, self.child.process.returncode
        assert "Traceback" not in self.log
