from datetime import timedelta

import pytest
import trustme

from metroline.config.problems import ConfigError

from harness.project import load

CONSUMER = "consumers: {c: {topic: t, script: ok.js}}\n"


@pytest.mark.parametrize(
    "block",
    [
        "script: {events: {main: {retry: {max-attempts: 4, initial-interval: 30000}}}}",
        "script.events.MAIN.retry.maxAttempts: 4\nscript.events.MAIN.retry.initialInterval: 30s",
        "script.events:\n  Main.retry: {MAX_ATTEMPTS: '4', initial_interval: 0.5m}",
    ],
)
def test_springs_block_binds_in_each_of_its_forms(tmp_path, block):
    config, _ = load(tmp_path, CONSUMER + block)
    policy = config.retry_of(config.consumers["c"])
    assert (policy.max_attempts, policy.initial_interval) == (4, timedelta(seconds=30))


def test_a_consumers_retry_overrides_only_the_keys_that_it_names(tmp_path):
    config, _ = load(
        tmp_path,
        """
        script.events.main.retry: {max-attempts: 5, multiplier: 2}
        consumers: {c: {topic: t, script: ok.js, retry: {max-attempts: 2}}}
        """,
    )
    policy = config.retry_of(config.consumers["c"])
    assert (policy.max_attempts, policy.multiplier) == (2, 2)


def test_variables_come_from_the_environment_and_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "007: {x")
    config, _ = load(tmp_path, "bpms:\n  url: ${URL:http://e:1/rest}\n  token: ${SECRET}")
    assert (config.bpms.url, config.bpms.token.get_secret_value()) == ("http://e:1/rest", "007: {x")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "consumers:\n  c:\n    topik: t\n    script: ok.js",
            ':5: consumers.c.topik: unknown key. Did you mean "topic"?',
        ),
        ("web: {port: 1}\nweb: {port: 2}", ":4: web: repeats the key on line 3"),
        (
            "bpms:\n  url: ${NOT_SET_ANYWHERE}",
            ":4: bpms.url: the environment variable NOT_SET_ANYWHERE",
        ),
        ("bpms: {url: 'http://e', timeout: soon}", "bpms.timeout: must be a duration such as"),
        ("consumers: {c: {topic: t, script: no.js}}", "consumers.c.script: there is no file"),
        ("consumers: {c: {topic: t}}", "has nothing to run"),
        ("consumers: {c: {topic: t, script: ok.js, broker: mian}}", 'Did you mean "main"?'),
        (
            "consumers:\n  a: {topic: t, script: ok.js}\n  b: {topic: t, script: ok.js}",
            "Set `group`",
        ),
        (
            "consumers:\n  c:\n    topic: t\n    steps:\n      - scrip: ok.js",
            ':7: consumers.c.steps[0].scrip: unknown step. Did you mean "script"?',
        ),
        ("web: {bind: 192.0.2.1}", "can be reached from other machines"),
        ("web:\n\tport: 1", ":4: not valid YAML"),
        ("web:\n  port:\xa01\n  bind: x", ":4: not valid YAML: there is a non-breaking space"),
    ],
)
def test_a_mistake_names_its_line_its_key_and_the_fix(tmp_path, text, expected):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, text)
    assert expected in str(raised.value)
    assert len(str(raised.value).splitlines()) == 1


@pytest.mark.parametrize(
    "text",
    [
        "bpms: {url: 'http://me:hunter2@e'}",
        "bpms: {url: 'http://e', pasword: hunter2}",
        "bpms: {token: hunter2: x",
    ],
)
def test_a_secret_is_never_quoted(tmp_path, text):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("cert-file: no.pem, ca-file: ca.pem", "cert-file: there is no file"),
        ("cert-file: key.pem, ca-file: ca.pem", "the cert-file holds no certificate"),
        ("cert-file: cert.pem, ca-file: ca.pem", "there is no key-file"),
        ("cert-file: cert.pem, key-file: cert.pem", "the key-file holds no key"),
        ("cert-file: ca.pem, key-file: key.pem", "the key does not belong to the cert-file"),
        ("cert-file: cert.pem, key-file: key.pem, ca-file: key.pem", "the ca-file cannot be"),
        ("key-file: key.pem, ca-file: ca.pem", "cert-file"),
    ],
)
def test_the_file_that_is_wrong_is_the_one_that_is_named(tmp_path, files, expected):
    authority = trustme.CA()
    issued = authority.issue_cert("localhost")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    head = f"id: a\nbrokers: {{main: {{servers: a, security: {{protocol: SSL, {files}}}}}}}\n"
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, f"web: {{tls: {{{files}}}}}", head)
    lines = str(raised.value).splitlines()
    assert [(expected in line, "ca-file" in line) for line in lines] == [
        (True, "ca-file" in expected)
    ] * 2


def test_a_cert_file_is_not_taken_for_a_misspelt_ca_file(tmp_path):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, "log: {cert-file: a}\nbpms: {url: 'https://e', cert-file: a}")
    assert "cert-file" in str(raised.value) and "ca-file" not in str(raised.value)


@pytest.mark.parametrize("end", ["", "\n", " \r\n", "\n  \n"])
def test_a_secrets_file_counts_without_the_white_space_at_its_end(tmp_path, end):
    (tmp_path / "secret").write_bytes(f"\ufeffopen sesame{end}".encode())
    config, _ = load(tmp_path, "bpms: {url: 'https://e', username: u, password: '${file:secret}'}")
    assert config.bpms.password.get_secret_value() == "open sesame"
