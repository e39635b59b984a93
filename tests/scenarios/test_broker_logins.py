"""Logins that end, are refused, or are renewed, on a broker that asks for each again every 10 s."""

import subprocess
import time
from contextlib import closing

import pytest
import trustme

from metroline.kafka.client import CALL_SECONDS

from harness import eventually
from harness.cluster import SecuredCluster
from harness.kerberos import REALM, TICKET_SECONDS, Kdc, client_with_kerberos
from harness.metro import Metro
from harness.mounted import Mounted
from harness.token_issuer import AUDIENCE, TokenIssuer
from harness.worker import Deployment, metroline

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("broker logins")]
#: A client logs in again after 90% of this, and the rest must be enough on a busy machine.
SESSION_SECONDS = 10
#: Of clients' certificates, until the broker is started again.
FORMER = trustme.CA()


@pytest.fixture(scope="module")
def issuer():
    with closing(TokenIssuer().start()) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def kerberos_client():
    return client_with_kerberos()


@pytest.fixture(scope="module")
def kdc(tmp_path_factory, kerberos_client):
    with closing(Kdc(tmp_path_factory.mktemp("kdc")).start()) as kdc:
        yield kdc


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, issuer, kdc):
    folder = tmp_path_factory.mktemp("cluster")
    settings = {
        "ssl.truststore.location": folder / "trusted.pem",
        "connections.max.reauth.ms": SESSION_SECONDS * 1000,
        "allow.everyone.if.no.acl.found": "true",
    }
    cluster = SecuredCluster(folder, 1, [issuer, kdc], settings)
    (folder / "trusted.pem").write_bytes(cluster.ca_file.read_bytes() + FORMER.cert_pem.bytes())
    cluster.brokers[0]._java[0] = "java"  # The bundled one has no SASL server for Kerberos.
    with cluster:
        yield cluster


@pytest.fixture
def app(cluster, tmp_path, endpoint):
    with closing(Deployment(tmp_path, cluster.kafka, endpoint)) as app:
        app.broker["session-timeout"] = "10s"
        yield app


@pytest.fixture
def work(app):
    return Work(app)


@pytest.fixture
def kerberos(app, cluster, kdc, kerberos_client, monkeypatch):
    """A shell would run a part of this principal, and of this path."""
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.config))
    monkeypatch.setenv("PYTHONPATH", str(kerberos_client))
    monkeypatch.chdir(app.folder)
    principal = f"{app.id};$(id>ran)"
    keytab = kdc.keytab(principal, app.folder / 'a "b" `id>ran` %{c}.keytab')
    login = {"principal": f"{principal}@{REALM}", "keytab": keytab.name}
    app.broker.update(cluster.sasl("GSSAPI", kerberos=login))
    return login


