"""Replaying, discarding and reopening letters. The table decides, so only one operator wins."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Annotated

import msgspec
from msgspec import UNSET, UnsetType

from metroline.agents.dead_letters import DeadLetters
from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.core import clock
from metroline.delivery.failure_record import now
from metroline.flow.decoding import Decoder
from metroline.flow.flow import Flow
from metroline.kafka.records import Outgoing
from metroline.operations.acting import deliver, operator
from metroline.operations.decoding import mended, mended_number
from metroline.operations.errors import Conflict, InvalidInput
from metroline.operations.letter_search import SearchTexts
from metroline.operations.letter_selection import Chosen, Criteria, LetterSelector, SelectedLetters
from metroline.operations.letters import Filter
from metroline.operations.paging import Asked, Count, Note, Words, from_owner, wholeness
from metroline.operations.replay_preview import ReplayPlan
from metroline.tables.browse import Bytes, Header, Shown
from metroline.tables.dead_letters import view
from metroline.tables.dead_letters.commands import (
    FROM_START,
    MOST_IDS_IN_AUDIT,
    About,
    LetterContent,
    Resolution,
    Resolve,
    Restart,
)
from metroline.tables.dead_letters.keys import State
from metroline.tables.dead_letters.resolution import summary_of
from metroline.tables.format import moment

MOST_IDS = 10_000
IDS_PER_COMMAND = 500
#: How long to wait for the table to apply the next of a request's commands.
APPLY_SECONDS = 10.0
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

    With `as-new` they get new ids, and so count as no repeats. Each goes on where it failed,
    unless `from` is `start` or a step. `skip` leaves out the step that failed.
    """

    rate: Annotated[float, msgspec.Meta(ge=0.001, le=1e6)] | None = None
    edit: Edit | None = None
    into: Words | None = None
    as_new: bool = False
    from_: Words | None = msgspec.field(default=None, name="from")
    skip: bool = False


class Selection(Shown, omit_defaults=True):
    ids: list[str] | None = None
    filter: Filter | None = None
    at_most: int | None = None


class Resolved(Count):
    """`refused` letters stay open, and `refusal` says why.

    A dry run gives a `selection`: the fields that choose these letters, and none that come later.
    That of a replay also gives `plans`, the most frequent first.
    """

    refused: int
    refusal: str | None
    selection: Selection | UnsetType = UNSET
    plans: list[ReplayPlan] | UnsetType = UNSET


CONTENT = Question[bytes, tuple[LetterContent | None, str]]("letters.content")
RECEIPTS = Question[bytes, dict[int, list[int]]]("letters.receipts")


