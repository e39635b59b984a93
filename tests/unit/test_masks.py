"""What a mask hides, and what an edit keeps."""

import json
import random
from urllib.parse import quote

import pytest

from metroline.config.masks import MaskSettings
from metroline.config.web import Permission
from metroline.formats.masks.masker import Mask, Masker
from metroline.formats.masks.quotes import without_quotes
from metroline.formats.masks.restoring import CannotRestore, restored
from metroline.operations.access.messages import hide_in, kept_headers, masker_for
from metroline.operations.access.rights import Rights, Scope
from metroline.tables.browse import Bytes, Header
from metroline.tables.dead_letters.causes import cause_of
from metroline.tables.dead_letters.view import Mended

IBAN = "PL61109010140000071219812874"
MASK = Mask(frozenset({"iban", "name"}), frozenset({"authorization"}))


def knowing(text):
    (masker := Masker(MASK)).learn(text)
    return masker


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('{"a": [{"IBAN": 7}], "sum": 1.10}', '{"a":[{"IBAN":"***"}],"sum":1.10}'),
        ('{"name": {"first": "Ann"}, "note": "for ann"}', '{"name":"***","note":"for ***"}'),
        ('\ufeff {"\\u0069ban": "x"}', '{"iban":"***"}'),
        ('{"a": {"iban": "PL61"}, "a": 2}', '{"a":2}'),
        ('{"row": "{\\"iban\\": \\"PL61\\"}"}', '{"row":"{\\"iban\\": ***}"}'),
        ('{ "sum":  1 }', '{ "sum":  1 }'),
        ('<a xmlns:p="u" Name="Ann"><p:Iban k="1">x</p:Iban>y</a>',
         '<a xmlns:p="u" Name="***"><p:Iban>***</p:Iban>y</a>'),
        ("<a><name><b>Ann</b></name><!-- Ann --></a>", "<a><name>***</name><!-- *** --></a>"),
        (f"iban;{IBAN}", None),
        (f'"{IBAN}"', None),
        ('{"iban": "PL61", ', None),
    ],
)  # fmt: skip
def test_a_value(text, shown):
    assert Masker(MASK).value(text) == shown


@pytest.mark.parametrize(
    "quoted",
    [
        IBAN.lower(),
        IBAN[:14],
        f"acct{IBAN}",
        "Żółć",
        json.dumps("Żółć O'Neil"),
        json.dumps(json.dumps("\nŻółć")),
        quote("Żółć O'Neil"),
        "&#379;ółć",
        '{"iban": "DE44", "x": 1}',
        '{\\"IBAN\\":\\"DE44',
        "<n:iban a='1'>DE44</n:iban>",
        "Key (iban)=(DE44) exists",
        "/pay?iban=DE44&x=1",
    ],
)
def test_an_error_loses_what_it_quotes(quoted):
    masker = knowing(json.dumps({"iban": IBAN, "name": "Żółć O'Neil"}))
    shown = masker.error(f"step pay: crm answers 422: {quoted}")
    assert shown.startswith("step pay: crm answers 422: ")
    assert [one for one in ("109010", "ółć", "u017", "%C5", "Neil", "DE44") if one in shown] == []


def test_beside_a_value_that_cannot_be_read_only_our_own_words_stay():
    message = Mended(Bytes("k"), Bytes("Ann;PL61"), [Header("Authorization", Bytes("Basic x"))])
    hide_in(masker := masker_for(MASK, message), message)
    assert (message.key, message.value.masked) == (Bytes("k"), "whole")
    assert message.headers[0].value.text == "***"
    assert masker.error("step a: Ann is unknown", "Rejected") == "step a: Rejected: ***"
    assert without_quotes("step a: crm answers 403: Ann") == "step a: crm answers 403: ***"


