"""Marked values lie in every kind of stored message, and each user walks every route."""

import json
import os
from types import SimpleNamespace

import pytest
from aiohttp import web

from harness import eventually
from harness.sign_on import ask, bearer

pytestmark = pytest.mark.xdist_group("access")
#: What a mask hides, what only a monitor may not see, and what is of another team.
HIDDEN, PLAIN, FOREIGN = "hush", "plainly", "others"
USERS = {
    "olga": {"role": "operator"},
    "vic": {},
    "monitor": {"role": "monitor"},
    "sales": {"role": "operator", "flows": "sales-*", "lines": "quotes"},
    "auditor": {"reveal": True},
}
KINDS = ("letter", "xml", "text", "retry", "held", "park", "run", "block")


def value(kind, word=PLAIN):
    payer = {"IBAN": f"{HIDDEN}0{kind}0iban", "name": f"Żaneta {HIDDEN}name"}
    if kind == "xml":
        return f"<a iban='{payer['IBAN']}'><b><Name>{payer['name']}</Name></b>{word}</a>"
    return (
        f"{payer['IBAN']};{word}"
        if kind == "text"
        else json.dumps({"payer": [payer], "note": word})
    )


async def echo(request, call):
    return web.Response(status=int(request.query["status"]), text=f"not {call.value}")


async def customer(request, call):
    return web.json_response({"iban": f"{HIDDEN}0fetched", "note": PLAIN})


def flows_of(team, line, app):
    def refused(status):
        query = {"status": status, "iban": "{{ json.payer[0].IBAN }}"}
        return {
            "name": "pay",
            "http": {"service": team, "path": "/echo", "query": query, "reject": [422]},
        }

    fetch = {
        "name": "fetch",
        "http": {"service": team, "method": "GET", "path": "/customer", "save-as": "c"},
    }
    copy = {"name": "copy", "set": {"account": "{{ json.payer[0].IBAN }}"}}
    reject = {
        "name": "no",
        "reject": "{{ json.note }}: {{ json.payer[0].name }}, {{ vars.c.json.iban }}",
    }
    late = {"initial-interval": "1h", "max-interval": "1h"}
    steps = {
        "letter": {
            "steps": [
                fetch,
                copy,
                reject | {"when": "json.note != 'mended'"},
                {"http": {"service": team}},
            ]
        },
        "xml": {"steps": [{"reject": "{{ xml('/a/@iban') }}"}]},
        "text": {"steps": [{"reject": "{{ value }}"}]},
        "retry": {"steps": [refused(500)], "retry": late},
        "held": {"steps": [refused(500)], "retry": late | {"keep-order": True}},
        "park": {"steps": [{"put-metro": {"line": line, "correlation": "{{ key }}"}}]},
        "run": {"steps": [fetch, copy, refused(422)], "durable": True, "history": {"values": True}},
        "block": {"steps": [refused(500)], "group": f"{app.id}-{team}"},
    }
    return {f"{team}-{kind}": one | {"topic": app.kafka.topic()} for kind, one in steps.items()}


