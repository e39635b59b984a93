"""Which offset of a partition may be committed, when its records finish in any order."""

from collections import deque
from collections.abc import Iterable


class Offsets:
    """Tracks only offsets that were really read, so gaps in the log need no care."""

    def __init__(self) -> None:
        #: In order. The first is unfinished.
        self._open: deque[int] = deque()
        #: Those of `_open` that have finished ahead of the first.
        self._ahead: set[int] = set()
        self._read_up_to: int | None = None

    def __len__(self) -> int:
        """How many records a crash would repeat."""
        return len(self._open)

    @property
    def safe(self) -> int | None:
        """The offset to commit: every record before it is finished."""
        return self._open[0] if self._open else self._read_up_to

    def begin(self, offsets: Iterable[int]) -> None:
        self._open.extend(offsets)
        if self._open:
            self.pass_up_to(self._open[-1] + 1)

    def pass_up_to(self, offset: int) -> None:
        """There is no record before this offset but those that have begun."""
        self._read_up_to = max(offset, self._read_up_to or 0)

    def finish(self, offset: int) -> None:
        unfinished, ahead = self._open, self._ahead
        if unfinished[0] != offset:
            ahead.add(offset)
            return
        unfinished.popleft()
        while ahead and unfinished[0] in ahead:
            ahead.remove(unfinished.popleft())
