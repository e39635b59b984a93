"""Single sign-on against Keycloak, in Chromium, on two workers behind nginx with a prefix."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.keycloak import Keycloak
from harness.nginx import nginx
from harness.sign_on import (
    HOST,
    OLGA,
    ask,
    bearer,
    call,
    is_whole,
    log_out,
    start_two,
)
from harness.worker import metroline

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("keycloak")]
RESUME = "api/flows/c/resume"


@pytest.fixture(scope="module")
def keycloak(tmp_path_factory):
    with closing(Keycloak(tmp_path_factory.mktemp("keycloak"))) as server:
        server.wait()
        yield server


@pytest.fixture(scope="module")
def workers(shared_app, keycloak):
    return start_two(shared_app, {"users": [OLGA], "hosts": HOST, "oidc": keycloak.settings})


@pytest.fixture(scope="module")
def home(workers, keycloak, tmp_path_factory):
    with nginx(tmp_path_factory.mktemp("nginx"), workers, HOST, "/metroline/", tls=True) as home:
        keycloak.register(home)
        yield home


def sign_on(page, address, user):
    page.goto(address)
    page.get_by_role("button", name="single sign-on").click()
    page.locator("#username").fill(user)
    page.locator("#password").fill(f"{user}'s")
    page.keyboard.press("Enter")


def test_an_operator_acts_under_her_name_outlasts_her_token_and_logs_out(page, home, workers):
    sign_on(page, f"{home}#/letters", "ola")
    expect(page).to_have_url(f"{home}#/letters")
    expect(page.get_by_text("No open dead letters")).to_be_visible()
    [first] = page.context.cookies(home)
    eventually(lambda: call(page, "api/me")["name"] and page.context.cookies(home) != [first])
    eventually(lambda: is_whole(call(page, "api/flows")))
    assert call(page, RESUME, {})["complete"]
    eventually(lambda: "ola" in [entry["by"] for entry in workers[0].items("/api/audit")])
    log_out(page, home)
    copy = {"Cookie": f"{first['name']}={first['value']}"}
    assert [ask(worker, "/api/me", copy).status_code for worker in workers] == [401, 401]
    page.get_by_role("button", name="single sign-on").click()
    expect(page.locator("#password")).to_be_visible()


def test_a_viewer_changes_nothing(page, home):
    sign_on(page, f"{home}#/letters", "wit")
    expect(page).to_have_url(f"{home}#/letters")
    assert call(page, "api/me")["role"] == "viewer"
    assert call(page, RESUME, {})["status"] == 403


def test_a_user_in_neither_group_sees_nothing(page, home):
    sign_on(page, home, "nina")
    expect(page.get_by_role("alert")).to_contain_text("You are in no group")
    assert call(page, "api/flows")["status"] == 401


def test_a_session_ends_when_its_user_is_disabled(page, home, keycloak, workers):
    sign_on(page, f"{home}#/letters", "leaver")
    expect(page).to_have_url(f"{home}#/letters")
    [cookie] = page.context.cookies(home)
    copy = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert ask(workers[0], "/api/me", copy).ok
    [user] = keycloak.admin("GET", "users?username=leaver")
    keycloak.admin("PUT", f"users/{user['id']}", {"enabled": False})
    eventually(lambda: {ask(one, "/api/me", copy).status_code for one in workers} == {401})


def test_a_programs_token_counts_only_if_it_is_from_this_realm_and_for_us(workers, keycloak):
    ours = bearer(keycloak.token("night-job"))
    assert ask(workers[0], "/api/me", ours).json()["name"] == "service-account-night-job"
    assert ask(workers[0], f"/{RESUME}", ours, {}).json()["complete"]
    for token, why in (
        (keycloak.token("payroll"), "its aud is not console"),
        (keycloak.token("night-job", "other"), "not signed with a key of the issuer"),
    ):
        reply = ask(workers[0], "/api/me", bearer(token))
        assert (reply.status_code, why in reply.text) == (401, True)


def test_a_new_key_is_taken_up(workers, keycloak):
    old = keycloak.token("night-job")
    key = {"name": "new", "providerId": "rsa-generated", "config": {"priority": ["999"]}}
    keycloak.admin("POST", "components", key | {"providerType": "org.keycloak.keys.KeyProvider"})
    new = keycloak.token("night-job")
    assert new.partition(".")[0] != old.partition(".")[0]
    assert all(ask(one, "/api/me", bearer(token)).ok for one in workers for token in (new, old))


def test_check_looks_at_the_realm_and_the_secret(shared_app, keycloak):
    for change, said in (
        ({}, "does not refuse console"),
        ({"client-secret": "mistyped"}, "Check client-id and client-secret"),
        ({"client-id": "mistyped"}, "Check client-id and client-secret"),
        ({"issuer": f"{keycloak.url}/realms/mistyped"}, "404, with no OpenID configuration"),
    ):
        file = shared_app.file(web={"oidc": keycloak.settings | change})
        assert said in " ".join(metroline("check", "-c", file).stdout.split())
