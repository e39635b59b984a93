"""What a replay will do, in sentences."""

from collections.abc import Iterator
from typing import Any


def plan_in_words(plan: dict[str, Any], subject: str = "the replay") -> Iterator[str]:
    where = f"goes on at {plan['goes-on-at']}" if plan["goes-on-at"] else "has no step left"
    without = f", without {plan['left-out']}" if plan["left-out"] else ""
    yield f"{plan['count']:,} of {plan['flow']}: {subject} {where}{without}."
    if steps := plan["repeated"]:
        yield f"  These may have had their effect, and would repeat it: {', '.join(steps)}."
    if steps := plan["taken-for-repeats"]:
        yield f"  These run again with the same key, and pass for repeats: {', '.join(steps)}."


def standing_in_words(standing: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    """Each with its heading."""
    if standing and standing["failed-at"]:
        yield "failed at", standing["failed-at"]
    if standing and standing["cannot-go-on"]:
        yield "goes on at", f"It cannot go on: {standing['cannot-go-on']}."
    elif standing:
        yield "goes on at", standing["goes-on-at"] or "No step is left."