@pytest.fixture(scope="module")
def bank(shared_app):
    app = shared_app.with_tables()
    app.endpoint.routes |= {"/echo": echo, "/customer": customer}
    flows = flows_of("sales", "quotes", app) | flows_of(FOREIGN, f"{FOREIGN}-line", app)
    users = [{"name": name, "token": f"token-{name}"} | one for name, one in USERS.items()]
    app.config.pop("bpms")
    app.config |= {
        "web": {"users": users, "mask": {"fields": ["iban"], "headers": "Authorization"}},
        "services": {
            team: {"url": app.endpoint.url, "outage": False} for team in ("sales", FOREIGN)
        },
        "metro": {"lines": {"quotes": {"mask": {"fields": "name"}}, f"{FOREIGN}-line": {}}},
        "triggers": {name: one for name, one in flows.items() if name.endswith("block")},
        "consumers": {name: one for name, one in flows.items() if not name.endswith("block")},
    }
    for name, flow in flows.items():
        flow["mask"] = {} if name == "sales-park" else {"fields": ["name"]}
        team, _, kind = name.partition("-")
        headers = [("authorization", f"{HIDDEN}0header".encode()), ("trace", PLAIN.encode())]
        word = PLAIN if team == "sales" else f"{PLAIN} {FOREIGN}"
        app.kafka.send(flow["topic"], value(kind, word), key=f"{PLAIN}-key", headers=headers)
    worker = app.start()
    worker.http.headers.update(bearer("token-olga"))
    letters = {one["consumer"]: one["id"] for one in worker.await_letters(8)}
    for team in ("sales", FOREIGN):
        eventually(lambda team=team: worker.flow(f"{team}-block")["blocked"])
        for kind in ("retry", "held"):
            eventually(lambda name=f"{team}-{kind}": worker.items(f"/api/flows/{name}/waiting"))
        worker.post(f"/api/flows/{team}-park/resume", {"note": PLAIN})
        for action in ("discard", "reopen"):
            assert worker.post(
                f"/api/dead-letters/{action}", {"ids": [letters[f"{team}-letter"]]}
            ).ok
    lines = list(app.config["metro"]["lines"])
    entries = [
        eventually(lambda line=line: worker.items(f"/api/metro/{line}"))[0]["id"] for line in lines
    ]
    runs = {one["flow"]: one["id"] for one in worker.items("/api/runs")}
    return SimpleNamespace(
        app=app,
        worker=worker,
        flows=flows,
        letters=letters,
        runs=runs,
        lines=lines,
        entries=entries,
    )


def as_user(bank, name, path, body=None):
    return ask(bank.worker, path, bearer(f"token-{name}"), body)


def requests_for(bank, path, method):
    """Each way to use a route that changes nothing. A new route fails here until it has its own."""
    record, ids = "partition=0&offset=0", [*bank.letters.values()]
    runs, nobody = [*bank.runs.values()], {"partition": 9, "offset": 9}
    stubs = {"services": {"sales": {"json": {"iban": f"{HIDDEN}0stub"}}}}
    tried = [{"record": {"partition": 0, "offset": 0}}, {"letter": ids[0]}]
    dry = {"dry-run": True}
    many = {
        "letters": [dry | {"filter": {}}, dry | {"ids": ids}],
        "runs": [dry | {"filter": {}}, dry | {"ids": runs}],
    }
    if path == "/api/flows/{name}/try":
        yield f"/api/flows/{FOREIGN}-xml/try", tried[0]
        yield (
            "/api/flows/sales-letter/try",
            {"letter": bank.letters["sales-letter"], "stubs": stubs},
        )
        yield "/api/flows/sales-run/try", {"run": bank.runs["sales-run"]}
        yield "/api/flows/sales-text/try", {"letter": bank.letters[f"{FOREIGN}-text"]}
    elif path.startswith("/api/flows/{name}"):
        bodies = {"pause": {"note": 7}, "resume": {"note": 7}, "skip": nobody, "retry": nobody}
        bodies["reprocess"] = dry | {"since": "2999-01-01T00:00:00Z"}
        last = path.rpartition("/")[2]
        for name in bank.flows if last != "record" else [*bank.flows][:3] + [*bank.flows][-1:]:
            query = f"?{record}" * (last == "record")
            yield path.format(name=name) + query, bodies[last] if method == "post" else None
    elif path.startswith("/api/metro/{line}"):
        for line, id in zip(bank.lines, bank.entries, strict=True):
            yield path.format(line=line, id=id), dry if method == "post" else None
    elif "{id}" in path:
        for id in runs if "/runs/" in path else ids:
            yield path.format(id=id), {"version": 999} if method == "post" else None
    elif method == "post":
        yield from ((path, body) for body in many[path.split("/")[2].removeprefix("dead-")])
    else:
        yield f"{path}?key={PLAIN}-key" if path == "/api/find" else path, None


