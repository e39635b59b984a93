"""The login page and its sessions, on two workers with TLS: in Chromium, and behind nginx."""

import ssl
from itertools import count

import pytest
import trustme
from playwright.sync_api import expect

from harness import eventually
from harness.mounted import Mounted
from harness.nginx import nginx
from harness.sign_on import (
    HOST,
    OLGA,
    OURS,
    VIC,
    ask,
    bearer,
    call,
    is_whole,
    log_in,
    log_out,
    start_two,
    type_in,
)

pytestmark = pytest.mark.xdist_group("login")
PAUSE = "/api/flows/c/pause"


@pytest.fixture(scope="module")
def workers(shared_app):
    authority, folder = trustme.CA(), shared_app.folder
    authority.cert_pem.write_to_path(folder / "ca.pem")
    pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    pem.write_to_path(folder / "web.pem")
    tls = {"cert-file": "web.pem", "ca-file": "ca.pem"}
    web = {"users": [OLGA, VIC], "hosts": HOST, "tls": tls}
    return start_two(shared_app, web, folder / "ca.pem")


def walk_in_and_out(page, home, workers):
    page.goto(f"{home}#/letters")
    type_in(page, "olga", VIC["token"])
    expect(page.get_by_role("alert")).to_have_text("The name or password is wrong.")
    assert call(page, "api/me")["status"] == 401
    type_in(page, " olga", f"{OLGA['token']} ")
    expect(page).to_have_url(f"{home}#/letters")
    expect(page.get_by_text("No open dead letters")).to_be_visible()
    assert call(page, "api/me") == {
        "status": 200,
        "name": "olga",
        "role": "operator",
        "session": True,
    }
    eventually(lambda: is_whole(call(page, "api/flows")))
    assert call(page, "api/flows/c/resume", {})["complete"]
    assert page.evaluate("document.cookie") == ""
    [cookie] = page.context.cookies()
    assert home.endswith(f"{home.split('/')[2]}{cookie['path']}")
    assert cookie["secure"] == home.startswith("https")

    copy = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert [ask(worker, "/api/me", copy).status_code for worker in workers] == [200, 200]
    log_out(page, home)
    assert [ask(worker, "/api/me", copy).status_code for worker in workers] == [401, 401]


@pytest.mark.slow
def test_a_worker_that_serves_tls_itself(page, workers):
    walk_in_and_out(page, f"https://{HOST}:{workers[0].port}/", workers)


