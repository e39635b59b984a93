"""`metroline check --offline`."""

import pytest

from metroline.check.checking import check_project
from metroline.config.project import Project
from metroline.scripts.rhino import differences
from metroline.tables.topics import TableTopics

from harness.project import HEAD, check_kind, load


def check(folder, text):
    (folder / "metroline.yaml").write_text(HEAD + text)
    findings, status = check_project(folder / "metroline.yaml", lambda _: {}, offline=True)
    return status, [(level, text.removeprefix(f"{folder}/")) for level, text in findings]


def test_all_problems_are_listed_at_once(tmp_path):
    (tmp_path / "bad.js").write_text("\nfunction callService( {")
    status, findings = check(
        tmp_path,
        """web: {prot: 1}
consumers:
  a: {topic: a, concurrency: many, steps: [log: "{{ 1 + }}"]}
  b: {topic: b, script: bad.js}
  c: {topic: c, steps: [put-metro: {line: missing}]}
""",
    )
    assert status == 2
    assert [text.split(": ")[:2] for _, text in findings] == [
        ["metroline.yaml:3", "web.prot"],
        ["metroline.yaml:5", "consumers.a.concurrency"],
        ["metroline.yaml:5", "consumers.a.steps[0].log"],
        ["metroline.yaml:6", "consumers.b.script"],
        ["metroline.yaml:7", "consumers.c.steps[0].put-metro"],
    ]


def test_a_subject_that_nothing_can_be_written_by_is_a_problem(tmp_path):
    (tmp_path / "a.json").write_text('{"type": "Object"}')
    broker = "{servers: 'a:1', schema-registry: {files: {s: [a.json]}}}"
    flows = "consumers: {c: {topic: t, steps: [publish: {topic: u, schema: s}]}}"
    load(tmp_path, flows, f"id: test\nbrokers: {{main: {broker}}}\n")
    findings = check_kind(tmp_path / "metroline.yaml", "registries")
    assert any(level == "problem" and "s cannot be used" in text for level, text in findings)


def test_what_loads_but_will_not_work_is_a_warning(tmp_path):
    (tmp_path / "old.js").write_text("function callService() {\n  return RegExp.$1;\n}")
    status, findings = check(
        tmp_path, 'triggers: {a: {topic: a, steps: [script: old.js, log: "{{ jsno.id }}"]}}'
    )
    assert status == 0
    [name, rhino] = [text for level, text in findings if level == "warning"]
    assert 'jsno will be undefined. Did you mean "json"?' in name
    assert rhino.startswith("old.js:2: unlike in Rhino, RegExp.$1")


@pytest.mark.parametrize(
    "code",
    [
        "a.equals(b)",
        "a.localeCompare(b)",
        "d.getHours()",
        "new Date('05.01.2024')",
        "e.lineNumber",
        "uneval(x)",
        "new java.util.Date()",
        "new XML(text)",
        "for each (x in list) {}",
        "try {} catch (e if e.x) {}",
        "var f = function(x) x * x",
    ],
)
def test_reliance_on_rhino_is_seen_in_code_but_not_in_comments(code):
    assert [line for line, _ in differences(f"/* one\ntwo */ {code}")] == [2]
    assert list(differences(f"// {code}\n/* {code} */ order.java.x; d.getUTCHours()")) == []


def test_a_mistake_neither_hides_a_broken_rule_nor_invents_one(tmp_path):
    (tmp_path / "ok.js").write_text("function callService() { api.process }")
    _, findings = check(
        tmp_path,
        """bpms: {url: 'http://127.0.0.1:1', timeout: soon}
script.events.other.retry.max-attempts: 2
consumers:
  a: {topic: t, script: ok.js, group: [x]}
  b: {topic: t, script: ok.js}
  c: {topic: t, script: ok.js}
""",
    )
    keys = [text.split(": ")[1] for _, text in findings]
    assert keys == ["bpms.timeout", "script.events.other", "consumers.a.group", "consumers.c.topic"]


SECURED = """id: ${APP}
brokers:
  main:
    servers: ${BROKER_HOST}:${BROKER_PORT}
    security:
      protocol: ${PROTOCOL}
      mechanism: ${MECHANISM}
      username: ${LOGIN}
      password: ${file:/run/secrets/absent}
      ca-file: secrets/ca.pem
      cert-file: ${CERTIFICATE}
      key-password: ${KEY_PASSWORD}
    schema-registry: {url: "${REGISTRY}", token: "${REGISTRY_TOKEN}"}
  plant:
    servers: ${PLANT}
    security:
      {protocol: SASL_SSL, mechanism: GSSAPI, kerberos: {principal: "${WHO}", keytab: a.keytab}}
services:
  crm:
    url: https://${CRM_HOST}/api
    rate: ${RATE}
    oauth2: {token-url: "${ISSUER}/token", client-id: loans, client-secret: "${CRM_SECRET}"}
tables: {broker: main}
databases: {plant: {url: "${DATABASE}"}}
web:
  port: ${WEB_PORT}
  oidc: {issuer: "${ISSUER}", client-id: web, client-secret: "${WEB_SECRET}", viewer: [staff]}
  users: [{name: a, token: "${TOKEN_A}"}, {name: b, token: "${file:secrets/b}"}]
  tls: {cert-file: secrets/web.pem, key-file: secrets/web.key}
consumers:
  a:
    topic: ${TOPIC}
    broker: main
    format: registry
    steps:
      - {when: "json.amount > ${LIMIT}", http: {service: crm, path: /a}}
      - http: {url: "${LEDGER}/{{ key }}", ca-file: secrets/ca.pem, headers: {Key: "${API_KEY}"}}
      - script: ${SCRIPTS}/a.js
"""


