"""Access, bad input, Metro's routes and the metrics, on two workers with users and TLS."""

import json
import os

import pytest
import trustme
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from harness import eventually
from harness.metro import Metro

pytestmark = pytest.mark.xdist_group("web")

USERS = [
    {"name": "olga", "token": "operator-token", "role": "operator"},
    {"name": "vic", "token": "viewer-token", "role": "viewer"},
]
REPLAY = "/api/dead-letters/replay"


@pytest.fixture(scope="module")
def metro(shared_app):
    return Metro(shared_app, ask={"wait": "1h"})


@pytest.fixture(scope="module")
def worker(shared_app, metro, kafka):
    authority, folder = trustme.CA(), shared_app.folder
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "web.pem"
    )
    web = {"users": USERS, "tls": {"cert-file": "web.pem", "ca-file": "ca.pem"}}
    for _ in range(2):
        worker = shared_app.start(web=web, log={"format": "json"}, ready=False)
        worker.url = worker.url.replace("http", "https")
        worker.http.verify, worker.http.auth = str(folder / "ca.pem"), ("olga", "operator-token")
        worker.await_ready()
    eventually(lambda: kafka.members(f"{shared_app.id}-dead-letters-table") == [1, 1])
    eventually(lambda: worker.get("/api/flows").json()["complete"])
    return worker


def bearer(token):
    def add(request):
        request.headers.update({"Authorization": f"Bearer {token}"} if token else {})
        return request

    return add


@pytest.mark.parametrize("auth", [bearer(None), bearer("wrong"), ("vic", "operator-token")])
def test_only_the_probes_are_open(worker, auth):
    for path in (
        "/",
        "/metrics",
        "/api/flows",
        "/api/openapi.json",
        "/console/main.js",
        "/nowhere",
    ):
        assert worker.get(path, auth=auth).status_code == 401
    question = {"data": b"unsigned" * 8, "headers": {"Content-Type": "application/octet-stream"}}
    for login in (auth, ("olga", "operator-token")):
        assert worker.post("/internal/ask", auth=login, **question).status_code == 401
    assert worker.get("/healthz", auth=auth).ok
    assert worker.get("/readyz", auth=auth).json() == {"ready": True}


def test_a_viewer_sees_all_and_changes_nothing(worker, metro):
    viewer = bearer("viewer-token")
    assert len(worker.get("/api/flows", auth=viewer).json()["workers"]) == 2
    for path, body in {
        REPLAY: {"filter": {}},
        "/api/dead-letters/discard": {"filter": {}},
        "/api/metro/a/exit": {"to": metro.taken},
        "/api/runs/cancel": {"filter": {}},
        f"/api/runs/{'0' * 32}/resume": {},
        f"/api/flows/{metro.puts}/skip": {"partition": 0, "offset": 0},
    }.items():
        assert worker.post(path, body, auth=viewer).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "https://127.0.0.1:1"},
        {"Host": "elsewhere.example"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_another_sites_page_gets_nothing(worker, headers):
    assert worker.get("/api/dead-letters", headers=headers).status_code == 403
    assert worker.post(REPLAY, {"filter": {}}, headers=headers).status_code == 403
    assert "default-src 'none'" in worker.get("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("asked", "field"),
    [
        ("limit=0", "limit"),
        ("limit=many", "limit"),
        ("cursor=nonsense", "cursor"),
        ("state=closed", "state"),
        ("since=yesterday", "since"),
        ("consumr=a", "consumr"),
        ({}, "ids"),
        ({"ids": "a"}, "ids"),
        ({"filter": {"consumr": "a"}}, "consumr"),
        ({"filter": {}, "rate": 0}, "rate"),
        ({"filter": {}, "edit": {"value": "x"}}, "edit"),
        ({"ids": ["a"], "edit": {"value": {}}}, "edit.value"),
    ],
)
def test_a_mistake_is_a_400_that_names_its_field(worker, asked, field):
    is_query = isinstance(asked, str)
    reply = worker.get(f"/api/dead-letters?{asked}") if is_query else worker.post(REPLAY, asked)
    assert (reply.status_code, reply.headers["Content-Type"]) == (400, "application/problem+json")
    assert field in reply.json()["detail"]


def test_a_body_must_be_json_of_a_bounded_size(worker):
    kind = {"Content-Type": "application/json"}
    assert worker.post(REPLAY, data=b"{", headers=kind).status_code == 400
    assert worker.post(REPLAY, data=b'{"filter": {}}').status_code == 415
    assert worker.post(REPLAY, {"note": "x" * (5 << 20)}).status_code == 413
    assert worker.get("/api/dead-letters/nothing").json()["status"] == 404


def test_the_spec_is_valid(worker):
    spec = worker.get("/api/openapi.json").json()
    validate(spec)
    assert "/api/metro/{line}/exit" in spec["paths"]


def test_a_line_is_listed_searched_measured_and_emptied(worker, metro, kafka, shared_app):
    metro.put(*map(str, range(30)), keys=10)
    metro.get(key="nothing")
    metro.settle()
    [line] = worker.items("/api/metro")
    assert (line["line"], line["count"], line["waiting"], line["bytes"]) == ("a", 30, 1, 170)
    assert line["oldest-age"] > 0
    entries = worker.items("/api/metro/a", limit=4)
    assert sorted(entry["kind"] for entry in entries) == ["get"] + ["parked"] * 30
    assert [e["value"]["text"] for e in worker.items("/api/metro/a", correlation="key3")] == [
        "3",
        "13",
        "23",
    ]
    families = text_string_to_metric_families(worker.get("/metrics").text)
    assert 0 < {f.name: f for f in families}["metroline_metro_parked"].samples[0].value < 30
    assert worker.post("/api/metro/a/exit", {"to": "no-such-topic"}).status_code == 400
    assert (
        worker.post("/api/metro/a/exit", {"to": metro.taken, "correlation": "key3"}).json()["count"]
        == 3
    )
    kafka.await_records(metro.taken, 3)
    login = {"METROLINE_TOKEN": "operator-token", "METROLINE_CA_FILE": worker.http.verify}
    ended = worker.cli("metro", "exit", "a", "--to", metro.taken, "--yes", env=os.environ | login)
    assert ended.returncode == 0, ended.stderr
    kafka.await_records(metro.taken, 30)
    lines = [json.loads(line) for line in worker.log.splitlines()]
    assert any(line["message"].startswith("olga sent 3 messages") for line in lines)
    assert "operator-token" not in worker.log
