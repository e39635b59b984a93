"""What records become as JSON, and what is refused."""

import asyncio
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metroline.config.problems import ConfigError
from metroline.config.schemas import RegistrySettings, Subject
from metroline.connectors.registry.registry import Registry, as_key
from metroline.core.errors import UndecodableValue
from metroline.formats.schemas.codec import BadSchema

from harness.codecs import SUBJECT, Compiled, long, record
from harness.project import load

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 18, "scale": 2}
INSTANT = {"type": "long", "logicalType": "timestamp-micros"}
DAY = {"type": "int", "logicalType": "date"}


@pytest.fixture
def avro(tmp_path):
    return lambda schema, others={}: Compiled(tmp_path, ("s.avsc", json.dumps(schema)), others)


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("long", 2**62 + 1, "4611686018427387905"),
        (MONEY, Decimal("90071992547409.93"), "90071992547409.93"),
        (MONEY, Decimal("-0.05"), "-0.05"),
        (MONEY | {"type": "fixed", "name": "F", "size": 8}, Decimal("-1.00"), "-1.00"),
        ("float", 0.1, "0.1"),
        ("double", float("-inf"), '"-Infinity"'),
        ("bytes", b"\xff\0", '"/wA="'),
        (DAY, date(1969, 12, 31), '"1969-12-31"'),
        ({"type": "int", "logicalType": "time-millis"}, time(14, 30), '"14:30:00.000"'),
        (INSTANT, datetime(1969, 1, 1, 0, 0, 0, 7, UTC), '"1969-01-01T00:00:00.000007Z"'),
        (INSTANT, 2**63 - 1, "9223372036854775807"),
        ({"type": "long", "logicalType": "timestamp-nanos"}, 1, '"1970-01-01T00:00:00.000000001Z"'),
        ({"type": "string", "logicalType": "unheard-of"}, "ż", '"ż"'),
        (["null", MONEY], None, "null"),
        ([MONEY, "null"], Decimal("1.50"), "1.50"),
        (["null", "long", "double", "string"], 100.0, "100.0"),
        (["null", "double", "long"], ("long", 2**62 + 1), "4611686018427387905"),
        (["long", "string"], "7", '"7"'),
        ([DAY, INSTANT], date(2026, 3, 1), '"2026-03-01"'),
        (
            [record("A", a=MONEY), record("B", b=DAY)],
            {"b": date(2026, 3, 1)},
            '{"$type":"B","b":"2026-03-01"}',
        ),
        (["null", {"type": "array", "items": MONEY}], [Decimal("1.00")], "[1.00]"),
        (["null", {"type": "map", "values": DAY}], {"a": date(2026, 3, 1)}, '{"a":"2026-03-01"}'),
        (["null", {"type": "enum", "name": "E", "symbols": ["A", "B"]}], "B", '"B"'),
        (["null", "R"], {"v": {"v": None}}, '{"v":{"v":null}}'),
        ({"type": "array", "items": "null"}, [], "[]"),
    ],
)
def test_avro_is_read_and_written_as_fastavro_does_with_the_schema_itself(avro, kind, value, text):
    fastavro.schemaless_writer(stream := BytesIO(), record(v=kind), {"v": value})
    schema = avro(record(v=kind))
    assert schema.read(stream.getvalue()) == f'{{"v":{text}}}'
    assert schema.write(f'{{"v":{text}}}') == stream.getvalue()


@pytest.mark.parametrize(
    ("kind", "text", "refusal"),
    [
        (MONEY, "1.005", "v has more than 2 decimal places. Round it first"),
        (MONEY, "1e16", "v has more than 16 digits before its point"),
        (MONEY, "1e999999999", "v has more than 1,000 digits"),
        ("int", "2147483648", "v must be from -2147483648 to 2147483647"),
        ("long", "true", "v must be a number, but is true or false"),
        ("long", "1.5", "v must be a whole number"),
        ("float", "1e39", "v must be within ±3.4e+38"),
        ("string", "null", "v must be text, but is null"),
        (INSTANT, '"2026-03-01T14:30:00"', "v must name its zone, as in 2026-03-01T14:30:00Z"),
        (
            INSTANT,
            '"2026-03-01T14:30:00.1234567Z"',
            "v has more than 6 decimal places in its seconds",
        ),
        (INSTANT, '"20260301T143000.1234567Z"', "v has more than 6 decimal places in its seconds"),
        (record("A", iban="string"), "{}", "v.iban is missing"),
        (
            record("A", iban="string"),
            '{"ibna": ""}',
            'v.ibna is not in the schema. Did you mean "iban"?',
        ),
        (
            ["int", {"type": "array", "items": record("A", a="int")}],
            '[{"a": 1}, {"a": "secret"}]',
            "v[1].a must be a number, but is text",
        ),
    ],
)
def test_what_does_not_fit_is_named_and_never_rounded(avro, kind, text, refusal):
    assert avro(record(v=kind)).refusal(f'{{"v":{text}}}') == refusal


