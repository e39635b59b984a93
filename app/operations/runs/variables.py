"""A run's `vars`, for people to read."""

import json
from functools import partial
from typing import Any

from metroline.core.redaction import HIDDEN, redact_echo
from metroline.core.secret_references import put_back
from metroline.flow.replay_start import progress_or_none
from metroline.flow.stored_vars import read_variable, rewrite_variable
from metroline.http.replies import SavedReply, lenient_text
from metroline.message import Message
from metroline.runs.values import MOST_CHARACTERS
from metroline.saved_answer import SavedAnswer
from metroline.tables.runs.records import Journal


def variables_of(journal: Journal) -> dict[str, str]:
    """Each as the start of its JSON, with no secret."""
    stored = progress_or_none(journal.last_vars or journal.begun or journal.progress or b"")
    if not stored:
        return {}
    hide = partial(put_back, {one.mark.hex().encode(): HIDDEN.encode() for one in stored.secrets})
    saved = {name: data for changes in stored.messages for name, data in changes.vars.items()}
    return {name: _as_json(rewrite_variable(data, hide)) for name, data in saved.items()}


def _as_json(stored: bytes) -> str:
    text = json.dumps(read_variable(stored, Message()), default=_plain, skipkeys=True)
    return redact_echo(text[: 2 * MOST_CHARACTERS])[:MOST_CHARACTERS]


def _plain(value: Any) -> Any:
    """A reply's headers are left out, since logins are in them."""
    if isinstance(value, SavedReply):
        return {"status": value.status, "text": lenient_text(value.reply())}
    if isinstance(value, SavedAnswer):
        return {"key": value.raw_key, "value": value.raw_value}
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
