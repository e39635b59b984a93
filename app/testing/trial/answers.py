"""Where a trial's answers come from: the user's stubs, and then the history of the run."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

from metroline.connectors.stubs import Answers, Stubbing
from metroline.core.errors import Failure
from metroline.core.redaction import redact, redact_echo
from metroline.formats.documents import read_json, write_json
from metroline.operations.trials.model import Reply
from metroline.tables.runs import view
from metroline.testing.trial.loading import read_stubs
from metroline.testing.trial.recorder import Call, Entry, Recorder

#: A key under `stubs`, and the name of the system if that kind has several.
StubPath = tuple[str, str | None]


class Recollection:
    """The answers that a run has had, by its steps."""

    def __init__(self, history: Sequence[view.RunStep]) -> None:
        self._calls = {(step.step, step.part): step.calls for step in history}
        self._entry: Entry | None = None
        self._left: list[view.Call] = []
        #: As stubs, in the order of their use.
        self.used: defaultdict[StubPath, list[Any]] = defaultdict(list)

    def take(self, entry: Entry, path: StubPath, call: Call) -> dict[str, Any] | None:
        """The step's next answer, as a stub. Each attempt gets those of the run's last attempt."""
        if entry is not self._entry:
            self._entry = entry
            self._left = list(self._calls.get((entry.stage.label, entry.part), ()))
        kept = self._left.pop(0) if self._left and call.kind not in ("engine", "python") else None
        if not kept or kept.cut or not (stub := _stub_of(kept, call)):
            return None
        is_other = call.kind == "request" and not _is_same_request(kept, call)
        is_other |= call.kind == "statement" and kept.sent != json.dumps(call.body, default=str)
        call.answer = Reply("history", _in_words(stub), is_other)
        self.used[path].append(stub)
        return stub


def _stub_of(kept: view.Call, call: Call) -> dict[str, Any] | None:
    if call.kind == "request":
        return {"status": kept.status, "body": kept.got or ""} if kept.status else None
    if kept.status or kept.got is None:
        return None
    if call.kind == "metro":
        return {"value": kept.got}
    if call.kind == "server":
        return {"values": read_json(kept.got)} if kept.target == call.target else None
    is_same = kept.target.split() == call.target.split()
    return dict(read_json(kept.got)) if is_same else None


def _is_same_request(kept: view.Call, call: Call) -> bool:
    sent = call.body and redact_echo(call.body.decode(errors="backslashreplace"))
    return (kept.target, kept.sent or None) == (redact(call.target), sent or None)


def _in_words(stub: Any) -> str:
    if isinstance(stub, dict) and stub.keys() == {"status", "body"}:
        return f"{stub['status']} {stub['body']}".rstrip()
    return stub if isinstance(stub, str) else write_json(stub).decode()


class TrialStubbing(Stubbing):
    def __init__(
        self, written: dict[str, Any], history: Recollection, recorder: Recorder, *case: Any
    ) -> None:
        """`written` is the stubs as the user gave them."""
        super().__init__(*case)
        self.written, self.history, self.recorder = written, history, recorder

    def answers(self, key: str, name: str | None = None) -> Answers[Any]:
        return _TrialAnswers(self, key, name)

    def note_unanswered(self, key: str, call: str) -> None:
        self.recorder.note(Call("server", call, self.asked["sent"].pop()))

    def answers_waits_on(self, line: str) -> bool:
        return True


def written_for(stubs: dict[str, Any], path: StubPath) -> Any:
    given = stubs.get(path[0])
    return (given or {}).get(path[1]) if path[1] else given


class _TrialAnswers(Answers[Any]):
    def __init__(self, trial: TrialStubbing, key: str, name: str | None) -> None:
        self._trial, self._path = trial, (key, name)
        given = written_for(trial.written, self._path)
        is_list = given is None or isinstance(given, list)
        self._written: Iterator[Any] = iter(given or ()) if is_list else repeat(given)

    def to(self, call: str) -> Any:
        trial, (key, name), recorder = self._trial, self._path, self._trial.recorder
        if recorder.unanswered or not (entry := recorder.last):
            raise Failure(f"{call} has no answer")
        recorder.note(noted := self._call_of(call, entry))
        if (stub := next(self._written, None)) is not None:
            noted.answer = Reply("stub", _in_words(stub))
        elif (stub := trial.history.take(entry, self._path, noted)) is None:
            noted.stub, recorder.unanswered = f"{key}.{name}" if name else key, entry
            entry.outcome = "unanswered"
            trial.unstubbed.append(call)
            raise Failure(f"{call} has no answer")
        read = getattr(read_stubs({key: {name: stub} if name else stub}), key)
        answer = read[name] if name else read
        if noted.kind == "request":
            noted.reply_headers, noted.reply_body = dict(answer.headers), answer.content
        return answer

    def _call_of(self, call: str, entry: Entry) -> Call:
        """A stand-in notes what it is asked just before it looks for the answer."""
        asked = self._trial.asked
        match self._path[0]:
            case "python":
                return Call("python", call)
            case "lines":
                assert entry.waits_for
                return Call("metro", call, {"correlation": entry.waits_for.correlation})
            case "bpms":
                return Call("engine", call, {k: v for k, v in asked["engine"].pop().items() if v})
            case "servers":
                return Call("server", call, asked["sent"].pop())
            case "databases":
                return Call("statement", call, asked["statements"].pop()["params"])
        request = asked["calls"].pop()
        return Call("request", call, request["body"], request["headers"])
