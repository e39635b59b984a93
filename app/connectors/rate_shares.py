"""How workers divide a service's rate, by claims on a log that they all read in one order.

A worker uses more only once it has read its own claim back, and then no more than the claims
before it have left. It uses less before it says so. So the shares never add up to more than 1,
whatever the clocks say.
"""

from collections.abc import Iterable

import msgspec

#: For so long after it was sent a claim is used, and after it was read it is respected.
LEASE_SECONDS = 2.0
#: Of the whole rate. A smaller change can wait for the next claim.
WORTH_A_CLAIM = 0.1


class Claim(msgspec.Struct):
    #: Both are parts of the whole rate.
    wants: float
    takes: float
    serial: int = 0


def fair_share(wanted: float, others: Iterable[float]) -> float:
    """Nobody gets more than it wants while another gets less, and the rest is spread evenly."""
    wishes, left = sorted([wanted, *others]), 1.0
    for index, wish in enumerate(wishes):
        if wish >= (level := left / (len(wishes) - index)):
            return min(wanted, level)
        left -= wish
    return wanted + left / len(wishes)


class RateShares:
    """One worker's view of one service. Times are on its own monotonic clock."""

    def __init__(self) -> None:
        self.share, self.until = 0.0, 0.0
        #: By worker, with when each was read.
        self._others: dict[str, tuple[Claim, float]] = {}
        self._sent: tuple[int, float] = (0, 0.0)
        self._takes = 0.0

    def claim(self, wants: float, now: float) -> Claim:
        self._takes = takes = self._fair(wants, now)
        self.share = min(self.share, takes) if now < self.until else 0.0
        self._sent = (self._sent[0] + 1, now)
        return Claim(wants, takes, self._sent[0])

    def is_outdated(self, wants: float, now: float) -> bool:
        """Whether a claim made now would give up much, or get much more."""
        takes, left = self._fair(wants, now), 1 - sum(one.takes for one in self._live(now))
        return max(self._takes - takes, min(takes, left) - self.share) > WORTH_A_CLAIM

    def _fair(self, wants: float, now: float) -> float:
        return fair_share(wants, (one.wants for one in self._live(now))) if wants else 0.0

    def read_own(self, claim: Claim, now: float) -> None:
        serial, sent_at = self._sent
        if claim.serial == serial:
            left = 1 - sum(one.takes for one in self._live(sent_at))
            kept = self.share if now < self.until else 0.0
            self.share, self.until = min(claim.takes, max(kept, left)), sent_at + LEASE_SECONDS

    def read_other(self, worker: str, claim: Claim | None, now: float) -> None:
        if claim:
            self._others[worker] = (claim, now)
        else:
            self._others.pop(worker, None)

    def forget_the_silent(self, before: float) -> list[str]:
        silent = [worker for worker, (_, at) in self._others.items() if at < before]
        for worker in silent:
            del self._others[worker]
        return silent

    def _live(self, now: float) -> list[Claim]:
        return [claim for claim, at in self._others.values() if now - at < LEASE_SECONDS]
