"""A trial, for the terminal."""

from collections.abc import Iterator

from metroline.cli.output import show_line
from metroline.operations.trials.model import Seen, Trial, TriedStep, Unsent
from metroline.testing.trial.recorder import MOST_STEPS

_MARKS = {"done": ("✓", "green"), "skipped": ("-", None), "failed": ("✗", "red")}
_VERBS = {
    "request": "would call",
    "statement": "would run",
    "engine": "would ask the engine",
    "python": "would run",
    "record": "would publish to",
    "metro": "would tell Metro",
    "server": "would send to",
}
_BODIES = {"request": "body", "statement": "params", "engine": "with", "server": "with"}
_SOURCES = {"stub": "a stub answers", "history": "the run's history answers"}
_EXAMPLES = {
    "request": "'{status: 200, json: {id: 7}}'",
    "statement": "'{rows: [{id: 7}]}'",
    "engine": "ok",
    "server": "'{values: {speed: 7}}'",
    "python": "ok to pass over it, or =run to run it with all its effects",
    "metro": "'{json: {id: 7}}', or =timeout",
}


def show_trial(trial: Trial) -> None:
    """A step's input is shown only if it is not the message that was shown last."""
    show_line(f"{trial.flow}, version {trial.version}. Nothing is sent.", bold=True)
    last: Seen | None = None
    attempt = 1
    for step in trial.steps:
        if step.attempt > attempt:
            show_line(f"Attempt {step.attempt}:", bold=True)
        attempt = step.attempt
        indent, (mark, colour) = "    " * step.depth, _MARKS.get(step.outcome, ("?", "yellow"))
        show_line(f"{indent}{mark} {_title(step)}", fg=colour)
        for line in _lines(step, last):
            show_line(f"{indent}    {line}")
        last = step.got if _has_steps(step) else step.made or step.got
    if trial.steps_dropped:
        show_line(f"After the first {MOST_STEPS // 2} steps, {trial.steps_dropped:,} are left out.")
    show_line(trial.summary, fg="green" if trial.outcome == "handled" else "red", bold=True)


def _has_steps(step: TriedStep) -> bool:
    return step.kind in ("if", "try", "split")


def _title(step: TriedStep) -> str:
    branch = f"{step.branch}: " if step.branch not in (None, "steps") else ""
    kind = "" if step.kind in step.label.split() else f" ({step.kind})"
    part = f", part {step.part}" if step.part else ""
    return f"{branch}{step.label}{kind}{part}"


def _lines(step: TriedStep, last: Seen | None) -> Iterator[str]:
    if step.got != last:
        yield from (f"got {line}" for line in _parts(step.got, None))
    for sent in step.sends:
        yield from _unsent(sent)
    if step.made and not _has_steps(step):
        yield from (f"made {line}" for line in _parts(step.made, step.got))
    yield from (f"set vars.{name}: {text}" for name, text in step.vars.items())
    yield from (f"logged: {line}" for line in step.log)
    if step.note and step.outcome == "failed":
        yield f"failed{f' in {step.failures} attempts' * (step.failures > 1)}: {step.note}"
    elif step.note:
        yield step.note


def _parts(message: Seen, before: Seen | None) -> Iterator[str]:
    """Those that differ."""
    if message.key != (before.key if before else None):
        yield f"key: {_or_null(message.key)}"
    if not before or message.value != before.value:
        yield f"value: {_or_null(message.value)}"
    earlier, names = before.headers if before else [], {one.name for one in message.headers}
    for header in message.headers:
        if header not in earlier:
            yield f"header {header.name}: {_or_null(header.value)}"
    yield from (f"header {one.name}: (removed)" for one in earlier if one.name not in names)


def _or_null(text: str | None) -> str:
    return "(null)" if text is None else text


def _unsent(sent: Unsent) -> Iterator[str]:
    yield f"{_VERBS[sent.kind]} {sent.target}"
    content = sent.content
    if content.key is not None:
        yield f"  key: {content.key}"
    yield from (f"  header {one.name}: {_or_null(one.value)}" for one in content.headers)
    if content.value is not None or sent.kind == "record":
        yield f"  {_BODIES.get(sent.kind, 'value')}: {_or_null(content.value)}"
    if (answer := sent.answer) and sent.kind == "python" and "run" in answer.text.split('"'):
        yield "  it has really run, as its stub says"
    elif answer:
        other = ", as it did to another request" * answer.was_for_another_request
        yield f"  {_SOURCES[answer.source]}{other}: {answer.text}"
    elif sent.stub:
        yield f"  no answer. Give one, such as --stub {sent.stub}={_EXAMPLES[sent.kind]}"
