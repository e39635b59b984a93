"""What a stored progress keeps: no variable that cannot be read any more, and no secret."""

import asyncio
import json
import random
from base64 import b64encode
from urllib.parse import quote

import pytest
from msgspec.structs import replace
from multidict import CIMultiDict

from metroline.config.project import Project
from metroline.config.renewal import watched_in
from metroline.core.run_context import RunContext
from metroline.flow.outcome import HANDLED, Rejected, TryLater
from metroline.flow.stored_progress import read_progress
from metroline.http import Reply
from metroline.kafka.records import Record

from harness.delivery import Delivery, post

SET = "{name: prepare, set: {a: AAAA, b: BBBB}}"
OLD, NEW = 'old/T0ken+"1234', 'new/T0ken+"5678&more'


def send(body, path="b", more=""):
    return f'{{http: {{url: "http://a/{path}", body: "{body}"}}{more}}}'


def replay_from(one, label):
    one.progress = replace(read_progress(one.progress), go_on_at=label).encode()


def give_up(one, outcome):
    message = one.flow.first_delivery(0, Record(b"k", one.value))
    return asyncio.run(one.flow.give_up(message, outcome, RunContext()))


@pytest.mark.parametrize(
    ("rest", "more", "kept"),
    [
        ("{log: nothing}", "", ""),
        ("{log: '{{ vars.a }}'}", "", "A"),
        ("{stop: true, when: \"vars['b'] is defined\"}", "", "B"),
        ("{log: \"{{ vars.get('a', vars.b) }}\"}", "", "AB"),
        ("{log: '{{ vars[key] | default(1) }}'}", "", "AB"),
        ("{log: '{% for v in vars.values() %}{% endfor %}'}", "", "AB"),
        ("{script: ok.js}", "", "AB"),
        ("{try: [{log: a}], catch: [{value: {json: {x: ['{{ vars.b }}']}}}]}", "", "B"),
        ("{log: a}", "on-failure: [{log: '{{ vars.a }}'}]", "A"),
        ("{set: {a: new}}, {log: '{{ vars.a }}'}", "", ""),
        ("{set: {a: new}, when: key}, {log: '{{ vars.a }}'}", "", "A"),
        ("{set: {a: '{{ vars.a }}!'}}", "", "A"),
        ("{split: {json: '[1]', steps: [{set: {a: new}}]}}, {log: '{{ vars.a }}'}", "", "A"),
    ],
)
def test_only_what_can_still_be_read_is_kept(tmp_path, rest, more, kept):
    one = Delivery(tmp_path, SET, send("{{ vars.a }}{{ vars.b }}", "a"), post("b"), rest, more=more)
    stored = one.attempt(b=[500]).progress
    assert "".join(name for name in "AB" if name.encode() * 4 in stored) == kept
    assert one.finish() is HANDLED


def test_the_remaining_parts_of_a_split_count(tmp_path):
    first, last = send("{{ vars.a }}", "a"), send("{{ vars.b }}", "c")
    steps = f"[{first}, {{set: {{b: part}}}}, {post('b')}, {last}]"
    one = Delivery(tmp_path, SET, f"{{split: {{json: '[1, 2]', steps: {steps}}}}}")
    assert b"BBBB" not in one.attempt(c=[500]).progress
    assert one.finish() is HANDLED
    assert one.bodies == [b"AAAA", b"1", b"part", b"part", b"AAAA", b"2", b"part"]


def test_a_deploy_that_needs_more_is_refused_until_the_variable_is_set_again(tmp_path):
    one = Delivery(tmp_path, SET, post("a"), post("b"), post("c"))
    one.attempt(b=[500])
    one.attempt(c=[500])
    needy = f"{{try: [{send('{{ vars.a | default(0) }}', 'd', ', name: needy')}], catch: []}}"
    failing = "on-failure: [" + send("release", "e", ", when: vars.b is defined") + "]"
    one.more = failing
    one.deploy(SET, post("a"), post("b"), post("c"), needy)
    outcome = one.attempt()
    assert isinstance(outcome, Rejected)
    assert "the step needy can read vars.a, which was not kept" in outcome.cause.message
    assert "vars.b, which was not kept" in give_up(one, outcome)
    assert one.calls == ["a", "b", "b", "c"]
    replay_from(one, "prepare")
    assert (one.finish(), one.bodies[-1]) == (HANDLED, b"AAAA")