def test_a_field_that_is_left_out_gets_its_default_or_null(avro):
    schema = record(fee=MONEY, note=["string", "null"], id="long")
    schema["fields"][0]["default"] = "\u00ff"
    compiled = avro(schema)
    written = compiled.write('{"id": "4611686018427387905"}')
    assert compiled.read(written) == '{"fee":-0.01,"note":null,"id":4611686018427387905}'


def test_an_avro_file_uses_the_types_of_another(avro):
    party = record("Party", day=DAY) | {"namespace": "bank"}
    schema = avro(record(a="bank.Party", b=["null", "bank.Party"]), {"party.avsc": party})
    text = '{"a":{"day":"2026-03-01"},"b":{"day":"2026-03-02"}}'
    assert schema.read(schema.write(text)) == text
    with pytest.raises(BadSchema, match="the type Party is not defined"):
        avro(record(a="Party"))


def doubling(levels):
    schema = record("L0", a="null")
    for level in range(1, levels):
        schema = record(f"L{level}", a=schema, b=f"L{level - 1}")
    return schema


@pytest.mark.parametrize(
    ("kind", "data", "cause"),
    [
        ("string", long(2**60) + b"a", "it ends too early"),
        ({"type": "array", "items": "int"}, long(2**60) + b"\0" * 9, "it ends too early"),
        ({"type": "array", "items": "null"}, long(2**60) + b"\0\0\0", "names a branch or a symbol"),
        (["null", "R"], b"\2" * 1_000_000, "it is nested too deeply"),
        (doubling(60), b"", "it could expand to more than 1,000,000 values"),
        (MONEY, long(100_000) + b"\1" * 100_000, "a decimal of more than 1,000 digits"),
        ("int", b"\2\2", "1 bytes are left over"),
    ],
    ids=range(7),
)
def test_avro_that_claims_more_than_it_has_is_refused(avro, kind, data, cause):
    with pytest.raises(UndecodableValue, match=cause):
        avro(record(v=kind)).read(data)


def test_unions_that_can_be_tried_without_end_are_given_up(avro):
    schema = avro(record(v=["null", "R", record("S", v=["null", "R", "S"])]))
    assert "given up after 2,361" in schema.refusal('{"v":' * 60 + "1" + "}" * 60)


PROTO = """syntax = "proto3"; package bank;
import "confluent/type/decimal.proto"; import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto"; import "google/protobuf/duration.proto";
import "google/type/date.proto"; import "party.proto";
message Payment {
  uint64 id = 1; confluent.type.Decimal amount = 2; google.protobuf.Timestamp paid_at = 3;
  google.type.Date day = 4; google.protobuf.StringValue note = 5; bytes seal = 6; float share = 7;
  enum State { NEW = 0; DONE = 1; } State state = 8; oneof way { string iban = 9; int32 card = 10; }
  repeated Party parties = 11; map<int32, Party> by_role = 12; optional bool urgent = 13;
  google.protobuf.Duration within = 14; repeated Payment parts = 15;
  message Fee { sint64 cents = 1; }
}"""
PAYMENT = (
    '{"id":18446744073709551615,"amount":90071992547409.93,"paid_at":"2026-03-01T14:30:00.250Z",'
    '"day":"2026-03-01","note":"","seal":"/wA=","share":0.1,"state":"DONE","iban":null,"card":0,'
    '"parties":[{"name":"ż"}],"by_role":{"1":{"name":""}},"urgent":null,"within":"1.500s","parts":[]}'
)


@pytest.fixture(scope="module")
def proto(tmp_path_factory):
    party = 'syntax = "proto3"; package bank; message Party { string name = 1; }'
    return Compiled(tmp_path_factory.mktemp("proto"), ("s.proto", PROTO), {"party.proto": party})


