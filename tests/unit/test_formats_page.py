"""The examples of docs/formats.md do what it says, and so do keys and forwarded headers."""

import hmac
import re
from textwrap import dedent

import pytest

from metroline import Message
from metroline.flow.steps.forwarded_headers import ForwardedHeaders
from metroline.flow.templates import Template
from metroline.formats.number_keys import read_number, write_number
from metroline.testing.runner import run_cases

from harness.manual import ROOT, examples, save_files
from harness.project import HEAD

PAGE = ROOT / "docs/formats.md"


def example(words, language="yaml"):
    [found] = [one.text for one in examples(language, pages=[PAGE]) if words in one.text]
    return found


def assert_passes(folder, config, cases):
    save_files(PAGE, folder)
    (folder / "metroline.yaml").write_text(HEAD + config, encoding="utf-8")
    (folder / "cases.yaml").write_text(dedent(cases), encoding="utf-8")
    [outcome] = run_cases(folder / "metroline.yaml", folder / "cases.yaml")
    assert not outcome.failure, "\n".join(outcome.failure)


def test_its_expressions_give_what_it_says():
    rows = re.findall(r"\| `([^`]* \\\| [^`]*)` \| `(.*)` \|$", PAGE.read_text("utf-8"), re.M)
    assert len(rows) == 12
    for expression, text in rows:
        assert Template("{{ " + expression.replace("\\|", "|") + " }}").render(Message()) == text


@pytest.mark.parametrize("durable", ["", "    durable: true\n"])
def test_a_payment_file_is_checked_and_transformed(tmp_path, durable):
    file = "<Document xmlns='urn:payments'>\\n<Tx><Amt>{}</Amt><IBAN>PL611</IBAN></Tx>\\n"
    file += "<Tx><Amt>2</Amt><IBAN>{}</IBAN></Tx></Document>"
    error = " ".join(example("step validate", "text").split()).removeprefix("step validate: ")
    cases = f"""
    - name: it
      steps:
        - send: {{topic: payment-files, value: "{file.format("1.50", "DE890")}"}}
        - send: {{topic: payment-files, value: "{file.format("1,50", "PL")}"}}
        - send: {{topic: orders, json: {{due: soon}}}}
      expect:
        topics: {{payment-lines: [{{value: "PL611;1.50\\nDE890;2\\n"}}], good-orders: []}}
        dead-letters: [{{error: "{error}"}}, {{error: "in 2 places: id is missing; due breaks"}}]
    """
    config = example("payments.xsd").replace("    steps:", durable + "    steps:", 1)
    config = config.replace("payment-lines}", "payment-lines}\n        name: lines")
    assert_passes(tmp_path, config, cases)


def test_cases_give_and_expect_the_digits_of_a_key(tmp_path):
    cases = """
    - name: it
      steps:
        - send: {topic: accounts, key: "-9007199254740993", json: {branch: 7}}
        - send: {topic: accounts, key: "1", json: {branch: 2147483648}}
        - send: {topic: texts, key: abc, json: {}}
      expect:
        topics:
          account-copies: [{key: "-9007199254740993", json: {account: -9007199254740993}}, {}]
          by-branch: [{key: "7"}]
          raw: [{value: AAAABw==}]
        dead-letters:
          - {key: "1", error: "no whole number that fits `key-format: int`"}
          - {error: "the key has 3 bytes, and `key-format: long` reads 8"}
    """
    config = example("key-format: long")
    config += "  raw: {topic: by-branch, steps: [value: '{{ raw_key | b64encode }}',\n"
    config += "    publish: {topic: raw}]}\n"
    config += "  texts: {topic: texts, steps: [publish: {topic: accounts}]}\n"
    assert_passes(tmp_path, config, cases)


@pytest.mark.parametrize(
    ("text", "format", "data"),
    [("258", "long", b"\0\0\0\0\0\0\1\2"), ("-2147483648", "int", b"\x80\0\0\0")],
)
def test_a_number_is_written_as_java_does(text, format, data):
    assert (write_number(text, format), read_number(data, format)) == (data, text)


def test_an_event_is_forwarded_by_the_http_binding(tmp_path):
    cases = """
    - name: it
      stubs: {http: {status: 200}}
      steps:
        - send:
            topic: events
            value: <a/>
            headers: {ce_specversion: "1.0", ce_subject: '5% "€"', content-type: text/xml, X-Tenant: a b}
      expect:
        calls:
          - body: <a/>
            headers: {ce-specversion: "1.0", ce-subject: 5%25%20%22%E2%82%AC%22, Content-Type: text/xml, x-tenant: a b}
    """  # noqa: E501
    assert_passes(tmp_path, example("ce_*"), cases)


def test_a_record_cannot_change_the_request():
    names = ["Authorization", "Host", "idempotency_key", "X_Api_Key", "Content-Length", "cookie"]
    names += ["traceparent", "X-HTTP-Method-Override", "content-type", "a b", "a\r\nb", "ż"]
    headers = [(name, b"x") for name in names]
    headers += [("null", None), ("note", b"first"), ("Note", b"a\r\nHost: b\xff")]
    sent = ForwardedHeaders(["*"], ["X-Api-Key"]).of(headers, is_own_value=False)
    assert sent == {"note": "a%0D%0AHost: b%FF"}
    assert ForwardedHeaders(["traceparent"], []).of(headers, True) == {"traceparent": "x"}
    with pytest.raises(ValueError, match="a record cannot set Authorization"):
        ForwardedHeaders(["Authorization"], [])


def test_a_hook_is_signed(tmp_path):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/hook").write_text("it's a \\1 {{ secret }}\n")
    signature = hmac.digest(b"it's a \\1 {{ secret }}", b"body", "sha256").hex()
    cases = f"""
    - name: it
      stubs: {{http: {{status: 200}}}}
      steps: [send: {{topic: hooks, value: body}}]
      expect: {{calls: [headers: {{X-Signature: sha256={signature}}}]}}
    """
    assert_passes(tmp_path, example("hmac("), cases)
