"""Keeps a Python step that changes a message in place from leaving it with two values.

Templates read the parsed value, while `publish` and `http` send its bytes. A card number that is
masked only in the first would be sent in clear.
"""

from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from metroline.formats.documents import read_json
from metroline.formats.parse_cache import LARGE
from metroline.http.replies import SavedReply
from metroline.message import Message


def private_copy(message: Message) -> Message:
    """Nothing done to it reaches `on-failure`, or the other parts of a split."""
    saved = {name: _copy(value) for name, value in message.vars.items()}
    decoded, headers = _copy(message.decoded), [*message.headers]
    return replace(message, decoded=decoded, vars=saved, headers=headers, keeps_parsed=True)


def for_next_step(result: Message) -> Message:
    """A function's result, without the large parsed values that it has held on to."""
    saved = {
        name: value.unparsed(keeps_parsed=False) if isinstance(value, SavedReply) else value
        for name, value in result.vars.items()
    }
    released = replace(result, vars=saved, keeps_parsed=False)
    if len(result.raw_value or b"") < LARGE:
        released.__dict__.update(result.__dict__)
    return released


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {name: _copy(item) for name, item in value.items()}
    if type(value) is list:
        return [_copy(item) for item in value]
    if isinstance(value, SavedReply):
        return value.unparsed(keeps_parsed=True)
    return deepcopy(value) if isinstance(value, dict | list) else value


def changed_in_place(original: Message, given: Message, result: Message) -> str | None:
    """The name of what the function has changed in `given`, and `result` would not send."""
    if "json" in result.__dict__:
        is_same = result.raw_value is original.raw_value
        sent = (original if is_same else replace(result)).json
        if result.json != sent and repr(result.json) != repr(sent):  # NaN differs from itself.
            return "message.json"
    for message in (given, result):
        if (seen := message.__dict__.pop("attributes", None)) is not None:
            before, after = replace(message).attributes, replace(result).attributes
            for name in seen.keys() | before.keys():
                if seen.get(name, ...) != before.get(name, ...) == after.get(name, ...):
                    return "message.attributes"
    for name, reply in result.vars.items():
        is_read = isinstance(reply, SavedReply) and "json" in reply.__dict__
        if is_read and reply.json != read_json(reply.text):
            return f"message.vars['{name}'].json"
    return None