def test_protobuf_keeps_names_zeros_and_digits(proto):
    assert proto.read(proto.write(PAYMENT)) == PAYMENT
    fee = proto.write('{"cents": -1}', Subject("s", None, "Fee"))
    assert fee[:2] == b"\4\0" and proto.read(fee) == '{"$type":"bank.Payment.Fee","cents":-1}'
    assert proto.write(proto.read(fee)) == fee


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ('{"paidAt": null}', 'paidAt is not in the schema. Did you mean "paid_at"?'),
        ('{"iban": "a", "card": 1}', "card cannot be set together with iban"),
        ('{"parties": [{"name": 1}]}', "parties[0].name must be text, but is a number"),
        ('{"state": "OLD"}', "state must be one of NEW, DONE"),
        ('{"id": -1}', "id must be from 0 to 18446744073709551615"),
    ],
)
def test_what_does_not_fit_protobuf_is_named(proto, text, refusal):
    assert proto.refusal(text) == refusal


def test_protobuf_that_expands_or_is_cut_is_refused(proto):
    for data, cause in [
        (b"\0" + b"\x7a\0" * 100_000, "expands to more than 1,000,000"),
        (proto.write(PAYMENT)[:-1], "it is cut"),
        (long(2**40), "names no message"),
    ]:
        with pytest.raises(UndecodableValue, match=cause):
            proto.read(data)


def test_a_mistake_in_a_proto_has_its_line(tmp_path):
    with pytest.raises(BadSchema, match=r'line 2:.*"Money" is not defined'):
        Compiled(tmp_path, ("s.proto", 'syntax = "proto3";\nmessage A { Money m = 1; }'), {})


def test_json_schema_checks_exactly_and_quotes_no_value(tmp_path):
    money = {"type": "number", "multipleOf": 0.01}
    schema = {"properties": {"a": {"items": {"$ref": "money.json"}}}, "required": ["a"]}
    compiled = Compiled(tmp_path, ("s.json", schema), {"money.json": money})
    text = '{"a":[90071992547409.93,19.99]}'
    assert compiled.read(compiled.write(text)) == text
    assert compiled.refusal('{"a": [1, 1.005]}') == "a[1] breaks the rule multipleOf: 0.01"
    assert compiled.refusal('{"a": ["secret"]}') == "a[0] must be of the type number, but is text"
    assert compiled.refusal("{}") == "a is missing"


def test_a_json_schema_fetches_nothing_and_does_not_run_without_end(tmp_path, endpoint):
    def compiled(schema):
        return Compiled(tmp_path, ("s.json", schema), {})

    with pytest.raises(BadSchema, match="which it does not list"):
        compiled({"$ref": f"{endpoint.url}/money.json"}).write("1")
    assert endpoint.calls == []
    (file := tmp_path / "unlisted.txt").write_text("{}")
    with pytest.raises(BadSchema, match="which it does not list"):
        compiled({"$ref": file.as_uri()}).write("1")
    assert compiled({"$ref": "#"}).write("1") == b"1"
    assert "nested too deeply" in compiled({"items": {"$ref": "#"}}).refusal("[" * 200 + "]" * 200)
    twice = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    bomb = {"$defs": twice | {"d40": {"minimum": 1}}, "allOf": [{"$ref": "#/$defs/d0"}]}
    assert compiled(bomb).write("1") == b"1"
    assert compiled(bomb).refusal("0") == "it breaks the rule minimum: 1"


def test_a_misfit_deep_in_recursive_alternatives_is_explained(tmp_path):
    def operator(name):
        return {"properties": {"of": {"$ref": "#"}, "op": {"const": name}}, "required": ["op"]}

    compiled = Compiled(tmp_path, ("s.json", {"oneOf": [operator("not"), operator("neg")]}), {})
    text = '{"op":"not","of":' * 100 + '{"op":"%s"}' + "}" * 100
    assert compiled.write(text % "neg")
    assert "breaks the rule" in compiled.refusal(text % "secret")
    assert "secret" not in compiled.refusal(text % "secret")


def test_the_alternative_that_was_meant_explains_a_misfit(tmp_path):
    payer = {"type": "object", "properties": {"iban": {"maxLength": 2}}, "required": ["iban"]}
    payer["additionalProperties"] = False
    schema = {"properties": {"a/b": {"oneOf": [{"type": "null"}, {"$ref": "payer.json"}]}}}
    compiled = Compiled(tmp_path, ("s.json", schema), {"payer.json": payer})
    assert compiled.refusal('{"a/b":{}}') == "a/b.iban is missing"
    assert compiled.refusal('{"a/b":{"iban":"PL1"}}') == "a/b.iban breaks the rule maxLength: 2"
    assert "a/b.ibn is not in the schema" in compiled.refusal('{"a/b":{"iban":"PL","ibn":1}}')
    assert compiled.refusal('{"a/b":1}').startswith("a/b breaks the rule oneOf")


