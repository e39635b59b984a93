"""When a schedule is due, and which records of its topic run."""

import random
from datetime import datetime
from itertools import takewhile

import pytest

from metroline.config.problems import ConfigError
from metroline.config.schedules import ScheduleSettings
from metroline.delivery.due_times import DueTimeFilter, begun_record, due_record, owed
from metroline.kafka.records import Record
from metroline.testing.runner import run_cases

from harness.project import HEAD, load

HOUR = 3_600_000
FORWARD, BACK = "2030-03-31T00:00+01:00", "2030-10-27T00:00+02:00"


def schedule(zone="Europe/Warsaw", **clock):
    return ScheduleSettings.model_validate({"script": "a.js", "time-zone": zone, **clock})


def at(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1000


def times(settings, start, hours):
    def all_from(time):
        while True:
            yield (time := settings.due_after(time))

    return list(takewhile(lambda time: time < start + hours * HOUR, all_from(start - 1)))


@pytest.mark.parametrize(
    ("cron", "day", "wanted"),
    [
        ("30 2 * * *", FORWARD, ["03:00+02:00"]),
        ("30 2 * * *", BACK, ["02:30+02:00"]),
        ("15 30 2 * * ?", FORWARD, ["03:00+02:00"]),
        ("15 30 2 * * ?", BACK, ["02:30+02:00"]),
        ("0/20 5 6 * * ?", BACK, ["06:05+01:00"] * 3),
        ("0 2,3 * * *", FORWARD, ["03:00+02:00"]),
        ("0 6 * * *", FORWARD, ["06:00+02:00"]),
        ("0 6 * * *", BACK, ["06:00+01:00"]),
        ("*/30 2 * * *", BACK, ["02:00+02:00", "02:30+02:00", "02:00+01:00", "02:30+01:00"]),
    ],
)
def test_the_days_when_the_clocks_change(cron, day, wanted):
    settings = schedule(cron=cron)
    found = times(settings, at(day), 20)
    assert [settings.local(time).isoformat(timespec="minutes")[11:] for time in found] == wanted


@pytest.mark.parametrize("zone", ["Europe/Warsaw", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "0 0 * * *", "45 1 * * *", "30 23 * * *"])
def test_a_daily_run_comes_once_on_each_day_of_a_year(zone, cron):
    settings = schedule(zone, cron=cron)
    days = [
        settings.local(time).date() for time in times(settings, at("2030-01-01T12:00Z"), 365 * 24)
    ]
    assert len(days) == len(set(days)) == 365


@pytest.mark.parametrize("cron", ["30 2 * * *", "15,45 1-3 * * *", "*/20 * * * *", "*/30 2 * * *"])
@pytest.mark.parametrize("day", [FORWARD, BACK])
def test_workers_agree_on_the_times_whenever_they_look(cron, day):
    settings, chance = schedule(cron=cron), random.Random(17)
    every = times(settings, at(day) - 48 * HOUR, 96)
    for now in (at(day) + chance.randrange(5 * HOUR) for _ in range(60)):
        assert settings.due_after(now) == min(time for time in every if time > now)
        assert settings.last_due(every[0], now) == max(time for time in every if time <= now)


@pytest.mark.parametrize(
    ("last", "now", "joined", "wanted"),
    [
        (10, 19, 0, []),
        (10, 20, 0, [20]),
        (10, 55, 0, [20, 30, 40, 50]),  # It has waited for a dead worker's partition.
        (10, 55, 54, [50]),  # There was no worker.
        (10, 55, 35, [30, 40, 50]),
        (10, 5005, 0, [5000]),  # It was frozen, or had no Kafka.
        (10, 10**9 + 5, 10**9 + 4, [10**9]),
        (90, 55, 70, []),  # Its clock was set back.
    ],
)
def test_what_is_owed(last, now, joined, wanted):
    found = owed(schedule(every="10s"), last * 1000, now * 1000, joined * 1000, 70_000)
    assert list(found) == [time * 1000 for time in wanted]


def test_missed_all_owes_each_time():
    found = owed(schedule(every="10s", missed="all"), 10_000, 5_005_000, 5_004_000, 70_000)
    assert list(found) == [*range(20_000, 5_000_001, 10_000)]


@pytest.mark.parametrize(
    ("cron", "days"),  # June 2030 starts on a Saturday and ends on a Sunday.
    [
        ("0 6 * * SAT-SUN", [1, 2, 8, 9, 15, 16, 22, 23, 29, 30]),
        ("0 6 */2 * 1", [3, 17]),
        ("0 6 1 * 1", [1, 3, 10, 17, 24]),
        ("0 6 ? * 1", [3, 10, 17, 24]),
        ("0 6 * * 5#2", [14]),
        ("@weekly", [2, 9, 16, 23, 30]),
        ("0 0 6 * * 1", [3, 10, 17, 24]),
        ("0 0 6 ? * 0", [2, 9, 16, 23, 30]),
        ("0 0 6 ? * 1 *", [2, 9, 16, 23, 30]),
        ("0 0 6 1-7 * fri-mon", [1, 2, 3, 7]),
        ("0 0 6 1-7 * */2", [2, 3, 5, 7]),
        ("0 0 6 ? * FRI#2", [14]),
        ("0 0 6 ? * FRIL", [28]),
        ("0 0 6 ? * 6L 2030", [28]),
        ("0 0 6 ? * L", [1, 8, 15, 22, 29]),
        ("0 0 6 L,L-3 * ?", [27, 30]),
        ("0 0 6 1W,15W,16W,31W,LW * ?", [3, 14, 17, 28]),
        ("0 0 6 29-2 NOV-JUN ?", [1, 2, 29, 30]),
        ("0 0 6 * * ? 2020-2029,2031", []),
        ("0 0 6 * * ? 2020", []),
    ],
)
def test_lines_mean_what_they_mean_to_cron_spring_and_quartz(cron, days):
    settings = schedule(cron=cron)
    found = times(settings, at("2030-06-01T00:00+02:00"), 30 * 24)
    assert [settings.local(time).day for time in found] == days


def test_readers_agree_on_what_runs_wherever_they_begin():
    settings = schedule(every="1s")
    written = [begun_record(settings, 500)]
    written += [due_record("s", settings, n * 1000) for n in (1, 2, 2, 4, 3, 4, 5, 1)]
    log = [Record(one.key, one.value, one.headers, n, 77) for n, one in enumerate(written)]
    log.append(Record(None, b"by hand", (), 9, 77))
    runs = [(1, 1000), (2, 2000), (4, 4000), (7, 5000), (9, 77)]
    for start in range(len(log)):
        passed = filter(None, map(DueTimeFilter(log[:start]).passed, log[start:]))
        assert [(r.offset, r.timestamp) for r in passed] == [r for r in runs if r[0] >= start]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("cron: '0 6 * *'", "cron: must have five fields"),
        ("cron: '0 0 6 ? * 2-6'", "1 is Monday for Spring and Sunday for Quartz"),
        ("cron: '0 0 6 ? * 6#3'", "is ambiguous"),
        ("cron: '0 0 6 ? * */2'", "is ambiguous"),
        ("cron: '0 0 6 ? * 0 *'", "takes 1 to 7"),
        ("cron: '0 0 6 13 * FRI *'", "Quartz wants"),
        ("cron: '0 6 * * ? 2030'", "bad month, .*six with the second before them"),
        ("cron: '*/90 * * * *'", "For a longer interval, use `every`"),
        ("cron: '0 6,,7 * * *'", "cron: has a bad hour"),
        ("cron: '@reboot'", "knows only @yearly"),
        ("cron: '0 25 * * *'", "cron: has a bad hour"),
        ("cron: '0 0 30 2 *'", "cron: has a bad day-of-month"),
        ("every: 10", "every: must be whole seconds"),
        ("every: 1m, cron: '* * * * *'", "needs either cron or every"),
        ("", "needs either cron or every"),
        ("cron: '* * * * *', time-zone: Warsaw", 'Did you mean "Europe/Warsaw"'),
        ("cron: '* * * * *', time-zone: ../x", "must be a time zone"),
        ("every: 1m, topic: t", "topic: unknown key"),
        ("every: 1m, retry: {max-attempts: unlimited, initial-interval: 0}", "s.retry: would"),
    ],
)
def test_mistakes(tmp_path, keys, said):
    with pytest.raises(ConfigError, match=said) as refusal:
        load(tmp_path, f"schedules: {{s: {{script: ok.js, {keys}}}}}")
    assert len(str(refusal.value).splitlines()) == 1


@pytest.mark.parametrize("name", ["s-dlt", "s-held", "s-retry-0"])
def test_a_schedule_cannot_have_the_topic_of_another(tmp_path, name):
    flow = "{every: 1m, script: ok.js}"
    with pytest.raises(ConfigError, match="would read a topic of s"):
        load(tmp_path, f"schedules: {{s: {flow}, {name}: {flow}}}")


def test_a_case_retries_a_due_time_and_makes_a_dead_letter_of_it(tmp_path):
    flow = "{every: 1h, steps: [http: {url: 'http://127.0.0.1:1/{{ timestamp }}'}]}"
    (tmp_path / "metroline.yaml").write_text(f"{HEAD}schedules: {{s: {flow}}}")
    call = "{url: 'http://127.0.0.1:1/1893459600000'}"
    (tmp_path / "case.yaml").write_text(
        "- {name: it, stubs: {http: 500}, steps: [advance: 70m], "
        f"expect: {{calls: [{call}, {call}, {call}], dead-letters: [{{consumer: s, key: s}}]}}}}"
    )
    [outcome] = run_cases(tmp_path / "metroline.yaml", tmp_path / "case.yaml")
    assert outcome.failure == []
