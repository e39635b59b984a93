"""A real dead letter is tried, kept as a case, and mended."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.worker import metroline

OPERATOR, VIEWER = "an-operators-long-token-1", "a-viewers-long-token-2"


@pytest.mark.slow
def test_a_dead_letter_is_tried_saved_and_mended(kafka, endpoint, app, monkeypatch):
    def flows(field):
        steps = [
            {"name": "ask", "http": {"url": f"{endpoint.url}/ask", "save-as": "asked"}},
            {"name": "note", "script": "note.js"},
            {"name": "tell", "publish": {"topic": told, "json": {"to": f"{{{{ json.{field} }}}}"}}},
        ]
        flow = {"topic": topic, "steps": steps, "retry": {"max-attempts": 1}}
        return {"f": flow | {"durable": True, "history": {"values": True}}}

    topic, told = kafka.family(), kafka.topic()
    app.write("note.js", "function callService() {}")
    users = [{"name": "ann", "token": OPERATOR, "role": "operator"}]
    app.config["web"] = {"users": [*users, {"name": "bob", "token": VIEWER, "role": "viewer"}]}
    monkeypatch.setenv("METROLINE_TOKEN", OPERATOR)
    kafka.send(topic, '{"name": "Zofia"}', key=b"\xff\x00")
    worker = app.with_tables().start(consumers=flows("nmae"))
    worker.http.headers["Authorization"] = f"Bearer {OPERATOR}"
    [letter] = worker.await_letters(1)
    figures = worker.get("/api/flows/f/steps").json()

    broken, mended = (app.file(consumers=flows(field)) for field in ("nmae", "name"))
    case = app.folder / "tests/letter.yaml"
    tried = worker.cli("try", "f", "--letter", letter["id"], "--save-case", case, "-c", broken)
    assert "the run's history answers: 20" in tried.stdout, tried.stderr
    assert letter["message-id"] in tried.stdout and letter["error"]["message"] in tried.stdout
    assert "key-base64" in case.read_text()
    assert [metroline("test", case, "-c", one).returncode for one in (broken, mended)] == [1, 0]
    place = "{partition}/{offset}".format(**letter["origin"])
    tried = worker.cli("try", "f", "--record", place, "--stub", "http=200", "-c", mended)
    assert tried.returncode == 0 and 'value: {"to":"Zofia"}' in tried.stdout

    path, asked = "/api/flows/f/try", {"letter": letter["id"]}
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: worker.post(path, asked), range(3)))
    assert sorted(one.status_code for one in answers) == [200, 200, 429]
    trial = next(one for one in answers if one.ok).json()
    assert [step["outcome"] for step in trial["steps"]] == ["done", "done", "failed"]
    viewer = {"Authorization": f"Bearer {VIEWER}"}
    worker.http.headers.clear()
    assert worker.post(path, asked, headers=viewer).status_code == 403
    worker.http.headers["Authorization"] = f"Bearer {OPERATOR}"
    assert worker.post(path, asked | {"run": "0" * 32}).status_code == 400
    changed = worker.post(path, asked | {"value": '{"nmae": "Ola"}'}).json()
    assert [step["outcome"] for step in changed["steps"]] == ["done"] * 3
    app.write("note.js", "function callService() { return 'new'; }")
    assert worker.post(path, {"value": "{}", "stubs": {"http": 200}}).status_code == 409
    assert "post" in worker.get("/api/openapi.json").json()["paths"]["/api/flows/{name}/try"]

    assert (len(endpoint.calls), kafka.read(told)) == (1, [])
    assert worker.get("/api/flows/f/steps").json() == figures and "Zofia" not in worker.log
