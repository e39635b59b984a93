"""Bounds how fast an address can guess at short tokens."""

import logging
import math
from collections import deque
from typing import NamedTuple

from metroline.core import clock, logs
from metroline.web.problems import HttpProblem

#: One of this length is past guessing. It is never held up, so a guesser cannot lock its user out.
LONG_TOKEN = 32
FREE_GUESSES = 10
SECONDS_A_GUESS = 6.0
MOST_ADDRESSES = 10_000
_rarely = logs.Rarely(logging.getLogger(__name__))


class _Debt(NamedTuple):
    #: When all of its wrong guesses are forgiven.
    until: float
    #: A program that keeps sending an old token guesses only once.
    hashes: deque[int]


class LoginThrottle:
    def __init__(self) -> None:
        #: By address. The one that was wrong last comes last.
        self._debts: dict[str, _Debt] = {}

    def count(self, address: str, name: bytes, password: bytes, is_right: bool) -> None:
        """Too early, a right one is refused like a wrong one. Or the refusal would tell which."""
        if not 0 < len(password) < LONG_TOKEN:
            return
        now, guess = clock.monotonic(), hash((name, password))
        until, hashes = self._debts.get(address) or _Debt(now, deque(maxlen=FREE_GUESSES))
        if (wait := math.ceil(until - now - (FREE_GUESSES - 1) * SECONDS_A_GUESS)) > 0:
            text = f"Too many wrong passwords have come from {address or 'another worker'}."
            _rarely.error(f"{text} It is slowed down.")
            raise HttpProblem(429, f"{text} Try again in {wait} s.", {"Retry-After": str(wait)})
        if not is_right and guess not in hashes:
            hashes.append(guess)
            self._debts.pop(address, None)
            self._debts[address] = _Debt(max(until, now) + SECONDS_A_GUESS, hashes)
            if len(self._debts) > MOST_ADDRESSES:
                del self._debts[next(iter(self._debts))]
