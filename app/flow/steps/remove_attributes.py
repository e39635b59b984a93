"""`remove-attributes`: remove headers, by name or by pattern."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from metroline.config.values import OneOrMore, Text
from metroline.flow.step import Change, StepContext
from metroline.message import Message

Names = Annotated[list[Text], OneOrMore, Field(min_length=1)]


def matcher_of(names: Sequence[str]) -> Callable[[str], object]:
    patterns = (re.sub(r"[?\[]", r"[\g<0>]", name) for name in names)  # Only * is special.
    return re.compile("|".join(map(fnmatch.translate, patterns))).match


class RemoveAttributes(Change):
    """Removes headers. In a name, * stands for any characters."""

    def __init__(self, options: Names, context: StepContext) -> None:
        if any("{{" in name for name in options):
            raise ValueError('takes names, and patterns such as "x-*", but no templates.')
        self._matches = matcher_of(options)

    def apply(self, message: Message) -> Message:
        return message.replace(headers=[h for h in message.headers if not self._matches(h[0])])
