"""Why an operator's cancel or resume is refused, by a worker and in a case alike."""

from metroline.flow.flow import Flow
from metroline.tables.runs.commands import Cancel, Resume
from metroline.tables.runs.records import Run
from metroline.tables.runs.refusals import refusal_of


def refusal_by(flow: Flow | None, command: Cancel | Resume, run: Run) -> str | None:
    """`flow` is the run's, as today's configuration has it."""
    if reason := refusal_of(command, run):
        return reason
    if not flow:
        return f"the configuration has no flow {run.flow}. Put that back first"
    if isinstance(command, Cancel):
        return None
    if run.state != "in-doubt" and (command.again or command.result is not None):
        return "it is not in doubt, so it takes neither `again` nor `result`"
    if run.state == "in-doubt" and command.skip and command.go_on_at:
        return "a step that was done is left with `skip` alone, and no `from`"
    return None
