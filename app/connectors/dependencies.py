"""The connectors that one flow depends on. It stops while any of them is down or limited."""

from bisect import insort
from collections.abc import Callable, Iterable
from functools import cached_property

from metroline.connectors.connector import Connector
from metroline.core.run_context import Hold


class Dependencies(list[Connector]):
    """Sorted by name. Most steps add theirs when they are built, and a script at its first call."""

    def __init__(self, main: "Dependencies | None" = None) -> None:
        #: Those that stop the flow.
        self.main = self if main is None else main
        #: Those that a script could add later.
        self.possible: set[Connector] = set()
        #: Shuts the flow's gate.
        self.hold = Hold()
        #: Set by the flow's agent. It lets one message through the shut gate.
        self.probe: Callable[[bool], bool] = lambda only_suspended: False

    @cached_property
    def of_on_failure(self) -> "Dependencies":
        """No gate watches these, so a system that only `on-failure` uses never stops the flow."""
        return Dependencies(self)

    @property
    def used(self) -> list[Connector]:
        """With those of `on-failure`."""
        return [*self, *(one for one in self.of_on_failure if one not in self)]

    @property
    def usable(self) -> set[Connector]:
        """Also with those that a script could call."""
        return {*self.used, *self.possible, *self.of_on_failure.possible}

    def add(self, connector: Connector) -> None:
        if connector not in self:
            insort(self, connector, key=lambda one: one.name)
            connector.hold.watchers.append(self._update_hold)
            if connector.breaker:
                connector.breaker.probers.append(self._probe)
            self._update_hold()

    def update(self, connectors: Iterable[Connector]) -> None:
        for connector in connectors:
            self.add(connector)

    def release(self) -> None:
        """For a flow that no longer runs. Its connectors would keep it in memory."""
        for dependencies in (self, self.of_on_failure):
            for connector in dependencies:
                connector.hold.watchers.remove(dependencies._update_hold)
                if connector.breaker:
                    connector.breaker.probers.remove(dependencies._probe)

    def _probe(self, only_suspended: bool) -> bool:
        return self.probe(only_suspended)

    def _update_hold(self) -> None:
        self.hold.set(next((one.hold.reason for one in self if one.hold.reason), None))