@pytest.mark.parametrize(
    "user",
    [
        "monitor",
        "sales",
        *(pytest.param(u, marks=pytest.mark.slow) for u in ("olga", "vic", "auditor")),
    ],
)
def test_no_route_shows_a_user_what_she_may_not_see(bank, user):
    banned = [HIDDEN, "aneta", *{"monitor": [PLAIN], "sales": [FOREIGN]}.get(user, [])]
    paths, seen, leaks = bank.worker.get("/api/openapi.json").json()["paths"], "", []
    for path, methods in paths.items():
        for method in methods:
            for address, body in requests_for(bank, path, method):
                reply = as_user(bank, user, address, body)
                assert reply.status_code < 500, (address, reply.text)
                is_foreign = user == "sales" and FOREIGN in address
                assert reply.status_code in (400, 404) or not is_foreign, address
                assert reply.status_code == 403 or not (
                    method == "post" and "role" not in USERS[user]
                )
                seen += (text := "" if is_foreign else reply.text)
                leaks += [(address, word, text) for word in banned if word in text]
    assert leaks == []
    assert "sales-block" in seen and "blocked" in seen
    assert user == "monitor" or (f'\\"note\\":\\"{PLAIN}\\"' in seen and "answers 422" in seen)


def test_a_search_matches_only_what_is_shown(bank):
    for path, field in (
        ("dead-letters", "q"),
        ("dead-letters", "error"),
        ("metro/quotes", "q"),
        ("audit", "q"),
    ):
        for sought in (HIDDEN, "aneta"):
            assert bank.worker.items(f"/api/{path}", **{field: sought}) == []
        assert bank.worker.items(f"/api/{path}", **{field: PLAIN})
    discard = {"filter": {"q": HIDDEN}, "dry-run": True}
    assert bank.worker.post("/api/dead-letters/discard", discard).json()["count"] == 0


def test_a_limited_operator_acts_only_on_her_own(bank):
    for which in ({"filter": {}}, {"ids": [*bank.letters.values()]}):
        reply = as_user(bank, "sales", "/api/dead-letters/discard", which | {"dry-run": True})
        assert reply.json()["count"] == 4
    counted = as_user(
        bank, "sales", "/api/runs/cancel", {"ids": [*bank.runs.values()], "dry-run": True}
    )
    assert counted.json()["selection"]["ids"] == [bank.runs["sales-run"]]
    assert (
        as_user(bank, "sales", f"/api/runs/{bank.runs[f'{FOREIGN}-run']}/cancel", {}).status_code
        == 404
    )
    assert as_user(bank, "sales", f"/api/flows/{FOREIGN}-run/pause", {}).status_code == 404
    for flow, status in ((f"{FOREIGN}-text", 403), ("sales-text", 200)):
        order = {"to": bank.flows[flow]["topic"], "dry-run": True}
        assert as_user(bank, "sales", "/api/metro/quotes/exit", order).status_code == status
    assert 'flow="sales-run"' in as_user(bank, "sales", "/metrics").text


def test_only_she_who_may_reveals_a_message_and_that_is_audited(bank):
    letter = bank.letters["sales-letter"]
    for path in (
        f"/api/dead-letters/{letter}?",
        f"/api/runs/{bank.runs['sales-run']}?",
        f"/api/metro/quotes/{bank.entries[0]}?",
        "/api/flows/sales-text/record?partition=0&offset=0&",
    ):
        assert as_user(bank, "olga", f"{path}reveal=true").status_code == 403
        assert HIDDEN in as_user(bank, "auditor", f"{path}reveal=true").text
    shown = bank.worker.cli(
        "dlt", "show", letter, "--reveal", env=os.environ | {"METROLINE_TOKEN": "token-auditor"}
    )
    assert HIDDEN in shown.stdout
    eventually(lambda: len(bank.worker.items("/api/audit", q="auditor")) == 5)
    assert bank.worker.items("/api/audit", q="revealed")[0]["letters"] == [letter]
    assert HIDDEN not in bank.worker.log


def test_a_mended_letter_keeps_its_hidden_fields(bank):
    worker, topic = bank.worker, bank.flows["sales-letter"]["topic"]
    bank.app.kafka.send(topic, value("mend", "broken"), key="mend")
    [letter] = worker.await_letters(1, q="broken")
    moved = {"ids": [letter["id"]], "edit": {"value": '{"note": "***"}'}}
    assert "stands for nothing" in worker.post("/api/dead-letters/replay", moved).text
    edit = {"value": letter["value"]["text"].replace("broken", "mended")}
    assert as_user(bank, "sales", "/api/dead-letters/replay", moved | {"edit": edit}).ok
    [sent] = eventually(lambda: bank.app.endpoint.done)
    assert json.loads(sent) == json.loads(value("mend", "mended"))
    assert HIDDEN not in worker.get(f"/api/dead-letters/{letter['id']}").text
