"""Contexts, rules and deleted versions, on a stand-in that answers as Confluent's registry does."""

import asyncio
import json
from contextlib import closing

import pytest
from aiohttp import web

from metroline.config.schemas import Subject
from metroline.connectors.registry import registry as registries
from metroline.connectors.registry.registry import Registry, UnsupportedRule
from metroline.core.errors import UndecodableValue
from metroline.core.run_context import RunContext
from metroline.formats.documents import read_json
from metroline.http import Http
from metroline.message import Message
from metroline.operations.decoding import Showing, mended
from metroline.tables.browse import Bytes

from harness.codecs import record
from harness.endpoint import Endpoint
from harness.project import check_kind, load

PAYER_FIRST, PAYEE_FIRST = (
    record(payer="string", payee="string"),
    record(payee="string", payer="string"),
)
ENCRYPT = {"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}
A_THEN_B = b"\0\0\0\0\1\2A\2B"


class StandIn(Endpoint):
    def __init__(self):
        super().__init__()
        self.versions = []

    def add(self, subject, id, schema, **more):
        """A subject in a context is written as :.context:subject."""
        version = 1 + sum(one["subject"] == subject for one in self.versions)
        about = {"subject": subject, "id": id, "version": version, "schema": json.dumps(schema)}
        self.versions.append(about | more)

    async def _answer(self, request):
        match request.path.split("/")[1:]:
            case ["schemas", "ids", id]:
                having = [one for one in self.versions if one["id"] == int(id)]
                found = _of(request.query.get("subject"), having)
                found = found or [one for one in having if one["subject"][0] != ":"]
            case ["subjects", subject, "versions", version]:
                found = [
                    one
                    for one in _of(subject, self.versions)
                    if version in ("latest", str(one["version"]))
                    and (request.query.get("deleted") == "true" or not one.get("deleted"))
                ]
        return web.json_response(
            found[-1] if found else {"error_code": 40403}, status=200 if found else 404
        )


def _of(subject, versions):
    exact = [one for one in versions if one["subject"] == subject]
    return exact or [one for one in versions if one["subject"].endswith(f":{subject}")]


class Sent(list):
    async def send(self, topic, record):
        self.append(record)


class Bank:
    """One flow on the topic `in` of `main`. The connection `far` has a registry of its own."""

    def __init__(self, folder, near, far):
        self.folder, self.near, self.far, self.sent = folder, near, far, Sent()

    def run(self, publish, work, format="registry", steps=None):
        brokers = {
            name: {"servers": "127.0.0.1:9092", "schema-registry": {"url": one.url}}
            for name, one in (("main", self.near), ("far", self.far))
        }
        flow = {"broker": "main", "topic": "in", "format": format}
        flow["steps"] = steps or [{"publish": {"topic": "out", **publish}}]
        head = f"id: test\nbrokers: {json.dumps(brokers)}\n"
        head += "tables: {broker: far}\nmetro: {lines: {parts: {}}}\n"

        async def run():
            http, senders = Http(), dict.fromkeys(brokers, self.sent)
            text = f"consumers: {json.dumps({'c': flow})}"
            self.config, flows = load(self.folder, text, head, http=http, senders=senders)
            try:
                return await work(flows["c"])
            finally:
                await http.close()

        return asyncio.run(run())

    def publish(self, data, format="registry", key=None, **publish):
        return self.run(publish, lambda flow: flow.attempt(Message(key, data)), format)


@pytest.fixture
def bank(tmp_path):
    with closing(StandIn()) as near, closing(StandIn()) as far:
        yield Bank(tmp_path, near, far)


@pytest.mark.parametrize("publish", [{}, {"schema": "out-value"}])
def test_an_id_counts_within_its_context(bank, publish):
    bank.near.add("out-value", 1, PAYEE_FIRST)
    bank.near.add(":.eu:in-value", 1, PAYER_FIRST)
    bank.publish(A_THEN_B, headers={"payer": "{{ json.payer }}"}, **publish)
    [sent] = bank.sent
    assert (sent.headers, sent.value) == ([("payer", b"A")], b"\0\0\0\0\1\2B\2A")


def test_an_entry_that_could_be_from_either_context_is_not_shown_as_one(bank):
    bank.near.add("out-value", 1, PAYEE_FIRST)
    bank.near.add(":.eu:in-value", 1, PAYER_FIRST)

    async def shown(flow):
        entry = type("Entry", (), {"key": None, "value": Bytes.of(A_THEN_B), "cut": False})
        views = [flow.decoder.registry.about(f"{topic}-value") for topic in ("in", "out")]
        await Showing().if_framed([(view, view) for view in views], entry)
        return entry.value

    assert "different schemas" in bank.run({}, shown).undecoded


@pytest.mark.parametrize("format", ["registry", "text"])
def test_another_registry_gets_its_own_id(bank, format):
    bank.near.add("in-value", 1, PAYER_FIRST)
    bank.near.add("in-key", 2, "string")
    bank.far.add("other-value", 1, PAYEE_FIRST)
    outcome = bank.publish(A_THEN_B, format, broker="far")
    assert "does not know the subject out-value" in repr(outcome) and not bank.sent
    bank.far.add("out-value", 9, PAYEE_FIRST)
    bank.far.add("out-key", 8, "string")
    bank.publish(A_THEN_B, format, b"\0\0\0\0\2\2K", broker="far")
    assert (bank.sent[0].key, bank.sent[0].value) == (b"\0\0\0\0\x08\2K", b"\0\0\0\0\x09\2B\2A")


def test_bytes_stay_where_they_mean_the_same(bank):
    for registry in (bank.near, bank.far):
        registry.add("in-value", 1, PAYER_FIRST)
    for broker in ("main", "far"):
        bank.publish(A_THEN_B, key=(number := (1234).to_bytes(8)), broker=broker)
    assert [(one.key, one.value) for one in bank.sent] == [(number, A_THEN_B)] * 2


@pytest.mark.parametrize(
    ("step", "refusal"),
    [
        ({"put-metro": {"line": "parts", "correlation": "a"}}, "would mean another schema"),
        (
            {
                "merge-metro": {
                    "line": "parts",
                    "correlation": "a",
                    "expect": 2,
                    "to": "t",
                    "failure": "f",
                }
            },
            "cannot be joined",
        ),
    ],
)
def test_metro_refuses_a_record_that_would_lose_its_meaning(bank, step, refusal):
    bank.near.add("in-value", 1, PAYER_FIRST)
    outcome = bank.run({}, lambda flow: flow.attempt(Message(None, A_THEN_B)), steps=[step])
    assert refusal in repr(outcome) and not bank.sent


def test_a_binary_key_is_not_written_as_its_escaped_text(bank):
    bank.near.add("out-key", 1, "string")
    options = {"topic": "out", "key-schema": "out-key"}

    def publish(options):
        return bank.run(options, lambda flow: flow.attempt(Message(b"\xff", b"1")), "text")

    assert "not UTF-8 text" in repr(publish(options)) and not bank.sent
    publish(options | {"key": "{{ key | b64encode }}"})
    assert bank.sent[0].key == b"\0\0\0\0\1\x08/w=="


def test_a_large_record_is_decoded_again_and_not_held(bank):
    bank.near.add("in-value", 1, record(notes={"type": "array", "items": "string"}))
    data = b"\0\0\0\0\1\2\x80\x80\x80\1" + b"x" * (1 << 20) + b"\0"

    async def decoded(flow):
        with pytest.raises(UndecodableValue):
            await flow.decoder.decode(Message(None, data[:-9]), RunContext())
        return [await flow.decoder.decode(Message(None, data), RunContext()) for _ in range(3)]

    first, *others = bank.run({}, decoded)
    content = first.json
    assert first.json is content and all(other.json == content for other in others)
    assert first.json is not content and read_json(first.value) == content


def test_a_branch_outlasts_publishing_and_mending(bank):
    entry = [record(name, cents=["int", "long"]) for name in ("Credit", "Debit")]
    bank.near.add("in-value", 1, entry)
    bank.near.add("out-value", 2, entry[::-1])
    bank.publish(debit := b"\0\0\0\0\1" + b"\2\2\x0a", schema="out-value")
    assert bank.sent[0].value == b"\0\0\0\0\2" + b"\0\2\x0a"
    edited = b'{"$type":"Debit","cents":6}'
    new = bank.run({}, lambda flow: mended(flow.decoder.registry, "in", "value", debit, edited))
    assert new == debit[:-1] + b"\x0c"


def test_a_reference_is_read_from_its_own_context_though_it_is_soft_deleted(bank):
    bank.near.add("party", 7, PAYEE_FIRST)
    bank.near.add(":.eu:party", 7, PAYER_FIRST, deleted=True)
    references = [{"name": "R", "subject": "party", "version": 1}]
    bank.near.add(":.eu:in-value", 1, record("Outer", r="R"), references=references)
    bank.publish(A_THEN_B, value="{{ json.r }}")
    assert read_json(bank.sent[0].value.decode()) == {"payer": "A", "payee": "B"}


@pytest.mark.parametrize("subject", ["in-value", "out-value"])
@pytest.mark.parametrize(
    "rules",
    [{"domainRules": [ENCRYPT]}, {"encodingRules": [ENCRYPT | {"type": "ENCRYPT_PAYLOAD"}]}],
)
def test_a_subject_that_encrypts_is_refused_also_by_check(bank, subject, rules):
    for id, name in enumerate(["in-value", "out-value"], 1):
        bank.near.add(name, id, PAYER_FIRST, ruleSet=rules if name == subject else None)
    assert "has the ENCRYPT" in repr(bank.publish(A_THEN_B, schema="out-value")) and not bank.sent
    findings = check_kind(bank.folder / "metroline.yaml", "registries")
    [problem] = [one for one in findings if one.level == "problem"]
    assert f"{subject} cannot be used" in problem.text and "ENCRYPT" in problem.text


@pytest.mark.parametrize("change", [{"disabled": True}, {"kind": "CONDITION", "type": "CEL"}])
def test_a_rule_that_changes_no_value_stops_nothing(bank, change):
    bank.near.add("in-value", 1, PAYER_FIRST, ruleSet={"domainRules": [ENCRYPT | change]})
    bank.publish(A_THEN_B, schema="in-value")
    assert bank.sent[0].value == A_THEN_B


def test_writing_in_clear_ends_once_a_new_version_encrypts(bank, monkeypatch):
    monkeypatch.setattr(registries, "LATEST_SECONDS", 0)
    monkeypatch.setattr("metroline.connectors.registry.server.REUSE_SECONDS", 0)
    bank.near.add("out-value", 1, PAYER_FIRST)

    async def write_on(flow):
        registry: Registry = flow.decoder.registry
        await registry.of(subject := Subject("out-value"))
        bank.near.add("out-value", 2, PAYER_FIRST, ruleSet={"domainRules": [ENCRYPT]})
        async with asyncio.timeout(30):
            while await registry.of(subject):
                await asyncio.sleep(0.05)

    with pytest.raises(UnsupportedRule):
        bank.run({"schema": "out-value"}, write_on)
