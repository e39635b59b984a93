"""What a real worker writes: exact values, and the metrics that the alerts read."""

import re

import pytest
from lxml import etree
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from harness import eventually
from harness.manual import ROOT
from harness.metro import Metro

pytestmark = pytest.mark.xdist_group("values")

INVOICE = '<?xml version="1.0" encoding="{}"?><i><to>{}</to><net>10.10</net><net>20.20</net></i>'


@pytest.fixture(scope="module")
def metro(shared_app):
    frame = {"header": "<all>", "footer": "</all>", "strip-xml-declarations": True}
    return Metro(shared_app, ask={"expect": 2, "wait": "1m", **frame})


@pytest.fixture(scope="module")
def worker(shared_app, metro):
    total = {"to": "{{ xml('/i/to') }}", "net": "{{ xml('sum(//net)') }}"}
    out = f"{shared_app.id}-totals"
    steps = [{"publish": {"topic": out, **how}} for how in ({"json": total}, {"tombstone": True})]
    shared_app.kafka.topic(1, out)
    shared_app.kafka.topic(1, f"{shared_app.id}-invoices")
    shared_app.kafka.topic(1, naps := f"{shared_app.id}-naps")
    durable = {"topic": naps, "durable": True, "steps": [{"name": "nap", "sleep": "1s"}]}
    return shared_app.start(
        consumers=shared_app.config.get("consumers", {}) | {"nap": durable},
        triggers={"sum": {"topic": f"{shared_app.id}-invoices", "steps": steps}},
        services={"crm": {"url": shared_app.endpoint.url}},
    )


def test_a_sum_from_latin_1_is_exact_and_a_tombstone_is_null(worker, shared_app, kafka):
    invoice = INVOICE.format("ISO-8859-1", "Köln").encode("latin-1")
    kafka.send(f"{shared_app.id}-invoices", invoice, key="k")
    records = kafka.await_records(f"{shared_app.id}-totals", 2)
    assert [record.value for record in records] == ['{"to":"Köln","net":30.3}'.encode(), None]


def test_parts_in_three_encodings_are_merged_into_one_document(worker, metro, kafka):
    metro.put(INVOICE.format("ISO-8859-1", "Köln").encode("latin-1"))
    metro.put(INVOICE.format("UTF-8", "Łódź").encode("utf-8-sig"))
    metro.get(INVOICE.format("UTF-16", "Київ").encode("utf-16"))
    [record] = kafka.await_records(metro.taken, 1)
    assert "\ufeff" not in record.value.decode()
    assert etree.fromstring(record.value).xpath("//to/text()") == ["Köln", "Łódź", "Київ"]


def test_each_alert_reads_a_series_that_a_worker_has(worker):
    def is_served(expression):
        series = re.findall(r"(metroline_\w+)(?:\{(.*?)\})?", expression)
        assert series
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression))))
        grouped.discard("job")  # Prometheus adds it.
        return all(has_sample(name, selector, grouped) for name, selector in series)

    def has_sample(name, selector, grouped):
        wanted = dict(re.findall(r'(\w+)="(.*?)"', selector)).items()
        return any(
            one.name == name and wanted <= one.labels.items() and grouped <= one.labels.keys()
            for family in text_string_to_metric_families(worker.get("/metrics").text)
            for one in family.samples
        )

    [group] = YAML(typ="safe").load(ROOT / "deploy/prometheus/alerts.yml")["groups"]
    rules = [rule for rule in group["rules"] if "up{" not in rule["expr"]]
    assert rules
    for rule in rules:
        eventually(lambda: is_served(rule["expr"]))  # noqa: B023
    assert not is_served('metroline_lag{stage="nowhere"}') and not is_served("metroline_stuck")


def test_a_message_that_passes_a_templates_limits_fails_alone(app, kafka):
    topic, out = f"{app.id}-plans", f"{app.id}-out"
    kafka.topic(1, topic)
    kafka.topic(1, out)
    months = (
        "{% for a in range(xml('/p/@n') | int) %}{% for b in range(a) %}{% endfor %}{% endfor %}"
    )
    steps = [{"publish": {"topic": out, "value": months + "{{ xml('count(//a[//b])') }}"}}]
    app.with_tables()
    app.start(consumers={"plans": {"topic": topic, "steps": steps, "limits": {"cpu": "200ms"}}})
    values = ['<p n="20300101000"/>', '<p n="100000"/>', f'<p n="1">{"<a/>" * 50_000}</p>']
    for key, value in enumerate([*values, '<p n="3"><a/><b/></p>']):
        kafka.send(topic, value, key=str(key))
    assert [record.value for record in kafka.await_records(out, 1)] == [b"1"]
    letters = sorted(kafka.await_records(f"{topic}-dlt", 3), key=lambda record: record.key)
    causes = [re.search(r"\w+ of limits\.\w+", str(letter.headers))[0] for letter in letters]
    assert causes == ["64MB of limits.memory", "s of limits.cpu", "s of limits.cpu"]
