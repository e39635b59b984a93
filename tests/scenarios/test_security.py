"""Logins and ACLs, on a broker that allows nothing else."""

import shlex
import subprocess
import time
from contextlib import closing

import pytest
import trustme
from jgo.maven import MavenContext

from metroline.local.java import java_command

from harness import eventually
from harness.brokers import checks_tokens
from harness.cluster import PLAIN_PASSWORD, PLAIN_USER, SecuredCluster
from harness.metro import Metro
from harness.token_issuer import TokenIssuer
from harness.worker import Deployment, metroline

pytestmark = pytest.mark.xdist_group("security")


@pytest.fixture(scope="module")
def issuer():
    with closing(TokenIssuer().start()) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, issuer):
    with SecuredCluster(tmp_path_factory.mktemp("cluster"), logins=[issuer]) as cluster:
        yield cluster


@pytest.fixture
def app(cluster, tmp_path, endpoint):
    with closing(Deployment(tmp_path, cluster.kafka, endpoint, forks=True)) as app:
        yield app


def mutual(cluster, user):
    files = {"ca-file": str(cluster.ca_file), "cert-file": str(cluster.certificate(user))}
    return {"servers": cluster.servers("MTLS"), "security": {"protocol": "SSL", **files}}


def scram(cluster, user, mechanism="SCRAM-SHA-512"):
    cluster.kafka.set_password(user, "scram-secret", mechanism)
    return cluster.login(user, "scram-secret", mechanism)


