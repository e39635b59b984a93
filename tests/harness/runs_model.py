"""A plain model of what the runs of the flow in `runs_flow.py` may do."""

import json
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness.runs_flow import AT_MOST_ONCE, EFFECTS, NAP_MS
from harness.runs_world import now


@dataclass
class Loan:
    #: The effects that are stored, and one that has happened and is not stored yet.
    finished: list = field(default_factory=list)
    unstored: str | None = None
    is_calling: bool = False
    #: An `at-most-once` step that the bank has done, although its run may not know.
    unconfirmed: str | None = None
    has_reply: bool = False
    #: The id of its run, and that run as it was last stored.
    id: bytes | None = None
    run: object = None
    #: Whether an operator has sent a cancel, and a resume.
    is_cancelled: bool = False
    is_resumed: bool = False
    #: Its operator has seen it in doubt, and cancelled it. If that counts, the step is not undone.
    may_be_abandoned: bool = False
    is_abandoned: bool = False
    has_failed: bool = False
    has_failed_to_hold: bool = False
    held_at: int = 0
    letters: int = 0
    answer: int | None = None

    @property
    def forward(self):
        return [step for step in self.finished if step in EFFECTS]

    def undoings(self):
        """Each is a whole list of what may follow its effects so far, if it is cancelled."""
        forward = self.forward[: -1 if self.is_abandoned else None]
        thanks = [["thank"]] if len(self.forward) > 2 else [[], ["thank"]]
        return [
            [one for step in reversed(forward) for one in (EFFECTS | {"ask": thank})[step]]
            for thank in thanks
        ]

    def expect(self, step):
        undone = [*self.finished[len(self.forward) :], step]
        assert step != self.unconfirmed, f"{step} is at-most-once, and was sent again"
        assert not (last := self.unstored or self.unconfirmed), f"{last} was not stored first"
        if step in EFFECTS:
            assert [*self.finished, step] == [*EFFECTS][: len(self.finished) + 1], (
                f"{step} is out of turn after {self.finished}"
            )
        else:
            assert any(one[: len(undone)] == undone for one in self.undoings()), (
                f"{step} is undone out of turn after {self.finished}"
            )


class Model:
    """It notes breaches and does not raise them, since a flow would take that for a failure."""

    def __init__(self, chance, keeps_order):
        self._chance, self._keeps_order = chance, keeps_order
        self.loans = defaultdict(Loan)
        #: By id, whether each answer approves.
        self.answers = {}
        self.breaches = []
        #: The chance that a call fails.
        self.trouble = 0

    @contextmanager
    def _noting(self, loan):
        try:
            yield self.loans[loan]
        except AssertionError as breach:
            self.breaches.append(f"{loan}: {breach}")

    @contextmanager
    def called(self, path, query):
        fails = self._chance.random() < self.trouble
        status = self._chance.choice([503, 503, 422, 500]) if fails else 200
        is_done = not fails or (status == 500 and self._chance.random() < 0.5)
        step = f"{path} {query['part']}" if "part" in query else path
        with self._noting(query["loan"]) as loan:
            assert not loan.is_calling, "it has forked"
            assert path != "free" or f"part={query['part']}" in query["held"], "another's vars"
            assert path != "book" or loan.is_resumed or now() >= loan.held_at + NAP_MS, "too early"
            if path == "reserve":
                self._check_order(loan)
            if path != "look":
                loan.expect(step)
        loan.has_failed_to_hold |= fails and path == "hold"
        loan.held_at = now() if path == "hold" else loan.held_at
        if path in AT_MOST_ONCE and is_done:
            loan.unconfirmed, loan.has_reply = step, False
            loan.finished.append(step)  # A crash leaves it in doubt, and an operator settles that.
        loan.is_calling = True
        yield status
        loan.is_calling, loan.has_reply = False, not fails
        if path not in ("look", *AT_MOST_ONCE) and not fails:
            loan.unstored = step

    def _check_order(self, loan):
        for other in self.loans.values():
            ahead, own = other.run, loan.run
            if ahead and ahead.key == own.key and ahead.number < own.number and not loan.has_failed:
                has_ended = other.has_failed or ahead.state in ("done", "cancelled")
                has_begun = ahead.version > 0 and not ahead.is_claiming and ahead.due != 0
                assert has_ended or (has_begun and not self._keeps_order), "it has overtaken"

    def published(self, topic, record):
        sent = json.loads(record.value)
        with self._noting(sent["loan"]) as loan:
            if topic == "loans-dlt":
                loan.letters += 1
                return
            loan.expect(topic)
            loan.finished.append(topic)
            if "answer" in sent:
                assert loan.answer in (None, int(sent["answer"])), "its answer has changed"
                loan.answer = int(sent["answer"])

    def stored(self, runs):
        for id, run in runs.items():
            if run.business_key and not run.is_claiming:
                with self._noting(run.business_key) as loan:
                    if loan.id not in (None, id):
                        assert run.cancel, "it has two runs"  # One was cancelled as it claimed.
                        continue
                    if loan.unconfirmed and run.resume and loan.run.state == "in-doubt":
                        # It is given an `again` only by a cancel, since the bank has the call.
                        loan.is_abandoned |= run.resume.again
                        assert loan.may_be_abandoned or not run.resume.again, "a doubt is dropped"
                        loan.unconfirmed = None
                    loan.id, loan.run = id, run
                    loan.has_failed |= run.state == "failed"

    def saved(self, ids):
        for id in ids:
            for loan in self.loans.values():
                if loan.id == id and loan.has_reply:
                    loan.unconfirmed = None
                if loan.id == id and loan.unstored:
                    loan.finished.append(loan.unstored)
                    loan.unstored = None

    def crashed(self):
        """The step that was cut off is the one that may run again."""
        for loan in self.loans.values():
            loan.unstored, loan.is_calling, loan.has_reply = None, False, False

    def check_the_end(self, parked, reasons):
        """`parked` are the ids of answers. `reasons` say, by run, why it was cancelled."""
        taken = [loan.answer for loan in self.loans.values() if loan.answer is not None]
        assert sorted(taken + parked) == sorted(self.answers), "an answer is lost or doubled"
        for name, loan in self.loans.items():
            approves = self.answers.get(loan.answer)
            if loan.run.state == "done":
                assert loan.finished == [*EFFECTS] and approves and not loan.run.cancel, name
                continue
            assert loan.finished[len(loan.forward) :] in loan.undoings(), (name, loan.finished)
            causes = {
                "refused": approves is False,
                "TimedOut": approves is None,
                "cancelled by an operator": loan.is_cancelled,
            }
            assert causes.get(reasons[loan.id], loan.has_failed_to_hold), (name, reasons[loan.id])
