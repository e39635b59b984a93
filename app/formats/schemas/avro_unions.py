"""Avro's unions. JSON does not say which branch a value is of, so this keeps track of it."""

from collections.abc import Iterable
from typing import Any

from metroline.formats.schemas.avro_types import BINARY, FLOATING, WHOLE, Convert, Type, same
from metroline.formats.schemas.codec import (
    TYPE,
    Ambiguous,
    Branches,
    Misfit,
    Tries,
    named,
    no_such_type,
)


class Run:
    """What the unions of a schema share while one record is read or written."""

    def __init__(self) -> None:
        self.tries = Tries()
        #: If set, reading notes here which branch each plain value had.
        self.noted: Branches | None = None
        #: Those of the record from which the one being written was made.
        self.earlier: Branches | None = None


def optional(inner: Type, branches: list[Type]) -> Type:
    # Told the branch, fastavro does not check the value a second time.
    plain = inner.plain
    branch = plain if isinstance(plain, str) else plain.get("name", plain["type"])

    def take(value: Any) -> Any:
        return None if value is None and branches[1:] else (branch, inner.take(value))

    def unless_null(convert: Convert) -> Convert:
        return same if convert is same else lambda one: None if one is None else convert(one)

    union = [one.plain for one in branches]
    return Type(union, unless_null(inner.show), take, unless_null(inner.default))


def _needs_name(branch: Type, others: Iterable[Type]) -> bool:
    """True if its JSON would mean something else in another branch."""
    if branch.is_record or branch.name == "map":
        return any(one.is_record or one.name == "map" for one in others)
    if branch.rank == BINARY:
        return any(one.rank == BINARY or one.symbols or one.name == "string" for one in others)
    return any(branch.symbols & one.symbols for one in others)


class Union:
    """Of several types besides null. fastavro sees each as a record whose one field names it."""

    def __init__(self, branches: dict[str, Type], field: str, run: Run) -> None:
        self._field, self._run = field, run
        self._first = next(iter(branches.values()), None)
        self._all = all = {own: one for own, one in branches.items() if one.plain != "null"}
        self._has_null = len(all) < len(branches)
        self._by_name = {one.name: own for own, one in all.items()}
        self._marked = {
            own for own in all if _needs_name(all[own], (all[o] for o in all if o != own))
        }
        self._ranked = sorted(all, key=lambda own: all[own].rank)
        self._for_fractions = sorted(self._ranked, key=lambda own: all[own].rank == WHOLE)
        #: As in `["int", "long"]`, where only the original record tells which branch 7 had.
        self.has_lookalikes = sum(bool(one.rank) and one.name != "map" for one in all.values()) > 1

    def show(self, held: dict[str, Any] | None) -> Any:
        if held is None:
            return None
        [(own, value)] = held.items()
        branch = self._all[own]
        value = branch.show(value)
        if own in self._marked or (type(value) is dict and TYPE in value):
            return _with_name(branch, value)
        if (noted := self._run.noted) is not None and not isinstance(value, dict | list):
            noted.setdefault((self._field, repr(value)), []).append(branch.name)
            if branch.rank not in FLOATING:  # These would round a value that has been changed.
                noted.setdefault((self._field, type(value)), []).append(branch.name)
        return value

    def default(self, value: Any) -> Any:
        """A default is of the first branch."""
        if value is None or not self._first:
            return None
        return _with_name(self._first, self._first.default(value))

    def take(self, value: Any) -> Any:
        if value is None and self._has_null:
            return None
        if isinstance(value, dict) and TYPE in value:
            if name := named(value[TYPE], self._by_name):
                return self._take_named(self._by_name[name], value)
            if any(self._all[own].is_record for own in self._marked):
                raise no_such_type(self._by_name)
        order = self._for_fractions if isinstance(value, float) else self._ranked
        if earlier := self._earlier_branch(value):
            order = [earlier, *order]
        fits: dict[str, Any] = {}
        misfits = [Misfit("fits none of its union's types")]
        for own in order:
            if fits and own not in self._marked:
                continue
            try:
                fits[own] = self._all[own].take(value)
            except Ambiguous:
                raise
            except Misfit as misfit:
                misfits.append(misfit)
                self._run.tries.count()
            if len(fits) > 1:
                raise Ambiguous([self._all[one].name for one in fits])
            if own in fits and own not in self._marked:
                break
        if not fits:
            raise max(misfits, key=lambda misfit: len(misfit.path))
        return next(iter(fits)), fits

    def _take_named(self, own: str, value: dict[str, Any]) -> Any:
        branch = self._all[own]
        if branch.is_record:
            return own, {own: branch.take(value)}
        if value.keys() != {TYPE, "value"}:
            raise Misfit(f'must be written as {{"{TYPE}": "{branch.name}", "value": ...}}')
        return own, {own: branch.take(value["value"])}

    def _earlier_branch(self, value: Any) -> str | None:
        """The one that this field had in the original record, for this value or as its only one."""
        if not (earlier := self._run.earlier) or isinstance(value, dict | list):
            return None
        if names := earlier.get((self._field, repr(value))):
            return self._by_name.get(names.pop() if len(names) > 1 else names[0])
        names = earlier.get((self._field, type(value)))
        return self._by_name.get(names[0]) if names and len(names) == 1 else None


def _with_name(branch: Type, value: Any) -> dict[str, Any]:
    return {TYPE: branch.name, **(value if branch.is_record else {"value": value})}
