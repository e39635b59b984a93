"""A worker's place in the order by which Kafka's assignors deal out partitions.

They sort members by an id that starts with the client's. So a worker that keeps its rank gets the
same partitions after a restart. A newcomer goes into the middle, where it takes partitions from
both sides and makes few others change hands.
"""

import logging
import random
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from metroline.kafka.client import CLIENT_ID

log = logging.getLogger(__name__)

_DIGITS = 18
_CLIENT_ID = re.compile(rf"{CLIENT_ID}-(?P<rank>\d{{{_DIGITS}}})-(?P<url>.*)")


def url_in(client_id: str) -> str | None:
    """None for any other client, and for a worker of release 0.1.0."""
    found = _CLIENT_ID.fullmatch(client_id)
    return found["url"] if found else None


def address_in(client_id: str) -> str:
    """Empty for any other client. A worker that tells no address still counts as a worker."""
    return url_in(client_id) or ("an unknown address" if client_id == CLIENT_ID else "")


def middle_of(client_ids: Iterable[str]) -> int:
    """Workers that start together see the same others, and must not choose alike."""
    ranks = sorted(int(found["rank"]) for found in map(_CLIENT_ID.fullmatch, client_ids) if found)
    low, high = [0, *ranks, 10**_DIGITS - 1][len(ranks) // 2 :][:2]
    third = (high - low) // 3
    return random.randint(low + third, high - third)


class Rank:
    def __init__(self, data_dir: Path) -> None:
        self._file = data_dir / "rank"
        #: Where this worker is reached. It is known once the web server's options are.
        self.url = ""
        self._id = secrets.token_hex(6)
        self._rank: int | None = None
        with suppress(OSError, ValueError):  # Like all of data-dir, it may be lost.
            self._rank = int(self._file.read_text())

    @property
    def address(self) -> str:
        """With an id of this process, since two workers may have the same URL by mistake."""
        return f"{self.url}#{self._id}"

    def client_id(self, others: Iterable[str]) -> str:
        if self._rank is None:
            self._rank = middle_of(others)
            try:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_text(str(self._rank))
            except OSError as error:
                log.debug("%s cannot be written: %s", self._file, error.strerror)
        return f"{CLIENT_ID}-{self._rank:0{_DIGITS}}-{self.address}"
