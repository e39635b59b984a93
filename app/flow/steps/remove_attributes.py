"""`remove-attributes`: remove headers, by name or by pattern."""

import fnmatch
import re
from typing import Annotated

from pydantic import Field

from metroline.config.values import OneOrMore, Text
from metroline.flow.step import Change, StepContext
from metroline.message import Message

Names = Annotated[list[Text], OneOrMore, Field(min_length=1)]


class RemoveAttributes(Change):
    """Removes headers. In a name, * stands for any characters."""

    def __init__(self, options: Names, context: StepContext) -> None:
        if any("{{" in name for name in options):
            raise ValueError('takes names, and patterns such as "x-*", but no templates.')
        patterns = (re.sub(r"[?\[]", r"[\g<0>]", name) for name in options)  # Only * is special.
        self._matches = re.compile("|".join(map(fnmatch.translate, patterns))).match

    def apply(self, message: Message) -> Message:
        return message.replace(headers=[h for h in message.headers if not self._matches(h[0])])
