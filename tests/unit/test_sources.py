"""What is refused of sources and servers, and how a case plays them."""

import json
import sys

import pytest

from metroline.check.checking import check_project
from metroline.testing.runner import run_cases

from harness.project import HEAD

MQTT = "servers: {m: {url: 'mqtt://127.0.0.1'}}\n"


def problems(folder, text):
    (file := folder / "metroline.yaml").write_text(HEAD + text)
    findings, _ = check_project(file, lambda _: {}, offline=True)
    return "\n".join(one.text for one in findings if one.level == "problem")


def step(text):
    return f"consumers: {{c: {{topic: t, steps: [{{{text}}}]}}}}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sources: {s: {http: {listen: '0.0.0.0:8443'}, to: t}}", "Add a token"),
        ("sources: {s: {http: {listen: '127.0.0.1:6066'}, to: t}}", "the console's port"),
        ("sources: {s: {http: {listen: 8443}, to: t}}", "an address and a port"),
        ("sources: {s: {to: t}}", "exactly one of http, files"),
        ("sources: {s: {files: {folder: in, done: in/}, to: t}}", "other folders"),
        ("sources: {s: {files: {folder: in}, to: t, key: '{{ a'}}", "sources.s.key"),
        ("sources: {c: {files: {folder: in}, to: t}}\n" + step("log: a"), "name of a flow"),
        (MQTT + "sources: {s: {files: {folder: in, server: m}, to: t}}", "speaks mqtt"),
        (MQTT + "sources: {s: {mqtt: {server: n, topic: a}, to: t}}", 'no server "n"'),
        (MQTT + "sources: {s: {mqtt: {server: m, topic: 'a/#/b'}, to: t}}", "only as the last"),
        (MQTT + step("mqtt: {server: m, topic: a/+}"), "only for subscribing"),
        ("servers: {m: {url: 'mqtt://u@a.example', password: p}}", "travel unprotected"),
        ("servers: {m: {url: 'sftp://u:p@a.example'}}", "Use the key `password`"),
        ("servers: {m: {url: 'smtp://a.example', host-key: k}}", "only for sftp://"),
        (step("write-file: {folder: '{{ key }}', name: a}"), "cannot be a template"),
        (step("write-file: {folder: out, name: ../a}"), "or hold a folder"),
        ("sources: {s: {files: {folder: in, done: ./in}, to: t}}", "other folders"),
        (
            "sources: {a: {files: {folder: a}, to: t}, b: {files: {folder: a/}, to: t}}",
            "pattern of a",
        ),
        ("sources: {s: {files: {folder: in}, to: test-sources}}", "is for positions"),
        (MQTT + "sources: {s: {mqtt: {server: m, topic: ['a/#', +/b]}, to: t}}", "come twice"),
        (MQTT + step("mqtt: {server: m, topic: 'a/+/{{ key }}'}"), "only for subscribing"),
        ("sources: {s: {http: {listen: 'localhost:1', headers: Cookie}, to: t}}", "sender's login"),
        (step("respond: {status: 99}"), "from 200 to 599"),
    ],
)
def test_mistakes(tmp_path, text, words):
    assert words in problems(tmp_path, text)


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "metroline.connectors.servers.mqtt", raising=False)
    monkeypatch.setitem(sys.modules, "paho.mqtt", None)
    source = "sources: {s: {mqtt: {server: m, topic: a}, to: t}}"
    assert "pip install 'metroline[mqtt]'" in problems(tmp_path, MQTT + source)


def test_check_offline_needs_no_address_and_no_key(tmp_path):
    text = """
servers:
  m: {url: "${NO_MQTT}", username: u, password: "${NO_PASSWORD}"}
  f: {url: "sftp://u@a.example", key-file: absent.key, host-key: "${NO_KEY}"}
sources:
  s: {mqtt: {server: m, topic: a}, to: t}
  h: {http: {listen: "${NO_LISTEN}", token: "${NO_TOKEN}"}, to: t}
"""
    assert problems(tmp_path, text) == ""


PLANT = """
servers:
  press: {url: "opc.tcp://press.example", username: u, password: "${NO_PASSWORD}"}
  mail: {url: "smtp://mail.example"}
sources:
  hook: {http: {listen: "0.0.0.0:8443", token: "${NO_TOKEN}"}, to: calls}
  nightly: {files: {folder: in}, csv: {columns: {id: text}}, bad-rows: bad, to: rows, finished: end}
  heat: {opcua: {server: press, nodes: "ns=2;s=Heat"}, to: heats}
consumers:
  call:
    topic: calls
    steps:
      - split:
          csv: {columns: {speed: number}}
          steps: [{opcua: {server: press, write: {"ns=2;s=Speed": "{{ json.speed }}"}}}]
      - opcua: {server: press, read: {heat: "ns=2;s=Heat"}, save-as: press}
      - respond: {json: {heat: "{{ vars.press.heat }}"}}
  done:
    topic: end
    durable: true
    steps:
      - name: file
        write-file: {folder: out, name: "{{ json.file }}", csv: {columns: [rows], rows: "[json]"}}
      - name: mail
        email: {server: mail, to: a@b.example, subject: Done, text: "{{ json.rows }}", attach: a}
"""


def test_a_case_plays_each_source_and_step_with_no_server_and_no_secret(tmp_path):
    (tmp_path / "metroline.yaml").write_text(HEAD + PLANT)
    (tmp_path / "a.csv").write_text("id\n007\n1,2\n")
    called = [
        {"write": {"ns=2;s=Speed": 1.5}},
        {"read": ["ns=2;s=Heat"]},
        {"status": 200, "json": {"heat": 7}},
    ]
    filed = [
        {"file": "a.csv", "value": "rows\r\n1\r\n"},
        {"to": "a@b.example", "value": "1", "attached": ["a"]},
    ]
    topics = {
        "rows": [{"json": {"id": "007"}}],
        "bad": [{"headers": {"file.line": "3"}}],
        "heats": [{"key": "ns=2;s=Heat"}],
    }
    steps = [
        {"receive": {"source": "hook", "value": "Speed;x\n1,5;"}},
        {"receive": {"source": "nightly", "file": "a.csv"}},
        {"receive": {"source": "heat", "json": 71.5}},
        {"expect": {"sent": called + filed, "topics": topics}},
    ]
    stubs = {"servers": {"press": {"values": {"heat": 7}}}}
    cases = [{"name": "plays", "stubs": stubs, "steps": steps}, {"name": "no stub", "steps": steps}]
    (tmp_path / "cases.yaml").write_text(json.dumps(cases))
    played, unstubbed = run_cases(tmp_path / "metroline.yaml", tmp_path / "cases.yaml")
    assert played.failure == []
    assert "Add one to stubs.servers.press" in str(unstubbed.failure)
    assert not (tmp_path / "out").exists()