def test_no_hidden_value_of_any_document_is_shown_and_an_edit_changes_only_itself():
    dice = random.Random(27)

    def content(depth, is_hidden):
        if depth and dice.random() < 0.3:
            return [content(depth - 1, is_hidden) for _ in range(dice.randrange(3))]
        if depth and dice.random() < 0.8:
            names = dice.sample(["iban", "Name", "a", "b", "c"], 3)
            return {n: content(depth - 1, is_hidden or n in ("iban", "Name")) for n in names}
        return f"secret{dice.randrange(10**6)}" if is_hidden else dice.randrange(100)

    for _ in range(200):
        original = {"sum": 1, "rest": content(4, False)}
        shown = Masker(MASK).value(text := json.dumps(original))
        assert "secret" not in shown
        edited = json.dumps(json.loads(shown) | {"sum": 2})
        assert json.loads(restored(knowing(text), text, edited)) == original | {"sum": 2}


PAYMENTS = '{"all": [{"iban": "A1", "sum": 1}, {"iban": "B2", "sum": 2}]}'
DOCUMENT = '<a name="Ann"><p><iban c="PL">A1</iban><sum>1</sum></p></a>'


@pytest.mark.parametrize(
    ("original", "edited", "kept"),
    [
        ('{"iban": "A1", "n": 1.10}', '{"n": 2.50}', '{"n":2.50,"iban":"A1"}'),
        ('{"iban": "A1"}', '{"iban": "B2"}', '{"iban":"B2"}'),
        ('{"iban": "A1"}', '{"iban": null}', '{"iban":null}'),
        ("A1;Ann", "***", "A1;Ann"),
        (
            DOCUMENT,
            '<a name="***"><p><iban>***</iban><sum>2</sum></p></a>',
            DOCUMENT.replace(">1<", ">2<"),
        ),
        (
            DOCUMENT,
            "<a><p><sum>1</sum></p></a>",
            '<a name="Ann"><p><sum>1</sum><iban c="PL">A1</iban></p></a>',
        ),
    ],
)
def test_an_edit_keeps_what_it_has_not_replaced(original, edited, kept):
    assert restored(knowing(original), original, edited) == kept


@pytest.mark.parametrize(
    ("original", "edited"),
    [
        ('{"iban": "A1"}', '{"note": "***"}'),
        ('{"iban": "A1"}', '{"iban": "***", '),
        (PAYMENTS, '{"all": [{"iban": "***", "sum": 2}]}'),
        (PAYMENTS, '{"all": [{"iban": "***", "sum": 2}, {"iban": "***", "sum": 1}]}'),
        (DOCUMENT, "<a><note>***</note></a>"),
    ],
)
def test_an_edit_cannot_move_what_is_hidden(original, edited):
    with pytest.raises(CannotRestore):
        restored(knowing(original), original, edited)


def test_an_edit_keeps_a_hidden_header():
    old = [Header("Authorization", Bytes("Basic x")), Header("a", Bytes("1"))]
    for edited in ([], [Header("Authorization", Bytes("***"))]):
        assert kept_headers(Masker(MASK), old, edited) == old[:1]


@pytest.mark.parametrize("name", ["payer.iban", "n:iban", "iban, name", "*iban"])
def test_a_name_that_would_hide_nothing_is_refused(name):
    with pytest.raises(ValueError, match="would hide nothing"):
        MaskSettings(fields=name)


def test_two_groups_give_no_right_that_neither_has():
    rights = Rights.of(
        [Permission(role="operator", flows="sales-*"), Permission(reveal=True, lines="a")]
    )
    assert rights.role == "operator"
    assert rights.scopes["operator"] == Scope(("sales-*",), ())
    assert rights.scopes["viewer"] == Scope(("sales-*",), ("a",))
    assert rights.revealing == Scope((), ("a",))
    assert not rights.scopes["viewer"].has_flow("")


@pytest.mark.parametrize(
    ("one", "other", "is_one_cause"),
    [
        ('{"error": "out of stock"}', '{"error": "card reported stolen"}', False),
        ('{\n "errors": [\n "a"]}', '{\n "errors": [\n "b"]}', False),
        ('{"code": "E102"}', '{"code": "E103"}', False),
        ('"out of stock"', '"stolen"', False),
        ('{"message": "no order 17", "by": "Ann"}', '{"message": "no order 18", "by": "Bo"}', True),
    ],
)
def test_a_reply_that_says_why_is_a_cause_of_its_own(one, other, is_one_cause):
    causes = {cause_of("HttpRefused", f"step a: crm answers 403: {body}") for body in (one, other)}
    assert (len(causes) == 1) == is_one_cause
