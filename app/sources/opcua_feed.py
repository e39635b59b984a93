"""One OPC UA subscription, with what was missed before it, or else a record of the gap."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from itertools import count
from typing import Any, NamedTuple

import msgspec
from asyncua import Node, ua
from asyncua.common.subscription import DataChangeNotif, Subscription
from asyncua.ua.uaerrors import UaStatusCodeError

from metroline.config.sources import OpcuaSource
from metroline.connectors.servers.opcua import Opcua, is_of_the_session
from metroline.connectors.servers.opcua_values import as_json, as_time
from metroline.connectors.servers.session import Refused, ServerUnavailable
from metroline.core import clock
from metroline.core.errors import Failure
from metroline.core.waiting import wait_at_most

#: The server's clock is subscribed to as well, so silence means that the subscription is dead.
SILENCE_SECONDS = 10.0
RETRY_SECONDS = 2.0
#: What the server keeps of one node between two reports.
SERVER_QUEUE = 1000
MOST_WAITING = 50_000
HISTORY_PAGE = 1000
NODES_A_REQUEST = 500
#: In a status, they say that the server's queue was full, and values before this one are gone.
_OVERFLOW = 0x480
_CLOCK = 0

Content = dict[str, Any]


class Mark(NamedTuple):
    """The time of a node's last record, and when the server had started then."""

    time: datetime
    started: datetime | None


def _time_of(value: ua.DataValue) -> datetime:
    return (
        value.SourceTimestamp or value.ServerTimestamp or datetime.fromtimestamp(clock.time(), UTC)
    )


def _code_of(value: ua.DataValue) -> int:
    return value.StatusCode.value if value.StatusCode else 0


def _reading(node: str, value: ua.DataValue) -> Content:
    status = ua.StatusCode(ua.UInt32(_code_of(value) & 0xFFFF0000)).name
    return {
        "node": node,
        "value": as_json(value.Value),
        "status": status,
        "time": as_time(_time_of(value)),
    }


def _gap(node: str, start: datetime, end: datetime) -> Content:
    return {"node": node, "gap": {"from": as_time(start), "to": as_time(end)}}


