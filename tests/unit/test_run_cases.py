"""What durable runs do, played by `metroline test` on a worker's own runner and rules."""

import pytest

from metroline.testing.runner import run_cases

from harness.manual import ROOT, examples
from harness.project import HEAD
from harness.run_cases import configuration, play

RESERVE = "{CALL a, undo: [{CALL un-a}]}"
SPLIT = "{{split: {{json: json, steps: [{}]}}}}".format
PART = "{CALL p/<json>, undo: [{CALL un-p/<json>}]}"


def case(name, steps, actions, **more):
    return pytest.param(steps, actions, more, id=name)


WAITING = [
    case(
        "a sleep is never early",
        "[{CALL a}, {name: nap, sleep: 10d}, {CALL b}]",
        """[start, advance: 9d, advance: 86399s, run: {state: sleeping, step: nap}, calls: a,
        advance: 1s, calls: a b, run: {state: done, step: ''}]""",
    ),
    case(
        "until a time, and one that has passed",
        """[{name: one, sleep: {until: '2030-01-02T00:00:00Z'}},
        {name: two, sleep: {until: '2020-01-02T00:00:00Z'}}, {CALL a}]""",
        "[start, advance: 23h, calls: '', advance: 1h, calls: a]",
    ),
    case(
        "two sleeps in a row",
        "[{name: one, sleep: 1h}, {name: two, sleep: 1h}]",
        "[start, advance: 1h, run: {step: two}, advance: 1h, run: {state: done}]",
    ),
    case(
        "an early answer",
        "[{WAIT w}]",
        """[answer: 1, start, run: {state: done, vars: {w.json: 1, w.key: k}},
        expect: {parked: {l: []}}]""",
    ),
    case(
        "a second answer stays parked",
        "[{WAIT w}]",
        """[start, run: {state: waiting, step: w}, advance: 59m, answer: 1, answer: 2,
        run: {state: done, vars: {w.json: 1}}, expect: {parked: {l: [json: 2]}}]""",
    ),
    case(
        "a late answer is taken once the run is resumed",
        "[{CALL a}, {WAIT w}]",
        """[start, advance: 1h, run: {state: failed, step: w, error: TimedOut,
        vars: {a.status: 200}},
        answer: 1, expect: {parked: {l: [{}]}, dead-letters: [{consumer: f, error: within 1h}]},
        resume: k, run: {state: done, error: '', vars: {w.json: 1}}, calls: a]""",
    ),
    case(
        "several answers",
        "[{name: w, wait-for: {line: l, correlation: k, timeout: 1h, expect: 2, save-as: w}}]",
        "[answer: 1, start, run: {state: waiting}, answer: 2, run: {vars: {'w[1].json': 2}}]",
    ),
    case(
        "too few answers stay parked",
        "[{name: w, wait-for: {line: l, correlation: k, timeout: 1h, expect: 2}}]",
        "[answer: 1, start, advance: 1h, run: {state: failed}, expect: {parked: {l: [{}]}}]",
    ),
    case(
        "two runs share two answers",
        "[{WAIT w}]",
        """[start, start, answer: 1, expect: {runs: [state: done, state: waiting]}, answer: 2,
        expect: {runs: [vars: {w.json: 1}, vars: {w.json: 2}]}]""",
    ),
    case(
        "keep-order holds the next run of a key",
        "[{CALL a/<json>}, {WAIT w}]",
        "[start: 1, start: 2, calls: a/1, answer: 0, calls: a/1 a/2]",
        retry={"keep-order": True},
    ),
    case(
        "a resume ends a sleep",
        "[{name: nap, sleep: 1d}, {CALL a}]",
        "[start, resume: k, calls: a, advance: 2d, calls: a]",
    ),
    case(
        "an ended run is still seen after its history",
        "[{set: {x: 5}}]",
        "[start, advance: 30d, start, expect: {runs: [{state: done, vars: {x: 5}}, state: done]}]",
    ),
    case(
        "what is set before a sleep keeps its value",
        """[{set: {x: '<now>'}}, {name: nap, sleep: 1d}, {name: a, publish: {topic: o,
        value: '<vars.x>'}}]""",
        "[start, advance: 1d, expect: {topics: {o: [value: '1893456000000']}}]",
    ),
]
FAILING = [
    case(
        "too large a state names its variable, and the run can be undone",
        f"[{RESERVE}, {{set: {{big: \"{{{{ 'x' * 3000000 }}}}\"}}}}, {{CALL b}}]",
        "[start, run: {state: failed, error: vars.big}, cancel: k, calls: a un-a]",
    ),
    case(
        "two records with one message-id",
        "[{CALL a/<json>}]",
        "[start: 1, start: 1, start: 2, calls: a/1 a/2]",
        message_id="{{ json }}",
    ),
    case(
        "each step has its own attempts",
        "[{CALL a}, {CALL b}]",
        """[start, run: {state: retrying, step: a, error: '500'}, advance: 2m, calls: a a b b,
        run: {state: done}]""",
        http=[500, 200, 500, 200],
    ),
    case(
        "a step's own policy",
        "[{CALL a, retry: {max-attempts: 3, initial-interval: 1s, multiplier: 1}}]",
        "[start, advance: 2s, calls: a a a, run: {state: failed}]",
        http=500,
    ),
    case(
        "a failure undoes nothing, and on-failure sees the vars",
        f"[{RESERVE}, {{CALL b}}]",
        """[start, calls: a b, expect: {topics: {told: [value: 200 b]}, dead-letters: [{}]},
        resume: {key: k, skip: true}, run: {state: done}, calls: a b]""",
        http=[200, 422],
        on_failure=[
            {"publish": {"topic": "told", "value": "{{ vars.a.status }} {{ error.step }}"}}
        ],
    ),
    case(
        "a resume at another step",
        "[{CALL a}, {CALL b}, {CALL c}]",
        "[start, resume: {key: k, from: c}, calls: a b c]",
        http=[200, 422, 200],
    ),
    case(
        "a resume from the start",
        "[{CALL a}, {CALL b}]",
        "[start, resume: {key: k, from: start}, calls: a b a b]",
        http=[200, 422, 200, 200],
    ),
    case(
        "an outage uses no attempt",
        "[{name: nap, sleep: 1m}, {CALL a}]",
        "[start, outage: {service: core, for: 1h}, advance: 59m, calls: '', advance: 1m, calls: a]",
    ),
    case(
        "a check is asked again, and the effect before it is not",
        """[{CALL a}, {http: {service: core, path: /g, method: GET, save-as: g}},
        {name: b, http: {service: core, path: /b}}]""",
        "[start, advance: 1m, calls: a g b g b]",
        http=[200, 200, 500, 200, 200],
    ),
]
UNDOING = [
    case(
        "the last step first, with its vars and the reason",
        f"""[{RESERVE}, {{CALL b, undo: [{{CALL un-b/<vars.b.status>/<error.message>}}]}},
        cancel: why]""",
        """[start, calls: a b un-b/200/why un-a, run: {state: cancelled, reason: why},
        expect: {dead-letters: []}]""",
    ),
    case(
        "a step that was skipped or has failed is not undone",
        f"""[{{CALL x, when: 'false', undo: [{{CALL un-x}}]}},
        {{try: [{RESERVE}], catch: [cancel: '<error.step>']}}]""",
        "[start, calls: a, run: {state: cancelled, reason: a}]",
        http=422,
    ),
    case(
        "an undo that fails for good is resumed",
        f"[{RESERVE}, {{CALL b, undo: [{{CALL u1}}, {{CALL u2}}]}}, cancel: why]",
        """[start, advance: 1m, run: {state: failed, step: u2}, expect: {dead-letters: [{}]},
        resume: k, calls: a b u1 u2 u2 u2 un-a, run: {state: cancelled}]""",
        http=[200, 200, 200, 500, 500, 200, 200],
    ),
    case(
        "an undo that fails is skipped",
        f"[{RESERVE}, {{CALL b, undo: [{{CALL u1}}, {{CALL u2}}]}}, cancel: why]",
        "[start, resume: {key: k, skip: true}, calls: a b u1 u2 un-a, run: {state: cancelled}]",
        http=[200, 200, 422, 200, 200],
    ),
    case(
        "an undo can sleep and wait",
        "[{CALL a, undo: [{name: nap, sleep: 1m}, {WAIT w}, {CALL u/<vars.w.json>}]}, cancel: why]",
        """[start, run: {state: sleeping}, advance: 1m, run: {state: waiting, step: w}, answer: 7,
        calls: a u/7, run: {state: cancelled}]""",
    ),
    case(
        "an undo sees what later steps have saved",
        "[{CALL a, undo: [{CALL u/<vars.w.json>}]}, {WAIT w}, cancel: why]",
        "[start, answer: 7, calls: a u/7]",
    ),
    case(
        "`stop` in an undo ends only that undo",
        f"[{RESERVE}, {{CALL b, undo: [{{stop: true, when: 'true'}}, {{CALL u}}]}}, cancel: why]",
        "[start, calls: a b un-a, run: {state: cancelled}]",
    ),
    case(
        "an operator cancels a wait, and the answer stays parked",
        f"[{RESERVE}, {{WAIT w}}, {{CALL b}}]",
        """[start, cancel: {key: k, note: withdrawn}, answer: 1, advance: 2h, calls: a un-a,
        run: {state: cancelled, reason: withdrawn, vars: {a.status: 200}},
        expect: {parked: {l: [{}]}}]""",
    ),
    case(
        "an operator cancels a sleep, which no catch takes",
        f"[{RESERVE}, {{try: [{{name: nap, sleep: 1d}}], catch: [{{CALL c}}]}}]",
        "[start, cancel: k, advance: 2d, calls: a un-a]",
    ),
    case(
        "an operator cancels a retry",
        f"[{RESERVE}, {{CALL b}}]",
        "[start, cancel: k, advance: 1h, calls: a b un-a, run: {state: cancelled}]",
        http=[200, 500, 200],
    ),
    case(
        "an operator cancels a failed run",
        f"[{RESERVE}, {{CALL b}}]",
        "[start, cancel: k, calls: a b un-a, run: {state: cancelled}]",
        http=[200, 422, 200],
    ),
    case(
        "a cancel lets the next run of the key begin",
        "[{CALL a/<json>}, {name: nap, sleep: 1h}, {when: json == 1, cancel: why}]",
        "[start: 1, start: 2, advance: 1h, calls: a/1 a/2]",
        retry={"keep-order": True},
    ),
]
NESTED = [
    case(
        "a wait in a branch stays in it",
        "[{if: now < 1893456000001, then: [{WAIT w}, {CALL a}], else: [{CALL b}]}, {CALL c}]",
        "[start, advance: 1m, answer: 1, calls: a c]",
    ),
    case(
        "a catch waits, and keeps its error",
        "[{try: [{WAIT w}], catch: [{name: nap, sleep: 1h}, {CALL c/<error.type>}]}, {CALL d}]",
        "[start, advance: 1h, run: {step: nap}, advance: 1h, calls: c/TimedOut d]",
    ),
    case(
        "a second wait after a timeout",
        "[{try: [{WAIT w}], catch: [{CALL remind}, {WAIT v}]}]",
        "[start, advance: 90m, answer: 1, calls: remind, run: {state: done, vars: {v.json: 1}}]",
    ),
    case(
        "a catch comes only after the last attempt",
        "[{try: [{CALL a}], catch: [{CALL c}]}]",
        "[start, calls: a, advance: 2m, calls: a a c c, run: {state: done}]",
        http=[500, 500, 500, 200],
    ),
    case(
        "a try's policy is that of its steps",
        "[{try: [{CALL a}], catch: [], retry: {max-attempts: 1}}]",
        "[start, calls: a, run: {state: done}]",
        http=500,
    ),
    case(
        "a block is undone before its steps",
        f"[{{name: all, if: 'true', then: [{RESERVE}], undo: [{{CALL un-all}}]}}, cancel: why]",
        "[start, calls: a un-all un-a]",
    ),
    case(
        "each part sleeps",
        f"[{SPLIT('{name: nap, sleep: 1h}, {CALL p/<json>}')}, {{CALL z}}]",
        "[start: [1, 2], advance: 1h, calls: p/1, advance: 1h, calls: p/1 p/2 z]",
    ),
    case(
        "each part takes its own answer",
        f"[{SPLIT('{WAIT w}, {CALL p/<json>/<vars.w.json>}')}]",
        "[answer: 7, start: [1, 2, 3], answer: 8, answer: 9, calls: p/1/7 p/2/8 p/3/9]",
    ),
    case(
        "parts that only wait",
        f"[{SPLIT('{WAIT w}')}]",
        "[start: [1, 2], answer: 7, run: {state: waiting}, answer: 8, run: {state: done}]",
    ),
    case(
        "each part has its own attempts",
        f"[{SPLIT(PART)}]",
        "[start: [1, 2], advance: 2m, calls: p/1 p/1 p/2 p/2, run: {state: done}]",
        http=[500, 200, 500, 200],
    ),
    case(
        "parts are undone from the last",
        f"[{RESERVE}, {SPLIT(PART + ', {when: json == 2, cancel: why}')}]",
        "[start: [1, 2, 3], calls: a p/1 p/2 un-p/2 un-p/1 un-a]",
    ),
    case(
        "a split in a split is undone",
        f"[{SPLIT(SPLIT(PART))}, {{WAIT w}}]",
        "[start: [[1, 2], [3]], cancel: k, calls: p/1 p/2 p/3 un-p/3 un-p/2 un-p/1]",
    ),
    case(
        "a part's undo goes on after a retry",
        f"[{SPLIT('{CALL p/<json>, undo: [{CALL u/<json>}, {CALL v/<json>}]}')}, cancel: why]",
        "[start: [1, 2], advance: 1m, calls: p/1 p/2 u/2 v/2 v/2 u/1 v/1]",
        http=[200, 200, 200, 500, 200, 200, 200],
    ),
    case(
        "an undo that splits",
        f"[{{CALL a, undo: [{SPLIT('{name: nap, sleep: 1m}, {CALL u/<json>}')}]}}, cancel: why]",
        "[start: [1, 2], advance: 2m, calls: a u/1 u/2, run: {state: cancelled}]",
    ),
    case(
        "a timeout in one part is caught there",
        f"[{SPLIT('{try: [{WAIT w}], catch: [{CALL late/<json>}]}')}]",
        "[start: [1, 2, 3], advance: 90m, answer: 0, advance: 1h, calls: late/1 late/3]",
    ),
    case(
        "a failed part is skipped alone",
        f"[{SPLIT(PART)}]",
        "[start: [1, 2, 3], resume: {key: k, skip: true}, calls: p/1 p/2 p/3, run: {state: done}]",
        http=[200, 422, 200],
    ),
    case(
        "a split's failure is caught outside it",
        f"[{{try: [{SPLIT(PART)}], catch: [cancel: why]}}]",
        "[start: [1, 2, 3], calls: p/1 p/2 un-p/1]",
        http=[200, 422, 200],
    ),
    case(
        "a step is skipped only in the part that has failed",
        f"[{SPLIT('{CALL a/<json>}, {CALL b/<json>}')}]",
        "[start: [1, 2], resume: {key: k, skip: true}, calls: a/1 b/1 a/2 b/2]",
        http=[200, 422, 200, 200],
    ),
]
ONCE = "{CALL a, at-most-once: true, undo: [{CALL un-a}]}"
CRASHES = [
    case(
        "only the step that was cut off repeats",
        "[{CALL a}, {CALL b}, {CALL c}]",
        "[crash: b, start, calls: a b b c, run: {state: done}]",
    ),
    case(
        "before its call",
        "[{CALL a}, {CALL b}]",
        "[crash: {step: b, sent: false}, start, calls: a b]",
    ),
    case(
        "a publish happens once",
        "[{CALL a}, {name: p, publish: {topic: o}}, {CALL b}]",
        "[crash: p, crash: b, start, expect: {topics: {o: [{}]}}, calls: a b b]",
    ),
    case(
        "an answer is not lost",
        "[{WAIT w}, {CALL b/<vars.w.json>}]",
        """[start, crash: {step: w, sent: false}, crash: b, answer: 7, calls: b/7 b/7,
        expect: {parked: {l: []}}]""",
    ),
    case(
        "a sleep does not begin again",
        "[{name: nap, sleep: 1h}, {CALL b}]",
        "[start, crash: {step: nap, sent: false}, advance: 1h, calls: b]",
    ),
    case(
        "a call is stored before a sleep begins",
        "[{CALL a}, {name: nap, sleep: 1h}]",
        "[crash: nap, start, advance: 1h, run: {state: done}, calls: a]",
    ),
    case(
        "in a part",
        f"[{SPLIT('{name: nap, sleep: 1m}, {CALL p/<json>}')}]",
        "[start: [1, 2], advance: 1m, crash: p, advance: 1m, calls: p/1 p/2 p/2]",
    ),
    case(
        "in an undo",
        f"[{RESERVE}, {{CALL b, undo: [{{CALL un-b}}]}}, cancel: why]",
        "[crash: un-a, start, calls: a b un-b un-a un-a, run: {state: cancelled}]",
    ),
    case(
        "in doubt, which no catch takes, and sent again",
        f"[{{try: [{ONCE}], catch: [{{CALL c}}]}}, {{CALL b}}]",
        """[crash: a, start, advance: 1d, run: {state: in-doubt, step: a}, calls: a,
        expect: {dead-letters: []}, resume: {key: k, again: true}, calls: a a b]""",
    ),
    case(
        "in doubt and done, so it is undone",
        f"[{ONCE}, {{WAIT w}}]",
        "[crash: a, start, resume: {key: k, skip: true}, cancel: k, calls: a un-a]",
    ),
    case(
        "in doubt after a 500, and done with a result",
        f"[{ONCE}, {{CALL b/<vars.a.json.id>}}]",
        """[start, advance: 1d, run: {state: in-doubt, error: '500'},
        resume: {key: k, skip: true, result: {id: 7}}, calls: a b/7]""",
        http=[500, 200],
    ),
    case(
        "no answer is doubt for an at-most-once call, and a retry for another",
        f"[{{CALL x}}, {ONCE}]",
        "[start, advance: 1d, calls: x x a, run: {state: in-doubt, step: a}]",
        http=["no-answer", 200, "no-answer"],
    ),
    case(
        "an at-most-once call that cannot have arrived is retried",
        f"[{ONCE}]",
        "[crash: {step: a, sent: false}, start, advance: 1m, calls: a a, run: {state: done}]",
        http=["down", 200],
    ),
    case(
        "in doubt in a part, and in an undo",
        f"[{SPLIT(PART.replace('<json>', '<json>, at-most-once: true'))}, cancel: why]",
        """[crash: p, crash: un-p, start: [1, 2], resume: {key: k, skip: true},
        run: {state: in-doubt, step: un-p}, resume: {key: k, skip: true},
        calls: p/1 p/2 un-p/2 un-p/1]""",
    ),
    case(
        "in doubt and cancelled, so it is not undone",
        f"[{ONCE}]",
        "[crash: a, start, cancel: k, calls: a, run: {state: cancelled}]",
    ),
    case(
        "an at-most-once step that has finished is not in doubt",
        f"[{ONCE}, {{CALL b}}]",
        "[crash: b, start, calls: a b b, run: {state: done}]",
    ),
]
WAITS = "[{CALL a}, {WAIT w}, {CALL b}]"
DEPLOYS = [
    case(
        "a step is added ahead, and one behind",
        WAITS,
        "[start, deploy: new.yaml, answer: 1, calls: a y b]",
        then="[{CALL x}, {CALL a}, {WAIT w}, {CALL y}, {CALL b}]",
    ),
    case(
        "a finished step is moved ahead",
        WAITS,
        "[start, deploy: new.yaml, answer: 1, calls: a b]",
        then="[{WAIT w}, {CALL b}, {CALL a}]",
    ),
    case(
        "a finished step is removed",
        WAITS,
        "[start, deploy: new.yaml, answer: 1, calls: a b]",
        then="[{WAIT w}, {CALL b}]",
    ),
    case(
        "the wait is wrapped in a try",
        WAITS,
        "[start, deploy: new.yaml, advance: 1h, calls: a c b]",
        then="[{CALL a}, {try: [{WAIT w}], catch: [{CALL c}]}, {CALL b}]",
    ),
    case(
        "the wait is taken out of an if",
        "[{if: 'true', then: [{WAIT w}, {CALL a}]}, {CALL b}]",
        "[start, deploy: new.yaml, answer: 1, calls: a b]",
        then="[{WAIT w}, {CALL a}, {CALL b}]",
    ),
    case(
        "its step is gone, and its answer stays parked",
        WAITS,
        """[start, deploy: new.yaml, answer: 1, run: {state: failed, error: no longer has},
        expect: {dead-letters: [{}]}, resume: {key: k, from: v}, calls: a b,
        run: {state: done, vars: {v.json: 1}}]""",
        then="[{CALL a}, {WAIT v}, {CALL b}]",
    ),
    case(
        "a sleep is gone",
        "[{CALL a}, {name: nap, sleep: 1h}, {CALL b}]",
        """[start, deploy: new.yaml, advance: 1h, run: {state: failed, step: nap},
        resume: {key: k, from: b}, calls: a b]""",
        then="[{CALL a}, {CALL b}]",
    ),
    case(
        "a sleep has become a wait",
        "[{name: w, sleep: 1m}, {CALL b}]",
        "[start, deploy: new.yaml, advance: 1m, run: {state: waiting}, answer: 1, calls: b]",
        then="[{WAIT w}, {CALL b}]",
    ),
    case(
        "a wait has become a call",
        "[{WAIT w}]",
        "[start, deploy: new.yaml, answer: 1, calls: w, expect: {parked: {l: [{}]}}]",
        then="[{CALL w}]",
    ),
    case(
        "a step that fails is mended",
        "[{CALL a}, {CALL b/wrong}]",
        "[start, deploy: new.yaml, advance: 1m, calls: a b/wrong b/right]",
        then="[{CALL a}, {CALL b/right}]",
        http=[200, 404, 200],
    ),
    case(
        "a new step reads what no old one did",
        WAITS,
        "[start, deploy: new.yaml, answer: 1, calls: a b/200]",
        then="[{CALL a}, {WAIT w}, {CALL b/<vars.a.status>}]",
    ),
    case(
        "an undo is added",
        WAITS,
        "[start, deploy: new.yaml, cancel: k, calls: a un-a/200]",
        then="[{CALL a, undo: [{CALL un-a/<vars.a.status>}]}, {WAIT w}, {CALL b}]",
    ),
    case(
        "a step to undo is gone",
        f"[{RESERVE}, {{WAIT w}}]",
        """[start, deploy: new.yaml, cancel: k, run: {state: failed, step: a},
        resume: {key: k, skip: true}, run: {state: cancelled}, calls: a]""",
        then="[{WAIT w}]",
    ),
    case(
        "a run whose step is gone can be cancelled",
        f"[{RESERVE}, {{WAIT w}}]",
        "[start, deploy: new.yaml, cancel: k, calls: a un-a, run: {state: cancelled}]",
        then=f"[{RESERVE}]",
    ),
    case(
        "a step in doubt is renamed",
        "[{CALL x}, {CALL a, at-most-once: true}, {CALL b}]",
        "[crash: a, start, deploy: new.yaml, advance: 1h, run: {state: in-doubt}, calls: x a]",
        then="[{CALL x}, {CALL c, at-most-once: true}, {CALL b}]",
    ),
    case(
        "a split gains a step",
        f"[{SPLIT('{WAIT w}')}]",
        "[start: [1, 2], deploy: new.yaml, answer: 1, answer: 2, calls: p/1 x/2 p/2]",
        then=f"[{SPLIT('{CALL x/<json>}, {WAIT w}, {CALL p/<json>}')}]",
    ),
]


