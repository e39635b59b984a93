"""A Progress as bytes, for a header, a held message, a dead letter or a run.

Each message in it is stored as what the steps have changed in the one before: the original, then
those that splits are working on, then the one at its place.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

from msgspec import UNSET
from msgspec.msgpack import encode
from msgspec.structs import replace

from metroline.core.errors import Failure
from metroline.core.secret_references import Reference, SecretIsGone, put_back
from metroline.flow.progress import START, PartPlace, Progress, Relation, StepRef
from metroline.flow.stored_vars import read_variable, rewrite_variable, write_variable
from metroline.message import Error, Message, Part, errors_of, with_errors
from metroline.tables.format import (
    Reader,
    Stored,
    StoredHeaders,
    Unreadable,
    load_headers,
    store_headers,
)
from metroline.tables.storage.checkpoint import NewerFormat


class CannotGoOn(Failure):
    """To start it again would repeat what it has done, so an operator must decide."""

    retryable = False
    must_not_repeat = True


class MessageChanges(Stored):
    #: The key as bytes and, if a schema has decoded it, as text. None if it is unchanged.
    key: tuple[bytes | None, str | None] | None
    #: With its encoding.
    value: tuple[bytes | None, str] | None
    headers: StoredHeaders | None
    vars: dict[str, bytes]
    #: Of the `catch` steps that it is in, outermost first.
    errors: tuple[Error, ...]
    part: tuple[int, int, str] | None

    @classmethod
    def between(cls, before: Message, after: Message) -> Self:
        """Raises CannotGoOn."""
        key, part = (after.raw_key, after.decoded_key), after.part
        value = (after.raw_value, after.encoding)
        is_same = value == (before.raw_value, before.encoding)
        is_same &= (before.decoded is UNSET) == (after.decoded is UNSET)
        return cls(
            None if key == (before.raw_key, before.decoded_key) else key,
            None if is_same else value,
            None if after.headers == before.headers else store_headers(after.headers),
            dict(_new_variables(before, after)),
            tuple(map(_storable, errors_of(after))) if after.error else (),
            (part.index, part.count, part.suffix) if part else None,
        )

    def applied_to(self, before: Message) -> Message:
        changes: dict[str, Any] = {"part": self.part and Part(*self.part)}
        if self.key:
            changes["raw_key"], changes["decoded_key"] = self.key
        if self.value:
            changes["raw_value"], changes["encoding"], changes["decoded"] = *self.value, UNSET
        if self.headers is not None:
            changes["headers"] = load_headers(self.headers)
        saved = {name: read_variable(data, before) for name, data in self.vars.items()}
        after = replace(before, vars={**before.vars, **saved}, **changes)
        return with_errors(after, self.errors) if self.errors or before.error else after

    def rewritten(self, change: Callable[[bytes], bytes]) -> Self:
        """With each text and all bytes of the message changed."""

        def data(its: bytes | None) -> bytes | None:
            return its and change(its)

        def text(its: str) -> str:
            return change(its.encode()).decode()

        key, value, headers = self.key, self.value, self.headers
        return replace(
            self,
            key=key and (data(key[0]), key[1] and text(key[1])),
            value=value and (data(value[0]), value[1]),
            headers=headers and [(change(name), data(its)) for name, its in headers],
            vars={name: rewrite_variable(its, change) for name, its in self.vars.items()},
            errors=tuple(one._replace(message=text(one.message)) for one in self.errors),
        )


def _bytes_of(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8)


def _storable(error: Error) -> Error:
    """It can quote half of a surrogate pair, which JSON can hold and UTF-8 cannot."""
    return Error(*(text.encode(errors="backslashreplace").decode() for text in error))


def _new_variables(before: Message, after: Message) -> Iterator[tuple[str, bytes]]:
    for name, value in after.vars.items():
        if before.vars.get(name, UNSET) is not value:
            try:
                yield name, write_variable(value)
            except (TypeError, RecursionError) as error:
                why = error if isinstance(error, TypeError) else "is nested too deeply"
                raise CannotGoOn(
                    f"vars.{name} {why}, which cannot be stored. Save what JSON can hold"
                ) from None


class StoredProgress(Stored):
    """The fields of a Progress. All but its messages can be read without the flow."""

    steps: tuple[StepRef, ...]
    place: int = START
    relation: Relation = "at"
    ahead: bytes = b""
    #: The number of each split that it is inside, with the index of its part.
    parts: tuple[tuple[int, int], ...] = ()
    messages: tuple[MessageChanges, ...] = ()
    failed: int | None = None
    left_out: int | None = None
    #: Why its messages are missing. Then it cannot go on, and can only start again.
    lost: str = ""
    #: The label of the step at which an operator has asked it to go on instead.
    go_on_at: str = ""
    #: Of a durable flow's dead letter: the run, which has the messages.
    run: bytes = b""
    #: The secrets of the configuration that have been taken out of its messages.
    secrets: tuple[Reference, ...] = ()
    #: That run is cancelled, and has failed in an `undo`.
    is_undoing: bool = False
    #: For each of `parts`, if any has them: its `finished`, `beside` and `earlier`.
    other_parts: tuple[tuple[bytes, tuple["StoredProgress", ...], tuple[int, ...]], ...] = ()

    @classmethod
    def of(cls, progress: Progress, original: Message) -> Self:
        """Raises CannotGoOn."""
        chain = [original, *(part.whole for part in progress.parts), progress.message]
        changes = () if progress.place == START else map(MessageChanges.between, chain, chain[1:])
        messages, references = tuple(changes), list[Reference]()
        if original.secrets.uses and (found := original.secrets.found_in(encode(messages))):
            take_out = partial(original.secrets.take_out, found, references)
            messages = tuple(one.rewritten(take_out) for one in messages)
        other_parts = tuple(
            (
                _bytes_of(part.finished),
                tuple(cls.of(one._replace(steps=()), part.whole) for one in part.beside),
                part.earlier,
            )
            for part in progress.parts
        )
        return cls(
            progress.steps,
            progress.place,
            progress.relation,
            _bytes_of(progress.ahead),
            tuple((part.split, part.part) for part in progress.parts),
            messages,
            progress.failed,
            progress.left_out,
            secrets=tuple(references),
            other_parts=other_parts if any(map(any, other_parts)) else (),
        )

    @property
    def all_messages(self) -> list[MessageChanges]:
        others = (one.all_messages for _, beside, _ in self.other_parts for one in beside)
        return [*self.messages, *(one for its in others for one in its)]

    def without_messages(self, why: str) -> Self:
        others = tuple((finished, (), earlier) for finished, _, earlier in self.other_parts)
        return replace(self, messages=(), secrets=(), lost=why, other_parts=others)

    def restored(self, original: Message) -> Progress:
        """Raises CannotGoOn."""
        if self.lost:
            raise CannotGoOn(f"its progress was not kept, as {self.lost}. Replay it from the start")
        try:
            chain = self._messages_from(original)
            wholes = zip(self.parts, chain[1:-1], strict=True)
            parts = tuple(PartPlace(split, part, whole) for (split, part), whole in wholes)
            parts = tuple(self._with_others(parts)) if self.other_parts else parts
        except CannotGoOn:
            raise
        except SecretIsGone as gone:
            raise CannotGoOn(
                f"its progress holds {gone}. Put that back, or replay it from the start"
            ) from None
        except Exception:  # noqa: BLE001 - Whatever a header holds, it must not stop its partition.
            raise _damaged("it is damaged") from None
        is_whole = START <= self.place < len(self.steps) and bool(self.messages) == (
            self.place >= 0
        )
        if not is_whole or (parts and min(one.part for one in parts) < 0):
            raise _damaged("it is damaged")
        place = (self.place, self.relation, int.from_bytes(self.ahead), parts)
        return Progress(chain[-1], self.steps, *place, self.failed, self.left_out)

    def _with_others(self, parts: tuple[PartPlace, ...]) -> Iterator[PartPlace]:
        for part, (finished, stored, earlier) in zip(parts, self.other_parts, strict=True):
            beside = tuple(replace(one, steps=self.steps).restored(part.whole) for one in stored)
            yield part._replace(finished=int.from_bytes(finished), beside=beside, earlier=earlier)

    def _messages_from(self, original: Message) -> list[Message]:
        chain, messages = [original], self.messages
        if self.secrets:
            change = partial(put_back, original.secrets.values_for(self.secrets))
            messages = tuple(one.rewritten(change) for one in messages)
        for changes in messages:
            chain.append(changes.applied_to(chain[-1]))
        return chain

    def label_of(self, number: int | None) -> str | None:
        is_known = number is not None and 0 <= number < len(self.steps)
        return self.steps[number or 0].label if is_known else None


_read = Reader[StoredProgress](StoredProgress).read


def read_progress(stored: bytes) -> StoredProgress:
    """Raises CannotGoOn."""
    try:
        return _read(stored)
    except Unreadable as error:
        raise _damaged(str(error)) from None
    except NewerFormat:  # Damage can look the same, so its partition is not held for an upgrade.
        raise CannotGoOn(
            "its progress was written by a later release, or is damaged. Replay it once all "
            "workers are upgraded, or else from the start"
        ) from None


def _damaged(why: str) -> CannotGoOn:
    return CannotGoOn(f"its progress cannot be read, as {why}. Replay it from the start")
