"""The cost of each kind of step through a worker, for small and large values, few keys and many.

Each shape's flow works off a backlog, and its messages are counted by the worker's own metrics.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import Producer

from avro_records import SCHEMA, Registry
from payment_file import NAMESPACE, payment_file
from probes.rig import Rig, wait_for
from probes.servers import SET_POINT, server
from workloads import KEYS, value_of

SECONDS = 2.5
BACKLOG_BYTES = 400 << 20
MOST_RECORDS = 1_200_000
ITEMS, FEW_ITEMS = 100, 3


def _order(items: int) -> dict[str, Any]:
    lines = [{"sku": f"S-{n}", "name": "A thing " * 4, "price": n + 0.25} for n in range(items)]
    return {"id": "O-1", "items": lines, "kind": "put"}


@cache
def _value(name: str) -> Callable[[int], bytes]:
    if name == "small":
        return value_of
    value = {
        "order": lambda: json.dumps(_order(ITEMS)).encode(),
        "short-order": lambda: json.dumps(_order(FEW_ITEMS)).encode(),
        "100kb": lambda: json.dumps(_order(1300)).encode(),
        "nested-100kb": lambda: json.dumps({"after": _order(1300)}).encode(),
        "xml": lambda: payment_file("F", 2),
        "large-xml": lambda: payment_file("F", 250),
    }[name]()
    return lambda _: value


class Shape(NamedTuple):
    steps: list[Any]
    value: str = "small"
    keys: int = KEYS
    settings: dict[str, Any] | None = None
    #: Its figures are for each part.
    parts: int = 1
    #: The scheme of the server that it calls `plant`.
    server: str = ""


def _files(folder: Path) -> None:
    rules = {"type": "object", "required": ["kind"], "properties": {"kind": {"type": "string"}}}
    (folder / "own.db").touch()
    (folder / "rules.json").write_text(json.dumps(rules))
    (folder / "same.js").write_text("function callService(c) { return c.getMessage().value; }")
    (folder / "names.xsl").write_text(
        '<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">'
        '<xsl:template match="/"><n><xsl:value-of select="count(//*)"/></n></xsl:template>'
        "</xsl:stylesheet>"
    )


def shapes(out: str, url: str) -> dict[str, Shape]:
    publish = {"publish": {"topic": out}}
    named = publish | {"name": "tell"}
    park = {"put-metro": {"line": "parked", "correlation": "{{ id }}"}}
    kind = {"attributes": {"kind": "{{ json.kind }}"}}
    valid = {"validate": {"json-schema": "rules.json"}}
    script = {"script": "same.js"}
    ask = {"line": "parked", "correlation": "{{ key }}", "to": out, "failure": out}
    query = {"database": "own", "statement": "SELECT :key", "params": {"key": "{{ key }}"}}
    file = {"folder": "out", "name": "{{ partition }}-{{ offset }}"}
    call, wide = {"http": {"url": url}}, {"concurrency": 256}
    routed = {"if": "json.kind == 'put'", "then": [publish]}
    either = routed | {"then": [park], "else": [{"get-metro": ask}]}
    payment = {"attributes": {"id": "{{ xml('//p:MsgId') }}"}}
    mapped = {"$each": "json.items", "$as": "one", "$value": {"sku": "{{ one.sku }}"}}
    step = {"messageName": "{{ json.messageName }}", "processInstanceId": "{{ key }}", "at": 1}
    step |= {"variables": "{{ json.variables }}"}

    mqtt = {"mqtt": {"server": "plant", "topic": "plant/{{ key }}"}}
    opcua = {"opcua": {"server": "plant", "write": {SET_POINT: "{{ offset }}"}}}
    email = {
        "email": {"server": "plant", "to": "b@bank.example", "subject": "A", "text": "{{ value }}"}
    }

    def split(*steps: Any, **options: Any) -> Shape:
        block = {"json": "json.items", "steps": steps, **options}
        return Shape([{"split": block}], "order", parts=ITEMS)

    short = split(publish)._replace(value="short-order", parts=FEW_ITEMS)

    def by_schema(subject: str) -> Shape:
        return Shape([{"publish": {"topic": out, "json": step, "schema": subject}}])

    return {
        "publish": Shape([publish]),
        "publish-10-keys": Shape([publish], keys=10),
        "publish-1-key": Shape([publish], keys=1),
        "publish-1-key-keep-order": Shape([publish], "small", 1, {"retry": {"keep-order": True}}),
        "publish-100kb": Shape([publish], "100kb"),
        "publish-100kb-1-key": Shape([publish], "100kb", 1),
        "if": Shape([routed]),
        "if-1-key": Shape([routed], keys=1),
        "try": Shape([{"try": [kind, publish], "catch": []}]),
        "put-metro": Shape([park]),
        "put-metro-1-key": Shape([park], keys=1),
        "get-metro": Shape([{"get-metro": ask}]),
        "merge-metro": Shape([{"merge-metro": ask}]),
        "put-or-get-1-key": Shape([either], keys=1),
        "durable-publish": Shape([named], settings={"durable": True}),
        "durable-publish-1-key": Shape([named], "small", 1, {"durable": True}),
        "split-publish": split(publish),
        "split-publish-1-key": split(publish)._replace(keys=1),
        "split-3-publish": short,
        "split-3-publish-1-key": short._replace(keys=1),
        "split-keyed": split({"publish": {"topic": out, "key": "{{ json.sku }}"}})._replace(keys=1),
        "split-put-metro-1-key": split(park)._replace(keys=1),
        "split-script-publish-1-key": split(script, publish)._replace(keys=1),
        "split-http-1-key": split(call)._replace(keys=1),
        "split-http-1-key-concurrency-50": split(call, concurrency=50)._replace(keys=1),
        "attributes": Shape([kind]),
        "attributes-100kb": Shape([kind], "100kb"),
        "attributes-nested-100kb": Shape([{"set": {"id": "{{ json.after.id }}"}}], "nested-100kb"),
        "value": Shape([{"value": {"json": step}}]),
        "value-each-100kb": Shape([{"value": {"json": mapped}}], "100kb"),
        "xpath": Shape([payment], "xml"),
        "xpath-large": Shape([payment], "large-xml"),
        "avro": by_schema("avro"),
        "json-schema": by_schema("json"),
        "validate": Shape([valid]),
        "validate-publish-1-key": Shape([valid, publish], keys=1),
        "validate-100kb": Shape([valid], "100kb"),
        "xslt": Shape([{"xslt": "names.xsl"}], "xml"),
        "xslt-large": Shape([{"xslt": "names.xsl"}], "large-xml"),
        "script": Shape([script]),
        "script-publish": Shape([script, publish]),
        "script-publish-1-key": Shape([script, publish], keys=1),
        "script-100kb": Shape([script], "100kb"),
        "python": Shape([{"python": "stamp:now"}]),
        "log": Shape([{"log": "{{ json.kind }}"}]),
        "sql": Shape([{"sql": query}]),
        "write-file": Shape([{"write-file": file}]),
        "mqtt": Shape([mqtt], server="mqtt"),
        "mqtt-1-key": Shape([mqtt], keys=1, server="mqtt"),
        "mqtt-100kb": Shape([mqtt], "100kb", server="mqtt"),
        "opcua": Shape([opcua], server="opc.tcp"),
        "opcua-1-key": Shape([opcua], keys=1, server="opc.tcp"),
        "email": Shape([email], server="smtp"),
        "email-1-key": Shape([email], keys=1, server="smtp"),
        "email-100kb": Shape([email], "100kb", server="smtp"),
        "http": Shape([call], settings=wide),
        "http-100kb": Shape([call], "100kb", settings=wide),
        "http-service": Shape([{"http": {"service": "free"}}], settings=wide),
        "http-rate": Shape([{"http": {"service": "rated"}}], settings=wide),
    }


@contextmanager
def _mock() -> Iterator[str]:
    command = [sys.executable, str(Path(__file__).parents[1] / "mock.py"), "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as mock:
        try:
            assert mock.stdout
            yield f"http://127.0.0.1:{int(mock.stdout.readline())}/engine-rest/message"
        finally:
            mock.terminate()


def measure(rig: Rig) -> dict[str, Any]:
    """By shape: messages a second, and microseconds of CPU for each."""
    _files(rig.folder)

    @cache
    def source(value: str, keys: int) -> tuple[str, int]:
        topic, make = rig.topic(f"{value}-{keys}"), _value(value)
        count = min(MOST_RECORDS, BACKLOG_BYTES // len(make(0)))
        producer = Producer(rig.cluster.config | {"linger.ms": 50})
        for n in range(count):
            producer.produce(topic, make(n), b"key-%d" % (n % keys))
            if n % 2000 == 0:
                producer.flush()
        producer.flush()
        return topic, count

    @cache
    def own(scheme: str) -> dict[str, str]:
        sender = {"from": "a@bank.example"} if scheme == "smtp" else {}
        return {"url": servers.enter_context(server(scheme, rig.folder)), **sender}

    figures, servers = {}, ExitStack()
    with servers, _mock() as url, Registry({"json": _json_schema(SCHEMA)}) as registry:
        blocks: dict[str, Any] = {
            "xml-namespaces": {"p": NAMESPACE},
            "databases": {"own": {"url": "sqlite:///own.db"}},
            "metro": {"lines": {"parked": {}}},
            "services": {"free": {"url": url}, "rated": {"url": url, "rate": "1000000/s"}},
        }
        for name, shape in shapes(rig.topic("out"), url).items():
            if name in rig.chosen or not rig.chosen:
                topic, count = source(shape.value, shape.keys)
                flow = {"topic": topic, "group": f"{rig.name}-{name}", "steps": shape.steps}
                consumers = {"flow": flow | (shape.settings or {})}
                broker = {"schema-registry": {"url": registry.url}}
                blocks["servers"] = {"plant": own(shape.server)} if shape.server else {}
                rig.launch(broker, id=f"{rig.name}-{name}", consumers=consumers, **blocks)
                figures[name] = _time(rig, shape, count)
                print(name, figures[name], file=sys.stderr)
                rig.process.kill()
                rig.stop(forget=(rig.folder / "data").exists())
        registry.shutdown()
    return figures


def _json_schema(avro: Any) -> dict[str, Any]:
    """With the same fields."""
    if isinstance(avro, dict) and avro["type"] == "record":
        fields = {field["name"]: _json_schema(field["type"]) for field in avro["fields"]}
        return {"type": "object", "properties": fields, "required": list(fields)}
    return {"type": "number" if isinstance(avro, dict) else avro}


def _time(rig: Rig, shape: Shape, count: int) -> dict[str, float]:
    name = "split_parts_total" if shape.parts > 1 else "messages_total"

    def sample() -> tuple[float, float, float]:
        lines = rig.call("/metrics").text.splitlines()
        its = [line for line in lines if line.startswith(f"metroline_{name}")]
        if any(float(line.split()[-1]) for line in its if "dead" in line or "retried" in line):
            raise ValueError(f"its messages fail: see {rig.folder}")
        family = [rig.process, *rig.process.children(recursive=True)]
        cpu = sum(sum(one.cpu_times()[:2]) for one in family)
        return time.monotonic(), sum(float(line.split()[-1]) for line in its), cpu

    wait_for(lambda: rig.is_listening and sample()[1])  # It works before its tables are ready.
    first, usable = sample(), 0.9 * count * shape.parts
    samples = [first]
    # Of a backlog that lasts long enough, the first second is left out.
    while (now := sample())[1] < usable and now[0] < first[0] + 1 + SECONDS:
        samples.append(now)
        time.sleep(0.25)
    began = samples[min(4, len(samples) // 3)]
    seconds, done, cpu = (end - start for start, end in zip(began, samples[-1], strict=True))
    return {"per_s": round(done / seconds), "cpu_us": round(1e6 * cpu / done, 1)}