@pytest.mark.parametrize(
    ("steps", "actions", "more"), [*WAITING, *FAILING, *UNDOING, *NESTED, *CRASHES, *DEPLOYS]
)
def test_a_run(tmp_path, steps, actions, more):
    failure = play(tmp_path, steps, actions, **more)
    assert not failure, failure


def failures(folder, config, cases):
    (folder / "metroline.yaml").write_text(config)
    (folder / "cases.yaml").write_text(cases)
    outcomes = run_cases(folder / "metroline.yaml", folder / "cases.yaml")
    return ["\n".join(outcome.failure) for outcome in outcomes]


def test_the_readmes_loan_passes_the_manuals_cases(tmp_path):
    [loan] = [e.text for e in examples("yaml", pages=[ROOT / "README.md"]) if "durable" in e.text]
    _, cases = examples("yaml", pages=[ROOT / "docs/durable.md"])
    assert failures(tmp_path, HEAD + loan, cases.text) == [""] * 3


def test_a_retry_becomes_a_run_and_a_run_outlasts_the_removal_of_its_flow(tmp_path):
    files = {
        "durable": configuration("[{CALL a}, {CALL b}, {WAIT w}, {CALL c}]"),
        "without": configuration("[{CALL x}]", topic="u").replace("  f: ", "  g: "),
    }
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    cases = """
    - name: it
      stubs: {http: [200, 500, 200, 200]}
      steps:
        - send: {topic: t, key: k}
        - deploy: durable.yaml
        - advance: 1m
        - deploy: without.yaml
        - send: {topic: answers, key: k}
        - advance: 1d
        - expect: {calls: [{}, {}, {url: "http://core.test/b"}]}
        - deploy: durable.yaml
      expect: {runs: [state: done], calls: [{}, {}, {}, {url: "http://core.test/c"}]}
    """
    assert failures(tmp_path, configuration("[{CALL a}, {CALL b}]", durable=False), cases) == [""]


def test_a_schedules_python_and_script_are_in_doubt_as_on_a_worker(tmp_path):
    (tmp_path / "once_a_day.py").write_text("def f(message): pass")
    (tmp_path / "start.js").write_text(
        "function callService() { api.process.v1.startProcess('p') }"
    )
    config = """
bpms: {url: 'http://core.test'}
schedules:
  s:
    every: 1d
    durable: true
    business-key: today
    steps:
      - {name: a, python: 'once_a_day:f', at-most-once: true}
      - {name: b, script: start.js, at-most-once: true}
    """
    cases = """
    - name: it
      stubs: {python: fail, bpms: ok}
      steps:
        - advance: 1d
        - expect: {runs: [{state: in-doubt, step: a}]}
        - crash: b
        - resume: {key: today, skip: true}
      expect: {runs: [{state: in-doubt, step: b}], started: [{}]}
    """
    assert failures(tmp_path, HEAD + config, cases) == [""]