def test_any_bytes_are_json_or_a_refusal(avro, proto):
    many = {"type": "array", "items": ["null", MONEY, DAY, "R", {"type": "map", "values": "float"}]}
    schemas = [avro(record(a=many, b=INSTANT)), avro(record(a=["null", "string"], b=MONEY)), proto]

    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(st.lists(st.integers(0, 10) | st.integers(0, 255), max_size=20).map(bytes))
    def check(data):
        for schema in schemas:
            try:
                assert isinstance(json.loads(schema.read(data)), dict)
            except UndecodableValue as refusal:
                assert not refusal.retryable

    check()


def test_a_format_or_a_schema_needs_a_registry(tmp_path):
    text = "consumers: {c: {topic: t, format: registry, steps: [publish: {topic: u, schema: s}]}}"
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, text)
    assert str(caught.value).count("Add `schema-registry` to brokers.main.") == 2


@pytest.mark.parametrize(
    ("field", "place"),
    [
        ("map<string, string> m = 1;", 0),
        (
            "repeated MEntry m = 1; message MEntry { option map_entry = true; "
            "string key = 1; string value = 2; }",
            1,
        ),
    ],
)
def test_a_nested_message_is_numbered_as_the_schemas_text_has_it(tmp_path, field, place):
    text = f'syntax = "proto3"; message A {{ {field} message In {{ int32 a = 1; }} }}'
    compiled = Compiled(tmp_path, ("s.proto", text), {})
    assert compiled.read(long(2) + long(0) + long(place) + b"\x08\x07") == '{"$type":"A.In","a":7}'
    assert compiled.read(compiled.write('{"m":{"k":"v"}}')) == '{"m":{"k":"v"}}'


def test_a_pattern_that_only_java_knows_does_not_hinder_reading(tmp_path):
    compiled = Compiled(tmp_path, ("s.json", {"pattern": r"^\p{javaLowerCase}+$"}), {})
    assert compiled.read(b'"a"') == '"a"'
    with pytest.raises(BadSchema, match="pattern"):
        compiled.write('"a"')


def test_a_schema_that_fastavro_refuses_is_a_bad_schema(avro):
    with pytest.raises(BadSchema, match="is not Avro"):
        avro({"type": "enum", "name": "E", "symbols": ["A-B"]})


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ({"type": "enum", "name": "E", "symbols": ["EUR", "true"]}, "EUR"),
        ({"type": "enum", "name": "E", "symbols": ["EUR", "true"]}, "true"),
        (DAY, "2026-03-01"),
        ("long", "7"),
        ("string", "7"),
    ],
)
def test_a_key_is_written_from_the_text_that_it_is_shown_as(avro, kind, key):
    schema = avro(kind).schema
    assert as_key(schema.read(schema.write_text(key, "the key", SUBJECT), "the key")) == key


def test_an_id_that_no_registry_can_have_is_not_asked_for():
    registry = Registry("main", RegistrySettings.model_validate({"url": "http://127.0.0.1"}), None)
    with pytest.raises(UndecodableValue, match="no schema registry has the schema id"):
        asyncio.run(registry.read(b"\0\x80\0\0\0", "it"))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("json", "{}", '{"type": "Object"}', None),
        ("proto", 'syntax = "proto3"; message A {}', 'syntax = "proto3"; message B {}', "A"),
    ],
)
def test_a_new_version_that_cannot_be_written_by_is_not_taken_up(
    tmp_path, caplog, name, old, new, message
):
    paths, subject = [tmp_path / f"{n}.{name}" for n in (1, 2)], Subject("s", None, message)
    for path, text in zip(paths, (old, new), strict=True):
        path.write_text(text)
    files = {"s": [path.name for path in paths]}
    options = RegistrySettings.model_validate({"files": files}, context={"folder": tmp_path})
    registry = Registry("main", options, None)
    registry.written.add(subject)

    async def renewed():
        first = await registry.of(Subject("s", 1))
        registry._subjects[subject] = (first, 0.0)
        assert registry.at_hand(subject) is first
        await asyncio.gather(*registry._renewals)
        return registry.at_hand(subject) is first

    assert asyncio.run(renewed())
    assert "s is written by its last known version" in caplog.text
