"""One worker sends the deployment's alerts: the owner of the dead letters' first partition.

What it has told is kept on the control topic, so its successor neither repeats an alert nor forgets
to say that it is over. A crash between the sending and that write repeats one.
"""

import asyncio
from functools import partial
from hashlib import blake2b

import msgspec

from metroline.alerts import receiver
from metroline.alerts.news import Newsdesk, Told
from metroline.alerts.troubles import Situation, TroubleFinder
from metroline.cluster.control import Control
from metroline.cluster.questions import Asker
from metroline.config.alerts import Alert
from metroline.core import clock
from metroline.core.health import HealthCondition
from metroline.core.threads import in_thread
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.producer import NotWritten
from metroline.operations.catalog import Operations
from metroline.operations.flows.status import FlowsQuery
from metroline.operations.letters import CausesQuery
from metroline.operations.paging import Paged
from metroline.runtime import Agents

LOOK_SECONDS = 2.0
SEND_SECONDS = 60.0
#: The pause after a failed sending doubles up to this.
LONGEST_PAUSE_SECONDS = 60.0
CATCH_UP_SECONDS = 10.0
_ALL = 1_000_000
_WATCHER = Asker("alerts")


class AlertSender:
    def __init__(self, agents: Agents, operations: Operations) -> None:
        self._agents, self._operations = agents, operations

    @property
    def _is_in_charge(self) -> bool:
        return 0 in self._agents.letters.table.stores

    async def run(self) -> None:
        with self._agents.health.optional().condition() as condition:
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                try:
                    if self._is_in_charge:
                        await self._take_charge(condition)
                except BROKER_ERRORS as error:
                    condition.report(f"No alerts are sent: {describe(error)}.")

    async def _take_charge(self, condition: HealthCondition) -> None:
        agents, control = self._agents, self._agents.home_control
        try:
            await control.create()
        except NotWritten as refusal:  # An alert that is repeated is better than none.
            condition.report(f"Alerts may be repeated after a restart: {refusal}.")
        else:
            async with asyncio.timeout(CATCH_UP_SECONDS):
                await control.catch_up()
            condition.resolve()
        channels = [_Channel(agents, control, *one) for one in enumerate(agents.config.alerts)]
        try:
            while self._is_in_charge:
                situation = await self._look()
                for channel in channels if self._is_in_charge else ():
                    channel.take(situation)
                await asyncio.sleep(LOOK_SECONDS)
        finally:
            for channel in channels:
                channel.close()

    async def _look(self) -> Situation:
        operations = self._operations
        flows, causes, services = await asyncio.gather(
            operations.status.list_flows(_WATCHER, FlowsQuery(_ALL)),
            operations.letters.list_causes(_WATCHER, CausesQuery(_ALL)),
            operations.services.list_services(_WATCHER, Paged(_ALL)),
        )
        is_known = all(flow.lag is not None or flow.reason for flow in flows.items)
        is_whole = flows.complete and causes.complete and services.complete and is_known
        return Situation(flows, causes.items, services.items, is_whole and not flows.unanswered)


class _Channel:
    """One item of `alerts`. A receiver that is slow delays no other."""

    def __init__(self, agents: Agents, control: Control, index: int, alert: Alert) -> None:
        self._agents, self._control, self._alert, self._index = agents, control, alert, index
        digest = blake2b(repr((alert.on, alert.flows)).encode(), digest_size=4).hexdigest()
        self._key = f"alert {index} {digest}"
        self._told = msgspec.json.decode(control.values.get(self._key, b"{}"), type=dict[str, Told])
        self._finder, self._desk = TroubleFinder(alert), Newsdesk(1 / alert.at_most)
        self._condition = agents.health.optional().condition()
        self._sending: asyncio.Task[None] | None = None
        self._pause = LOOK_SECONDS / 2

    def take(self, situation: Situation) -> None:
        if self._sending and not self._sending.done():
            return
        if self._sending:
            self._sending.result()
        self._sending = asyncio.create_task(self._tell(situation))

    async def _tell(self, situation: Situation) -> None:
        alert, told, now = self._alert, self._told, clock.time()
        troubles = self._finder.find(
            situation, lambda name: name in told and not told[name].is_over
        )
        news = self._desk.news(troubles, situation.is_whole, told, now)
        if not (news.troubles or news.over):
            return
        words = news.words(self._agents.config.id, alert.console or self._agents.url)
        send = partial(receiver.send, alert.to.get_secret_value(), *words, not news.troubles)
        try:
            await asyncio.wait_for(in_thread(send), SEND_SECONDS)
            self._told = news.told(told, now, 1 / alert.at_most)
            await self._control.put(self._key, msgspec.json.encode(self._told))
        except (receiver.NotSent, TimeoutError) as error:
            why = str(error).rstrip(".") or "it takes too long"
            self._condition.report(
                f"alerts[{self._index}] cannot be sent, and is tried again: {why}."
            )
            self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(self._pause)
        except NotWritten as refusal:
            self._condition.report(f"Alerts may be repeated after a restart: {refusal}.")
        else:
            self._pause = LOOK_SECONDS / 2
            self._condition.resolve()

    def close(self) -> None:
        self._condition.withdraw()
        if self._sending:
            self._sending.cancel()
