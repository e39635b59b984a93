"""A Python step cannot leave a message with one value for templates and another for sending."""

import asyncio
import sys
import uuid

import pytest

from metroline import Message
from metroline.flow.outcome import HANDLED
from metroline.http import Reply
from metroline.http.replies import SavedReply

from harness.project import load

VALUE = b'{"card":"4111","a":{"l":[1]}}'
FLOW = """consumers:
  f:
    topic: t
    steps:
      - set: {a: "{{ json.a }}"}
      - python: MODULE:f
      - publish: {topic: out, key: "{{ json.card }} {{ json.a.l }} {{ vars.a.l }}"}
"""


class Outbox(list):
    async def send(self, topic, record):
        self.append((record.key, record.value))


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def attempt(body, **fields):
        module, sent = f"m{uuid.uuid4().hex}", Outbox()
        (tmp_path / f"{module}.py").write_text(f"def f(m): {body}")
        flow = load(tmp_path, FLOW.replace("MODULE", module), senders={"main": sent})[1]["f"]
        saved = {"r": SavedReply(Reply(200, VALUE), {})}
        message = Message(b"k", VALUE, [("token", b"t")], vars=saved, **fields)
        outcome = asyncio.run(flow.attempt(message))
        assert message.json == saved["r"].json == {"card": "4111", "a": {"l": [1]}}
        return outcome, sent

    return attempt


@pytest.mark.parametrize("fields", [{}, {"decoded": {"card": "4111", "a": {"l": [1]}}}])
@pytest.mark.parametrize(
    "body",
    [
        "m.json['card'] = '****'",
        "m.json['a']['l'].clear(); return m",
        "del m.json['card']; return m.replace(key='x')",
        "n = m.replace(json=m.json); n.json['card'] = '****'; return n",
        "m.json = {}",
        "m.attributes['token'] = '****'",
        "del m.attributes['token']; return m.replace(attributes=m.attributes)",
        "m.vars['r'].json['card'] = '****'",
    ],
)
def test_a_change_in_place_fails_and_nothing_is_sent(attempt, body, fields):
    outcome, sent = attempt(body, **fields)
    assert "message.replace" in outcome.cause.message
    assert sent == []


@pytest.mark.parametrize(
    ("body", "key", "value"),
    [
        (
            "m.json['card'] = '*'; return m.replace(json=m.json)",
            b"* [1] [1]",
            VALUE.replace(b"4111", b"*"),
        ),
        ("m.vars['a']['l'].append(2)", b"4111 [1] [1,2]", VALUE),
        (
            "m.attributes['a'] = 'b'; return m.replace(attributes=m.attributes)",
            b"4111 [1] [1]",
            VALUE,
        ),
    ],
)
def test_a_change_that_is_handed_on_is_the_one_value(attempt, body, key, value):
    assert attempt(body) == (HANDLED, [(key, value)])