@pytest.mark.slow
@pytest.mark.core
@pytest.mark.parametrize(
    "login", ["mutual TLS", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
)
def test_everything_works_with_exactly_the_printed_rights(cluster, issuer, endpoint, app, login):
    if login == "OAUTHBEARER" and not checks_tokens():
        pytest.skip("this version of Kafka cannot check an issuer's tokens")
    kafka, metro, user = cluster.kafka, Metro(app, ask={"wait": "1m"}), app.id
    if login == "PLAIN":
        user, settings = PLAIN_USER, cluster.login(PLAIN_USER, PLAIN_PASSWORD, "PLAIN")
    elif login == "OAUTHBEARER":
        settings = cluster.sasl(login, oauth2=issuer.settings(user))
    else:
        settings = mutual(cluster, user) if login == "mutual TLS" else scram(cluster, user, login)
    app.broker.update(settings | {"create-topics": False})
    retry = {"keep-order": login == "PLAIN"}
    app.config["consumers"]["c"] = {"topic": metro.taken, "script": "call.js", "retry": retry}
    inventory = app.inventory()
    kafka.create_all(inventory["topics"])
    kafka.grant(user, inventory["acls"])
    endpoint.fail("x", times=3)
    worker = app.start()
    metro.put("x")
    metro.get()
    worker.await_letters(1)
    worker.post("/api/dead-letters/replay", {"filter": {}})
    eventually(lambda: endpoint.done == ["x"])
    eventually(lambda: worker.flow("c")["lag"] is not None)
    assert worker.get("/readyz").json()["warnings"] == []
    worker.stop()
    assert "-secret" not in worker.log
    assert len(issuer.client(user).tokens) == (login == "OAUTHBEARER")  # For all of its clients.


@pytest.mark.slow
def test_the_printed_rights_are_enough_to_take_over_from_spring(cluster, endpoint, app):
    kafka, topic = cluster.kafka, cluster.kafka.family()
    older = kafka.topic(name=f"{topic}-retry-1000")
    kafka.send(older, "handled", "left")
    kafka.set_committed(app.id, topic, 0)
    kafka.set_committed(f"{app.id}-retry-1000", older, 1)
    app.broker.update(scram(cluster, app.id))
    app.config["consumers"] = {"c": (consumer := {"topic": topic, "script": "call.js"})}
    kafka.grant(app.id, app.inventory()["acls"])
    assert "consumers.c.take-over" in metroline("check", "-c", app.file(bpms=None)).stdout
    consumer["take-over"] = {"retry-topics": [older]}
    kafka.grant(app.id, app.inventory()["acls"])
    app.start()
    app.drain(older)
    assert endpoint.values == ["left"]


@pytest.mark.slow
def test_a_wrong_password_and_each_missing_right_are_named_once_and_mend(cluster, endpoint, app):
    kafka, topic = cluster.kafka, cluster.kafka.family()
    app.broker.update(cluster.login(app.id, "scram-secret"))
    app.config["consumers"] = {"c": {"topic": topic, "script": "call.js"}}
    kafka.send(topic, "bad")
    endpoint.fail("bad")
    worker = app.start(ready=False)

    def grant(kind, operation, *names):
        kafka.grant(app.id, [{"kind": kind, "name": n, "operations": [operation]} for n in names])

    family = [topic, f"{topic}-retry-0", f"{topic}-retry-1", f"{topic}-dlt"]
    lacks = {
        f"Cannot reach main: {cluster.servers('SASL')} refuses the login of {app.id}": (
            lambda: scram(cluster, app.id)
        ),
        f"c is waiting for topics {', '.join(family)} on main. An ACL denies access": (
            lambda: grant("topic", "Describe", *family)
        ),
        f"Cannot join the group {app.id} on main: an ACL denies Read on the group": (
            lambda: grant("group", "Read", app.id)
        ),
        f"Cannot read {topic} on main: an ACL denies it": lambda: grant("topic", "Read", *family),
        f"cannot write to {topic}-retry-0 on main: an ACL denies Write on the topic, or": (
            lambda: grant("topic", "Write", *family[1:])
        ),
    }
    for reason, mend in lacks.items():
        eventually(lambda: reason in worker.reasons)  # noqa: B023
        mend()
    kafka.await_records(f"{topic}-dlt")
    worker.await_ready()
    errors = [line for line in worker.log.splitlines() if "ERROR" in line]
    assert [sum(reason in line for line in errors) for reason in lacks] == [1] * len(lacks)


@pytest.mark.slow
def test_without_transaction_rights_only_the_tables_are_off(cluster, endpoint, app):
    kafka, topic = cluster.kafka, cluster.kafka.family()
    app.broker.update(scram(cluster, app.id))
    app.config["consumers"] = {"c": {"topic": topic, "script": "call.js"}}
    inventory = app.inventory()
    kafka.create_all(inventory["topics"])
    kafka.grant(app.id, [acl for acl in inventory["acls"] if acl["kind"] != "transactional-id"])
    kafka.send(f"{topic}-dlt", "letter")
    worker = app.start()
    kafka.send(topic, "x")
    eventually(lambda: endpoint.done)
    eventually(lambda: "an ACL denies Write on the transactional id" in worker.log)
    kafka.grant(app.id, inventory["acls"])
    worker.await_letters(1)


@pytest.mark.slow
def test_a_control_topic_that_may_be_created_but_not_read_holds_up_no_flow(cluster, endpoint, app):
    kafka, topic, control = cluster.kafka, cluster.kafka.family(), f"{app.id}-control"
    app.broker.update(scram(cluster, app.id))
    app.config["consumers"] = {"c": {"topic": topic, "script": "call.js"}}
    inventory = app.inventory()
    kafka.create_all([one for one in inventory["topics"] if one["name"] != control])
    rights = {"kind": "topic", "name": control, "operations": ["Create", "Write"]}
    kafka.grant(app.id, [rights, *(acl for acl in inventory["acls"] if acl["name"] != control)])
    worker = app.start()
    eventually(lambda: "Offsets have no backup" in worker.log)
    worker.stop()
    app.start()
    kafka.send(topic, "x")
    eventually(lambda: endpoint.done == ["x"])


@pytest.mark.core
def test_check_names_a_user_who_may_not_write_and_what_it_cannot_see(cluster, app):
    topic = cluster.kafka.family()
    app.broker.update(scram(cluster, app.id) | {"create-topics": True})
    app.config["consumers"] = {"c": {"topic": topic, "steps": [{"publish": {"topic": app.id}}]}}
    cluster.kafka.grant(app.id, [{"kind": "topic", "name": app.id, "operations": ["Describe"]}])
    said = metroline("check", "-c", app.file(bpms=None)).stdout
    assert "✗ main allows no idempotent producer, so nothing can be written: an ACL denies" in said
    assert f"✗ {app.id} on main (written by c): it does not exist, and the cluster would" in said
    assert "An ACL denies 2 transactional ids on main" in said
    assert "main hides its settings" in said


def test_an_untrusted_certificate_is_named_until_the_ca_file_is_mended(cluster, app):
    trustme.CA().cert_pem.write_to_path(app.folder / "other.pem")
    app.broker.update(scram(cluster, app.id))
    app.broker["security"]["ca-file"] = "other.pem"
    worker = app.start(ready=False)
    eventually(lambda: "Cannot reach main: the certificate of" in worker.reasons)
    assert "is not trusted" in metroline("topics", "--create", "-c", app.file()).stderr
    app.write("other.pem", cluster.ca_file.read_text())
    worker.await_ready()


@pytest.mark.core
def test_topics_are_created_once_and_only_with_the_right(cluster, app):
    app.config["consumers"] = {"c": {"topic": app.id, "script": "call.js"}}
    as_super_user = app.file()
    app.broker.update(scram(cluster, app.id))
    refused = metroline("topics", "--create", "-c", app.file())
    assert refused.returncode == 1 and f"Cannot create {app.id}-dlt on main" in refused.stderr
    assert metroline("topics", "--create", "-c", as_super_user).stdout.count("Created") == 8
    assert (
        metroline("topics", "--create", "-c", as_super_user).stdout == "All topics exist already.\n"
    )


@pytest.mark.slow
def test_the_printed_commands_run_in_kafkas_own_tools(cluster, endpoint, app):
    app.config["consumers"] = {"c": {"topic": app.id, "script": "call.js"}}
    app.broker.update(scram(cluster, app.id))
    component = MavenContext(repo_cache=app.folder).project("org.apache.kafka", "kafka-tools")
    java = java_command("kafka")
    java[-1] += f":{component.at_version('4.2.1').artifact().resolve()}"
    tools = {"kafka-topics.sh": "TopicCommand", "kafka-acls.sh": "AclCommand"}
    for line in metroline("topics", "-c", app.file()).stdout.splitlines():
        if words := shlex.split(line, comments=True):
            words[2] = cluster.kafka.address
            tool = f"org.apache.kafka.tools.{tools[words[0]]}"
            subprocess.run([*java, tool, *words[1:]], check=True)
    cluster.kafka.send(f"{app.id}-dlt", "letter")
    app.start().await_letters(1)


@pytest.mark.slow
@pytest.mark.installed
def test_a_stop_while_connections_are_being_made_ends_well(cluster, tmp_path, endpoint):
    with closing(Deployment(tmp_path, cluster.kafka, endpoint)) as app:
        app.broker.update(scram(cluster, app.id))
        Metro(app)
        inventory = app.inventory()
        cluster.kafka.create_all(inventory["topics"])
        cluster.kafka.grant(app.id, inventory["acls"])
        for tenths in range(12):
            worker = app.start(ready=False)
            eventually(lambda: "The console is at" in worker.log)  # noqa: B023
            time.sleep(tenths / 10)
            worker.stop()
