"""A template reads the same of a large value, of which only some is built, as of a small one."""

import json
import random

import pytest

from metroline.core.errors import Failure
from metroline.flow.templates import JsonTemplate, Template
from metroline.formats.parse_cache import LARGE, is_parsed
from metroline.message import Message

LEAVES = ["1.10", "18446744073709551617", "null", '"żółw"', '"\\ud83d"', "[1,{}]", '"x"', "{}"]
FILLER = json.dumps(["filler"] * 200)


def document(dice, depth=0):
    if depth == 3 or (depth and dice.random() < 0.4):
        return dice.choice(LEAVES)
    members = [f'"{name}":{document(dice, depth + 1)}' for name in dice.choices("abc", k=3)]
    return "{" + ",".join([*members, f'"z":{FILLER}']) + "}"


def result(template, value):
    try:
        return template.render(Message(raw_value=value))
    except Failure as failure:
        return failure.type, failure.message


@pytest.mark.parametrize("seed", range(30))
def test_fields_and_errors_are_those_of_the_whole_value(seed):
    dice = random.Random(seed)
    value = dice.choice([b"", b"", "\ufeff".encode()]) + document(dice).encode()
    paths = [".".join(["json", *dice.choices("abc", k=dice.randint(0, 3))]) for _ in range(6)]
    texts = [f"{{{{ {path}{dice.choice(['', ' | default(0)'])} }}}}" for path in paths]
    block = JsonTemplate(dict(zip("uvw", texts, strict=False)))
    for template in [*map(Template, texts), block]:
        whole = Message(raw_value=value)
        whole.__dict__["json"] = whole.json
        try:
            wanted = template.render(whole)
        except Failure as failure:
            wanted = failure.type, failure.message
        assert result(template, value + b" " * LARGE) == wanted


def test_one_field_does_not_build_the_rest():
    message = Message().replace(json={"after": {"id": 7, "items": [{"n": 0.5}] * 5000}})
    assert Template("{{ json.after.id }} {{ json.after.no | default(0) }}").render(message) == "7 0"
    assert not is_parsed(message, "json")


@pytest.mark.parametrize("damage", [b'"\xff"', b"[1,]", b"NaN", b'"a'])
def test_damage_in_a_field_that_is_not_read_still_fails(damage):
    value = b'{"id":7,"other":' + damage + b"}" + b" " * LARGE
    assert result(Template("{{ json.id }}"), value)[0] in ("InvalidJson", "UndecodableValue")
