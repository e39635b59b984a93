"""The application as Faust's own tools, and a user's own Faust code, see it."""

import json
import os
import subprocess

import pytest

from harness import eventually, never
from harness.manual import ROOT, save_files
from harness.metro import Metro
from harness.sign_on import OLGA, VIC, bearer
from harness.worker import BIN

OWN = """
import os, faust, faust.web
from metroline.app import app

seen = {"in": [], "out": [], "agents": set()}

class Watcher(faust.Sensor):
    def on_message_in(self, tp, offset, message): seen["in"].append([tp.topic, offset])
    def on_message_out(self, tp, offset, message): seen["out"].append([tp.topic, offset])
    def on_stream_event_in(self, tp, offset, stream, event): seen["agents"].add(stream.prefix)

app.sensors.add(Watcher())
out = app.topic("{out}")

@app.agent(app.topic("{own}"))
async def doubles(numbers):
    async for number in numbers:
        if number == 13 and not os.path.exists("{mended}"):
            raise ValueError("unlucky")
        await out.send(value=2 * number)

@app.page("/seen")
async def show(web, request):
    return web.json(seen | {"agents": sorted(seen["agents"])})

done = []

@app.page("/{path:(purge|login/purge|internal/purge/all|healthz)}")
class Purge(faust.web.View):
    async def get(self, request, path):
        return self.json(done)

    async def post(self, request, path):
        done.append(request.method)
        return self.json({}, status=202)

    put = patch = delete = post

@app.page("/tables/{name}")
async def table(web, request, name):
    return web.json({key: value for key, value in app.tables[name].items()})
"""


@pytest.fixture
def metro(app):
    metro = Metro(app)
    app.config["triggers"] = {"strict": {"topic": app.kafka.topic(), "steps": [{"log": "x"}]}}
    return metro


def start_own(app, **options):
    names = {"own": app.kafka.topic(), "out": app.kafka.topic(), "mended": app.folder / "mended"}
    text = OWN
    for name, value in names.items():
        text = text.replace(f"{{{name}}}", str(value))
    app.write("own.py", text)
    return app.start(faust="own", **options), *names.values()


@pytest.mark.slow
def test_faust_lists_flows_timers_and_tables_by_their_names(app, metro):
    def listed(what):
        command = [BIN / "faust", "-A", "metroline.app", "--json", what]
        environment = os.environ | {"METROLINE_CONFIG": str(app.file())}
        return subprocess.check_output(command, env=environment, cwd=app.folder, text=True)

    agents, tables = listed("agents"), listed("tables")
    for name in ("strict", metro.puts, f"{metro.puts}.retries", "metroline.metro"):
        assert f'"@{name}"' in agents
    assert '"a"' in tables and '"dead-letters"' in tables


@pytest.mark.slow
def test_a_sensor_sees_each_record_and_a_page_reads_the_tables(kafka, app, metro):
    worker, *_ = start_own(app)
    metro.put("one", "two", key="k", partition=0)
    kafka.send(f"{metro.puts}-dlt", "dead")
    [letter] = worker.await_letters(1)
    metro.settle()
    seen = worker.get("/seen").json()
    for way in ("in", "out"):
        assert sorted(at for topic, at in seen[way] if topic == metro.puts) == [0, 1]
        assert [topic for topic, _ in seen[way]].count(metro.commands) == 2
    assert {metro.puts, "metroline.metro", "metroline.dead-letters"} <= set(seen["agents"])
    line = worker.get("/tables/a").json()
    assert {key: [one["value"]["text"] for one in line[key]] for key in line} == {
        "k": ["one", "two"]
    }
    assert worker.get("/tables/dead-letters").json()[letter["id"]]["value"] == {"text": "dead"}
    worker.stop()


@pytest.mark.slow
def test_a_users_agent_that_fails_loses_no_record(kafka, app):
    worker, own, out, mended = start_own(app)
    group = f"{app.id}-own.doubles"
    kafka.send(own, "1", "2", "13", "4")
    eventually(lambda: "own.doubles raised ValueError" in worker.reasons)
    eventually(lambda: kafka.committed(group, own) == 2)
    never(lambda: kafka.committed(group, own) > 2)
    mended.touch()
    eventually(lambda: kafka.is_drained(group, own))
    assert [record.value for record in kafka.read(out)] == [b"2", b"4", b"26", b"8"]
    worker.await_ready()


def test_on_a_users_page_a_viewer_looks_and_only_an_operator_acts(app):
    worker, *_ = start_own(app, web={"users": [OLGA | {"token": "olga's"}, VIC]})

    def ask(method, path, token=None):
        headers = bearer(token) if token else {}
        return worker.http.request(method, worker.url + path, headers=headers, timeout=60)

    for path in ("/purge", "/login/purge", "/internal/purge/all", "/healthz"):
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            assert ask(method, path).status_code == 401
            assert ask(method, path, VIC["token"]).status_code == 403
    assert ask("GET", "/login/purge").status_code == 401
    assert ask("POST", "/purge", "olga's").status_code == 202
    assert ask("GET", "/purge", VIC["token"]).json() == ["POST"]


def test_the_manuals_example(kafka, app):
    save_files(ROOT / "docs/faust.md", app.folder)
    names = {name: kafka.topic() for name in ("large-payments", "payments")}
    text = (app.folder / "extras.py").read_text()
    for name, topic in names.items():
        text = text.replace(f'"{name}"', f'"{topic}"')
    app.write("extras.py", text)
    worker = app.with_tables().start(faust="extras")
    kafka.send(names["payments"], '{"amount":5}', '{"amount":20000}')
    [record] = kafka.await_records(names["large-payments"])
    assert json.loads(record.value) == {"amount": 20_000}
    assert worker.get("/letters").json() == {"on this worker": 0}
