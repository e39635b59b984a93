"""A value keeps its meaning through a schema: its branch, its unit and its digits."""

import json
import random
from io import BytesIO

import fastavro
import pytest

from metroline.config.schemas import Subject
from metroline.connectors.registry.registry import DoesNotFit
from metroline.core.errors import UndecodableValue
from metroline.formats.documents import read_json
from metroline.formats.schemas.codec import BadSchema

from harness.codecs import SUBJECT, Compiled, long, record

CREDIT, DEBIT = (record(f"bank.{n}", account="string", cents="long") for n in ("Credit", "Debit"))
STATE = {"type": "enum", "name": "State", "symbols": ["REFUSED", "APPROVED"]}
NOW = 1_772_375_400_123


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def encoded(schema, value):
    fastavro.schemaless_writer(stream := BytesIO(), schema, value)
    return stream.getvalue()


@pytest.fixture
def avro(tmp_path):
    return lambda schema: Compiled(tmp_path, ("s.avsc", schema), {})


def test_a_flow_sees_and_sets_the_record_of_a_union(avro):
    schema, fields = avro([CREDIT, DEBIT]), '"account":"A","cents":5}'
    debit = b"\2\2A\x0a"
    assert schema.read(debit) == '{"$type":"bank.Debit",' + fields
    assert schema.write(schema.read(debit)) == schema.write('{"$type":"Debit",' + fields) == debit
    assert schema.write('{"$type":"Credit",' + fields) == b"\0" + debit[1:]
    assert schema.refusal("{" + fields) == (
        'it fits both bank.Credit and bank.Debit. Say which with "$type"'
    )
    assert schema.refusal('{"$type":"Fee",' + fields) == (
        "$type must be one of bank.Credit, bank.Debit"
    )


def test_a_record_that_fits_one_branch_needs_no_name(avro):
    schema = avro([CREDIT, record("Fee", cents="long")])
    assert schema.read(schema.write('{"cents":1}')) == '{"$type":"Fee","cents":1}'


def test_a_lone_record_takes_a_foreign_type_but_not_its_neighbours(avro):
    schema = avro(record(a=CREDIT, b=["null", DEBIT]))
    assert schema.write('{"a":{"$type":"x.Entry","account":"","cents":0}}') == b"\0\0\0"
    refusal = schema.refusal('{"a":{"$type":"Debit","account":"","cents":0}}')
    assert refusal == "a.$type must be bank.Credit"


@pytest.mark.parametrize(
    ("union", "data", "text"),
    [
        (["string", "bytes"], b"\0\x08YWJj", '"YWJj"'),
        (["string", "bytes"], b"\2\6abc", '{"$type":"bytes","value":"YWJj"}'),
        (["long", "bytes"], b"\2\6abc", '"YWJj"'),
        ([STATE, STATE | {"name": "Old"}], b"\2\2", '{"$type":"Old","value":"APPROVED"}'),
        (
            [record(a="int"), {"type": "map", "values": "int"}],
            b"\2\2\2a\2\0",
            '{"$type":"map","value":{"a":1}}',
        ),
    ],
)
def test_a_branch_is_named_where_its_json_would_mean_something_else(avro, union, data, text):
    schema = avro(union)
    assert (schema.read(data), schema.write(text)) == (text, data)


def test_a_default_is_of_the_first_branch_and_in_its_own_unit(avro):
    schema = record(a=["bytes", "string"], b=[DEBIT, CREDIT], c=logical("long", "timestamp-micros"))
    for field, default in zip(schema["fields"], ["a", {"account": "", "cents": 1}, 7], strict=True):
        field["default"] = default
    assert avro(schema).write("{}") == b"\0\2a" + b"\0\0\2" + long(7)


def test_a_changed_value_keeps_its_branch_unless_that_would_round_it(avro):
    schema = avro(record(a=["int", "long"], b=["float", "double"])).schema
    old = b"12345" + b"\2\x0a" + b"\0\0\0\0\0"
    new = schema.write(
        read_json('{"a":6,"b":0.1234567890123}'), "it", SUBJECT, schema.branches_of(old)
    )
    assert new[5:] == b"\2\x0c\2" + encoded("double", 0.1234567890123)


