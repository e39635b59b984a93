"""Which secrets are known, and in which forms they are taken out of a text."""

import json
import random
from typing import get_args

import pytest
from pydantic import BaseModel, SecretStr
from yarl import URL

from metroline.config.model import Config
from metroline.config.secrets import is_secret_name
from metroline.core.errors import Failure
from metroline.core.printable import excerpt
from metroline.core.redaction import GENERATIONS, Secret, redact, redact_echo, remember
from metroline.http import Reply, Request
from metroline.http.replies import refusal

from harness.project import load
from harness.secrets import MARKS, SPELLINGS, Planted, basic, marked


def types_in(annotation):
    return (
        {annotation}.union(*map(types_in, get_args(annotation)))
        if get_args(annotation)
        else {annotation}
    )


def settings_of(model):
    for name, field in model.model_fields.items():
        owner = next(
            one for one in reversed(model.__mro__) if name in getattr(one, "model_fields", ())
        )
        types = types_in(
            field.rebuild_annotation().__origin__ if field.metadata else field.annotation
        )
        yield owner, name, SecretStr in types
        for one in types:
            if isinstance(one, type) and issubclass(one, BaseModel):
                yield from settings_of(one)


def blocks_in(value):
    if isinstance(value, BaseModel):
        yield value
        value = dict(value)
    if isinstance(value, dict | list | tuple):
        for one in value.values() if isinstance(value, dict) else value:
            yield from blocks_in(one)


def test_each_secret_setting_is_planted_and_hidden_in_every_spelling(tmp_path):
    planted = Planted(tmp_path, "http://127.0.0.1:1")
    main = {"servers": "127.0.0.1:1", "schema-registry": planted.registry}
    blocks = planted.blocks | {"id": "a", "brokers": planted.blocks["brokers"] | {"main": main}}
    blocks["consumers"] = {"c": {"topic": "t", "broker": "main", "script": "ok.js"}}
    config, _ = load(
        tmp_path, json.dumps(blocks | planted.doors | {"alerts": planted.alerts}), head=""
    )
    for owner, name, is_secret in set(settings_of(Config)):
        if is_secret:
            held = [getattr(one, name) for one in blocks_in(config) if isinstance(one, owner)]
            held = [s for one in held for s in (one.values() if isinstance(one, dict) else [one])]
            assert any(one and MARKS[0] in one.get_secret_value() for one in held), (
                f"Plant a secret in {owner.__name__}.{name}, in harness/secrets.py"
            )
        elif name not in ("auth", "client_auth"):
            assert not is_secret_name(name), f"{owner.__name__}.{name} must be a SecretStr"
    for secret in planted.secrets:
        for spell in SPELLINGS:
            assert Failure(f"<{spell(secret)}>").message.strip("<>\"'\\") == "***"
    assert redact(basic("u", planted.registry["password"])) == "***"


def test_any_secret_is_hidden_however_it_is_escaped():
    dice = random.Random(23)
    for _ in range(200):
        secret = (
            "a" + "".join(dice.choices("aZ09 \\\"'/%&+=<;ż😀*.-\n", k=dice.randint(8, 30))) + "9"
        )
        remember("one", [Secret(secret)], 1)
        for spell in SPELLINGS:
            assert redact(spell(secret)).strip("\"'\\") == "***", (secret, spell(secret))


def test_a_long_token_is_hidden_too():
    remember("one", [Secret(token := "/".join(f"Zq7xPart{n}" for n in range(500)))])
    assert redact(token) == "***"
    assert "Zq7x" not in redact(token.replace("/", "\\/"))


def test_no_cut_leaves_a_part_of_a_secret():
    remember("one", [Secret(secret := marked("one"))])
    for start in range(270, 301):
        assert "Z" not in excerpt("." * start + secret, 300)


def test_what_a_server_has_cut_or_folded_is_hidden_too():
    remember("one", [Secret("eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJsb2FucyJ9.c2lnbmF0dXJlLTEyMw")])
    assert redact("bad: eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOi...") == "bad: ***.***..."
    assert redact("eyJzdWIiOi\nJsb2FucyJ9") == "***\n***"


def test_a_password_that_is_a_word_goes_only_from_a_servers_words():
    remember(
        "one", [Secret("demo"), Secret("metroline"), Secret("1"), Secret("loans-prod-7", False)]
    )
    ours = "Run metroline demo for 1 of loans-prod-7"
    assert redact(ours) == ours
    assert (
        redact_echo(f"{ours}, demonstrably u%3Ademo")
        == "Run *** *** for 1 of ***, demonstrably u%3A***"
    )


def test_renewals_push_out_only_the_old_values_of_their_own_setting():
    remember("fixed", [Secret(marked("fixed"))])
    for number in range(100):
        remember("renewed", [Secret(marked(str(number)))])
    hidden = [redact(marked(str(number))) == "***" for number in range(100)]
    assert hidden == [False] * (100 - GENERATIONS) + [True] * GENERATIONS
    assert redact(marked("fixed")) == "***"


@pytest.mark.parametrize(
    ("url", "headers", "body"),
    [
        ("http://a", {"authorization": "Bearer SECRET"}, ""),
        ("http://a", {"Authorization": f"Basic {basic('u', 't0ps3cr3t')}"}, ""),
        ("http://a", {"Ocp-Apim-Subscription-Key": "SECRET"}, ""),
        ("http://a", {"Cookie": "a=b; JSESSIONID=SECRET"}, ""),
        ("http://u:SECRET@a", {}, ""),
        ("http://a?access_token=SECRET", {}, ""),
        ("http://a", {}, '{"id": "order-1234", "clientSecret": "SECRET"}'),
        ("http://a", {}, "id=order-1234&password=SECRET"),
        ("http://a", {}, '<wsse:Password Type="text">SECRET</wsse:Password>'),
    ],
)
def test_what_a_flow_sends_as_a_credential_is_hidden_though_no_setting_has_it(url, headers, body):
    def fill(text):
        return text.replace("SECRET", "t0ps3cr3t")

    headers = {name: fill(text) for name, text in headers.items()} | {
        "Idempotency-Key": "order-1234"
    }
    request = Request("POST", URL(fill(url)), headers, fill(body).encode(), 1)
    failure = refusal("crm", request, Reply(400, b"order-1234: t0ps3cr3t is wrong"), ())
    assert failure.message == "crm answers 400: order-1234: *** is wrong"


def test_what_variables_bring_into_a_step_is_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", "https://a.example/services/T0AAAAAAAAAAAAAAAAAAAAAA7")
    monkeypatch.setenv("ODD", "an-odd-0ne")
    monkeypatch.setenv("CRM_PASSWORD", "t0ps3cr3t")
    steps = "[{set: {a: '${CRM_PASSWORD}'}}, {http: {url: '${HOOK}', query: {q: '${ODD}'}}}]"
    load(tmp_path, f"consumers: {{c: {{topic: t, steps: {steps}}}}}")
    echo = "/services/T0AAAAAAAAAAAAAAAAAAAAAA7?q=an-odd-0ne t0ps3cr3t"
    assert redact_echo(echo) == "/services/***?q=*** ***"
