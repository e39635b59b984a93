"""What keeps a worker from being ready, for `/readyz` and for the log."""

import logging
from collections import Counter
from copy import copy
from typing import Self

from metroline.core import clock
from metroline.core.redaction import redact

log = logging.getLogger(__name__)

REMINDER_SECONDS = 300
#: A loss cannot be resolved, so its warning stands for this long.
LOSS_WARNING_SECONDS = 24 * 3600


class Health:
    def __init__(self) -> None:
        self._reasons: dict[HealthCondition, str] = {}
        self._warnings: dict[HealthCondition, str] = {}
        self._logged_at: dict[str, float] = {}
        self._is_optional = False
        self._flow: str | None = None
        #: By topic, the offsets that were deleted before this worker had read them.
        self.deleted_unread: Counter[str] = Counter()
        self._deleted_at: dict[str, float] = {}
        self._last_deleted: dict[tuple[str, int], tuple[int, int]] = {}

    def optional(self) -> Self:
        """For a part that flows can do without. It delays readiness only while it is starting."""
        part = copy(self)
        part._is_optional = True
        return part

    def before(self, flow: str) -> Self:
        """For what one flow needs before it can run. Once that is reported, the flow is waiting."""
        part = copy(self)
        part._flow = flow
        return part

    @property
    def waiting_flows(self) -> set[str]:
        return {one.flow for one in self._reasons if one.flow and one.was_reported}

    @property
    def reasons_but_waiting_flows(self) -> list[str]:
        waiting = self.waiting_flows
        return sorted({why for one, why in self._reasons.items() if one.flow not in waiting})

    @property
    def reasons(self) -> list[str]:
        return sorted(set(self._reasons.values()))

    @property
    def warnings(self) -> list[str]:
        since = clock.monotonic() - LOSS_WARNING_SECONDS
        losses = (self._loss_on(topic) for topic, at in self._deleted_at.items() if at > since)
        return sorted({*self._warnings.values(), *losses})

    def note_deleted_unread(self, topic: str, partition: int, start: int, stop: int) -> None:
        """A reader wanted the offset `start`, but the partition now begins at `stop`."""
        if start < stop and self._last_deleted.get((topic, partition)) != (start, stop):
            # A lane that restarts meets the same gap again, which must count only once.
            self._last_deleted[topic, partition] = start, stop
            self.deleted_unread[topic] += stop - start
            self._deleted_at[topic] = clock.monotonic()
            log.warning("%s", self._loss_on(topic))

    def _loss_on(self, topic: str) -> str:
        return (
            f"{self.deleted_unread[topic]:,} offsets of {topic} were deleted unread. "
            "Have their records sent again, and raise the topic's retention.ms or retention.bytes."
        )

    def condition(self, until_then: str | None = None) -> "HealthCondition":
        """Something that can go wrong. With `until_then`, it starts out not ready, but quietly."""
        condition = HealthCondition(self)
        if until_then:
            self._reasons[condition] = until_then
        return condition

    def _report(self, condition: "HealthCondition", reason: str) -> None:
        shown = self._warnings if self._is_optional else self._reasons
        if shown.get(condition) != reason:
            self._withdraw(condition)
            shown[condition] = reason
        now = clock.monotonic()
        if reason not in self._logged_at or now - self._logged_at[reason] > REMINDER_SECONDS:
            self._logged_at[reason] = now
            log.log(logging.WARNING if self._is_optional else logging.ERROR, "%s", reason)

    def _withdraw(self, condition: "HealthCondition") -> str | None:
        """Return its reason if that was logged, and no other condition shares it."""
        reason = self._reasons.pop(condition, None) or self._warnings.pop(condition, None)
        if (
            reason is None
            or reason not in self._logged_at
            or reason in self.reasons + self.warnings
        ):
            return None
        del self._logged_at[reason]
        return reason


class HealthCondition:
    """Holds at most one reason. A reason that several share is logged once, and then rarely."""

    def __init__(self, health: Health) -> None:
        self.health = health
        self.flow = health._flow
        self.was_reported = False

    @property
    def reason(self) -> str | None:
        return self.health._reasons.get(self) or self.health._warnings.get(self)

    def report(self, reason: str) -> None:
        self.was_reported = True
        self.health._report(self, redact(reason))

    def resolve(self) -> None:
        if reason := self.health._withdraw(self):
            log.info("Resolved: %s", reason.partition(". ")[0])

    def withdraw(self) -> None:
        """It is no longer this worker's to report, which does not mean that it is mended."""
        self.health._withdraw(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.withdraw()