@pytest.mark.parametrize(
    "proxy",
    [
        pytest.param({"prefix": "/tools/metroline/", "tls": True}, id="tls and a prefix"),
        pytest.param({"prefix": "/"}, id="plain", marks=pytest.mark.slow),
        pytest.param({"tls": True, "keeps_host": False}, id="own host", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_behind_a_proxy_that_takes_turns(page, workers, tmp_path, proxy):
    with nginx(tmp_path, workers, HOST, **proxy) as home:
        walk_in_and_out(page, home, workers)


@pytest.mark.slow
@pytest.mark.parametrize("tls", [False, True])
def test_another_site_may_link_to_the_console_but_not_use_its_session(page, workers, tmp_path, tls):
    with nginx(tmp_path, workers, HOST, tls=tls) as home:
        neighbour = f"{home.replace('console.', 'wiki.')}elsewhere"  # It counts as the same site.
        page.goto(neighbour)
        page.evaluate("url => location.assign(url)", f"{home}login?next=//wiki.bank.test")
        type_in(page, "olga", OLGA["token"])
        page.wait_for_url(lambda url: url.partition("#")[0] == home)
        page.goto(neighbour)
        read = page.evaluate(
            """async (home) => {
                const post = {method: "POST", body: "{}", credentials: "include"};
                const headers = {"X-Requested-With": "metroline"};
                const tries = ["api/flows/c/pause", "logout"].flatMap((path) => [
                    fetch(home + path, {...post, mode: "no-cors"}),
                    fetch(home + path, {...post, headers}),
                ]);
                tries.push(fetch(home + "api/me", {credentials: "include"}));
                return (await Promise.allSettled(tries)).filter((one) => one.value?.status).length;
            }""",
            home,
        )
        assert read == 0
        page.evaluate("url => location.assign(url)", f"{home}#/letters")
        expect(page.get_by_text("No open dead letters")).to_be_visible()
        assert "pause" not in [entry["action"] for entry in workers[0].items("/api/audit")]


def test_a_cookie_alone_changes_nothing_and_a_viewers_session_neither(workers):
    cookie = {"Cookie": log_in(workers[0], OLGA)["Cookie"]}
    for path in (PAUSE, "/logout"):
        assert "X-Requested-With" in ask(workers[1], path, cookie, {}).json()["detail"]
    refusal = ask(workers[1], PAUSE, log_in(workers[0], VIC), {})
    assert (refusal.status_code, "vic is a viewer" in refusal.text) == (403, True)


def test_a_program_is_still_asked_for_basic_and_has_no_session(workers):
    worker = workers[0]
    assert ask(worker, "/").headers["WWW-Authenticate"].startswith("Basic")
    assert ask(worker, "/api/me", OURS).headers["WWW-Authenticate"].startswith("Bearer")
    me = worker.get("/api/me", auth=("vic", VIC["token"])).json()
    assert me == {"name": "vic", "role": "viewer", "session": False}


def test_a_damaged_cookie_or_login_is_refused_in_words(workers):
    worker = workers[0]
    name, _, value = log_in(worker, VIC)["Cookie"].partition("=")
    olgas_tag = log_in(worker, OLGA)["Cookie"].partition("=")[2][:8]
    for damaged in ("", ".", value[:-9], value[:9] + "ÿ", olgas_tag + value[8:]):
        assert ask(worker, "/api/me", {"Cookie": f"{name}={damaged}"}).status_code == 401
    right = {"name": "vic", "password": VIC["token"]}
    for home in ("https://wiki.bank.test/", f"{worker.url}/a; Domain=test/"):
        assert ask(worker, "/login", body=right | {"home": home}).status_code == 400
    assert ask(worker, "/login", body={"name": "vic", "password": ""}).status_code == 403
    assert VIC["token"] not in worker.log


@pytest.mark.slow
def test_a_worker_that_starts_later_knows_which_sessions_have_ended(app):
    gone, changed, demoted = (OLGA | {"name": name, "token": name} for name in "abc")
    first = app.start(web={"users": [VIC, gone, changed, demoted]})
    sessions = [log_in(first, user) for user in (VIC, VIC, gone, changed, demoted)]
    eventually(lambda: ask(first, "/logout", sessions[0], {}).json()["complete"])
    first.kill()
    users = [VIC, changed | {"token": "new"}, demoted | {"role": "viewer"}]
    later = app.start(web={"users": users}, ready=False)
    eventually(lambda: ask(later, "/api/me", sessions[1]).ok)
    roles = [ask(later, "/api/me", session).json().get("role") for session in sessions]
    assert roles == [None, "viewer", None, None, "viewer"]


@pytest.mark.slow
def test_guessing_is_slowed_down_and_ends_no_session(app):
    worker = app.start(web={"users": [VIC]})
    session, guesses = log_in(worker, VIC), map(str, count())
    eventually(lambda: ask(worker, "/api/me", bearer(next(guesses))).status_code == 429)
    eventually(
        lambda: (
            "Too many"
            in ask(worker, "/login", body={"name": "vic", "password": next(guesses)}).text
        )
    )
    assert ask(worker, "/api/me", session).ok
    assert "Too many wrong passwords have come from 127.0.0.1" in worker.log


@pytest.mark.slow
def test_a_session_ends_with_its_lifetime(app):
    worker = app.start(web={"users": [VIC], "session-lifetime": "2s"})
    session = eventually(lambda: ask(worker, "/api/me", one := log_in(worker, VIC)).ok and one)
    eventually(lambda: ask(worker, "/api/me", session).status_code == 401)


@pytest.mark.slow
def test_without_kafka_one_can_log_in_and_out_but_an_older_session_is_not_trusted(app):
    older = log_in(app.start(web={"users": [VIC]}), VIC)
    cut_off = {"main": {"servers": app.endpoint.url.removeprefix("http://")}}
    worker = app.start(web={"users": [VIC]}, brokers=cut_off, ready=False)
    assert ask(worker, "/api/me", older).status_code == 401
    assert ask(worker, "/api/me", session := log_in(worker, VIC)).ok
    assert ask(worker, "/logout", session, {}).json() == {"complete": False}
    assert ask(worker, "/api/me", session).status_code == 401
    assert "A log-out is not stored" in worker.log


@pytest.mark.slow
def test_what_is_kept_of_one_users_log_outs_has_a_bound(app, kafka):
    worker = app.start(web={"users": [OLGA, VIC]})
    others, own = log_in(worker, OLGA), log_in(worker, VIC)
    for _ in range(110):
        assert ask(worker, "/logout", log_in(worker, VIC), {}).ok
    assert len({record.key for record in kafka.await_records(f"{app.id}-control", 110)}) == 101
    sessions = (others, own, log_in(worker, VIC))
    assert [ask(worker, "/api/me", one).status_code for one in sessions] == [200, 401, 200]


@pytest.mark.slow
def test_a_certificate_its_authority_and_a_token_are_renewed_on_disk(app):
    def files(authority, **options):
        made = authority.issue_cert("127.0.0.1", **options)
        pems = (authority.cert_pem, made.cert_chain_pems[0], made.private_key_pem)
        return dict(zip(("ca", "cert", "key"), (pem.bytes().decode() for pem in pems), strict=True))

    def served():
        return {ssl.get_server_certificate(("127.0.0.1", worker.port)) for worker in workers}

    old, new = files(trustme.CA()), files(trustme.CA(), key_type=trustme.KeyType.RSA)
    secrets = Mounted(app.folder).put(**old, token=VIC["token"])
    tls = {f"{name}-file": f"secrets/{name}" for name in old}
    web = {"users": [OLGA, VIC | {"token": "${file:secrets/token}"}], "tls": tls}
    workers = start_two(app, web, secrets.folder / "ca")
    session = log_in(workers[0], VIC)

    secrets.put(cert=new["cert"])
    for worker in workers:
        eventually(lambda: "web.tls keeps what it has" in worker.get("/readyz").text)  # noqa: B023
    assert served() == {old["cert"]}
    secrets.put(**new)
    eventually(lambda: served() == {new["cert"]})
    eventually(lambda: is_whole(ask(workers[0], "/api/flows", session).json()))

    secrets.put(token="renewed")
    eventually(lambda: {ask(one, "/api/me", session).status_code for one in workers} == {401})
    assert ask(workers[1], "/api/me", log_in(workers[0], VIC | {"token": "renewed"})).ok
