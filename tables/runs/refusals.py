"""Why a run cannot be cancelled or resumed. Each reason is a clause for its operator."""

from metroline.tables.runs.commands import Cancel, Resume
from metroline.tables.runs.records import Run

CHANGED = "it has changed meanwhile. Look at it again"
_ENDED = {
    "done": "it has ended",
    "cancelled": "it has been cancelled",
    "discarded": "its dead letter was discarded. Reopen that first",
}


def refusal_of(command: Cancel | Resume, run: Run) -> str | None:
    if ended := _ENDED.get(run.state):
        return ended
    if command.version not in (None, run.version):
        return CHANGED
    return _of_cancel(command, run) if isinstance(command, Cancel) else _of_resume(command, run)


def _of_cancel(cancel: Cancel, run: Run) -> str | None:
    has_stopped = run.state in ("failed", "in-doubt")
    if run.is_undoing and has_stopped:
        return "it is cancelled already, and its undoing has stopped. Resume it"
    if run.is_undoing or (run.cancel and not has_stopped):
        return "it is being cancelled already"
    if run.state == "in-doubt" and cancel.spares_doubt:
        return "it is in doubt, and that step would not be undone. Choose it by its id or state"
    return None


def _of_resume(resume: Resume, run: Run) -> str | None:
    if resume.replays:
        is_new = resume.replays > run.replays and run.state == "failed"
        return None if is_new else "it has been resumed since"
    if run.state == "in-doubt" and not (resume.skip or resume.again):
        return "it is in doubt. Give `skip` if its step was done, or `again` to send it again"
    if run.state == "waiting" and run.wait:
        if resume.skip or resume.go_on_at:  # Its file may no longer have that step, or Metro.
            return None
        return (
            f"it waits for an answer on the line {run.wait.line}. Send that, give `skip` or "
            "`from`, or cancel it"
        )
    if run.state == "waiting":
        return "it waits for an earlier run of its key"
    if run.state in ("running", "undoing"):
        return f"it is {run.state} already"
    return None