def test_a_replay_from_a_later_step_gets_what_the_steps_since_its_place_had_made(tmp_path):
    change = "{if: key, then: [{value: changed}, {reject: no, when: attempt > 1}]}"
    last = send("{{ value }} {{ vars.a | default('wrong') }}", "c", ", name: last")
    one = Delivery(tmp_path, post("a"), change, SET, post("b"), last)
    one.attempt(b=[422])
    replay_from(one, "last")
    assert one.finish(c=[500]) is HANDLED
    assert (one.calls, one.bodies[2:]) == (["a", "b", "c", "c"], [b"changed AAAA"] * 2)


def test_a_replay_from_an_earlier_step_can_leave_out_the_one_that_failed(tmp_path):
    one = Delivery(tmp_path, post("a"), post("b"), post("c"))
    stored = read_progress(one.attempt(b=[422]).progress)
    one.progress = replace(stored, go_on_at="http", left_out=stored.failed).encode()
    assert (one.finish(), "".join(one.calls)) == (HANDLED, "abac")


class Echo(Delivery):
    async def call(self, request):
        status = (await super().call(request)).status
        headers = CIMultiDict({"Set-Cookie": "session=COOKIE", "ETag": "TAG"})
        body = json.dumps({"id": "BODY", "got": request.headers.get("X-Token")})
        return Reply(status, body.encode(), None, headers)


@pytest.mark.parametrize(
    ("read", "kept"),
    [
        ("status", []),
        ("json.id", [b"BODY"]),
        ("headers.etag", [b"TAG"]),
        ("headers.get('ETAG')", [b"TAG"]),
        ("cookies.session", [b"COOKIE"]),
        ("headers | length", [b"COOKIE", b"TAG"]),
    ],
)
def test_of_a_reply_only_the_pieces_that_are_read_are_kept(tmp_path, read, kept):
    one = Echo(tmp_path, post("a"), send(f"{{{{ vars.last.{read} }}}}"))
    for _ in range(2):
        stored = one.attempt(b=[500]).progress
        assert [word for word in (b"BODY", b"COOKIE", b"TAG") if word in stored] == kept
    assert one.bodies[1] == one.bodies[2]
    one.deploy(post("a"), send("{{ vars.last.headers.etag is defined }}{{ vars.last.text }}"))
    assert "which was not kept" in one.attempt().cause.message


