"""Calls that meet in one process instance. The engine lets one win, and undoes the others."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable, Hashable
from itertools import count
from typing import TypeVar
from weakref import WeakValueDictionary

from metroline.connectors.engine.rest import Refusal

T = TypeVar("T")

MOST_TRIES = 50
LONGEST_PAUSE_SECONDS = 0.1
#: The engine's error codes for optimistic locking, a deadlock and a foreign key's violation.
_CODES = (1, 10000, 10001)
#: Older engines send no code. Nor is there one if the winner removes a row between two reads.
_WORDS = re.compile(
    r"OptimisticLockingException|ENGINE-03005"
    r"|does not have a subscription to a message event"
    r"|(execution \S+ doesn't exist|Cannot find execution with id)"
    r"|NullPointerException .*\.engine\.impl\.(persistence\.entity|pvm\.runtime)\."
)


def is_lost_race(refusal: Refusal, tries: int) -> bool:
    if refusal.status != 500 or tries >= MOST_TRIES:
        return False
    if refusal.kind == "NullPointerException" and not refusal.text:
        return tries < 3  # Before Java 15 it does not say whether it is the engine's or a task's.
    return refusal.code in _CODES or bool(_WORDS.search(f"{refusal.kind} {refusal.text}"))


class Races:
    def __init__(self) -> None:
        #: By instance, for as long as a call holds or awaits it.
        self._queues: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def win(self, instance: Hashable, call: Callable[[], Awaitable[T]]) -> T:
        """Once a race is lost, this worker's calls to that instance go one at a time."""
        if instance not in self._queues:
            try:
                return await call()
            except Refusal as refusal:
                if not is_lost_race(refusal, 1):
                    raise
        queue = self._queues.setdefault(instance, asyncio.Lock())
        tries = count(2)
        async with queue:
            while True:
                try:
                    return await call()
                except Refusal as refusal:
                    if not is_lost_race(refusal, next(tries)):
                        raise
                # Other workers take part too, and must not come back in step with this one.
                await asyncio.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))
