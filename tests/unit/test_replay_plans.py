"""What an operator is told before a replay, and what `check` says of steps with an effect."""

import pytest
from unit.test_progress import Delivery, get, post

from metroline.check.checking import check_project
from metroline.cli.tail import _as_data
from metroline.delivery.failure_record import letter_of, lighten
from metroline.flow.replay_plan import Plan, plan_of
from metroline.flow.replay_start import progress_for_replay
from metroline.flow.stored_progress import StoredProgress, read_progress
from metroline.kafka.records import Record, TopicPartition
from metroline.kafka.retry_headers import PROGRESS, Origin, Retry
from metroline.tables.dead_letters.commands import Event, Location, Restart, read_add

from harness.project import HEAD


def named(name):
    return post(name, f", name: {name}")


def letter(progress):
    retry, location = Retry(Origin("t", 0, 0, 0), 2, None, "g"), Location("c", "t-dlt", 0, 0)
    return letter_of("f", Record(b"k", b"v"), retry, None, location, Event(1, "failed"), progress)


def test_a_split_goes_on_in_its_part_and_only_its_start_repeats_the_others(tmp_path):
    split = f"{{name: each, split: {{json: json, steps: [{named('b')}, {named('c')}]}}}}"
    one = Delivery(tmp_path, named("a"), split, named("d"), value=b"[1, 2]")
    outline = letter(one.attempt(b=[200, 422]).progress).outline
    assert plan_of(one.flow, outline, Restart()) == Plan("b", "each")
    assert plan_of(one.flow, outline, Restart("each")).taken_for_repeats == ("b", "c")
    assert plan_of(one.flow, outline, Restart("start"), True).repeated == ("a", "b", "c")
    assert plan_of(one.flow, outline, Restart("d")) == Plan("b", "d")


def test_a_chosen_step_and_a_skip_go_together(tmp_path):
    one = Delivery(tmp_path, named("a"), named("b"), named("c"), named("d"))
    one.progress = progress_for_replay(one.flow, one.attempt(c=[422]).progress, Restart("b", True))
    one.finish()
    assert one.calls == [*"abc", *"bd"]


def test_a_run_is_told_of_every_choice(tmp_path):
    flow = Delivery(tmp_path, named("a")).flow
    stored = StoredProgress(flow.steps, failed=0, run=b"run").encode()
    told = read_progress(progress_for_replay(flow, stored, Restart("start", True)))
    assert (told.run, told.go_on_at, told.left_out) == (b"run", "start", 0)


def test_only_a_letter_that_is_under_way_is_kept_from_older_workers(tmp_path):
    one = Delivery(tmp_path, get("a"), named("b"), '{value: "{{ vars.last.text }}"}', named("c"))
    fresh, under_way = letter(one.attempt(a=[500]).progress), letter(one.attempt(c=[500]).progress)
    assert (fresh.encode()[3], under_way.encode()[3]) == (1, 2)
    assert read_add(under_way.encode()) == under_way and b"path" in under_way.progress
    record = Record(None, None, [(PROGRESS, under_way.progress)], 0, 0)
    [header] = _as_data(TopicPartition("t-dlt", 0), record)["headers"]
    assert header["value"] == {"text": "(failed at c, and goes on after b)"}
    assert lighten(under_way) and under_way.content and read_progress(under_way.progress).lost
    assert lighten(under_way) and not under_way.content and not lighten(under_way)


SOAP = "<s:Envelope><s:Body><x:GetBalance/></s:Body></s:Envelope>"


@pytest.mark.parametrize(
    ("step", "more", "said"),
    [
        ('http: {url: "http://a/oauth/token", save-as: r}', "", "like a login"),
        (f'http: {{url: "http://a/ws", body: "{SOAP}", save-as: r}}', "", "like a query"),
        ('http: {url: "http://a/ready", save-as: tested}', "", "a later step tests"),
        ('http: {url: "http://search/budget", save-as: r}', "", None),
        ('http: {url: "http://a/search", save-as: r}, effect: true', "", None),
        ('http: {url: "http://a/search", save-as: r}', "retry: {from: start}", None),
    ],
)
def test_check_points_at_a_call_that_a_retry_should_repeat(tmp_path, step, more, said):
    steps = f"[{{{step}}}, {{when: vars.tested.json.no, reject: not yet}}]"
    file = tmp_path / "metroline.yaml"
    file.write_text(f"{HEAD}consumers:\n  f: {{topic: t, steps: {steps}, {more}}}\n")
    findings, status = check_project(file, lambda _: {}, offline=True)
    warnings = [said in text for level, text in findings if level == "warning" and said]
    assert (status, warnings) == (0, [True] if said else [])
    assert said or all(level != "warning" for level, _ in findings)
