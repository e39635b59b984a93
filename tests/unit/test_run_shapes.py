"""However its steps nest, a run that fails, sleeps and crashes does what a plain walk does."""

import json
import os
import random
from itertools import count

import pytest

from harness.run_cases import play

PARTS = (0, 1)


class Rejected(Exception):
    pass


class Cancelled(Exception):
    pass


class Shape:
    """A random flow. Each step is its YAML, and a function that walks through it."""

    def __init__(self, seed):
        self.chance, self._names = random.Random(seed), (f"s{n}" for n in count())
        self.answers = self.chance.randrange(12)
        self.calls, self.statuses, self.crashes, self._to_undo = [], [], [], []
        self._called = set()

    def steps(self, depth, in_undo=False):
        made = [
            self._step(depth, in_undo)
            for _ in range(self.chance.randint(1, 4 - depth) if depth else 6)
        ]

        def walk(place):
            for _, one in made:
                one(place)

        return f"[{', '.join(text for text, _ in made)}]", walk

    def _step(self, depth, in_undo):
        kinds = (
            ["call"] * 3 + ["sleep", "wait", "set"] + ["if", "try", "try", "split"] * (depth < 3)
        )
        kind = self.chance.choice(kinds + ["cancel"] * (depth > 0 and not in_undo))
        name = next(self._names)
        text, walk = getattr(self, f"_{kind}")(name, depth + 1, in_undo)
        if in_undo or kind == "cancel" or self.chance.random() > 0.4:
            return f"{{{text}}}", walk
        undo_text, undo = self.steps(min(depth + 2, 3), True)

        def with_undo(place):
            walk(place)
            self._to_undo.append((undo, place))

        return f"{{{text}, undo: {undo_text}}}", with_undo

    def _call(self, name, depth, in_undo):
        def walk(place):
            fate = self.chance.choice(["ok", "ok", "500", "crash"] * 3 + ["422"] * (not in_undo))
            is_first = name not in self._called
            self._called.add(name)
            statuses = {"500": [500, 200], "422": [422]}.get(fate, [200])
            if fate == "crash" and is_first:
                self.crashes.append(name)
                statuses = [200, 200]
            self.statuses += statuses
            self.calls += [f"{name}/{place}"] * len(statuses)
            if fate == "422":
                raise Rejected

        return f"CALL {name}/<vars.place>", walk

    def _sleep(self, name, depth, in_undo):
        return f"name: {name}, sleep: 1m", lambda place: None

    def _set(self, name, depth, in_undo):
        return f"name: {name}, set: {{{name}: 1}}", lambda place: None

    def _wait(self, name, depth, in_undo):
        def walk(place):
            self.answers -= 1
            if self.answers < 0:
                raise Rejected

        return f"WAIT {name}", walk

    def _cancel(self, name, depth, in_undo):
        def walk(place):
            raise Cancelled

        return "when: 'true', cancel: why", walk

    def _if(self, name, depth, in_undo):
        holds, then, other = self.chance.random() < 0.5, *(self.steps(depth, in_undo) for _ in "12")
        text = f"name: {name}, if: '{json.dumps(holds)}', then: {then[0]}, else: {other[0]}"
        return text, (then if holds else other)[1]

    def _try(self, name, depth, in_undo):
        tried, catch = self.steps(depth, in_undo), self.steps(depth, in_undo)

        def walk(place):
            try:
                tried[1](place)
            except Rejected:
                catch[1](place)

        return f"name: {name}, try: {tried[0]}, catch: {catch[0]}", walk

    def _split(self, name, depth, in_undo):
        text, inner = self.steps(depth, in_undo)

        def walk(place):
            for part in PARTS:
                inner(f"{place}{part}")

        steps = f"[{{set: {{place: '<vars.place><json>'}}}}, {text[1:]}"
        return f"name: {name}, split: {{json: '{list(PARTS)}', steps: {steps}}}", walk

    def walk_through(self, walk):
        """Gives the state in which it ends. An operator cancels a run that fails."""
        try:
            walk("p")
            return "done", False
        except (Rejected, Cancelled) as ending:
            has_failed = isinstance(ending, Rejected)
        try:
            for undo, place in reversed(self._to_undo):
                undo(place)
        except Rejected:
            return "failed", has_failed
        return "cancelled", has_failed


@pytest.mark.parametrize("seed", range(int(os.environ.get("RUN_SHAPES", 15))))
def test_a_run_of_any_shape_makes_the_calls_of_a_plain_walk(tmp_path, seed):
    shape = Shape(seed)
    text, walk = shape.steps(0)
    answers = ["answer"] * shape.answers
    state, has_failed = shape.walk_through(walk)
    actions = [*({"crash": name} for name in shape.crashes), *answers, "start", {"advance": "9d"}]
    actions += [{"cancel": "k"}, {"advance": "9d"}] if has_failed else []
    actions += [{"calls": " ".join(shape.calls)}, {"run": {"state": state}}]
    steps = f"[{{set: {{place: p}}}}, {text[1:]}"
    failure = play(tmp_path, steps, json.dumps(actions), shape.statuses)
    assert not failure, f"{steps}\n{failure}"
