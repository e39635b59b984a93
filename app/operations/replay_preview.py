"""Where letters stand in their flows, and what their replays would do."""

from collections import Counter
from collections.abc import Mapping

from metroline.flow.flow import Flow
from metroline.flow.replay_plan import Plan, plan_of
from metroline.flow.replay_start import progress_or_none
from metroline.flow.stored_progress import CannotGoOn
from metroline.tables.browse import Shown
from metroline.tables.dead_letters.commands import Restart
from metroline.tables.dead_letters.view import Standing


class ReplayPlan(Shown):
    """What becomes of `count` letters of one flow. `goes-on-at` is null if no step is left.

    Both lists have steps that may have had their effect and run again. Those that are
    `taken-for-repeats` send the key that they had, so a system that knows it does nothing twice.
    """

    flow: str
    count: int
    failed_at: str | None
    goes_on_at: str | None
    left_out: str | None
    repeated: tuple[str, ...]
    taken_for_repeats: tuple[str, ...]


class Planner:
    """For one request. Most of its letters stand at the same few places."""

    def __init__(self, flows: Mapping[str, Flow], restart: Restart, as_new: bool) -> None:
        self._flows, self._restart, self._as_new = flows, restart, as_new
        self._known: dict[tuple[str, bytes], Plan | str] = {}
        self.counts: Counter[tuple[str, Plan]] = Counter()

    def add(self, flow: str, outline: bytes) -> str | None:
        """Count a letter, or say why it cannot be replayed in this way."""
        if (flow, outline) not in self._known:
            try:
                plan = plan_of(self._flows[flow], outline, self._restart, self._as_new)
                self._known[flow, outline] = plan
            except CannotGoOn as refusal:
                self._known[flow, outline] = refusal.message.rstrip(". ")
        if isinstance(found := self._known[flow, outline], str):
            return found
        self.counts[flow, found] += 1
        return None


def standing_of(flow: Flow, outline: bytes) -> Standing:
    stored = progress_or_none(outline)
    failed_at = stored.label_of(stored.failed) if stored else None
    try:
        return Standing(failed_at, plan_of(flow, outline, Restart()).goes_on_at, None)
    except CannotGoOn as refusal:
        return Standing(failed_at, None, refusal.message)
