"""The promises, as checks of a history. They know nothing of the product's code.

A message is named by its value and offset. Times are milliseconds on this machine's clock.
"""

import math
from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple

WAKING_MS = 1000


class Sent(NamedTuple):
    name: tuple[bytes, int]
    key: bytes | None
    partition: int
    offset: int


class Run(NamedTuple):
    name: tuple[bytes, int]
    attempt: int
    started: float
    ended: float
    succeeded: bool


class Moved(NamedTuple):
    """To a retry topic or the DLT."""

    name: tuple[bytes, int]
    #: The one to come.
    attempt: int
    at: float
    due: float


class Commit(NamedTuple):
    partition: int
    offset: int
    at: float


def earliest(pairs):
    times = defaultdict(lambda: math.inf)
    for name, time in pairs:
        times[name] = min(times[name], time)
    return times


def _finished(runs, moved):
    """When each message first succeeded or was moved on."""
    successes = ((run.name, run.ended) for run in runs if run.succeeded)
    return earliest([*successes, *((m.name, m.at) for m in moved)])


def fail(what, cases):
    assert not cases, f"{len(cases)} {what}, such as {cases[:3]}"


def nothing_is_lost(sent, runs, dead=()):
    ended = {run.name for run in runs if run.succeeded} | set(dead)
    fail("lost", [one.name for one in sent if one.name not in ended])


def no_commit_passes_unfinished_work(sent, runs, moved, commits):
    finished = _finished(runs, moved)
    by_partition = defaultdict(list)
    for one in sorted(sent, key=lambda one: one.offset):
        by_partition[one.partition].append(finished[one.name])
    latest = {number: [0, *accumulate(times, max)] for number, times in by_partition.items()}
    # A broker cuts its times to whole milliseconds.
    fail("early commits", [c for c in commits if latest[c.partition][c.offset] >= c.at + 1])


def no_retry_runs_early(runs, moved, least_delay):
    due = earliest(((m.name, m.attempt), m.due) for m in moved)
    written = earliest(((m.name, m.attempt), m.at) for m in moved)
    # An attempt can be delivered again after a crash, and such a repeat is not the retry's cause.
    failures = [((run.name, run.attempt + 1), run.started) for run in runs if not run.succeeded]
    failed = earliest((turn, started) for turn, started in failures if started < written[turn] + 1)
    retries = [(run, (run.name, run.attempt)) for run in runs if run.attempt > 1]
    fail("early retries", [run for run, turn in retries if run.started < due[turn]])
    # In case the due time itself is wrong.
    fail("early retries", [r for r, turn in retries if 0 <= r.started - failed[turn] < least_delay])


def order_holds(sent, runs, moved, line_of):
    """No message first starts before the one ahead of it has succeeded or has been moved on."""
    started = earliest((run.name, run.started) for run in runs)
    finished = _finished(runs, moved)
    lines = defaultdict(list)
    for one in sorted(sent, key=lambda one: one.offset):
        lines[line_of(one)].append(one.name)
    pairs = [pair for line in lines.values() for pair in pairwise(line)]
    fail(
        "overtaken",
        [(ahead, behind) for ahead, behind in pairs if started[behind] < finished[ahead]],
    )


def keys_are_held(sent, runs, woken=()):
    """A failure moves nothing on, no two of a key run at once, and a key's last message runs last.

    At the times in `woken` a frozen worker went on, and may have sent the calls that it had begun.
    """
    order_holds(sent, runs, (), attrgetter("key"))
    keys, by_key = {one.name: one.key for one in sent}, defaultdict(list)
    last = {one.key: one.name for one in sorted(sent, key=attrgetter("offset"))}
    for run in sorted(runs, key=attrgetter("started")):
        by_key[keys[run.name]].append(run)

    def is_excused(run):
        return any(at <= run.started < at + WAKING_MS for at in woken)

    pairs = (pair for line in by_key.values() for pair in pairwise(line))
    overlaps = [(one, other) for one, other in pairs if other.started < one.ended]
    fail("at once", [pair for pair in overlaps if not any(map(is_excused, pair))])
    ends = [line[-1] for key, line in by_key.items() if line[-1].name != last[key]]
    fail("run after their key's last", [run for run in ends if not is_excused(run)])


def nothing_runs_while_paused(runs, pauses):
    fail("run while paused", [r for r in runs if any(a < r.started < b for a, b in pauses)])


def each_process_is_woken_once(times_woken):
    fail("not woken once", [item for item in times_woken.items() if item[1] != 1])


def the_input_is_whole(written, found):
    """A value can be there twice: librdkafka resends under a new epoch while replicas are few."""
    fail("missing from the input, or foreign", list(set(written) ^ set(found)))


def each_is_in_one_place(put, *places):
    put, found = Counter(put), Counter(value for place in places for value in place)
    lost, extra = (put - found).total(), (found - put).total()
    assert (lost, extra) == (0, 0), f"{lost} lost, {extra} duplicated"


def exits_are_whole(owed, exited):
    """`owed` is what was put before an exit, in order. `exited` has partitions and values."""
    left = set(owed).difference(value for _, value in exited)
    assert not left, f"{len(left)} left behind by an exit"
    turns, last, late = {value: turn for turn, value in enumerate(owed)}, {}, []
    repeated = {value for value, count in Counter(owed).items() if count > 1}
    for partition, value in exited:
        if value not in repeated:
            late += [turns[value]] * (turns[value] < last.get(partition, 0))
            last[partition] = turns[value]
    fail("out of order", late)


def merges_are_whole(asked, merged, expect):
    """Each of `merged` lists the correlations of its parts."""
    fail("short or mixed", [len(one) for one in merged if len(one) < expect or len(set(one)) > 1])
    times = Counter(one[0] for one in merged)
    fail("not merged once", [name for name in asked if times[name] != 1])


def it_drains(lags):
    """`lags` are those at the bound."""
    fail("not drained", [item for item in lags.items() if item[1]])


def repeats(runs):
    successes = Counter(run.name for run in runs if run.succeeded)
    return successes.total() - len(successes)
