"""Replaying, discarding and reopening letters. The table decides, so only one operator wins."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Mapping
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import UNSET, UnsetType

from metroline.agents.dead_letters import DeadLetters, now
from metroline.flow.decoding import Decoder
from metroline.kafka.records import Outgoing
from metroline.operations.decoding import mended
from metroline.operations.letter_selection import Choice, Chooser, Chosen, Order
from metroline.operations.letters import Filter
from metroline.operations.paging import Asked, Count, Note, Words, wholeness
from metroline.tables.browse import Bytes, Header, Shown
from metroline.tables.dead_letters import view
from metroline.tables.dead_letters.commands import Content, Resolution, Resolve
from metroline.tables.dead_letters.keys import State
from metroline.tables.format import moment
from metroline.web.access import operator
from metroline.web.actions import deliver, patience
from metroline.web.peers import Peers
from metroline.web.problems import Problem
from metroline.web.routes import Route

MOST_IDS = 10_000
IDS_PER_COMMAND = 500
#: For the table to apply the next of a request's commands.
PATIENCE_SECONDS = 10.0
MOST_REASONS = 5


class Edit(Asked):
    """What is left out stays as it is."""

    key: Bytes | str | UnsetType | None = UNSET
    value: Bytes | str | UnsetType | None = UNSET
    headers: list[Header] | UnsetType = UNSET


class Discard(Asked):
    """If more letters match than `at-most`, none is changed."""

    ids: Annotated[list[str], msgspec.Meta(max_length=MOST_IDS)] | None = None
    filter: Filter | None = None
    dry_run: bool = False
    note: Note = ""
    at_most: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if (self.ids is None) == (self.filter is None):
            raise ValueError("Expected either `ids` or `filter`")


class Replay(Discard):
    """`rate` is in messages a second. `into` names the flow for letters that have none.

    With `as-new` they get new ids, and so count as no repeats.
    """

    rate: Annotated[float, msgspec.Meta(ge=0.001, le=1e6)] | None = None
    edit: Edit | None = None
    into: Words | None = None
    as_new: bool = False


class Selection(Shown, omit_defaults=True):
    ids: list[str] | None = None
    filter: Filter | None = None
    at_most: int | None = None


class Resolved(Count):
    """`refused` letters stay open, and `refusal` says why.

    A dry run gives a `selection`: the fields that choose these letters, and none that come later.
    """

    refused: int
    refusal: str | None
    selection: Selection | UnsetType = UNSET


class ResolvingApi:
    def __init__(self, letters: DeadLetters, peers: Peers, decoders: Mapping[str, Decoder]) -> None:
        self._decoders = decoders
        self._letters = letters
        self._table = letters.table
        self._peers = peers
        self._chooser = Chooser(letters, peers, decoders)
        for question in (self.content_here, self.flow_here, self.receipts_here):
            peers.offer_for(self._table, question)
        self.routes = [
            Route("POST", "/api/dead-letters/replay", self.replay),
            Route("POST", "/api/dead-letters/discard", self.discard),
            Route("POST", "/api/dead-letters/reopen", self.reopen),
        ]

    async def replay(self, request: web.Request, body: Replay) -> Resolved:
        """Give open dead letters to their flow again, with a full set of attempts."""
        if body.edit and len(body.ids or ()) != 1:
            raise Problem(400, "edit: It needs exactly one letter, in `ids`.")
        if body.into and body.into not in self._letters.owners.flows:
            raise Problem(400, f"into: There is no flow {body.into}.")
        into = body.into or ""
        done = await self._resolve(request, "replayed", body, body.rate, body.edit, into)
        if body.edit and done.complete and not (done.count or body.dry_run):
            why = "it is queued for replay already, or is no longer open"
            raise Problem(409, f"The edit was not applied: {why}.")
        return done

    async def discard(self, request: web.Request, body: Discard) -> Resolved:
        """Mark open dead letters as discarded."""
        return await self._resolve(request, "discarded", body, None, None, "")

    async def reopen(self, request: web.Request, body: Discard) -> Resolved:
        """Mark discarded letters as open again."""
        return await self._resolve(request, "reopened", body, None, None, "")

    async def _resolve(
        self,
        request: web.Request,
        action: Resolution,
        body: Discard,
        rate: float | None,
        edit: Edit | None,
        into: str,
    ) -> Resolved:
        by, began = operator(request), now()
        choice, missing = await self._choose(request, action, body, into)
        chosen, refused = choice.chosen, (sum(choice.refused.values()), _refusal(choice.refused))
        count = sum(map(len, chosen.values()))
        if body.at_most is not None and count > body.at_most:
            raise Problem(409, f"Nothing was changed: {count:,} letters match now. Count again.")
        if choice.refused and not (count or body.dry_run):
            raise Problem(409, str(refused[1]))
        model = Resolve(moment(now()) + os.urandom(8), 0, action, by, body.note, [], into=into)
        model.as_new = isinstance(body, Replay) and body.as_new
        if edit and count:
            model.edit, model.edited = await self._edited(request, chosen, edit, into)
        if body.dry_run:
            selection = _selection(body, chosen, began)
            return Resolved(*wholeness(self._table, missing), count, *refused, selection)
        if count:
            sent = await self._send(request, model, chosen, rate)
            what = _in_words(model, chosen)
            await self._letters.audit(by, action.removesuffix("ed"), into, what, body.note)
            count, unconfirmed = await self._await_receipts(request, model.request, sent)
            if unconfirmed:
                late = "The order is stored, and the rest will follow once its partitions are back."
                return Resolved(False, sorted({*missing, *unconfirmed}), late, count, *refused)
        return Resolved(*wholeness(self._table, missing), count, *refused)

    async def _choose(
        self, request: web.Request, action: Resolution, body: Discard, into: str
    ) -> tuple[Choice, list[int]]:
        is_replay, search = action == "replayed", None
        state: State = "discarded" if action == "reopened" else "open"
        if body.filter:
            if body.filter.state not in ("open", state):
                return Choice(), []
            search = body.filter.search()
            search.state, search.without_queued = state, is_replay
        named = self._chooser.by_partition(body.ids or ())
        return await self._chooser.choose(request, Order(search, named, is_replay, into, state))

    async def _edited(
        self, request: web.Request, chosen: Chosen, edit: Edit, into: str
    ) -> tuple[Content, list[str]]:
        [(number, [letter])] = chosen.items()
        found = await self._peers.gather(request, self._table, self.content_here, letter, [number])
        if found.missing:
            raise Problem(503, str(wholeness(self._table, found.missing)[2]))
        if not (content := found.parts[0]):
            raise Problem(409, "This letter is too large to be kept here, so it cannot be edited.")
        changes = {name: _as_stored(name, getattr(edit, name)) for name in Edit.__struct_fields__}
        if self._decoders:
            found_flow = await self._peers.gather(
                request, self._table, self.flow_here, letter, [number]
            )
            if found_flow.missing:
                raise Problem(503, str(wholeness(self._table, found_flow.missing)[2]))
            changes |= await self._encoded(found_flow.parts[0] or into, content, changes)
        changes = {n: new for n, new in changes.items() if new not in (UNSET, getattr(content, n))}
        return msgspec.structs.replace(content, **changes), list(changes)

    async def _encoded(self, flow: str, old: Content, new: dict[str, object]) -> dict[str, bytes]:
        if not (decoder := self._decoders.get(flow)):
            return {}
        topic, encoded = self._letters.owners.flows[flow].topic, {}
        for name, is_framed in (("key", decoder.reads_keys), ("value", decoder.reads_values)):
            if is_framed and isinstance(data := new[name], bytes):
                encoded[name] = await mended(
                    decoder.registry, topic, name, getattr(old, name), data
                )
        return encoded

    async def flow_here(self, partitions: list[int], letter: bytes) -> str:
        stores, owners = self._table.stores, self._letters.owners
        found = view.whole_letter(stores[partitions[0]], owners, letter) if partitions else None
        return found.consumer if found else ""

    async def content_here(self, partitions: list[int], letter: bytes) -> Content | None:
        for number in partitions:
            if summary := view.summary_of(self._table.stores[number], letter):
                return view.content_of(self._table.stores[number], summary)
        return None

    async def _send(
        self, request: web.Request, model: Resolve, chosen: Chosen, rate: float | None
    ) -> Counter[int]:
        """Return how many commands each partition got. Each takes its share of the rate."""
        total, records = sum(map(len, chosen.values())), []
        for rank, (number, ids) in enumerate(chosen.items()):
            if rate:
                model.interval = min(round(1e6 * total / len(ids) / rate), 2**44)
                model.delay = model.interval * rank // len(chosen)
            for part, start in enumerate(range(0, len(ids), IDS_PER_COMMAND)):
                model.part, model.letters = part, ids[start : start + IDS_PER_COMMAND]
                records.append(Outgoing(None, model.encode(), (), number))
        await deliver(request, self._letters.send, records)
        return Counter(record.partition or 0 for record in records)

    async def _await_receipts(
        self, request: web.Request, name: bytes, sent: Counter[int]
    ) -> tuple[int, list[int]]:
        """The count so far, and the partitions that have not finished."""
        receipts: dict[int, list[int]] = {}
        seconds = patience(request, PATIENCE_SECONDS)
        unfinished, deadline = list(sent), time.monotonic() + seconds
        while unfinished and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            found = await self._peers.gather(
                request, self._table, self.receipts_here, name, unfinished
            )
            latest = receipts | {n: counts for part in found.parts for n, counts in part.items()}
            if latest != receipts:
                receipts, deadline = latest, time.monotonic() + seconds
            unfinished = [n for n in sent if len(receipts.get(n, ())) < sent[n]]
        return sum(map(sum, receipts.values())), unfinished

    async def receipts_here(self, partitions: list[int], name: bytes) -> dict[int, list[int]]:
        return {n: view.receipts(self._table.stores[n], name) for n in partitions}


def _in_words(model: Resolve, chosen: Chosen) -> str:
    """For the audit log, which outlasts a letter's own history."""
    first, *others = (letter for letters in chosen.values() for letter in letters)
    which = f"{1 + len(others)} dead letters" if others else f"the dead letter {first.hex()}"
    how = " as new" * model.as_new + f" into {model.into}" * bool(model.into)
    edit = f", with a changed {' and '.join(model.edited)}" * bool(model.edited)
    return f"asks for {which} to be {model.action}{how}{edit}"


