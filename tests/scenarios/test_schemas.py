"""Payments in Avro, Protobuf and JSON Schema, with Confluent's serializers and a real registry."""

import json
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from importlib import import_module
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from harness import eventually
from harness.kafka import unique
from harness.manual import ROOT, save_files
from harness.registry import Registry, RegistryProxy
from harness.worker import metroline

pytestmark = pytest.mark.xdist_group("schemas")

ID, AMOUNT = 2**62 + 1, "90071992547409.93"
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 18, "scale": 2}
FIELDS = [{"name": "id", "type": "long"}, {"name": "amount", "type": MONEY}]
#: The topic's name is the subject's, whatever the registry says of associations.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with closing(Registry(tmp_path_factory.mktemp("registry"))) as registry:
        yield registry.wait()


def about(topic, part="value"):
    return SerializationContext(topic, part)


def avro_of(*fields):
    return json.dumps({"type": "record", "name": "Payment", "fields": [*FIELDS, *fields]})


def write_avro(registry, topic, *fields, **values):
    payment = {"id": ID, "amount": Decimal(AMOUNT), **values}
    serializer = AvroSerializer(registry.client, avro_of(*fields), conf=BY_TOPIC)
    return serializer(payment, about(topic))


def avro_sides(registry, source, out, folder):
    party = {"type": "record", "name": "bank.Party", "fields": [{"name": "iban", "type": "string"}]}
    registry.register(subject := unique("party"), json.dumps(party))
    references = [SchemaReference("bank.Party", subject, 1)]
    text = avro_of({"name": "payer", "type": "bank.Party"})
    registry.register(f"{out}-value", text, "AVRO", references)
    payment = {"id": ID, "amount": Decimal(AMOUNT), "payer": {"iban": "PL61"}}
    write = AvroSerializer(registry.client, Schema(text, "AVRO", references), conf=BY_TOPIC)
    read = AvroDeserializer(registry.client, conf=BY_TOPIC)
    return payment, write(payment, about(source)), read


def protobuf_sides(registry, source, out, folder):
    party = 'syntax = "proto3"; package bank; message Party { string iban = 1; }'
    text = """syntax = "proto3"; package bank; import "party.proto";
        message Other { bool unused = 1; }
        message Payment { int64 id = 1; string amount = 2; Party payer = 3; }"""
    (folder / "party.proto").write_text(party)
    (folder / "payment.proto").write_text(text)
    command = ["-m", "grpc_tools.protoc", "-I.", "--python_out=.", "party.proto", "payment.proto"]
    subprocess.run([sys.executable, *command], cwd=folder, check=True)
    kind = import_module("payment_pb2").Payment
    payment = kind(id=ID, amount=AMOUNT, payer={"iban": "PL61"})
    data = ProtobufSerializer(kind, registry.client, BY_TOPIC)(payment, about(source))
    registry.register(subject := unique("party"), party, "PROTOBUF")  # As Java's client does.
    registry.register(
        f"{out}-value", text, "PROTOBUF", [SchemaReference("party.proto", subject, 1)]
    )
    return payment, data, ProtobufDeserializer(kind, BY_TOPIC)


def json_sides(registry, source, out, folder):
    party = {"$schema": "http://json-schema.org/draft-07/schema#", "required": ["iban"]}
    registry.register(subject := unique("party"), json.dumps(party), "JSON")
    references = [SchemaReference("party.json", subject, 1)]
    properties = {"id": {"type": "integer"}, "payer": {"$ref": "party.json"}}
    text = json.dumps({"$schema": party["$schema"], "title": "Payment", "properties": properties})
    registry.register(f"{out}-value", text, "JSON", references)
    schema = Schema(text, "JSON", references)
    payment = {"id": ID, "amount": AMOUNT, "payer": {"iban": "PL61"}}
    data = JSONSerializer(schema, registry.client, conf=BY_TOPIC)(payment, about(source))
    return payment, data, JSONDeserializer(schema, None, registry.client, BY_TOPIC)


