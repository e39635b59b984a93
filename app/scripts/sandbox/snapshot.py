"""The heap just after a script was loaded. Every call starts from it."""

import re
from dataclasses import dataclass
from typing import Self

#: In the pinned build of QuickJS, the C stack (empty between calls) and the constants end here.
CHANGING_FROM = (1 << 20) + 126_560
_LEAST_FILLERS = 1024


@dataclass(frozen=True)
class Snapshot:
    """It is copied after every message, so it leaves out what cannot matter."""

    #: Handle of the dispatch function of bootstrap.js.
    dispatch: int
    size: int = 0
    #: Each with its address.
    pieces: tuple[tuple[slice, bytes], ...] = ()

    @classmethod
    def of(cls, heap: memoryview, filler: bytes, dispatch: int) -> Self:
        """A long run of `filler` is free memory."""
        free = re.compile(b"(?:%s){%d,}" % (re.escape(filler), _LEAST_FILLERS))
        edges = [edge for run in free.finditer(heap, CHANGING_FROM) for edge in run.span()]
        spans = map(slice, [CHANGING_FROM, *edges[1::2]], [*edges[::2], len(heap)])
        return cls(dispatch, len(heap), tuple((span, bytes(heap[span])) for span in spans))

    def restore(self, heap: memoryview) -> None:
        for span, data in self.pieces:
            heap[span] = data
