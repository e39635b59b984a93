"""The `vars` that a message's remaining steps can read. A stored Progress keeps no others."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from metroline.flow.not_kept import NOT_KEPT, NotKept, TrimmedReply, kept_of, lacks
from metroline.flow.progress import Progress
from metroline.flow.resumption import Resumption
from metroline.flow.stages import Stage
from metroline.flow.stored_progress import CannotGoOn
from metroline.flow.templates.variables import VarPath
from metroline.message import Message


class VariableNotKept(CannotGoOn):
    pass


class _Read(NamedTuple):
    stage: Stage
    path: VarPath
    #: The variables that the message has now, and those that are surely set anew before the step.
    vars: Mapping[str, Any]
    renewed: frozenset[str]

    def inside(self, name: str) -> VarPath | None:
        """The path in that variable, if it is read as it is now."""
        return (
            self.path[1:] if self.path[:1] in ((), (name,)) and name not in self.renewed else None
        )


def _reads(
    stages: Sequence[Stage],
    saved: Mapping[str, Any],
    may_be_skipped: Collection[int | None] = (),
    renewed: frozenset[str] = frozenset(),
) -> Iterator[_Read]:
    for stage in stages:
        entry, branches = stage.entry, stage.branches
        if not entry or stage.kind == "split":
            yield from (_Read(stage, path, saved, renewed) for path in stage.reads)
        elif entry.is_catch or stage.kind == "if":
            branches = {}
        else:
            branches = {"catch": branches["catch"]}
        for one in (entry, *entry.beside) if entry else ():
            if one.message:
                yield from _reads(one.stages, one.message.vars, may_be_skipped, renewed)
        for inner in branches.values():
            yield from _reads(inner, saved, may_be_skipped, renewed)
        if not stage.when and stage.number not in may_be_skipped:
            renewed |= stage.writes


def with_needed_vars(progress: Progress, left: Resumption, on_failure: list[Stage]) -> Progress:
    """`left` is what goes on from it. An operator may yet leave out the step that has failed."""
    skipped = (progress.failed, progress.left_out)
    reads = list(_reads(left.stages, left.message.vars, skipped))
    for message in _messages_of(progress):  # A step can yet fail in any of them.
        reads += _reads(on_failure, message.vars)
    kept: dict[tuple[str, int], Any] = {}  # What a part shares with its whole is stored once.

    def trimmed(message: Message) -> Message:
        for name, value in message.vars.items():
            if (name, id(value)) not in kept:
                its = (read for read in reads if read.vars.get(name, NOT_KEPT) is value)
                paths = [path for read in its if (path := read.inside(name)) is not None]
                kept[name, id(value)] = kept_of(value, paths, message.xml_namespaces)
        return replace(message, vars={n: kept[n, id(value)] for n, value in message.vars.items()})

    def all_trimmed(its: Progress) -> Progress:
        parts = tuple(
            part._replace(whole=trimmed(part.whole), beside=tuple(map(all_trimmed, part.beside)))
            for part in its.parts
        )
        return its._replace(message=trimmed(its.message), parts=parts)

    return all_trimmed(progress)


def _messages_of(progress: Progress) -> list[Message]:
    messages = [progress.message]
    for part in progress.parts:
        messages += [part.whole, *(one for other in part.beside for one in _messages_of(other))]
    return messages


def has_gaps(progress: Progress) -> bool:
    for message in _messages_of(progress):
        for value in message.vars.values():
            if isinstance(value, NotKept | TrimmedReply):
                return True
    return False


def refuse_gaps(stages: Sequence[Stage], message: Message, left_out: int | None = None) -> None:
    """Raises VariableNotKept. It is for before any of them runs, so no `catch` can take it."""
    for read in _reads(stages, message.vars, (left_out,)):
        for name, value in read.vars.items():
            if (path := read.inside(name)) is not None and lacks(value, path):
                what = ".".join((name, *path[:2]) if isinstance(value, TrimmedReply) else (name,))
                raise VariableNotKept(
                    f"the step {read.stage.label} can read vars.{what}, which was not kept when "
                    "the message failed. Replay it from the step that sets that variable, or "
                    "change the flow to do without it"
                )


def unknown_vars(on_failure: Sequence[Stage]) -> dict[str, NotKept]:
    """For the `on-failure` steps of a message whose progress cannot be read."""
    names = (read.path[:1] or ("*",) for read in _reads(on_failure, {}))
    return {name: NOT_KEPT for (name,) in names}