def test_we_read_what_confluent_wrote_and_it_reads_what_we_wrote(
    kafka, app, registry, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    app.broker["schema-registry"] = {"url": registry.url}
    consumers, runs = {}, []
    block = {name: f"{{{{ json.{name} }}}}" for name in ("id", "amount", "payer")}
    for sides in (avro_sides, protobuf_sides, json_sides):
        source, out = kafka.family(), kafka.topic()
        payment, data, read = sides(registry, source, out, tmp_path)
        kafka.send(source, data)
        schema = {"subject": f"{out}-value", "message": "Payment"}
        steps = [{"publish": {"topic": out, "json": block, "schema": schema}}]
        consumers[sides.__name__] = {"topic": source, "format": "registry", "steps": steps}
        runs.append((out, payment, read))
    app.start(consumers=consumers)
    for out, payment, read in runs:
        [written] = kafka.await_records(out)
        assert read(written.value, about(out)) == payment


@pytest.fixture(scope="module")
def bank(kafka, shared_app, shared_endpoint, registry):
    """Calls the endpoint with a template's JSON, and parks what that has accepted."""
    topic, app = kafka.family(), shared_app.with_tables()
    app.broker["schema-registry"] = {"url": registry.url}
    call = {"url": shared_endpoint.url, "headers": {"Sum": "{{ json.amount + 0.01 }} {{ key }}"}}
    steps = [{"http": call}, {"put-metro": {"line": "paid", "correlation": "{{ json.id }}"}}]
    flow = {"topic": topic, "format": "registry", "key-format": "registry", "steps": steps}
    worker = app.start(consumers={"flow": flow}, metro={"lines": {"paid": {}}})
    key = AvroSerializer(registry.client, '"string"', conf=BY_TOPIC)("PL61", about(topic, "key"))
    config = app.file(consumers={"flow": flow}, metro={"lines": {"paid": {}}})
    return SimpleNamespace(topic=topic, worker=worker, key=key, config=config, app=app)


@pytest.mark.slow
def test_every_digit_outlasts_a_retry_a_mended_letter_and_metro(
    kafka, bank, shared_endpoint, registry
):
    text, worker = f'{{"id":{ID},"amount":{AMOUNT}}}', bank.worker
    shared_endpoint.fail(text)
    kafka.send(bank.topic, data := write_avro(registry, bank.topic), key=bank.key)
    [letter] = worker.await_letters(1, q=AMOUNT)
    sums = [call.headers["Sum"] for call in shared_endpoint.calls_of(text)]
    assert sums == ["90071992547409.94 PL61"] * 3
    assert [one.value for one in kafka.read(f"{bank.topic}-dlt") if one.key == bank.key] == [data]
    assert (letter["key"]["decoded"], letter["value"]["decoded"]) == ("PL61", text)
    assert text in worker.cli("dlt", "show", letter["id"]).stdout

    refused = worker.cli("dlt", "replay", letter["id"], "--value", text.replace(".93", ".935"))
    assert "amount has more than 2 decimal places" in refused.stderr
    mended = text.replace(".93", ".92")
    assert worker.cli("dlt", "replay", letter["id"], "--value", mended).returncode == 0
    [parked] = eventually(lambda: worker.items("/api/metro/paid", correlation=ID))
    assert parked["value"]["decoded"] == mended
    found = worker.get("/api/find", params={"key": "PL61 "}).json()["items"]
    assert [one["state"] for one in found if one.get("letter") == letter["id"]] == ["dead-letter"]
    assert ("parked", str(ID)) in [(one["state"], one.get("correlation")) for one in found]
    worker.post("/api/metro/paid/exit", {"to": (out := kafka.topic()), "correlation": str(ID)})
    assert kafka.await_records(out)[0].value == write_avro(
        registry, bank.topic, amount=Decimal("90071992547409.92")
    )
    body = {"since": "2020-01-01T00:00:00Z", "key": "PL61", "dry-run": True}
    assert worker.post("/api/flows/flow/reprocess", body).json()["count"] == 1
    kafka.send(bank.topic, write_avro(registry, bank.topic, id=7), key=bank.key)
    eventually(lambda: " handled " in worker.cli("find", "PL61").stdout)


def test_a_mended_debit_is_still_a_debit(kafka, bank, shared_endpoint, registry):
    cents = [{"name": "cents", "type": "long"}]
    union = [{"type": "record", "name": name, "fields": cents} for name in ("Credit", "Debit")]
    text = f'{{"id":33,"amount":{AMOUNT},"entry":{{"$type":"Debit","cents":5}}}}'
    shared_endpoint.fail(text)
    entry = {"name": "entry", "type": union}
    data = write_avro(registry, bank.topic, entry, id=33, entry=("Debit", {"cents": 5}))
    kafka.send(bank.topic, data, key=bank.key)
    [letter] = bank.worker.await_letters(1, q="Debit")
    replay = ("dlt", "replay", letter["id"], "--value")
    refused = bank.worker.cli(*replay, text.replace('"$type":"Debit",', ""))
    assert "entry fits both Credit and Debit" in refused.stderr
    mended = text.replace(":5}", ":6}")
    assert bank.worker.cli(*replay, mended).returncode == 0
    eventually(lambda: mended in shared_endpoint.done)


def test_both_versions_are_read_and_what_cannot_be_is_a_letter_that_says_so(
    kafka, bank, shared_endpoint, registry
):
    note = {"name": "note", "type": ["null", "string"], "default": None}
    old, new = (
        write_avro(registry, bank.topic, id=1),
        write_avro(registry, bank.topic, note, id=2, note="ż"),
    )
    bad = new[:-1], b"\0\0\0\x27\x0f" + new[5:], b'{"id": 3}'
    kafka.send(bank.topic, old, new, *bad, key=bank.key)
    letters = bank.worker.await_letters(3, error="the value ")
    assert {one["error"]["message"] for one in letters} == {
        f"the value is not Avro of the schema {int.from_bytes(new[1:5])}: it ends too early",
        "the value cannot be read: the schema registry does not know the schema id 9999",
        "the value does not start with a schema registry's zero byte and schema id",
    }
    assert {one["attempts"] for one in letters} == {1}
    assert all(one["value"]["undecoded"] == one["error"]["message"] for one in letters)
    texts = {f'{{"id":1,"amount":{AMOUNT}}}', f'{{"id":2,"amount":{AMOUNT},"note":"ż"}}'}
    eventually(lambda: texts <= set(shared_endpoint.done))


@pytest.mark.slow
def test_the_manuals_project_is_checked_sent_to_and_watched(kafka, app, registry, tmp_path):
    save_files(ROOT / "docs/schemas.md", tmp_path)
    payments, bookings, file = kafka.family(), kafka.topic(), tmp_path / "metroline.yaml"
    text = (
        file.read_text()
        .replace("127.0.0.1:9092", kafka.address)
        .replace("id: bank", f"id: {app.id}")
    )
    text = text.replace("payments", payments).replace("bookings", bookings)
    file.write_text(text.replace("http://127.0.0.1:8081", registry.url))
    registry.register(f"{payments}-value", (tmp_path / "schemas/payment.avsc").read_text())
    found = metroline("check", "-c", file)
    assert found.returncode and f"does not know the subject {bookings}-value" in found.stdout
    registry.register(
        f"{bookings}-value", (tmp_path / "schemas/booking.proto").read_text(), "PROTOBUF"
    )
    app.start_from(file)
    send = ("send", "-c", file, payments, "--schema", f"{payments}-value")
    assert "at is missing" in metroline(*send, '{"id": 1, "amount": 1}').stderr
    metroline(*send, f'{{"id": {ID}, "amount": {AMOUNT}, "at": "2026-03-01T15:30:00+01:00"}}')
    [sent] = kafka.read(payments)
    read = AvroDeserializer(registry.client, conf=BY_TOPIC)(sent.value, about(payments))
    assert read == {
        "id": ID,
        "amount": Decimal(AMOUNT),
        "at": datetime(2026, 3, 1, 14, 30, tzinfo=UTC),
    }
    kafka.await_records(bookings)
    booking = f'{{"payment_id":{ID},"amount":{AMOUNT},"booked_at":"2026-03-01T14:30:00Z"}}'
    assert booking in metroline("tail", "-c", file, bookings, "--exit").stdout


def test_a_registry_that_is_down_or_is_none_makes_no_letter(kafka, app, endpoint, registry):
    topic = kafka.family(retries=0)
    flow = {"topic": topic, "format": "registry", "retry": {"max-attempts": 1}, "script": "call.js"}
    with closing(RegistryProxy(registry)) as proxy:
        app.broker["schema-registry"] = {"url": proxy.url, "outage": {"probe-every": "200ms"}}
        proxy.refusal = (503, {})
        worker = app.start(consumers={"flow": flow})
        kafka.send(topic, write_avro(registry, topic))  # One alone must not look like a bad one.
        for status, cause in [(503, "answers 503"), (500, "answers 500"), (404, "Check its url")]:
            proxy.refusal = (status, {})
            eventually(lambda: cause in (worker.flow("flow")["reason"] or ""))  # noqa: B023
        assert worker.service("schema-registry:main")["state"] == "down"
        proxy.refusal = None
        app.drain(topic)
        proxy.refusal = (503, {})
        kafka.send(topic, write_avro(registry, topic, id=2))  # Its schema is known.
        app.drain(topic)
    assert endpoint.done == [f'{{"id":{id},"amount":{AMOUNT}}}' for id in (ID, 2)]
    assert kafka.read(f"{topic}-dlt") == []


@pytest.mark.slow
def test_a_masked_record_is_searched_tried_and_mended_by_its_schema(kafka, app, endpoint, registry):
    app.with_tables().broker["schema-registry"] = {"url": registry.url}
    steps = [{"when": "json.id == 1", "reject": "{{ json.iban }}"}, {"http": {"url": endpoint.url}}]
    flow = {"topic": (topic := kafka.family()), "format": "registry", "steps": steps}
    worker = app.start(consumers={"flow": flow | {"mask": {"fields": "iban"}}})
    kafka.send(
        topic, write_avro(registry, topic, {"name": "iban", "type": "string"}, id=1, iban="PL61")
    )
    [letter] = worker.await_letters(1, q=AMOUNT)
    assert worker.items("/api/dead-letters", q="PL61") == []
    assert letter["value"].keys() == {"text", "decoded", "masked"}
    edited = letter["value"]["decoded"].replace('"id":1', '"id":2')
    tried = worker.post("/api/flows/flow/try", {"letter": letter["id"], "value": edited})
    assert tried.json()["outcome"] == "unanswered", tried.text
    assert "PL61" not in json.dumps(letter) + tried.text
    assert worker.post(
        "/api/dead-letters/replay", {"ids": [letter["id"]], "edit": {"value": edited}}
    ).ok
    assert eventually(lambda: endpoint.done) == [edited.replace("***", "PL61")]


def test_a_message_that_fails_in_a_batch_is_decoded_for_its_retry(kafka, app, registry):
    app.broker["schema-registry"] = {"url": registry.url}
    topic, first, second = kafka.family(), kafka.topic(), kafka.topic()
    shaky = {"topic": second, "value": "{{ json.id // (json.id % 10 + attempt - 1) }}"}
    steps = [{"publish": {"topic": first}}, {"publish": shaky}]
    flow = {"topic": topic, "format": "registry", "steps": steps}
    app.start(consumers={"c": flow | {"retry": {"initial-interval": "100ms"}}})
    kafka.send(topic, write_avro(registry, topic, id=1))
    app.drain(topic)  # Until its schema has been fetched, each message runs alone.
    kafka.send(topic, *(write_avro(registry, topic, id=n) for n in range(2, 101)), keys=100)
    app.drain(topic, f"{topic}-retry-0", f"{topic}-retry-1")
    assert [kafka.ends(one) for one in (first, second, f"{topic}-dlt")] == [[100], [100], [0]]
