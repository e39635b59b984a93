"""Keeps a Python step that changes a message in place from leaving it with two values.

Templates read the parsed value, while `publish` and `http` send its bytes. A card number that is
masked only in the first would be sent in clear.
"""

from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from metroline.formats.documents import read_json
from metroline.http.replies import SavedReply
from metroline.message import Message


def private_copy(message: Message) -> Message:
    """Nothing done to it reaches `on-failure`, or the other parts of a split."""
    saved = {name: _copy(value) for name, value in message.vars.items()}
    return replace(message, decoded=_copy(message.decoded), vars=saved, headers=[*message.headers])


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {name: _copy(item) for name, item in value.items()}
    if type(value) is list:
        return [_copy(item) for item in value]
    return deepcopy(value) if isinstance(value, dict | list) else value


def changed_in_place(original: Message, given: Message, result: Message) -> str | None:
    """The name of what the function has changed in `given`, and `result` would not send."""
    if "json" in result.__dict__:
        is_same = result.raw_value is original.raw_value
        # In a list, a NaN from a schema's record equals itself.
        if [result.json] != [(original if is_same else replace(result)).json]:
            return "message.json"
    for message in (given, result):
        if (seen := message.__dict__.pop("attributes", None)) is not None:
            before, sent = replace(message).attributes, replace(result).attributes
            for name in seen.keys() | before.keys():
                if seen.get(name, ...) != before.get(name, ...) == sent.get(name, ...):
                    return "message.attributes"
    for name, reply in original.vars.items():
        is_read = isinstance(reply, SavedReply) and "json" in reply.__dict__
        if is_read and reply.json != read_json(reply.text):
            del reply.json  # It is parsed again when it is next read.
            if result.vars.get(name) is reply:
                return f"message.vars['{name}'].json"
    return None
