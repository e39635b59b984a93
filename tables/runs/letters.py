"""Keeps a failed run's dead letter in step with it. The run decides, and its letter follows."""

from msgspec.structs import replace

from metroline.kafka.records import Record
from metroline.kafka.retry_headers import as_new
from metroline.tables.dead_letters.commands import Event, Settle, id_of_a_runs_letter
from metroline.tables.format import load_headers, store_headers
from metroline.tables.runs.commands import Cancel, Resume, Start
from metroline.tables.runs.records import Run


def letter_id(id: bytes, run: Run) -> bytes:
    """Of its present failure."""
    return id_of_a_runs_letter(run.flow, run.origin.message_id, id, run.replays)


def settled_by(command: Cancel | Resume, run: Run, now: int) -> Settle:
    letter = letter_id(command.run, run)
    if isinstance(command, Resume):
        return Settle(letter, Event(now, "replayed", command.by, command.note))
    note = f"its run was cancelled: {command.note}" if command.note else "its run was cancelled"
    return Settle(letter, Event(now, "discarded", command.by, note))


def why_lost(resume: Resume, run: Run | None) -> str | None:
    """Why a letter's replay finds no run that could take it."""
    if not run or run.is_forgotten:
        return "its run is no longer known. Reprocess its record to start a new one"
    if run.flow != resume.flow:
        return f"its run belongs to the flow {run.flow}. Put a flow of that name back"
    return None


def mended(start: Start, resume: Resume) -> bytes:
    """The run's message as a replay has changed it."""
    content = resume.content or start.content
    if resume.renewal:
        renewed = as_new(Record(None, None, load_headers(content.headers)), resume.renewal)
        content = replace(content, headers=store_headers(renewed.headers))
    return replace(start, content=content).encode()