def test_secrets_are_stored_by_name_and_come_back_renewed(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", OLD)
    steps = (
        "{set: {plain: '${TOKEN}'}}",
        "{set: {deep: {list: ['{{ vars.plain | urlencode }}']}}}",
        "{attributes: {login: 'Bearer ${TOKEN}'}}",
        "{value: {json: {token: '${TOKEN}'}}}",
        '{http: {url: "http://a/a", headers: {X-Token: "${TOKEN}"}, save-as: echo}}',
        send("{{ [vars.plain, vars.deep.list[0], attributes.login, json, vars.echo.json.got] }}"),
    )
    one = Echo(tmp_path, *steps)
    assert b"T0ken" not in one.attempt(b=[500]).progress
    monkeypatch.setenv("TOKEN", NEW)
    one.deploy(*steps)
    assert b"T0ken" not in one.attempt(b=[500]).progress
    expected = [NEW, quote(NEW, safe=""), f"Bearer {NEW}", {"token": NEW}, NEW]
    assert json.loads(one.bodies[-1]) == expected
    one.deploy(*(step.replace("${TOKEN}", "none") for step in steps))
    outcome = one.attempt()
    assert isinstance(outcome, Rejected)
    assert "the secret ${TOKEN}, which the configuration no longer has" in outcome.cause.message


@pytest.mark.parametrize("user", ["u", "us", "use"])
def test_a_secret_in_base64_is_not_stored_and_never_comes_back_wrong(tmp_path, monkeypatch, user):
    monkeypatch.setenv("PASSWORD", "s3cret-of-the-bank")
    basic = f"{{set: {{basic: \"{{{{ '{user}:${{PASSWORD}}' | b64encode }}}}\"}}}}"
    one = Delivery(tmp_path, *(steps := (basic, post("a"), send("{{ vars.basic }}"))))
    expected = b64encode(f"{user}:s3cret-of-the-bank".encode())
    assert expected[8:20] not in one.attempt(b=[500]).progress
    one.attempt(b=[500])
    assert one.bodies[1:] == [expected] * 2
    monkeypatch.setenv("PASSWORD", "an0ther-s3cret")
    one.deploy(*steps)
    assert "${PASSWORD}, which has changed" in one.attempt().cause.message


def test_a_services_token_in_a_reply_follows_its_renewal_on_disk(tmp_path):
    (file := tmp_path / "token").write_text("f1rst-token-1234")
    (tmp_path / "metroline.yaml").write_text(
        "id: t\nbrokers: {main: {servers: '127.0.0.1:9'}}\n"
        "services: {crm: {url: 'http://a', token: '${file:token}'}}\n"
        "consumers: {f: {topic: t, steps: [{log: a}]}}\n"
    )
    project = Project.load(tmp_path / "metroline.yaml")
    file.write_text("sec0nd-token-567890")
    assert any(one.look() or one.look() for one in watched_in(project))
    secrets, references = project.secrets, []
    echo = b"Bearer f1rst-token-1234"
    assert b"f1rst" not in secrets.take_out(secrets.found_in(echo), references, echo)
    assert [one.name for one in references] == ["services.crm.token"]
    assert [*secrets.values_for(references).values()] == [b"sec0nd-token-567890"]


def test_what_templates_save_behaves_the_same_on_the_next_attempt(tmp_path):
    save = "{set: {q: \"{{ 'a b' | urlencode }}\", e: '{{ error }}', h: '{{ vars.last.headers }}'}}"
    use = send("{{ vars.e.step }} {{ vars.h.etag }}", "b/{{ vars.q }}")
    catch = f"[{post('a')}, {save}, {post('c')}, {use}]"
    step = f"{{try: [{{reject: '{{{{ json }}}}'}}], catch: {catch}}}"
    one = Echo(tmp_path, step, value=rb'"\ud800"')
    assert one.finish(**{"b/a b": [500]}) is HANDLED
    assert (one.calls[2:], one.bodies[2:]) == (["b/a b"] * 2, [b"reject TAG"] * 2)


def test_a_damaged_or_foreign_progress_is_never_more_than_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", OLD)
    inner = f"[{post('a')}, {send('{{ vars.last.json }}{{ vars.t }}')}]"
    split = f"{{split: {{json: '[1, 2]', steps: [{{try: [{{reject: no}}], catch: {inner}}}]}}}}"
    one = Delivery(tmp_path, "{set: {t: ['${TOKEN}', 1.10]}}", split)
    good, dice = one.attempt(b=[500]).progress, random.Random(1)
    for foreign in (b"text", good[:-9], good[:3] + b"\xff" + good[4:]):
        one.progress = foreign
        outcome = one.attempt()
        assert (type(outcome), outcome.progress) == (Rejected, foreign)
        assert "from the start" in outcome.cause.message
    for at in range(len(good)):
        one.progress = (
            good[:at] + bytes([dice.choice([0, 1, 2, 0x90, 0xC0, 0xFF])]) + good[at + 1 :]
        )
        outcome = one.attempt(b=[500])
        assert outcome is HANDLED or isinstance(outcome, TryLater | Rejected)


def random_steps(dice, depth=0):
    def inner():
        return f"[{', '.join(random_steps(dice, depth + 1))}]"

    for _ in range(dice.randint(1, 4)):
        name, when = dice.choice("xyz"), dice.choice(["", "", ", when: true", ", when: false"])
        read = f"{{{{ vars.{dice.choice('xyz')} | default('unset') }}}}"
        match dice.randrange(8 if depth < 2 else 4):
            case 0 | 1:
                yield send(read, f"s{dice.random()}", when)
            case 2 | 3:
                yield f'{{set: {{{name}: "{dice.choice(["", read])}{dice.randrange(99)}"}}{when}}}'
            case 4:
                yield f'{{if: "vars.{name} is defined", then: {inner()}, else: {inner()}}}'
            case 5:
                yield f"{{try: {inner()[:-1]}, {{reject: no, when: true}}], catch: {inner()}}}"
            case 6:
                yield f"{{split: {{json: '[1, 2]', steps: {inner()}}}}}"
            case 7:
                yield f'{{stop: true, when: "part and vars.{name} is defined"}}'


class FailsOnce(Delivery):
    async def call(self, request):
        await super().call(request)
        return Reply(500 if len(self.calls) % 2 else 200, b"")


@pytest.mark.parametrize("seed", range(40))
def test_a_message_that_fails_at_every_call_sends_what_a_clean_run_does(tmp_path, seed):
    dice = random.Random(seed)
    steps = [*random_steps(dice), *random_steps(dice)]
    clean, flaky = Delivery(tmp_path, *steps), FailsOnce(tmp_path, *steps)
    assert (clean.finish(), flaky.finish()) == (HANDLED, HANDLED)
    assert flaky.bodies[::2] == flaky.bodies[1::2] == clean.bodies
