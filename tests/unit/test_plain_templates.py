"""Expressions that are compiled to plain Python give what Jinja gives, errors included."""

import random
from decimal import Decimal

import pytest

from metroline import Message
from metroline.flow.templates import compiler
from metroline.flow.templates import json as blocks
from metroline.flow.templates.plain import NotPlain
from metroline.flow.templates.text import Expression
from metroline.formats.documents import write_json

VALUES = [
    b'{"a": 1, "s": "x", "m": 90071992547409.93, "z": null, "l": [1, 2.50], "o": {"a": true}}',
    b'{"a": "1", "s": "", "m": 100.0, "l": [], "o": [{"a": 0}], "items": 9007199254740993}',
    b'[{"a": 1}]',
    b'"text"',
    b"<a>7</a>",
    None,
]
MESSAGES = [
    Message(b"k", value, [("h", b"1")], vars={"f": 0.1, "d": Decimal("1.10")}) for value in VALUES
]
PATHS = [
    *("json", "json.a", "json.s", "json.m", "json.z", "json.l", "json.l[1]", "json['o'].a"),
    *("json.o[0].a", "json.items", "json.none.deeper", "json[key]", "key", "value", "offset"),
    *("attributes.h", "attributes.none", "vars.f", "vars.d", "error.type", "xml('/a')"),
]
ATOMS = [*PATHS, "0", "100", "1.10", "90071992547409.94", "'x'", "''", "null", "true", "unknown"]
FORMS = [
    *(f"(_ {sign} _)" for sign in ("==", "!=", "<", "<=", ">", ">=", "in", "and", "or")),
    *(f"(_ {sign} _)" for sign in ("+", "-", "*", "/", "//", "%", "~")),
    *("(_ not in _)", "(not _)", "(-_)", "(_ if _ else _)", "(_ if _)", "(_ < _ < _)"),
    *("[_, _]", "(_, _)", "(_ is defined)", "(_ is not none)", "(_ is number)", "(_ is odd)"),
    *("(_ | default(_))", "(_ | default(_, boolean=true))", "(_ | upper)", "(_ | int)", "(_)[0]"),
    *("(_ | length)", "(_ | round(1))", "(_ | join('-'))", "(_ | first)", "(_ | tojson)", "(_).a"),
]


def expression(dice, depth):
    if not depth or dice.random() < 0.2:
        return dice.choice(ATOMS)
    first, *rest = dice.choice(FORMS).split("_")
    return first + "".join(expression(dice, depth - 1) + piece for piece in rest)


def outcome(evaluate, message):
    try:
        found = evaluate(message)
        return type(found), write_json(found)
    except Exception as error:  # noqa: BLE001
        return type(error), str(error)


def leave_it_to_jinja(*_):
    raise NotPlain


@pytest.mark.parametrize("seed", range(4))
def test_an_expression_gives_what_jinja_gives(seed, monkeypatch):
    dice = random.Random(seed)
    sources = [expression(dice, dice.randint(0, 3)) for _ in range(120)]
    by_jinja, fallbacks = compiler.by_jinja, []
    monkeypatch.setattr(compiler, "by_jinja", lambda node: fallbacks.append(1) or by_jinja(node))
    plain = list(map(Expression, sources))
    assert len(fallbacks) < len(sources) / 2
    monkeypatch.setattr(compiler, "compile_plain", leave_it_to_jinja)
    for ours, jinjas in zip(plain, map(Expression, sources), strict=True):
        for message in MESSAGES:
            assert outcome(ours.evaluate, message) == outcome(jinjas.evaluate, message), ours.source


def test_a_block_gives_what_its_parts_give(monkeypatch):
    dice = random.Random(1)

    def block(depth):
        if not depth:
            return dice.choice([7, 'it\'s "text"', f"{{{{ {dice.choice(PATHS)} }}}}"])
        names = dice.sample(["a", "'}: [", "{{ key }}", "k"], 2)
        return dice.choice([[block(depth - 1)], {name: block(depth - 1) for name in names}])

    sources = [block(dice.randint(0, 2)) for _ in range(100)]
    inlined = list(map(blocks.DataTemplate, sources))
    monkeypatch.setattr(compiler, "compile_plain", leave_it_to_jinja)
    monkeypatch.setattr(blocks, "inlined", lambda shape, careful: careful)
    for ours, jinjas in zip(inlined, map(blocks.DataTemplate, sources), strict=True):
        for message in MESSAGES:
            assert outcome(ours.fill, message) == outcome(jinjas.fill, message)
