"""Repeats a look at a cluster's topics, and shows what it finds as warnings in /readyz."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from metroline.core.health import HealthCondition
from metroline.kafka.admin.admin import Admin
from metroline.kafka.connection import Connection
from metroline.kafka.errors import BROKER_ERRORS, describe

#: It doubles with each look. Topics are created, and old workers leave, soon after a start.
FIRST_PAUSE_SECONDS = 2.0


async def watch(
    connection: Connection,
    look: Callable[[Admin], AsyncIterator[str]],
    what: str,
    longest_pause: float,
) -> None:
    """`what` completes "Cannot …" when the look fails. Its earlier warnings then stay."""
    health, pause, has_failed = connection.health.optional(), FIRST_PAUSE_SECONDS, False
    warnings: dict[str, HealthCondition] = defaultdict(health.condition)
    cannot_look = health.condition()
    try:
        while True:
            await asyncio.sleep(pause)
            if not ((admin := connection.topics.admin) and connection.topics.is_surveyed):
                continue
            pause = min(pause * 2, longest_pause)
            try:
                texts = [text async for text in look(admin)]
            except BROKER_ERRORS as error:
                if has_failed:  # Once is no cause for alarm: a new topic has no leader yet.
                    cannot_look.report(f"Cannot {what} on {connection.name}: {describe(error)}.")
                has_failed = True
                continue
            has_failed = False
            cannot_look.resolve()
            for text in warnings.keys() - texts:
                warnings.pop(text).resolve()
            for text in texts:
                warnings[text].report(text)
    finally:  # A reload starts another watch in its place.
        for condition in (cannot_look, *warnings.values()):
            condition.withdraw()