def check_secured(folder, text, offline=True):
    (folder / "metroline.yaml").write_text(text)
    return check_project(folder / "metroline.yaml", lambda _: {}, offline)


def test_no_variable_secret_or_certificate_need_exist(tmp_path):
    [sound, absent], status = check_secured(tmp_path, SECURED)
    assert (status, sound.level, absent.level) == (0, "ok", "warning")
    names = ("CRM_SECRET", "/run/secrets/absent", "secrets/ca.pem", "secrets/web.key", "SCRIPTS")
    assert all(name in absent.text for name in names)
    findings, status = check_secured(tmp_path, SECURED, offline=False)
    assert status == 2 and any("CRM_SECRET is not set" in one.text for one in findings)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("username:", "usernam:", 'Did you mean "username"?'),
        ("${PROTOCOL}", "SSL", "a username needs the protocol SASL_SSL"),
        ("client-id: loans, ", "", "client-id: is required"),
        ("${file:secrets/b}", "${TOKEN_A}", "two users have the same token"),
        ("key-file: secrets/web.key", "keyfile: secrets/web.key", "keyfile: unknown key"),
        ("service: crm", "service: erp", "erp"),
        ("{{ key }}", "{{ key + }}", "steps[1].http"),
    ],
)
def test_a_mistake_beside_an_absent_secret_is_still_found(tmp_path, right, wrong, said):
    findings, status = check_secured(tmp_path, SECURED.replace(right, wrong))
    assert status == 2 and any(said in one.text for one in findings if one.level == "problem")


def test_a_certificate_that_is_there_is_checked(tmp_path):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/ca.pem").write_text("no certificate")
    findings, status = check_secured(tmp_path, SECURED)
    assert status == 2 and "the ca-file cannot be loaded" in findings[0].text


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("topic-settings: {cleanup.policy: delete}", "each topic needs its own cleanup.policy"),
        ("topic-settings: {max.message.bytes: 5}", "set max-message-bytes"),
        ("topic-settings: {segment-bytes: 5}", "is not one of Kafka's names"),
        ("topic-settings: {segment.bytes: [5]}", "topic-settings"),
        ("max-message-bytes: 8", "max-message-bytes"),
        ("compression: lz4", "Azure Event Hubs refuses lz4"),
    ],
)
def test_settings_for_a_hosted_cluster_that_cannot_work_are_named(tmp_path, settings, said):
    file = tmp_path / "metroline.yaml"
    broker = f"servers: 'bank.servicebus.windows.net:9093', {settings}"
    file.write_text(f"id: a\nbrokers: {{main: {{{broker}}}}}\n")
    findings, _ = check_project(file, lambda _: {}, offline=True)
    assert any(said in text for level, text in findings if level != "ok"), findings


def test_under_a_clusters_limit_a_command_still_fits_its_changelog(tmp_path):
    file = tmp_path / "metroline.yaml"
    rules = "max-message-bytes: 1MB, topic-settings: {segment.bytes: , retention.ms: 5}"
    file.write_text(f"id: a\nbrokers: {{main: {{servers: 'kafka:9092', {rules}}}}}\n")
    config = Project.load(file).config
    _, *specs = TableTopics.of(config, "metro")
    commands, changelog = (spec.settings_on(config.brokers["main"]) for spec in specs)
    assert int(commands["max.message.bytes"]) < int(changelog["max.message.bytes"]) == 1 << 20
    assert "segment.bytes" not in changelog and commands["retention.ms"] == "5"
    assert (commands["cleanup.policy"], changelog["cleanup.policy"]) == ("delete", "compact")


@pytest.mark.parametrize("count", [50, 51])
def test_too_many_groups_are_a_warning(tmp_path, count):
    flows = (f"  c{n}: {{topic: t{n}, group: g{n}, steps: [{{log: a}}]}}\n" for n in range(count))
    file = tmp_path / "metroline.yaml"
    file.write_text(
        f"id: a\nbrokers: {{main: {{servers: 'k:9092'}}}}\nconsumers:\n{''.join(flows)}"
    )
    findings, status = check_project(file, lambda _: {}, offline=True)
    assert (status, any("more than 50 groups" in one.text for one in findings)) == (0, count > 50)
