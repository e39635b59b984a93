"""The promises of durable flows, as checks of the loans' history. Times are in milliseconds."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from harness.checks import WAKING_MS, earliest, fail


class Call(NamedTuple):
    loan: str
    step: str
    started: float
    status: int
    #: The id of the answer that its run had taken.
    answer: str = ""


class Stored(NamedTuple):
    """One version of a run in the changelog."""

    loan: str
    run: bytes
    at: float
    #: The steps that it has finished, each with the time of its end.
    done: dict[str, float]


def loans_with(step, calls):
    return {call.loan for call in calls if call.step == step and call.status == 200}


def each_is_booked_or_released(loans, calls):
    booked, released = loans_with("book", calls), loans_with("release", calls)
    fail("booked and released", sorted(booked & released))
    fail("not settled", sorted(set(loans) - booked - released))


def each_follows_its_answer(calls, approving, unbookable):
    """`approving` has the loan of each answer that approves."""
    is_approved = {call: approving.get(call.answer) == call.loan for call in calls}
    fail("booked unapproved", [c for c in calls if c.step == "book" and not is_approved[c]])
    releases = [call for call in calls if call.step == "release" and call.loan not in unbookable]
    fail("released though approved", [call for call in releases if is_approved[call]])


def each_is_published_once(loans, published):
    times = Counter(published)
    fail("not published once", [n for n in {*loans, *times} if times[n] != (n in loans)])


def at_most_once_is_sent_once(loans, calls):
    """A 503 says that the call was not taken."""
    times = Counter(call.loan for call in calls if call.step == "reserve" and call.status != 503)
    fail("not reserved once", [loan for loan in loans if times[loan] != 1])


def no_finished_step_runs_again(calls, stored, woken=()):
    """At the times in `woken` a frozen worker went on, and may have sent calls that it had begun.

    Returns the calls that are excused by that.
    """
    finished = earliest(((one.loan, step), one.at) for one in stored for step in one.done)
    # A record's time is cut to whole milliseconds.
    late = [call for call in calls if call.started >= finished[call.loan, call.step] + 1]
    excused = [c for c in late if any(at <= c.started < at + WAKING_MS for at in woken)]
    fail("run again", [call for call in late if call not in excused])
    return excused


def no_run_forks(stored):
    """A loan has one run, and each version of that goes on from the one before."""
    versions = defaultdict(list)
    for one in stored:
        versions[one.loan].append(one)
    pairs = [pair for its in versions.values() for pair in pairwise(its)]
    fail("forked", [(a, b) for a, b in pairs if a.run != b.run or a.done.items() - b.done.items()])


def each_answer_is_taken_once_or_parked(sent, calls, parked):
    taken = [answer for _, answer in {(call.loan, call.answer) for call in calls} if answer]
    found = Counter([*taken, *parked])
    fail("not in one place", [a for a in {*sent, *found} if found[a] != (a in sent)])


def repeats(calls):
    taken = Counter((call.loan, call.step) for call in calls if call.status == 200)
    return taken.total() - len(taken)