class Maker:
    """Makes a random Avro type, with a function that makes the bytes of a random value of it."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def name(self):
        self.count += 1
        return f"n.T{self.count}"

    def whole(self, bits):
        return long(self.random.choice([0, 1, 7, self.random.randrange(-(2**bits), 2**bits)]))

    def sized(self, *choices):
        return long(len(data := self.random.choice(choices))) + data

    def leaves(self):
        pick, unit = self.random.choice, self.random.choice(["millis", "micros", "nanos"])
        instant = logical("long", f"{pick(['', 'local-'])}timestamp-{unit}")
        money = logical("bytes", "decimal", precision=pick([9, 64]), scale=pick([-2, 0, 2, 127]))
        texts = (b"", b"7", b"YWJj", b"APPROVED", b"NaN", b"1970-01-01", "ż".encode())
        return [
            ("null", lambda: b""),
            ("boolean", lambda: pick([b"\0", b"\1"])),
            ("string", lambda: self.sized(*texts)),
            (pick(["int", logical("int", "date")]), lambda: self.whole(31)),
            (pick(["long", instant]), lambda: self.whole(pick([40, 63]))),
            ("float", lambda: encoded("float", pick([7, 0.1, float("inf"), self.random.random()]))),
            ("double", lambda: encoded("double", pick([7, 0.1, -0.0, self.random.random()]))),
            (pick(["bytes", money]), lambda: self.sized(b"\7", b"abc", b"\x80\1")),
            *[(STATE | {"name": self.name()}, lambda: pick([b"\0", b"\2"])) for _ in range(2)],
            ({"type": "fixed", "name": self.name(), "size": 3}, lambda: b"abc"),
        ]

    def record(self, depth):
        fields = {name: self.union(depth - 1) for name in "ab"[: self.random.randint(1, 2)]}
        schema = record(self.name(), **{name: kind for name, (kind, _) in fields.items()})
        return schema, lambda: b"".join(make() for _, make in fields.values())

    def many(self, kind, depth):
        inner, make = self.union(depth - 1)
        keys = [b"\2a", b"\x0a$type"] if kind == "map" else [b""] * 2
        schema = {"type": kind, "values" if kind == "map" else "items": inner}
        return schema, lambda: b"\4" + b"".join(key + make() for key in keys) + b"\0"

    def union(self, depth):
        branches = self.random.sample(self.leaves(), self.random.randint(1, 5))
        if depth:
            branches += [self.record(depth) for _ in range(self.random.randint(0, 2))]
            branches += [
                self.many(k, depth) for k in ("map", "array") if self.random.random() < 0.4
            ]
        self.random.shuffle(branches)

        def make():
            return long(at := self.random.randrange(len(branches))) + branches[at][1]()

        return [kind for kind, _ in branches], make


def test_any_avro_record_is_written_back_to_the_same_bytes(avro):
    for seed in range(100):
        kind, make = Maker(seed).record(3)
        compiled = avro(kind)
        for data in (make() for _ in range(20)):
            text, earlier = compiled.read(data), compiled.schema.branches_of(b"12345" + data)
            again = compiled.schema.write(read_json(text), "it", SUBJECT, earlier)
            assert again[5:] == data, (seed, text)


@pytest.mark.parametrize("prefix", ["", "local-"])
@pytest.mark.parametrize(("unit", "factor"), [("millis", 1), ("micros", 1000), ("nanos", 10**6)])
def test_a_number_is_milliseconds_in_every_timestamp(avro, prefix, unit, factor):
    schema = avro(logical("long", f"{prefix}timestamp-{unit}"))
    assert schema.write(str(NOW)) == long(NOW * factor)
    assert schema.read(long(NOW * factor)).startswith('"2026-03-01T14:30:00.123')


@pytest.mark.parametrize(
    ("kind", "text", "refusal"),
    [
        (logical("long", "timestamp-micros"), NOW * 1000, "A number counts milliseconds"),
        (logical("int", "date"), NOW, "now | format_time('%Y-%m-%d', ZONE)"),
        (logical("long", "time-micros"), NOW, "now | format_time('%H:%M:%S', ZONE)"),
        (logical("long", "local-timestamp-millis"), '"2026-03-01+01:00"', "must be a time such as"),
        (logical("bytes", "decimal", precision=5, scale=-2), 1250, "must be a multiple of 100"),
    ],
)
def test_what_would_become_another_value_is_refused(avro, kind, text, refusal):
    assert refusal in avro(kind).refusal(str(text))


@pytest.mark.parametrize(
    ("precision", "scale", "units", "text"),
    [(64, 127, 15 * 10**126, "1.5"), (64, 127, 70 * 10**127, "70"), (5, -2, -12, "-1200")],
)
def test_kafka_connects_decimals_are_read_and_written(avro, precision, scale, units, text):
    schema = avro(record(v=logical("bytes", "decimal", precision=precision, scale=scale)))
    data = encoded("bytes", units.to_bytes(units.bit_length() // 8 + 1, signed=True))
    assert (schema.read(data), schema.write(f'{{"v":{text}}}')) == (f'{{"v":{text}}}', data)


@pytest.mark.parametrize("index", [-1, -2, -3, -4, -(2**63), 2])
@pytest.mark.parametrize(
    "kind", [STATE, ["null", "boolean"], ["boolean", "null"], ["boolean", "int"], ["null", "R"]]
)
def test_an_index_outside_an_enum_or_a_union_is_damage(avro, kind, index):
    for rest in (b"", b"\0"):
        with pytest.raises(UndecodableValue, match="names a branch or a symbol"):
            avro(record(v=kind)).read(long(index) + rest)


def test_a_named_type_is_guarded_wherever_it_is_used(avro):
    schema = avro(record(a=record("In", s=STATE), b={"type": "array", "items": "In"}, c="State"))
    for data in (b"\0\2\1\0\0", b"\0\0\1"):
        with pytest.raises(UndecodableValue, match="names a branch or a symbol"):
            schema.read(data)


@pytest.fixture(scope="module")
def proto(tmp_path_factory):
    text = """syntax = "proto2"; package bank; import "google/protobuf/timestamp.proto";
    message Credit { optional string account = 1; optional Party by = 2; }
    message Debit { optional string account = 1; }
    message Party { optional string name = 1; }
    enum State { NEW = 0; APPROVED = 1; REFUSED = 2; }
    message Check {
      optional State a = 1 [default = APPROVED]; required State b = 2; repeated State c = 3;
      map<string, State> d = 4; oneof way { int32 e = 5 [default = 7]; int32 f = 6; } }
    message Stamp { optional google.protobuf.Timestamp at = 1; extensions 10 to 20; }
    extend Stamp { optional int32 fee = 10; repeated Party to = 11; }"""
    return Compiled(tmp_path_factory.mktemp("proto"), ("s.proto", text), {})


def test_protobuf_keeps_its_message(proto):
    debit = b"\2\2\x0a\1A"
    assert proto.read(debit) == '{"$type":"bank.Debit","account":"A"}'
    assert proto.write(proto.read(debit)) == debit
    assert "fits both bank.Credit and bank.Debit" in proto.refusal('{"account":"A"}')
    earlier = proto.schema.branches_of(b"12345" + debit)
    assert proto.schema.write({"account": "A"}, "it", SUBJECT, earlier)[5:] == debit
    with pytest.raises(DoesNotFit, match=r"\$type must be one of bank.Credit"):
        proto.write(proto.read(debit), Subject("s", None, "Credit"))


def test_an_unknown_number_of_a_proto2_enum_is_null(proto):
    text = proto.read(b"\2\6" + b"\x08\x09\x10\x09\x18\2\x18\x09\x22\5\x0a\1k\x10\x09\x30\1")
    unknown = {"a": None, "b": None, "c": ["REFUSED", None], "d": {"k": None}}
    assert json.loads(text) == {"$type": "bank.Check", **unknown, "e": None, "f": 1}
    assert proto.refusal(text) == "a must be one of NEW, APPROVED, REFUSED"
    assert json.loads(proto.read(b"\2\6\x10\2"))["a"] == "APPROVED"


def test_an_extension_is_not_lost(proto):
    data = b"\2\x08" + b"\x50\7\x5a\3\x0a\1A"
    text = '{"$type":"bank.Stamp","at":null,"[bank.fee]":7,"[bank.to]":[{"name":"A"}]}'
    assert proto.read(data) == text
    assert proto.read(proto.write(text)) == text


def test_a_number_is_milliseconds_in_protobufs_timestamp(proto):
    assert '"2026-03-01T14:30:00.123Z"' in proto.read(proto.write(f'{{"at":{NOW}}}'))
    assert "outside the years" in proto.refusal(f'{{"$type":"Stamp","at":{2**63}}}')


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("end", ["", "#"])
def test_a_draft_is_known_however_its_address_is_spelt(tmp_path, scheme, end):
    draft = f"{scheme}://json-schema.org/draft/2020-12/schema{end}"
    schema = {"$schema": draft, "prefixItems": [{"type": "integer"}, {"$ref": "old.json"}]}
    old = {"$schema": f"{scheme}://json-schema.org/draft-04/schema{end}"}
    old |= {"minimum": 5, "exclusiveMinimum": True}
    compiled = Compiled(tmp_path, ("s.json", schema), {"old.json": old})
    assert compiled.write("[1,6]") == b"[1,6]"
    assert compiled.refusal('["a"]') == "[0] must be of the type integer, but is text"
    assert compiled.refusal("[1,5]") == "[1] breaks the rule minimum: 5"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("base", [{}, {"$id": "https://example.com/schemas/s.json"}])
def test_references_that_end_alike_are_told_apart(tmp_path, base, order):
    names = {"a": "amount.json", "b": "v2/amount.json", "c": "v2/line.json", "d": "v3/amount.json"}
    schema = base | {"properties": {field: {"$ref": name} for field, name in names.items()}}
    others = [
        ("amount.json", {"type": "integer"}),
        ("v2/amount.json", {"type": "string"}),
        ("v2/line.json", {"$ref": "amount.json"}),
    ]
    compiled = Compiled(tmp_path, ("s.json", schema), dict(others[::order]))
    assert compiled.write('{"a":1,"b":"1","c":"1"}')
    assert compiled.refusal('{"b":1}') == "b must be of the type string, but is a number"
    with pytest.raises(BadSchema, match="which it does not list"):
        compiled.write('{"d":1}')


def test_a_pattern_that_backtracks_without_end_fails_only_its_record(tmp_path):
    schema = Compiled(tmp_path, ("s.json", {"items": {"pattern": r"^(\w+ ?)+$"}}), {})
    assert "breaks the rule pattern" in schema.refusal(text := json.dumps(["a" * 60 + "!"]))
    assert schema.write('["Jan Żak"]') == '["Jan Żak"]'.encode()
    schema = Compiled(tmp_path, ("s.json", {"items": {"pattern": r"^(\w+ ?)+\1$"}}), {})
    assert "takes too long to match" in schema.refusal(text)
