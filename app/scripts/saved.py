"""What earlier steps have saved, as a script gets it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from metroline.core.errors import Failure
from metroline.formats.documents import InvalidJson
from metroline.formats.exact_float import ExactFloat
from metroline.http.replies import SavedReply
from metroline.saved_answer import SavedAnswer


def fields_of(reply: SavedReply, text: str) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in reply.headers.items()}
    return {"status": reply.status, "headers": headers, "cookies": reply.cookies, "text": text}


def _plain(value: object) -> object:
    if isinstance(value, ExactFloat):
        return msgspec.Raw(repr(value))
    if isinstance(value, SavedReply):
        fields = fields_of(value, value.text)
        with suppress(InvalidJson):
            fields["json"] = value.json
        return fields
    if isinstance(value, SavedAnswer):
        fields = {"key": value.key, "value": value.value, "attributes": value.attributes}
        with suppress(InvalidJson):
            fields["json"] = value.json
        return fields
    if isinstance(value, Mapping):
        return {str(name): inner for name, inner in value.items()}
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def for_script(name: str, value: Any) -> tuple[bool, Any]:
    """Whether it is a reply; and its fields, or else its JSON text."""
    if isinstance(value, SavedReply):
        return True, fields_of(value, value.text)
    try:
        return False, _encode(value).decode()
    except (TypeError, UnicodeError, RecursionError) as error:
        cause = error if isinstance(error, TypeError) else type(error).__name__
        raise Failure(
            f"vars.{name} cannot be given to a script, which takes what JSON can hold: {cause}"
        ) from None
