"""Stops a JSON Schema's `pattern` that backtracks without end on some text."""

import re
import signal
import threading
from types import FrameType

from metroline.formats.schemas.codec import Misfit

#: Of CPU time. A search that lasts from one look to the next is stopped.
_LOOK_EVERY = 0.5


class _PatternWatch:
    """Only a signal can interrupt a search, and only in the main thread, where the flows run."""

    _has_handler = False
    _seen: FrameType | None = None

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            if not self._has_handler:
                signal.signal(signal.SIGVTALRM, self._look)
                self._has_handler = True
            signal.setitimer(signal.ITIMER_VIRTUAL, _LOOK_EVERY, _LOOK_EVERY)

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            self._seen = None

    def _look(self, _: int, frame: FrameType | None) -> None:
        if frame and frame is self._seen and frame.f_code is re.search.__code__:
            raise Misfit("has a text that takes too long to match. Simplify the schema's pattern")
        self._seen = frame


PATTERN_WATCH = _PatternWatch()