def _selection(body: Discard, chosen: Chosen, began: int) -> Selection:
    """Past the most ids, a letter can come late that failed early. So the count is a bound too."""
    ids = [letter.hex() for letters in chosen.values() for letter in letters]
    if len(ids) <= MOST_IDS or not body.filter:
        return Selection(ids)
    until = min(body.filter.search().until, began)
    return Selection(None, msgspec.structs.replace(body.filter, until=until), len(ids))


def _refusal(refused: dict[str, int]) -> str | None:
    reasons = [
        f"{count:,} dead letter{'s' * (count != 1)} cannot be replayed: {reason}."
        for reason, count in Counter(refused).most_common(MOST_REASONS)
    ]
    hint = "A letter that no flow has is replayed only `into` a flow that you name."
    return " ".join([*reasons, hint]) if reasons else None


def _as_stored(field: str, shown: object) -> object:
    if isinstance(shown, Bytes) and shown.decoded is not UNSET:
        raise Problem(400, f"edit.{field}: Leave out `decoded`, and give the new JSON as `text`.")
    try:
        if isinstance(shown, list):
            return [(h.name.encode(), None if h.value is None else bytes(h.value)) for h in shown]
        if isinstance(shown, str):
            return shown.encode()
        return bytes(shown) if isinstance(shown, Bytes) else shown
    except ValueError:
        raise Problem(400, f"edit.{field}: It is not valid base64.") from None
