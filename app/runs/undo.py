"""Undoes a cancelled run: the `undo` of each step that has finished, the last one first."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from metroline.flow.flow import Flow
from metroline.flow.resumption import PlaceIsGone
from metroline.flow.stages import Stage
from metroline.message import Error, Message
from metroline.runs.run_state import RunState, with_stored
from metroline.tables.format import number
from metroline.tables.runs import keys
from metroline.tables.runs.records import read_finished


def left_to_undo(
    flow: Flow, state: RunState, original: Message
) -> Iterator[tuple[Sequence[Stage], Message]]:
    """Each list of steps, with its message. It counts as done once the next is asked for.

    They are today's steps, so an `undo` that was mended or added since the step ran is used.
    """
    journal, stages = state.journal, {stage.label: stage for stage in flow.all_stages()}
    names = {its: name for name, its in journal.without_undo.items()}
    last = with_stored(original, journal.last_vars)
    while journal.finished:
        name, message = names.get(journal.finished, ""), last
        if stored := state.table.store.get(keys.FINISHED + state.id + number(journal.finished)):
            finished = read_finished(stored)
            name, message = finished.step, with_stored(last, finished.message)
            if name not in stages and name != journal.left_out:
                gone = PlaceIsGone(
                    "it is to be undone, but its flow no longer has that step. Put it back, or "
                    "resume with `skip`"
                )
                gone.step = journal.step = name
                raise gone
        if (stage := stages.get(name)) and stage.undo:
            yield stage.undo, replace(message, error=Error("Cancelled", journal.reason or "", ""))
        journal.finished, journal.left_out = journal.finished - 1, ""
        journal.progress, journal.begun, journal.has_intent = None, None, False
        journal.attempts.clear()
