"""Where the next attempt goes on, also after the flow's definition has changed."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from msgspec.structs import replace
from multidict import CIMultiDict

from metroline.config.problems import ConfigError
from metroline.flow.outcome import HANDLED, Rejected
from metroline.flow.stored_progress import read_progress
from metroline.flow.stored_vars import read_variable, write_variable
from metroline.formats.documents import read_json, write_json
from metroline.http import Reply
from metroline.http.replies import SavedReply
from metroline.message import Message

from harness.delivery import Delivery, get, post


def test_an_effect_is_not_repeated_and_a_read_is(tmp_path):
    one = Delivery(tmp_path, post("reserve"), get("ready"), post("book"))
    assert one.finish(book=[500, 500]) is HANDLED
    assert one.calls == ["reserve", *["ready", "book"] * 3]
    assert [len(keys) for keys in one.keys.values()] == [1, 1, 1]


@pytest.mark.parametrize(
    ("first", "more", "calls"),
    [
        (post("a", ", effect: false"), "", "abab"),
        (get("a")[:-1] + ", effect: true}", "", "abb"),
        (post("a"), "retry: {from: start}", "abab"),
    ],
)
def test_the_file_can_say_otherwise(tmp_path, first, more, calls):
    one = Delivery(tmp_path, first, post("b"), more=more)
    assert one.finish(b=[500]) is HANDLED
    assert "".join(one.calls) == calls


def test_it_goes_on_with_the_message_and_the_vars_of_then(tmp_path):
    change = '{value: {json: {n: "{{ json.n + 1 }}"}}}'
    last = '{http: {url: "http://a/b", body: "{{ json.n }} {{ vars.last.json.path }}"}}'
    one = Delivery(tmp_path, change, post("a"), change, last, value=b'{"n": 0.10}')
    assert one.finish(b=[500]) is HANDLED
    assert one.bodies[1:] == [b"2.10 a"] * 2


def test_a_deploy_that_adds_and_moves_steps_repeats_nothing_and_changes_no_key(tmp_path):
    one = Delivery(tmp_path, post("a"), post("b"), post("c"), post("d"))
    one.attempt(c=[500, 500])
    one.deploy(post("behind"), post("d"), post("b"), post("ahead"), post("c"), post("a"))
    assert one.finish() is HANDLED
    assert one.calls == ["a", "b", "c", "d", "ahead", "c", "c"]
    assert len(set().union(*one.keys.values())) == len(one.keys)


def test_a_message_whose_place_is_gone_is_rejected_and_keeps_its_progress(tmp_path):
    one = Delivery(tmp_path, post("a", ", name: pay"), post("b"))
    before = one.attempt(b=[500]).progress
    one.deploy(post("b"))
    outcome = one.attempt()
    assert (type(outcome), outcome.progress) == (Rejected, before)
    assert "stands at the step pay, which its flow no longer has" in outcome.cause.message
    one.progress = replace(read_progress(before), go_on_at="http").encode()
    assert (one.finish(), one.calls) == (HANDLED, ["a", "b", "b"])


def test_catch_runs_after_the_last_attempt_and_the_steps_after_it_have_their_own(tmp_path):
    catch = '{http: {url: "http://a/caught", body: "{{ error.step }}"}}'
    one = Delivery(tmp_path, f"{{try: [{post('a')}, {post('b')}], catch: [{catch}]}}", post("c"))
    one.most = 2
    assert one.finish(b=[500, 500], caught=[500], c=[]) is HANDLED
    assert one.calls == ["a", "b", "b", "caught", "caught", "c"]
    assert one.bodies[3:5] == [b"http #2"] * 2


def random_steps(dice, names, depth=0):
    def inner():
        return f"[{', '.join(random_steps(dice, names, depth + 1))}]"

    for _ in range(dice.randint(1, 3)):
        match dice.randrange(7 if depth < 3 else 3):
            case 0 | 1 | 2:
                yield post(
                    f"s{next(names)}-{{{{ id[-6:] | replace('#', '.') | replace('/', '.') }}}}"
                )
            case 3:
                yield f"{{if: {dice.choice(['true', 'false'])}, then: {inner()}, else: {inner()}}}"
            case 4:
                stop = dice.choice(["", "{reject: no, when: true}", "{stop: true, when: true}"])
                yield f"{{try: {inner()[:-1]}, {stop}], catch: {inner()}}}"
            case 5:
                yield f"{{split: {{json: '[1, 2]', steps: {inner()}}}}}"
            case 6:
                yield "{stop: true, when: part and part.index == 0}"


@pytest.mark.parametrize("seed", range(40))
def test_however_calls_fail_each_succeeds_once_and_in_the_order_of_a_clean_run(tmp_path, seed):
    dice = random.Random(seed)
    steps = list(random_steps(dice, iter(range(10_000))))
    clean, flaky = Delivery(tmp_path, *steps), Delivery(tmp_path, *steps)
    assert clean.finish() is HANDLED
    failures = {path: dice.choice([0, 1, 2]) for path in clean.calls}
    assert flaky.finish(**{path: [500] * n for path, n in failures.items()}) is HANDLED
    assert flaky.calls == [path for path in clean.calls for _ in range(failures[path] + 1)]


@pytest.mark.parametrize(
    "value",
    [
        read_json('{"a": [1.10, 12345678901234567890123, 1e400, null, true, "ż"]}'),
        {1: (b"\xff", 0.1), "set": {1, 2}},
        [Decimal("1.50"), uuid4(), datetime.now(UTC), date.today(), timedelta(1, 2, 3)],
        "\ud800",
        Message(b"\xff").key,
    ],
    ids=range(5),
)
def test_a_variable_comes_back_as_it_was(value):
    back = read_variable(write_variable(value), Message())
    assert (repr(back), type(back)) == (repr(value), type(value))


def test_a_saved_reply_comes_back_whole():
    headers = CIMultiDict([("Set-Cookie", "a=1"), ("set-cookie", "b=\udcff")])
    saved = SavedReply(Reply(201, b'{"n": 1.10}', None, headers), {})
    back = read_variable(write_variable(saved), Message())
    assert (back.status, write_json(back.json), back.cookies) == (201, b'{"n":1.10}', saved.cookies)


def test_a_variable_that_cannot_be_stored_never_starts_the_message_again_unsaid(tmp_path):
    code = "def keep(message):\n    return message.replace(vars={'thing': object()})\n"
    (tmp_path / "keeps_a_thing.py").write_text(code)
    last = '{http: {url: "http://a/b"}, when: vars.thing}'
    one = Delivery(tmp_path, "{python: 'keeps_a_thing:keep'}", last)
    outcome = one.attempt(b=[500])
    assert isinstance(outcome, Rejected)
    assert "vars.thing holds a object, which cannot be stored" in outcome.cause.message
    assert "Replay it from the start" in one.attempt().cause.message
    assert one.calls == ["b"]


@pytest.mark.parametrize(
    ("step", "text"),
    [
        ("{if: true}", "needs `then`"),
        ("{try: [{log: a}]}", "needs `catch`"),
        ("{else: [{log: a}]}", "must stand beside its `if`"),
        ("{log: a, catch: []}", "belongs beside `try`"),
        ("{log: a, undo: []}", "Add `durable: true`"),
        ("{if: true, then: [{lgo: a}]}", 'then.0.lgo: unknown step. Did you mean "log"'),
    ],
)
def test_a_mistake_says_what_to_write(tmp_path, step, text):
    with pytest.raises(ConfigError) as error:
        Delivery(tmp_path, step)
    assert text in str(error.value).replace("[", ".").replace("]", "")
