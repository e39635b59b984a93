"""Single sign-on on two workers, against a light issuer. test_keycloak.py has a real one."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests
from playwright.sync_api import expect

from harness import eventually
from harness.issuer import SECRET, LightIssuer, new_key
from harness.mounted import Mounted
from harness.nginx import nginx
from harness.sign_on import (
    HOST,
    OLGA,
    ask,
    bearer,
    call,
    is_whole,
    log_in,
    log_out,
    session_in,
    start_two,
)

pytestmark = pytest.mark.xdist_group("single sign-on")
RESUME = "/api/flows/c/resume"


@pytest.fixture(scope="module")
def running():
    with closing(LightIssuer()) as issuer:
        yield issuer


@pytest.fixture
def issuer(running):
    yield running
    running.reset()


@pytest.fixture(scope="module")
def workers(shared_app, running):
    return start_two(shared_app, {"users": [OLGA], "hosts": HOST, "oidc": running.settings})


def way_back(worker, user):
    """The path to which the issuer sends the browser, and the browser's headers."""
    begun = ask(worker, "/login/sso", body={"next": "#/metro"})
    with requests.Session() as http:
        http.trust_env = False
        sent = http.post(begun.json()["url"], {"user": user}, allow_redirects=False, timeout=60)
    return sent.headers["Location"].removeprefix(worker.url), session_in(begun)


def sign_on(workers, user):
    reply = ask(workers[-1], *way_back(workers[0], user))
    assert reply.headers["Location"] == "../#/metro"
    return session_in(reply)


def role_in(session, worker):
    """Or the status of a refusal. The session takes a renewed cookie, as a browser's does."""
    reply = ask(worker, "/api/me", session)
    session.update(session_in(reply) if reply.cookies else {})
    return reply.json().get("role", reply.status_code)


@pytest.mark.slow
def test_in_a_browser_behind_a_proxy(page, issuer, workers, tmp_path):
    def come_as(user):
        page.get_by_role("button", name="single sign-on").click()
        page.get_by_label("Username").fill(user)
        page.keyboard.press("Enter")

    with nginx(tmp_path, workers, HOST, "/metroline/", tls=True) as home:
        page.goto(f"{home}#/letters")
        come_as("nina")
        expect(page.get_by_role("alert")).to_contain_text("You are in no group")
        assert call(page, "api/flows")["status"] == 401
        come_as("ola")
        expect(page).to_have_url(f"{home}#/letters")
        assert call(page, RESUME[1:], {})["complete"]
        eventually(lambda: "ola" in [entry["by"] for entry in workers[0].items("/api/audit")])
        log_out(page, home)
        issuer.is_down = True
        page.get_by_role("button", name="single sign-on").click()
        expect(page.get_by_role("alert")).to_contain_text("sign-on server does not answer")
        issuer.is_down = False
        page.get_by_role("button", name="single sign-on").click()
        expect(page.get_by_label("Username")).to_be_visible()  # Though the issuer knows her.


def test_a_viewer_sees_all_workers_changes_nothing_and_is_logged_out_on_all(issuer, workers):
    session = sign_on(workers, "wit")
    for headers in (session, bearer(issuer.token("wit"))):
        eventually(lambda: is_whole(ask(workers[0], "/api/flows", headers).json()))  # noqa: B023
        assert "wit is a viewer" in ask(workers[0], RESUME, headers, {}).json()["detail"]
    assert ask(workers[0], "/logout", session, {}).ok
    assert [ask(worker, "/api/me", session).status_code for worker in workers] == [401, 401]


@pytest.mark.slow
def test_a_renewal_without_an_id_token_keeps_no_old_role(issuer, workers):
    issuer.seconds, issuer.renewal = 1, {"id_token": None}
    session = sign_on(workers, "ola")
    eventually(lambda: role_in(session, workers[0]) == "operator" and issuer.renewals)
    issuer.groups["ola"] = ["auditors"]
    eventually(lambda: role_in(session, workers[0]) == "viewer")
    issuer.groups["ola"] = ["staff"]
    eventually(lambda: role_in(session, workers[0]) == 401)


