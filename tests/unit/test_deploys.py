"""A message under way when its flow's definition changes, against a plain model."""

import itertools
import random
from collections import Counter

import pytest

from metroline.flow.outcome import HANDLED, Rejected

from harness.delivery import Delivery, post


def text_of(step):
    """A step is a call's name, or a list: the kind of a step that runs them all, and its steps."""
    if isinstance(step, str):
        return post(step)
    inner = f"[{', '.join(map(text_of, step[1:]))}]"
    return f"{{try: {inner}, catch: []}}" if step[0] == "try" else f"{{if: true, then: {inner}}}"


def nested(dice, calls, depth=0):
    steps = []
    while calls:
        if depth < 3 and dice.random() < 0.4:
            size = dice.randint(1, len(calls))
            steps.append([dice.choice(["try", "if"]), *nested(dice, calls[:size], depth + 1)])
        else:
            size = 1
            steps.append(calls[0])
        calls = calls[size:]
    return steps


@pytest.mark.parametrize("seed", range(40))
def test_through_any_deploys_each_call_that_is_due_succeeds_once_under_one_key(tmp_path, seed):
    dice, names = random.Random(seed), (f"s{n}" for n in itertools.count())
    calls = list(itertools.islice(names, 7))
    one = Delivery(tmp_path, *map(text_of, nested(dice, calls)))
    due, done = set(calls), []
    while True:
        failing = dice.choice([*sorted(due), None])
        before, one.statuses = len(one.calls), {}
        outcome = one.attempt(**({failing: [500]} if failing else {}))
        succeeded = [call for call in one.calls[before:] if call != failing]
        assert set(succeeded) <= due
        due, done = due - set(succeeded), done + succeeded
        if outcome is HANDLED:
            break
        assert not isinstance(outcome, Rejected), outcome.cause.message
        place, new = done[-1] if done else None, next(names)
        calls.remove(gone := dice.choice([call for call in calls if call != place]))
        calls.insert(dice.randrange(len(calls)), calls.pop(dice.randrange(len(calls))))
        calls.insert(dice.randint(0, len(calls)), new)
        due -= {gone}
        if place is None or calls.index(new) > calls.index(place):
            due.add(new)
        one.deploy(*map(text_of, nested(dice, calls)))
    assert (due, set(Counter(done).values())) == (set(), {1})
    assert len(set().union(*one.keys.values())) == len(one.keys)


def test_a_mended_step_with_no_name_is_not_taken_for_another_of_its_kind(tmp_path):
    one = Delivery(tmp_path, "{value: first}", post("a"), "{value: wrong}", post("b"))
    one.attempt(b=[500])
    one.deploy(post("a"), "{value: right}", post("b"))
    assert (one.finish(), one.bodies[-1]) == (HANDLED, b"right")


@pytest.mark.parametrize(("old", "new"), [("pabp", "abp"), ("abp", "pabp")])
def test_steps_that_are_written_alike_are_told_apart_by_their_neighbours(tmp_path, old, new):
    one = Delivery(tmp_path, *map(post, old))
    one.attempt(b=[500])
    one.deploy(*map(post, new))
    assert one.finish() is HANDLED
    assert "".join(one.calls) == old.replace("b", "bb")
    assert len(one.keys["p"]) == old.count("p")


def test_from_start_also_holds_for_a_message_that_failed_before_it_was_set(tmp_path):
    one = Delivery(tmp_path, post("a"), post("b"))
    one.attempt(b=[500])
    one.more = "retry: {from: start}"
    one.deploy(post("a"), post("b"))
    assert (one.finish(), "".join(one.calls)) == (HANDLED, "abab")


def test_each_catch_has_its_own_error_after_a_retry_inside_another(tmp_path):
    def tell(path):
        return f'{{http: {{url: "http://a/{path}", body: "{{{{ error and error.step or 0 }}}}"}}}}'

    inner = f"{{try: [{{reject: no, name: inner}}], catch: [{tell('a')}]}}"
    outer = f"{{try: [{{reject: no, name: outer}}], catch: [{inner}, {tell('b')}]}}"
    one = Delivery(tmp_path, outer, tell("c"))
    assert one.finish(a=[500]) is HANDLED
    assert one.bodies == [b"inner", b"inner", b"outer", b"0"]