class LetterResolver:
    def __init__(
        self,
        letters: DeadLetters,
        peers: Peers,
        texts: Callable[[], SearchTexts],
        decoders: Mapping[str, Decoder],
        flows: Mapping[str, Flow],
    ) -> None:
        self._decoders = decoders
        self._letters = letters
        self._table = letters.table
        self._peers = peers
        self._selector = LetterSelector(letters, peers, texts, flows)
        peers.answer_for(self._table, CONTENT, self._local_content)
        peers.answer_for(self._table, RECEIPTS, self._local_receipts)

    async def replay(self, asker: Asker, body: Replay) -> Resolved:
        """Give open dead letters to their flow again, with a full set of attempts."""
        if body.edit and len(body.ids or ()) != 1:
            raise InvalidInput("edit: It needs exactly one letter, in `ids`.")
        if body.edit and body.from_ not in (None, FROM_START):
            raise InvalidInput("from: A mended letter starts at its first step. Leave this out.")
        if body.into and body.into not in self._letters.owners.flows:
            raise InvalidInput(f"into: There is no flow {body.into}.")
        done = await self._resolve(asker, "replayed", body)
        if body.edit and done.complete and not (done.count or body.dry_run):
            why = "it is queued for replay already, or is no longer open"
            raise Conflict(f"The edit was not applied: {why}.")
        return done

    async def discard(self, asker: Asker, body: Discard) -> Resolved:
        """Mark open dead letters as discarded. A run's letter ends that run, and undoes nothing."""
        return await self._resolve(asker, "discarded", body)

    async def reopen(self, asker: Asker, body: Discard) -> Resolved:
        """Mark discarded letters as open again."""
        return await self._resolve(asker, "reopened", body)

    async def _resolve(self, asker: Asker, action: Resolution, body: Discard) -> Resolved:
        by, began = operator(asker), now()
        options = body if isinstance(body, Replay) else Replay(ids=[])
        into = options.into or ""
        is_mended = options.edit not in (None, Edit())
        restart = Restart(FROM_START if is_mended else options.from_ or "", options.skip)
        choice, missing = await self._choose(asker, action, body, into, restart, options.as_new)
        chosen, refused = choice.chosen, (sum(choice.refused.values()), _refusal(choice, action))
        count = sum(map(len, chosen.values()))
        if body.at_most is not None and count > body.at_most:
            raise Conflict(f"Nothing was changed: {count:,} letters match now. Count again.")
        if choice.refused and not (count or body.dry_run):
            raise Conflict(str(refused[1]))
        model = Resolve(moment(now()) + os.urandom(8), 0, action, by, body.note, [], into=into)
        model.as_new, model.restart = options.as_new, restart
        if options.edit and count:
            model.edit, model.edited = await self._edited(chosen, options.edit, into)
        if body.dry_run:
            selection = _selection(asker, body, chosen, began)
            plans = [ReplayPlan(flow, its, *plan) for (flow, plan), its in choice.plans]
            foreseen = (selection, plans if action == "replayed" else UNSET)
            return Resolved(*wholeness(self._table, missing), count, *refused, *foreseen)
        if count:
            sent = await self._send(asker, model, chosen, options.rate)
            count, unconfirmed = 0, list(sent)
            try:
                count, unconfirmed = await self._await_receipts(asker, model.request, sent)
            finally:  # Also if the worker stops meanwhile.
                what = _in_words(model, choice, None if unconfirmed else count)
                about = _about(choice, options.rate)
                await self._letters.audit(by, action.removesuffix("ed"), what, body.note, about)
            if unconfirmed:
                late = "The order is stored, and the rest will follow once its partitions are back."
                return Resolved(False, sorted({*missing, *unconfirmed}), late, count, *refused)
        return Resolved(*wholeness(self._table, missing), count, *refused)

    async def _choose(
        self,
        asker: Asker,
        action: Resolution,
        body: Discard,
        into: str,
        restart: Restart,
        as_new: bool,
    ) -> tuple[SelectedLetters, list[int]]:
        is_replay, search = action == "replayed", None
        state: State = "discarded" if action == "reopened" else "open"
        if body.filter:
            if body.filter.state not in ("open", state):
                return SelectedLetters(), []
            search = body.filter.search(asker)
            search.state, search.without_queued = state, is_replay
        named = self._selector.by_partition(body.ids or ())
        criteria = Criteria(search, named, is_replay, into, state, restart, as_new, asker.flows)
        return await self._selector.choose(criteria)

    async def _edited(
        self, chosen: Chosen, edit: Edit, into: str
    ) -> tuple[LetterContent, list[str]]:
        [(number, [letter])] = chosen.items()
        found = await self._peers.gather(self._table, CONTENT, letter, [number])
        content, flow = from_owner(self._table, found)
        if not content:
            raise Conflict("This letter is too large to be kept here, so it cannot be edited.")
        changes = {name: _as_stored(name, getattr(edit, name)) for name in Edit.__struct_fields__}
        changes |= await self._encoded(flow or into, content, changes)
        changes = {n: new for n, new in changes.items() if new not in (UNSET, getattr(content, n))}
        return msgspec.structs.replace(content, **changes), list(changes)

    async def _encoded(
        self, flow: str, old: LetterContent, new: dict[str, object]
    ) -> dict[str, bytes]:
        if not (decoder := self._decoders.get(flow)):
            return {}
        topic, encoded = self._letters.owners.flows[flow].topic, {}
        if decoder.number_format and isinstance(key := new["key"], bytes):
            encoded["key"] = mended_number(decoder.number_format, key)
        for name, is_framed in (("key", decoder.keys), ("value", decoder.values)):
            if is_framed and decoder.registry and isinstance(data := new[name], bytes):
                encoded[name] = await mended(
                    decoder.registry, topic, name, getattr(old, name), data
                )
        return encoded

    async def _local_content(
        self, partitions: list[int], letter: bytes
    ) -> tuple[LetterContent | None, str]:
        """Also the name of the letter's flow, whose schemas an edit is written with."""
        store = self._table.stores[partitions[0]]
        summary = summary_of(store, letter)
        shown = view.whole_letter(store, self._letters.owners, letter)
        return view.content_of(store, summary) if summary else None, shown.consumer if shown else ""

    async def _send(
        self, asker: Asker, model: Resolve, chosen: Chosen, rate: float | None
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
        await deliver(asker, self._letters.send, records)
        return Counter(record.partition or 0 for record in records)

    async def _await_receipts(
        self, asker: Asker, name: bytes, sent: Counter[int]
    ) -> tuple[int, list[int]]:
        """The count so far, and the partitions that have not finished."""
        receipts: dict[int, list[int]] = {}
        seconds = asker.timeout(APPLY_SECONDS)
        unfinished, deadline = list(sent), clock.monotonic() + seconds
        while unfinished and clock.monotonic() < deadline:
            await asyncio.sleep(0.05)
            found = await self._peers.gather(self._table, RECEIPTS, name, unfinished)
            latest = receipts | {n: counts for part in found.parts for n, counts in part.items()}
            if latest != receipts:
                receipts, deadline = latest, clock.monotonic() + seconds
            unfinished = [n for n in sent if len(receipts.get(n, ())) < sent[n]]
        return sum(map(sum, receipts.values())), unfinished

    async def _local_receipts(self, partitions: list[int], name: bytes) -> dict[int, list[int]]:
        return {n: view.receipts(self._table.stores[n], name) for n in partitions}


def _about(choice: SelectedLetters, rate: float | None) -> About:
    ids = (letter.hex() for letters in choice.chosen.values() for letter in letters)
    cause = next(iter(choice.causes.items())) if len(choice.causes) == 1 else None
    named = list(islice(ids, MOST_IDS_IN_AUDIT))
    return About(sorted(choice.flows), letters=named, cause=cause, rate=rate)


def _in_words(model: Resolve, choice: SelectedLetters, changed: int | None) -> str:
    """For the audit log, which outlasts a letter's history. `changed` is None if unknown."""
    first, *others = (letter for letters in choice.chosen.values() for letter in letters)
    which = f"{1 + len(others):,} dead letters" if others else f"the dead letter {first.hex()}"
    which += f" of {', '.join(sorted(one or 'no flow' for one in choice.flows))}" * (not model.into)
    how = " as new" * model.as_new + f" into {model.into}" * bool(model.into)
    if model.restart.at and not model.edited:
        how += " from the start" if model.restart.at == FROM_START else f" from {model.restart.at}"
    how += " without the step that failed" * model.restart.skip
    edit = f", with a changed {' and '.join(model.edited)}" * bool(model.edited)
    if changed is None:
        return f"asked for {which} to be {model.action}{how}{edit}, which was not confirmed in time"
    if not changed:
        return (
            f"changed nothing: {which} had been resolved meanwhile, and could not be {model.action}"
        )
    done = "queued for replay" if model.interval else model.action
    if changed <= len(others):
        return f"{done} {changed:,} of {which}{how}. The others had been resolved meanwhile"
    return f"{done} {which}{how}{edit}"


def _selection(asker: Asker, body: Discard, chosen: Chosen, began: int) -> Selection:
    """Too many ids are replaced by the filter, up to the time of the dry run.

    A letter that failed before then can still arrive later, so the count is a bound too.
    """
    ids = [letter.hex() for letters in chosen.values() for letter in letters]
    if len(ids) <= MOST_IDS or not body.filter:
        return Selection(ids)
    until = min(body.filter.search(asker).until, began)
    return Selection(None, msgspec.structs.replace(body.filter, until=until), len(ids))


def _refusal(choice: SelectedLetters, action: Resolution) -> str | None:
    reasons = [
        f"{count:,} dead letter{'s' * (count != 1)} cannot be {action}: {reason}."
        for reason, count in Counter(choice.refused).most_common(MOST_REASONS)
    ]
    hint = "A letter that no flow has is replayed only `into` a flow that you name."
    return " ".join([*reasons, *[hint] * choice.has_strays]) if reasons else None


def _as_stored(field: str, shown: object) -> object:
    if isinstance(shown, Bytes) and shown.decoded is not UNSET:
        raise InvalidInput(f"edit.{field}: Leave out `decoded`, and give the new JSON as `text`.")
    try:
        if isinstance(shown, list):
            return [(h.name.encode(), None if h.value is None else bytes(h.value)) for h in shown]
        if isinstance(shown, str):
            return shown.encode()
        return bytes(shown) if isinstance(shown, Bytes) else shown
    except ValueError:
        raise InvalidInput(f"edit.{field}: It is not valid base64.") from None