@pytest.mark.slow
@pytest.mark.parametrize(
    "renewal",
    [
        {"error": "interaction_required"},
        {"id_token": None, "access_token": "not for user info"},
        {"id_token": None, "access_token": "for-wit"},
    ],
)
def test_a_renewal_that_does_not_confirm_the_user_needs_a_new_login(issuer, workers, renewal):
    issuer.seconds, issuer.renewal = 1, renewal
    session = sign_on(workers, "ola")
    eventually(lambda: role_in(session, workers[0]) != "operator")
    assert role_in(session, workers[0]) == 401
    issuer.seconds = 3600
    assert role_in(sign_on(workers, "ola"), workers[0]) == "operator"


def test_an_id_token_is_no_bearer_token(issuer, workers):
    def answer(claims):
        return ask(workers[0], "/api/me", bearer(issuer.token("ola", **claims)))

    for claims in ({"nonce": "n"}, {"at_hash": "h"}, {"typ": "ID"}, {"token_use": "id"}):
        reply = answer(claims)
        assert (reply.status_code, "it is an ID token" in reply.text) == (401, True)
    for claims in ({}, {"typ": "Bearer", "nonce": "n"}, {"scp": "console", "nonce": "n"}):
        assert answer(claims).ok


@pytest.mark.parametrize("overage", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_groups_that_the_issuer_leaves_out_are_named_as_the_cause(issuer, workers, overage):
    issuer.claims, cause = overage | {"groups": None}, "as the user has too many"
    reply = ask(workers[1], *way_back(workers[0], "ola"))
    assert "failure=too-many-groups" in reply.headers["Location"]
    eventually(lambda: cause in workers[1].log)
    reply = ask(workers[0], "/api/me", bearer(issuer.token("ola", **issuer.claims)))
    assert (reply.status_code, cause in reply.text) == (403, True)


@pytest.mark.slow
def test_a_program_uses_the_issuers_token(issuer, workers):
    token = issuer.token("ola", preferred_username=None, aud=["account", "console"])
    ended = workers[0].cli("flow", "resume", "c", env=os.environ | {"METROLINE_TOKEN": token})
    assert ended.returncode == 0, ended.stderr
    eventually(lambda: "id-of-ola" in [entry["by"] for entry in workers[1].items("/api/audit")])
    assert ask(workers[0], "/api/flows", bearer(issuer.token("nina"))).status_code == 403
    other = issuer.token("ola", aud="payroll")
    assert ask(workers[0], "/api/flows", bearer(other)).status_code == 401
    ended = workers[0].cli("status", env=os.environ | {"METROLINE_TOKEN": other})
    assert "its aud is not console" in ended.stderr
    assert token not in workers[0].log


@pytest.mark.slow
@pytest.mark.parametrize(
    "claims",
    [
        {"aud": "payroll"},
        {"iss": "https://elsewhere.test"},
        {"nonce": "of another login"},
        {"aud": ["console", "payroll"], "azp": "payroll"},
    ],
)
def test_an_id_token_that_is_not_for_this_login_starts_no_session(issuer, workers, claims):
    issuer.claims = claims
    reply = ask(workers[1], *way_back(workers[0], "ola"))
    assert reply.headers["Location"] == "../login?failure=failed#/metro"
    assert ask(workers[1], "/api/me", session_in(reply)).status_code == 401


@pytest.mark.slow
def test_the_way_back_works_once_and_only_in_the_browser_that_set_out(issuer, workers):
    def failure(*asked):
        return ask(workers[1], *asked).headers["Location"].partition("=")[2].partition("#")[0]

    (path, browser), (_, another) = (way_back(workers[0], "ola") for _ in range(2))
    ends = [failure(path, headers) for headers in ({}, another, browser, browser)]
    assert ends == ["late", "late", "", "failed"]
    assert failure(*way_back(workers[0], "stranger")) == "refused"


@pytest.mark.slow
def test_a_session_follows_what_the_issuer_says_of_its_user(issuer, workers):
    issuer.seconds = 1
    session = sign_on(workers, "ola")

    def role(worker=workers[0]):
        return role_in(session, worker)

    assert role() == "operator"
    issuer.groups["ola"] = ["auditors"]
    eventually(lambda: role(workers[1]) == "viewer")
    issuer.is_down = True
    eventually(lambda: role() == 503)
    issuer.is_down, issuer.seconds, before = False, 3600, issuer.renewals
    with ThreadPoolExecutor(8) as pool:  # As a page does, all with the same cookie.
        replies = list(pool.map(lambda _: ask(workers[0], "/api/me", session), range(8)))
    assert ({reply.status_code for reply in replies}, issuer.renewals) == ({200}, before + 1)

    issuer.seconds = 1
    for user, change in (
        ("wit", lambda: issuer.groups.pop("wit")),
        ("ola", issuer.groups["ola"].clear),
    ):
        session = sign_on(workers, user)
        change()
        eventually(lambda: role() == 401)


@pytest.mark.slow
def test_a_worker_runs_without_its_issuer_and_says_so(issuer, app, kafka):
    issuer.is_down = True
    app.config["web"] = {"users": [OLGA], "oidc": issuer.settings}
    worker = app.consume(topic := kafka.family())
    kafka.send(topic, "goes on")
    eventually(lambda: app.endpoint.done == ["goes on"])
    session, token = log_in(worker, OLGA), bearer(issuer.token("ola"))

    def warns():
        return "Single sign-on does not work" in ask(worker, "/readyz", session).text

    eventually(warns)
    reply = ask(worker, "/api/me", token)
    assert (reply.status_code, "server does not answer" in reply.text) == (503, True)
    issuer.is_down = False
    eventually(lambda: not warns())
    issuer.is_down = True
    assert ask(worker, "/api/me", token).ok
    assert ask(worker, "/api/me", bearer(issuer.token("ola", new_key()))).status_code == 503
    worker.stop()
    assert SECRET not in worker.log


@pytest.mark.slow
def test_it_works_without_users_and_with_a_secret_that_is_renewed_on_disk(issuer, app):
    secrets = Mounted(app.folder).put(sso="outdated")
    worker = app.start(web={"oidc": issuer.settings | {"client-secret": "${file:secrets/sso}"}})
    assert ask(worker, "/api/flows").status_code == 401
    assert ask(worker, "/login/ways").json() == {"password": False, "sso": True}
    assert "failure=failed" in ask(worker, *way_back(worker, "ola")).headers["Location"]
    assert "Check client-id and client-secret" in worker.log
    secrets.put(sso=SECRET)
    eventually(lambda: "Renewed web.oidc" in worker.log)
    assert ask(worker, "/api/me", sign_on([worker], "ola")).json()["role"] == "operator"


@pytest.mark.slow
def test_groups_give_limited_rights_and_the_audit_log_has_her_own_name(app, issuer):
    groups = [{"name": "staff", "role": "operator", "flows": "c"}]
    oidc = issuer.settings | {"operator": [], "monitor": "night-shift", "groups": groups}
    app.config["triggers"] = {"t": {"topic": app.kafka.topic(), "steps": [{"log": "x"}]}}
    pair = start_two(app, {"users": [OLGA], "oidc": oidc})
    for user, names in (("nina", ["c"]), ("ola", ["c", "t"])):
        session = sign_on(pair, user)
        assert [one["name"] for one in ask(pair[0], "/api/flows", session).json()["items"]] == names
        assert ask(pair[0], RESUME, session, {"note": "by a session"}).ok
        assert ask(pair[1], RESUME, bearer(issuer.token(user)), {"note": "by a token"}).ok
        refused = ask(pair[1], "/api/flows/t/pause", session, {})
        assert refused.status_code == (403 if "t" in names else 404)
    eventually(lambda: len(pair[0].items("/api/audit") or ()) == 4)
    assert [one["by"] for one in pair[0].items("/api/audit")] == ["ola", "ola", "nina", "nina"]