class Work:
    """Each message is parked, taken, retried and delivered, which needs every kind of client."""

    def __init__(self, app):
        self.app, self.sent = app, []
        self.metro = Metro(app, ask={"wait": "5m"})
        app.config["consumers"]["c"] = {"topic": self.metro.taken, "script": "call.js"}

    def send(self):
        self.sent.append(value := f"m{len(self.sent)}")
        self.app.endpoint.fail(value, times=1)
        self.metro.put(value)
        self.metro.get()

    def finish(self):
        eventually(lambda: set(self.app.endpoint.done) == set(self.sent), 120)

    def once(self):
        self.send()
        self.finish()

    def go_on_for(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.once()

    def stays_in_its_group(self, worker, seconds):
        def has_settled():  # On a busy machine, a start's questions can time out and be repeated.
            errors = worker.log.count("ERROR")
            self.go_on_for(CALL_SECONDS + 2)
            return worker.log.count("ERROR") == errors and worker.get("/readyz").ok

        eventually(has_settled, 120)
        joins, began = worker.log.count("Reading "), len(worker.log)
        members = self.app.kafka.owners(self.app.id, self.metro.taken)
        self.go_on_for(seconds)
        time.sleep(1.5 * SESSION_SECONDS)  # Now nothing polls its producers.
        self.once()
        eventually(lambda: worker.flow("c")["lag"] is not None)
        assert self.app.kafka.owners(self.app.id, self.metro.taken) == members
        assert worker.log.count("Reading ") == joins
        assert "ERROR" not in worker.log[began:]
        assert self.app.endpoint.done == self.sent


def check(app):
    return metroline("check", "-c", app.file(bpms=None), forks=False).stdout


def warnings(worker):
    return "\n".join(worker.get("/readyz").json()["warnings"])


def test_tokens_end_and_the_flow_goes_on_with_no_rebalance(cluster, issuer, app, work, monkeypatch):
    monkeypatch.setenv("http_proxy", app.endpoint.url)
    client = issuer.client(app.id)
    client.seconds = 30
    oauth2 = issuer.settings(app.id) | {"extensions": {"logicalCluster": "lkc-1"}}
    app.broker.update(cluster.sasl("OAUTHBEARER", oauth2=oauth2))
    began, worker = time.monotonic(), app.start()
    work.stays_in_its_group(worker, 1.5 * client.seconds)
    assert 3 < len(client.tokens) < 2 + (time.monotonic() - began) / 14
    assert {call.path for call in app.endpoint.calls} == {"/message"}  # The proxy was not asked.
    worker.stop()
    assert not any(secret in worker.log for secret in (client.secret, *client.tokens))

    topic = app.kafka.topic()
    metroline("send", topic, "by hand", "-c", app.file(), forks=False, check=True)
    assert "by hand" in metroline("tail", topic, "--exit", "-c", app.file(), forks=False).stdout


def test_scram_is_asked_for_again_with_no_rebalance(cluster, app, work):
    app.kafka.set_password(app.id, "scram-secret")
    app.broker.update(cluster.login(app.id, "scram-secret"))
    work.stays_in_its_group(app.start(), 2 * SESSION_SECONDS)


def test_an_issuer_that_is_down_is_named_and_nothing_is_lost(cluster, issuer, app, work):
    issuer.client(app.id).seconds = 12
    app.broker.update(cluster.sasl("OAUTHBEARER", oauth2=issuer.settings(app.id)))
    worker = app.start()
    work.once()
    issuer.close()
    try:
        cause = f"{issuer.url} cannot be reached"
        eventually(lambda: f"works, but is not renewed: {cause}" in warnings(worker))
        work.send()
        eventually(lambda: f"Cannot reach main: its login fails: {cause}" in worker.reasons)
        work.send()
        assert f"Cannot reach main: its login fails: {cause}" in check(app)
        eventually(lambda: not app.kafka.owners(app.id, work.metro.taken))
    finally:
        issuer.start()
    work.finish()
    worker.await_ready()
    worker.stop()


def test_a_refused_secret_and_a_refused_token_are_named_and_mend(cluster, issuer, app, work):
    client, secrets = issuer.client(app.id), Mounted(app.folder).put(oauth="wrong")
    client.audience = "another"
    oauth2 = issuer.settings(app.id) | {"client-secret": "${file:secrets/oauth}"}
    app.broker.update(cluster.sasl("OAUTHBEARER", oauth2=oauth2))
    worker = app.start(ready=False)
    work.send()
    for reason, mend in {
        f"{issuer.url}/token answers 401: invalid_client": lambda: secrets.put(oauth=client.secret),
        f"refuses the token of {app.id}": lambda: setattr(client, "audience", AUDIENCE),
    }.items():
        eventually(lambda: reason in worker.reasons)  # noqa: B023
        assert reason in check(app)
        mend()
    work.finish()
    worker.await_ready()


def test_a_changed_password_is_taken_from_its_file(cluster, app, work):
    app.kafka.set_password(app.id, "first-secret")
    secrets = Mounted(app.folder).put(kafka="first-secret\n")
    app.broker.update(cluster.login(app.id, "${file:secrets/kafka}"))
    worker = app.start()
    work.once()
    app.kafka.set_password(app.id, "second-secret")
    work.send()
    eventually(lambda: f"refuses the login of {app.id}" in worker.reasons)
    work.send()
    secrets.put(kafka="second-secret\n")
    work.finish()
    worker.await_ready()
    worker.stop()
    assert "-secret" not in worker.log


def test_renewed_certificates_are_used_once_the_old_ones_are_refused(cluster, app, work):
    def issued(authority):
        one = authority.create_child_ca().issue_cert("a", common_name=app.id)
        chain = b"".join(part.bytes() for part in one.cert_chain_pems)
        return {"crt": chain.decode(), "key": one.private_key_pem.bytes().decode()}

    ca = cluster.ca_file.read_text()
    secrets, new = Mounted(app.folder).put(ca=ca, **issued(FORMER)), issued(cluster.authority)
    files = {"ca-file": "secrets/ca", "cert-file": "secrets/crt", "key-file": "secrets/key"}
    app.broker.update(servers=cluster.servers("MTLS"), security={"protocol": "SSL", **files})
    workers = [app.start(), app.start()]
    assert workers[0].cli("flow", "pause", "c").returncode == 0
    assert workers[0].cli("flow", "resume", "c").returncode == 0
    secrets.put(crt=new["crt"][:-200])
    eventually(lambda: all("security keeps what it has" in warnings(one) for one in workers))
    work.once()
    eventually(lambda: workers[0].flow("c")["lag"] is not None)  # It takes a new client.

    secrets.put(ca=trustme.CA().cert_pem.bytes().decode() + ca, **new)
    work.go_on_for(10)
    assert all("Renewed brokers.main.security" in one.log for one in workers)
    assert app.endpoint.done == work.sent

    cluster.ca_file.with_name("trusted.pem").write_text(ca)
    cluster.brokers[0].child.stop()  # An open connection outlasts its certificate.
    cluster.brokers[0].start()
    cluster.brokers[0].wait()
    work.once()
    for worker in workers:
        worker.await_ready()
    assert workers[0].cli("flow", "pause", "c").returncode == 0
    eventually(lambda: workers[1].flow("c")["state"] == "paused")


def test_kerberos_outlasts_its_ticket_and_takes_a_new_keytab(kdc, app, work, kerberos):
    assert "main answers" in check(app)
    worker = app.start()
    new = kdc.change_key(kerberos["principal"], app.folder / "new.keytab")
    new.replace(app.folder / kerberos["keytab"])
    before, began = kdc.logins_of(kerberos["principal"]), time.monotonic()
    work.stays_in_its_group(worker, TICKET_SECONDS)
    assert 1 <= kdc.logins_of(kerberos["principal"]) - before <= 1 + (time.monotonic() - began) / 60
    worker.stop()
    assert not (app.folder / "ran").exists()


def test_what_keeps_kerberos_from_working_is_named(cluster, kdc, app, work, kerberos):
    kerberos["service-name"] = "other"
    assert "not found in Kerberos database" in check(app)
    del kerberos["service-name"]
    kdc.change_key(kerberos["principal"], new := app.folder / "new.keytab")
    assert f"kinit gets no ticket for {kerberos['principal']}: " in check(app)
    kerberos["keytab"] = new.name
    kdc.close()
    try:
        worker = app.start(ready=False)
        work.send()
        eventually(lambda: "Cannot contact any KDC" in worker.reasons)
    finally:
        kdc.start()
    work.finish()
    worker.await_ready()


def test_without_a_keytab_the_users_own_ticket_is_used(app, kerberos, monkeypatch):
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{app.folder}/own")
    keytab = kerberos.pop("keytab")
    assert "Run kinit, or set keytab" in check(app)
    subprocess.run(["kinit", "-k", "-t", keytab, kerberos["principal"]], check=True)
    assert "main answers" in check(app)


@pytest.mark.parametrize("login", ["OAuth", "Kerberos"])
def test_the_process_of_a_search_logs_in_too(cluster, issuer, app, work, request, login):
    if login == "OAuth":
        issuer.client(app.id)
        app.broker.update(cluster.sasl("OAUTHBEARER", oauth2=issuer.settings(app.id)))
    else:
        request.getfixturevalue("kerberos")
    worker = app.start()
    work.once()
    eventually(lambda: " handled " in worker.cli("find", "k").stdout, 120)
