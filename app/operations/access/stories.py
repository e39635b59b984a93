"""Masks a run and a trial, in which one message's values pass through many steps."""

import re
from collections.abc import Iterator

from metroline.core.errors import Failure
from metroline.core.redaction import HIDDEN
from metroline.formats.documents import read_json
from metroline.formats.masks.masker import Mask, Masker, text_of
from metroline.formats.masks.quotes import without_quotes
from metroline.operations.access.messages import hide_in, masker_for
from metroline.operations.trials.model import Seen, Trial
from metroline.tables.runs.view import ShownRun, WholeRun

#: How a trial shows a saved reply.
_STATUS = re.compile(r"\(status \d+\) ?")
_OF_AN_ANSWER = re.compile(r"[1-5]\d\d( |$)")
#: The fields with which a run shows a saved reply or message, and the one that has its body.
_SAVED = {("status", "text"): "text", ("key", "value"): "value"}


def hide_in_run(mask: Mask, run: ShownRun) -> None:
    whole = run if isinstance(run, WholeRun) else None
    masker = masker_for(mask, whole.message if whole else None)
    if whole:
        _hide_history(masker, whole)
    run.key = run.key and _key(masker, run.key)
    run.business_key = run.business_key and _key(masker, run.business_key)
    if run.waits_for:
        run.waits_for.correlation = masker.text(run.waits_for.correlation)
    if run.error:
        run.error.message = masker.error(run.error.message, run.error.type)
    if run.reason:  # Like a step's error, it can quote a reply, which is known only if it is kept.
        is_known = whole and _keeps_values(whole)
        run.reason = (masker.error if is_known else without_quotes)(run.reason)


def _keeps_values(run: WholeRun) -> bool:
    return bool(run.vars) or any(step.calls for step in run.steps)


def _hide_history(masker: Masker, run: WholeRun) -> None:
    calls = [call for step in run.steps for call in step.calls]
    for text in (text for call in calls for text in (call.sent, call.got) if text):
        masker.learn(text)
    _learn_vars(masker, run.vars)
    if run.message:
        hide_in(masker, run.message)
    run.vars = _hidden_vars(masker, run.vars)
    for call in calls:
        call.target = _target(masker, call.target)
        call.sent, call.got = _value(masker, call.sent), _value(masker, call.got)
    hide = masker.error if _keeps_values(run) else without_quotes
    for step in run.steps:
        step.error = step.error and hide(step.error)


def hide_in_trial(masker: Masker, trial: Trial) -> None:
    messages, steps = list(_messages_of(trial)), trial.steps
    answers = [one.answer for step in steps for one in step.sends if one.answer]
    for one in messages:
        masker.learn(one.key or "")
        masker.learn(one.value or "")
        for header in one.headers:
            masker.learn_header(header.name, header.value or "")
    for answer in answers:
        masker.learn(_with_status(answer.text, _OF_AN_ANSWER)[1])
    for step in steps:
        _learn_vars(masker, step.vars)
    first = steps[0].got.value if steps else "it has failed before its first step"
    masker.is_blind |= bool(masker.mask.fields and first and not masker.learn(first))

    for one in messages:
        one.key, one.value = one.key and _key(masker, one.key), _value(masker, one.value)
        for header in one.headers:
            is_hidden = masker.is_blind or masker.hides_header(header.name)
            header.value = header.value and (HIDDEN if is_hidden else masker.text(header.value))
    for answer in answers:
        status, body = _with_status(answer.text, _OF_AN_ANSWER)
        answer.text = status + (_value(masker, body) or "")
    for step in steps:
        step.vars = _hidden_vars(masker, step.vars)
        step.log, step.note = (
            list(map(masker.error, step.log)),
            step.note and masker.error(step.note),
        )
        for sent in step.sends:
            sent.target = _target(masker, sent.target)
    ours, colon, cause = trial.summary.partition(": ")
    trial.summary = ours + colon + masker.error(cause)


def _messages_of(trial: Trial) -> Iterator[Seen]:
    for step in trial.steps:
        yield from filter(None, (step.got, step.made, *(one.content for one in step.sends)))


def _key(masker: Masker, key: str) -> str:
    return (masker.value(key) if masker.learn(key) else None) or masker.text(key)


def _value(masker: Masker, text: str | None) -> str | None:
    return text and ((None if masker.is_blind else masker.value(text)) or HIDDEN)


def _target(masker: Masker, target: str) -> str:
    return f"{target.partition(' ')[0]} {HIDDEN}" if masker.is_blind else masker.text(target)


def _with_status(text: str, status: re.Pattern[str] = _STATUS) -> tuple[str, str]:
    end = found.end() if (found := status.match(text)) else 0
    return text[:end], text[end:]


def _parsed(name: str, text: str) -> dict[str, object] | None:
    try:
        return {name: read_json(_with_status(text)[1])}
    except Failure:  # It was cut, or is a reply that is no JSON.
        return None


def _learn_vars(masker: Masker, vars: dict[str, str]) -> None:
    for name, text in vars.items():
        masker.learn_content(_parsed(name, text) or text)


def _hidden_vars(masker: Masker, vars: dict[str, str]) -> dict[str, str]:
    return {name: _variable(masker, name, text) for name, text in vars.items()}


def _variable(masker: Masker, name: str, text: str) -> str:
    status, rest = _with_status(text)
    if status or masker.is_blind or not (parsed := _parsed(name, text)):
        return status + (_value(masker, rest) or "")
    content = parsed[name]
    for one in content if isinstance(content, list) else [content]:
        if (
            isinstance(one, dict)
            and (body := _SAVED.get(tuple(one)))
            and isinstance(one[body], str)
        ):
            one[body] = _value(masker, one[body])
    return text_of(masker.hidden_in(parsed)[name])
