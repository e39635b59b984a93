"""The operator's pages as they are written, in a shell, from an empty cluster with ACLs."""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest
import requests
from jgo.maven import MavenContext

from metroline.local.java import QUICK_START, java_command
from metroline.local.process import Child, free_port

from harness import eventually
from harness.cluster import PLAIN_PASSWORD, PLAIN_USER, SecuredCluster
from harness.endpoint import Endpoint
from harness.manual import ROOT, examples, save_files
from harness.worker import BIN

pytestmark = pytest.mark.slow

TOOLS = {
    "kafka-configs.sh": "kafka.admin.ConfigCommand",
    "kafka-console-producer.sh": "org.apache.kafka.tools.ConsoleProducer",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
    "kafka-acls.sh": "org.apache.kafka.tools.AclCommand",
}
ADMIN = """security.protocol=SASL_SSL
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
username="{}" password="{}";
ssl.truststore.type=PEM
ssl.truststore.location={}
"""
PAYOUT = "to a closed account"


def lines_of(page):
    blocks = examples("sh", pages=[ROOT / "docs" / page])
    return [line for block in blocks for line in block.text.splitlines()]


class Operator:
    """Her home, with certificates, Kafka's tools and an administrator's login."""

    def __init__(self, home, cluster, ledger):
        self.cluster, self.folder, self.port = cluster, home / "loans", free_port()
        for name in ("loans", "certificates", "bin"):
            (home / name).mkdir()
        shutil.copy(cluster.ca_file, home / "certificates")
        for name in ("web.pem", "web.key"):
            shutil.copy(cluster.certificate("web"), home / "certificates" / name)
        login = ADMIN.format(PLAIN_USER, PLAIN_PASSWORD, cluster.ca_file)
        (home / "admin.properties").write_text(login)
        everything = [("cluster", "kafka-cluster"), ("topic", "*")]
        cluster.kafka.grant(
            PLAIN_USER, [{"kind": k, "name": n, "operations": ["All"]} for k, n in everything]
        )
        tools = MavenContext(repo_cache=home).project("org.apache.kafka", "kafka-tools")
        java = java_command("kafka")
        java[-1] += f":{tools.at_version('4.2.1').artifact().resolve()}"
        for name, main in TOOLS.items():
            command = shlex.join(map(str, [*java, *QUICK_START, main]))
            (home / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (home / "bin" / name).chmod(0o755)
        (home / ".curlrc").write_text("silent\nshow-error\nfail-with-body\n")
        path = f"{BIN}:{home}/bin:{os.environ['PATH']}"
        self.variables = {"HOME": str(home), "PATH": path, "PORT": str(self.port)}
        self.addresses = {
            "kafka-1.bank.example:9093,kafka-2.bank.example:9093": cluster.servers("SASL"),
            "https://ledger.bank.example": ledger.url,
            "worker-1.bank.example:6066": f"127.0.0.1:{self.port}",
            "worker-1.bank.example": "127.0.0.1",
            "2026-03-01": "2020-03-01",
        }

    def type(self, line):
        """She answers any question with yes."""
        for shown, real in self.addresses.items():
            line = line.replace(shown, real)
        if is_export := line.startswith("export "):
            line += " && env -0"
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=self.folder,
            env=self.variables,
            input="y\n",
            timeout=600,
            capture_output=True,
            text=True,
            check=False,
        )
        if is_export:
            self.variables = dict(one.split("=", 1) for one in done.stdout.split("\0") if one)
        else:
            print(f"$ {line}\n{done.stdout[:1000]}{done.stderr[-1000:] * bool(done.returncode)}")
        assert done.returncode == 0, line
        return done.stdout

    def get(self, path, user="operations", **query):
        token = (self.folder / "secrets" / user).read_text().strip()
        with requests.Session() as session:
            session.trust_env, session.verify = False, self.cluster.ca_file
            url = f"https://127.0.0.1:{self.port}{path}"
            return session.get(url, params=query, auth=(user, token), timeout=60).json()

    def first(self, path, **query):
        return eventually(lambda: self.get(path, **query)["items"])[0]

    def follow(self, page, offset):
        """With a dead letter, a parked message, and a trigger that is blocked at this offset."""
        kafka = self.cluster.kafka
        kafka.send("applications", '{"amount": 0}', key="order-8")
        kafka.send("applications", '{"amount": 9}', key="order-9")
        kafka.send("payouts", PAYOUT, partition=0)
        self.variables["LETTER"] = self.first("/api/dead-letters", q="order-8")["id"]
        self.variables["PARKED"] = self.first("/api/metro/applications", q="order-9")["id"]
        eventually(lambda: any(flow["blocked"] for flow in self.get("/api/flows")["items"]))
        for line in lines_of(page):
            if "metroline run " in line or "/api/runs" in line:
                continue  # These need a durable flow, so test_operating_runs.py types them.
            if "$JOB" in line:
                self.variables["JOB"] = self.first("/api/jobs")["id"]
            for form in ("--offset {}", "offset={}", '"offset": {}'):
                line = line.replace(form.format(0), form.format(offset))
            self.type(line)


def test_the_walk_and_then_each_command_and_each_curl_example(tmp_path):
    for name in ("cluster", "home"):
        (tmp_path / name).mkdir()
    with ExitStack() as stack:
        cluster = stack.enter_context(SecuredCluster(tmp_path / "cluster"))
        ledger = stack.enter_context(closing(Endpoint()))
        ledger.fail(PAYOUT)
        operator, log = Operator(tmp_path / "home", cluster, ledger), tmp_path / "worker.log"
        save_files(ROOT / "docs/deployment.md", operator.folder)
        (operator.folder / "mended.json").write_text('{"amount": 100}')
        walk = lines_of("deployment.md")
        for line in walk[
            walk.index("metroline check --offline") : walk.index("metroline status") + 1
        ]:
            if line.startswith("metroline find"):
                operator.first("/api/metro/applications")
            if line != "metroline worker":
                printed = operator.type(line)
                assert "metroline find" not in line or " parked " in printed
                continue
            command = ["sh", "-c", f'cd "$0" && exec {line}', str(operator.folder)]
            worker = Child("worker", command, log, operator.variables)
            stack.callback(lambda: print(log.read_text()))
            stack.callback(worker.stop)
            worker.wait_until(lambda: "in the group loans on" in log.read_text())
            eventually(lambda: operator.get("/readyz")["ready"])
        assert operator.get("/api/flows", "monitoring")["items"]
        assert operator.get("/api/metro/applications", "monitoring")["status"] == 403
        operator.follow("operations.md", 0)
        operator.follow("api.md", 1)
        actions = json.dumps(operator.get("/api/audit", limit=1000))
        assert actions.count("The engine is being upgraded") == actions.count("A test record") == 2
        released = {record.key for record in cluster.kafka.read("applications-expired")}
        assert released == {b"order-7", b"order-9"}
        assert "Traceback" not in log.read_text()