class Feed:
    def __init__(self, session: Opcua, settings: OpcuaSource, marks: dict[str, bytes]) -> None:
        self._session, self._settings = session, settings
        self._marks = {node: msgspec.json.decode(one, type=Mark) for node, one in marks.items()}
        #: By the handle that the server reports them with.
        self._nodes = dict(zip(count(_CLOCK + 1), dict.fromkeys(settings.nodes)))
        #: By handle, why the server has not taken the node.
        self._missing = dict.fromkeys(self._nodes, "")
        self._heard_of: set[str] = set()
        self._waiting: list[tuple[str, ua.DataValue]] = []
        self._has_news, self._heard_at = asyncio.Event(), clock.monotonic()
        self._failure: Failure | None = None
        self._started: datetime | None = None
        self._sequence_number = 0

    @property
    def trouble(self) -> str | None:
        for handle, why in self._missing.items():
            others = f", nor {len(self._missing) - 1} more" if len(self._missing) > 1 else ""
            return f"the server does not give {self._nodes[handle]} ({why}){others}"
        return None

    def datachange_notification(self, node: Node, val: Any, data: DataChangeNotif) -> None:
        self._heard_at, item = clock.monotonic(), data.monitored_item
        number = self._subscription.last_sequence_number or 0
        if number > self._sequence_number + 1:  # The library drops a report that it cannot parse.
            self._failure = Failure("a report of the server was lost")
        self._sequence_number = number
        if len(self._waiting) >= MOST_WAITING:
            self._failure = Failure("readings come faster than Kafka takes them")
        elif item.ClientHandle != _CLOCK and not self._failure:
            self._waiting.append((self._nodes[item.ClientHandle], item.Value))
            self._has_news.set()

    def status_change_notification(self, status: ua.StatusChangeNotification) -> None:
        self._failure = ServerUnavailable(f"it has ended the subscription: {status.Status.name}")
        self._has_news.set()

    async def batches(self) -> AsyncIterator[tuple[list[Content], dict[str, bytes]]]:
        """Records, with the marks that they move. It ends only by raising."""
        client, every = self._session.client, self._settings.every.total_seconds() * 1000
        self._started = await client.get_node("i=2257").read_value()
        self._subscription = subscription = await client.create_subscription(every, self)
        await subscription.create_monitored_items([self._item(_CLOCK, client.get_node("i=2258"))])
        self._heard_at, retry_at = clock.monotonic(), 0.0
        while True:
            if self._missing and clock.monotonic() > retry_at:
                await self._subscribe(subscription)
                retry_at = clock.monotonic() + RETRY_SECONDS
            if not (self._waiting or self._failure):
                await wait_at_most(1, self._has_news.wait())
            self._has_news.clear()
            taken, self._waiting, failure = self._waiting, [], self._failure
            contents: list[Content] = []
            for node, value in taken:
                if node not in self._heard_of or _code_of(value) & _OVERFLOW == _OVERFLOW:
                    async for missed in self._missed(node, value):
                        yield self._with_marks(contents + missed)
                        contents = []
                    is_new = node not in self._heard_of
                    self._heard_of.add(node)
                    if is_new and self._is_known(node, value):
                        continue
                contents.append(self._noted(node, value))
            yield self._with_marks(contents)
            if failure:
                raise failure
            if not (self._waiting or self._session.is_open):
                raise ServerUnavailable("the connection was lost")
            if clock.monotonic() - self._heard_at > SILENCE_SECONDS:
                raise ServerUnavailable("its subscription has fallen silent")

    def _is_known(self, node: str, value: ua.DataValue) -> bool:
        """A new subscription begins with the present value, which may not have changed."""
        return self._marks.get(node) == (_time_of(value), self._started)

    def _noted(self, node: str, value: ua.DataValue) -> Content:
        self._marks[node] = Mark(_time_of(value), self._started)
        return _reading(node, value)

    def _with_marks(self, contents: list[Content]) -> tuple[list[Content], dict[str, bytes]]:
        nodes = {one["node"] for one in contents}
        return contents, {node: msgspec.json.encode(self._marks[node]) for node in nodes}

    def _item(self, handle: int, node: Node) -> ua.MonitoredItemCreateRequest:
        item, settings = ua.MonitoredItemCreateRequest(), self._settings
        item.ItemToMonitor = ua.ReadValueId(
            NodeId=node.nodeid, AttributeId=ua.UInt32(ua.AttributeIds.Value)
        )
        item.MonitoringMode = ua.MonitoringMode.Reporting
        wish = item.RequestedParameters
        wish.ClientHandle, wish.DiscardOldest = ua.UInt32(handle), True
        wish.SamplingInterval = ua.Double(
            1000 if handle == _CLOCK else settings.every.total_seconds() * 1000
        )
        wish.QueueSize = ua.UInt32(1 if handle == _CLOCK else SERVER_QUEUE)
        if settings.deadband and handle != _CLOCK and "Filter" not in self._missing[handle]:
            wish.Filter = ua.DataChangeFilter(
                ua.DataChangeTrigger.StatusValue,
                ua.UInt32(ua.DeadbandType.Absolute),
                ua.Double(settings.deadband),
            )
        return item

    async def _subscribe(self, subscription: Subscription) -> None:
        """A controller that has just started may not have its nodes yet.

        One that is no number refuses the deadband, and is then asked for without it.
        """
        await self._session.read_namespaces()
        items = []
        for handle in self._missing:
            try:
                items.append(self._item(handle, self._session.node(self._nodes[handle])))
            except Refused as refusal:
                self._missing[handle] = refusal.message
        for at in range(0, len(items), NODES_A_REQUEST):
            some = items[at : at + NODES_A_REQUEST]
            for item, answer in zip(
                some, await subscription.create_monitored_items(some), strict=True
            ):
                if isinstance(answer, ua.StatusCode):
                    self._missing[item.RequestedParameters.ClientHandle] = answer.name
                else:
                    del self._missing[item.RequestedParameters.ClientHandle]

    async def _missed(self, node: str, present: ua.DataValue) -> AsyncIterator[list[Content]]:
        """What came between the node's last record and this value, as far as the history has it."""
        if not (mark := self._marks.get(node)) or self._is_known(node, present):
            return
        start, end = mark.time, _time_of(present)
        values = await self._history(node, start, end) if start < end else []
        # Only a history that still has the last record's value, or an older one, lacks nothing.
        is_whole = bool(values) and _time_of(values[0]) <= start
        # While a server is down, nothing notes what the machine does.
        restart = self._started if mark.started != self._started else None
        while later := [one for one in values if start < _time_of(one) < end]:
            contents = []
            for value in later:
                if not is_whole or (restart and _time_of(value) >= restart):
                    contents.append(_gap(node, start, _time_of(value)))
                    is_whole, restart = (
                        True,
                        restart if restart and _time_of(value) < restart else None,
                    )
                contents.append(self._noted(node, value))
                start = _time_of(value)
                if restart:
                    self._marks[node] = Mark(start, mark.started)
            yield contents
            values = await self._history(node, start, end)
            is_whole = bool(values)
        if restart or not is_whole or _time_of(values[-1]) < end:
            yield [_gap(node, start, max(start, end, restart or end))]

    async def _history(self, node: str, start: datetime, end: datetime) -> list[ua.DataValue]:
        """Empty if the server keeps none."""
        details = ua.ReadRawModifiedDetails(False, start, end, ua.UInt32(HISTORY_PAGE), True)
        try:
            result = await self._session.node(node).history_read(details)
        except UaStatusCodeError as error:
            if is_of_the_session(error):
                raise
            return []
        if result.ContinuationPoint:  # A server has few, and the next page is asked for by time.
            await self._release(node, details, result.ContinuationPoint)
        values = getattr(result.HistoryData, "DataValues", None) or []
        return [one for one in values if _code_of(one) != ua.StatusCodes.BadBoundNotFound]

    async def _release(self, node: str, details: ua.ReadRawModifiedDetails, point: Any) -> None:
        wanted = ua.HistoryReadValueId(
            NodeId=self._session.node(node).nodeid, ContinuationPoint=point
        )
        request = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Both, True, [wanted])
        await self._session.client.uaclient.history_read(request)
