"""`log`: write a line to the worker's log."""

import logging

from metroline.core import logs
from metroline.core.redaction import redact
from metroline.flow.step import Change, StepContext
from metroline.flow.templates import LogTemplate
from metroline.message import Message

MAX_LINE = 4000

log = logging.getLogger(__name__)


class WriteLog(Change):
    """Logs a line."""

    def __init__(self, options: LogTemplate, context: StepContext) -> None:
        self._template = options

    def apply(self, message: Message) -> Message:
        line = redact(self._template.render(message)[: 2 * MAX_LINE])[:MAX_LINE]
        log.info("%s", line, extra=logs.about(message))
        return message
