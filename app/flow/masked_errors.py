"""An error can quote a reply that is not stored with its message, and so cannot be masked later."""

from collections.abc import Mapping
from typing import Any

from metroline.core.errors import Failure
from metroline.formats.masks.masker import Mask, Masker
from metroline.http.replies import SavedReply
from metroline.saved_answer import SavedAnswer


def hide_quoted_vars(failure: Failure, mask: Mask, vars: Mapping[str, Any]) -> None:
    masker = Masker(mask)
    for name, value in vars.items():
        for one in value if isinstance(value, list) else [value]:
            if isinstance(one, SavedReply | SavedAnswer):
                masker.learn((one.raw_value or b"").decode(errors="replace"))
            else:
                masker.learn_content({name: one})
    failure.message, failure.trace = masker.text(failure.message), masker.text(failure.trace)
