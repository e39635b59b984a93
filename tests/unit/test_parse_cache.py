"""Large parsed values are held by one bounded cache, and not by their messages."""

import gc
import json
import tracemalloc
import weakref

import pytest

from metroline.flow.mutation import changed_in_place, for_next_step, private_copy
from metroline.http import Reply
from metroline.http.replies import SavedReply
from metroline.message import Message, xml_of

MEGABYTE = 1 << 20


def large(id):
    return json.dumps({"id": id, "text": "x" * MEGABYTE}).encode()


def saved(body):
    return SavedReply(Reply(200, body, None, {}), {})


def fill_the_cache():
    others = [Message(raw_value=large(n)) for n in range(3)]
    assert [other.json["id"] for other in others] == [0, 1, 2]


def after_a_python_step(message):
    given = private_copy(message)
    assert given.json
    return for_next_step(given)


@pytest.mark.parametrize(
    "holder",
    [
        lambda body: Message(raw_value=body),
        lambda body: Message(raw_value=body, encoding="latin-1"),
        lambda body: after_a_python_step(Message(raw_value=body)),
        saved,
    ],
)
def test_large_json_is_not_held_by_what_waits(holder):
    bodies = [large(n) for n in range(20)]
    tracemalloc.start()
    try:
        waiting = list(map(holder, bodies))
        assert [one.json["id"] for one in waiting * 2] == [*range(20)] * 2
        assert tracemalloc.get_traced_memory()[0] < 3 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_large_xml_is_not_held_by_what_waits_or_after_its_message_has_gone():
    waiting = [Message(raw_value=b"<a id='%d'>%s</a>" % (n, b"x" * MEGABYTE)) for n in range(5)]
    trees = [weakref.ref(xml_of(message)) for message in waiting]
    assert [bool(tree()) for tree in trees] == [False, False, False, True, True]
    assert waiting[0].xml("/a/@id") == "0"
    waiting.clear()
    gc.collect()
    assert not any(tree() for tree in trees)


def test_a_value_and_a_reply_that_are_read_in_turn_are_each_parsed_once():
    message, reply = Message(raw_value=large(1) + b" " * 2 * MEGABYTE), saved(large(2))
    first = message.json, reply.json
    assert message.replace(key="k").json is first[0]
    assert reply.json is first[1]


def test_a_small_value_stays_on_its_message():
    message = Message(raw_value=b'{"id":1}')
    first = message.json
    fill_the_cache()
    assert message.json is first


def test_a_python_step_never_loses_its_change_to_a_large_value():
    message = Message(raw_value=large(1), vars={"crm": saved(large(2))})
    given = private_copy(message)
    given.json["id"] = given.vars["crm"].json["id"] = "masked"
    fill_the_cache()
    assert changed_in_place(message, given, given) == "message.json"
    result = given.replace(json=given.json)
    assert result.json["id"] == "masked"
    assert changed_in_place(message, given, result) == "message.vars['crm'].json"
    assert (message.json["id"], message.vars["crm"].json["id"]) == (1, 2)
