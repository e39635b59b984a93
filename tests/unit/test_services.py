"""The rules of services that need no server."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from metroline.cluster.rate_quota import RateQuota
from metroline.config.problems import ConfigError
from metroline.config.services import ServiceSettings
from metroline.connectors.rate_shares import LEASE_SECONDS, RateShares, fair_share
from metroline.connectors.service.service import Service
from metroline.connectors.throttle import throttle_of
from metroline.core.health import Health
from metroline.http import Reply
from metroline.kafka.records import Record
from metroline.local.new_project import create
from metroline.testing.runner import run_cases

from harness.manual import ROOT, examples
from harness.project import load

NOW = 1_767_225_600  # 2026-01-01T00:00:00Z
DATE = "Thu, 01 Jan 2026 00:{}:00 GMT"


@pytest.mark.parametrize(
    ("status", "headers", "in_a_row", "seconds"),
    [
        (429, {"Retry-After": " 7 "}, 3, 7),
        (503, {"Retry-After": DATE.format("02")}, 0, 120),
        (429, {"Retry-After": DATE.format(12), "Date": DATE.format(11)}, 0, 60),
        (429, {"Retry-After": "0"}, 0, 1),
        (429, {"Retry-After": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0, 1),
        (429, {"Retry-After": "86400"}, 0, 3600),
        (429, {}, 0, 1),
        (429, {}, 3, 8),
        (429, {"Retry-After": "-5"}, 10**6, 60),
        (429, {"Retry-After": "nan"}, 0, 1),
        (503, {}, 0, None),
        (503, {"Retry-After": "soon"}, 0, None),
        (500, {"Retry-After": "5"}, 0, None),
    ],
)
def test_how_long_a_reply_holds_calls(status, headers, in_a_row, seconds):
    throttle = throttle_of(Reply(status, b"", None, headers), NOW, in_a_row)
    assert (throttle and throttle.seconds) == seconds


@pytest.mark.parametrize(
    ("wanted", "others", "share"),
    [(1, [], 1), (0.1, [], 1), (1, [1], 0.5), (1, [0.02], 0.98), (0.02, [1], 0.02)],
)
def test_a_busy_worker_gets_what_the_others_do_not_want(wanted, others, share):
    assert fair_share(wanted, others) == pytest.approx(share)


@pytest.mark.parametrize("seed", range(30))
def test_shares_never_add_up_to_more_however_late_claims_are_written_or_read(seed):
    dice, log, most = random.Random(seed), [], 0
    ledgers = {name: RateShares() for name in "abc"}
    unwritten, read = {name: [] for name in ledgers}, dict.fromkeys(ledgers, 0)
    frozen_until, now = dict.fromkeys(ledgers, 0), 0
    for _ in range(5000):
        now += dice.random() * 0.02
        name, ledger = dice.choice(list(ledgers.items()))
        chance = dice.random()
        if now < frozen_until[name]:
            pass
        elif chance < 0.003:
            frozen_until[name] = now + dice.random() * 2 * LEASE_SECONDS
        elif chance < 0.08:
            unwritten[name].append(ledger.claim(dice.choice([0.02, 0.3, 1, 1]), now))
        elif chance < 0.4 and unwritten[name]:
            log.append((name, unwritten[name].pop(0)))
        elif read[name] < len(log):
            (author, claim), read[name] = log[read[name]], read[name] + 1
            ledger.read_own(claim, now) if author == name else ledger.read_other(author, claim, now)
        most = max(most, sum(one.share for one in ledgers.values() if now < one.until))
    assert most == pytest.approx(1)


@pytest.mark.parametrize(
    ("service", "step", "words"),
    [
        ("rate: 20", "service: crm", "such as 20/s"),
        ("rate: 0/s", "service: crm", "above 0"),
        ("token: a, username: b, password: c", "service: crm", "Keep one"),
        ("headers: {'a b': c}", "service: crm", "cannot be the name"),
        ("outage: {after: 1}", "service: crm", "after"),
        ("token: '${file:missing}'", "service: crm", "missing"),
        ("outage: false", "service: cmr", 'Did you mean "crm"'),
        ("outage: false", "service: crm, url: 'http://a'", "Use `path`"),
        ("outage: false", "service: crm, path: 'http://elsewhere/'", "must be a path"),
        ("outage: false", "path: /a", "either a url, or a service"),
    ],
)
def test_a_mistake_is_named(tmp_path, service, step, words):
    text = f"services: {{crm: {{url: 'http://127.0.0.1', {service}}}}}\n"
    with pytest.raises(ConfigError, match=words):
        load(tmp_path, text + f"consumers: {{f: {{topic: t, steps: [{{http: {{{step}}}}}]}}}}")


def test_a_secret_is_read_from_its_file_without_the_line_break(tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfa{{7*7}}b\r\n")
    config, _ = load(tmp_path, "services: {crm: {url: 'http://a', token: '${file:secret}'}}")
    assert config.services["crm"].token.get_secret_value() == "a{{7*7}}b"


def test_the_manuals_case_passes_and_fails_without_its_outage(tmp_path):
    stub = examples(pages=[ROOT / "docs/services.md"])[-1].text
    create(tmp_path)
    for text, passes in ((stub, True), (stub.replace("for: 10m", "for: 0"), False)):
        (tmp_path / "case.yaml").write_text(text)
        [outcome] = run_cases(tmp_path / "metroline.yaml", tmp_path / "case.yaml")
        assert (outcome.failure == []) == passes, outcome.failure


def call_through(tmp_path, service, step, reply):
    """Run one message through an `http` step. Gives the request and the outcome."""
    requests = []

    async def call(request):
        requests.append(request)
        return reply

    text = f"services: {{crm: {{url: 'http://127.0.0.1', {service}}}}}\n"
    text += f"consumers: {{f: {{topic: t, steps: [{{http: {{service: crm, {step}}}}}]}}}}"
    flow = load(tmp_path, text)[1]["f"]
    flow.services[0]._http = SimpleNamespace(call=call)
    outcome = asyncio.run(flow.attempt(flow.first_delivery(0, Record(None, "<ö/>".encode()))))
    return requests[0], outcome


@pytest.mark.parametrize(
    ("step", "kind", "body"),
    [
        ("", "text/xml; charset=latin1", "<ö/>".encode()),
        ("body: '{{ value }}'", "text/xml; charset=latin1", b"<\xf6/>"),
        ("headers: {content-type: text/csv}", "text/csv", "<ö/>".encode()),
    ],
)
def test_a_services_content_type_yields_only_to_the_steps_own(tmp_path, step, kind, body):
    service = "headers: {content-type: text/xml; charset=latin1}"
    request, _ = call_through(tmp_path, service, step, Reply(204, b""))
    assert (request.headers["Content-Type"], request.body) == (kind, body)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_that_echoes_the_login_is_quoted_without_it(tmp_path, status):
    reply = Reply(status, b"s3cr3t-token has ended")
    _, outcome = call_through(tmp_path, "token: s3cr3t-token", "", reply)
    assert outcome.cause.message == f"crm answers {status}: *** has ended"


class Topic:
    """A control topic on which every worker reads each record at once."""

    exists = True

    def __init__(self):
        self.listeners, self.values, self.is_read = [], {}, asyncio.Event()
        self.connection = SimpleNamespace(health=Health())
        self.is_read.set()

    async def put(self, key, value):
        self.values[key] = value
        for listener in self.listeners:
            listener(key, value)

    def listen(self, listener, key):
        self.listeners.append(listener)

    def worker(self):
        """Gives its ledger, the task that shares, and one that keeps calls waiting."""
        settings = ServiceSettings.model_validate({"url": "http://127.0.0.1", "rate": "1/s"})
        sharing = RateQuota(service := Service("crm", settings, None), self)
        calls = asyncio.gather(*(service.rate_limiter.take() for _ in range(200)))
        return sharing._ledger, asyncio.create_task(sharing.run()), calls


async def until(is_so):
    async with asyncio.timeout(30):
        while not is_so():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("ending", ["its partition moves", "it stops"])
def test_a_share_changes_hands_without_waiting_for_a_beat_or_a_lease(monkeypatch, ending):
    monkeypatch.setattr("metroline.cluster.rate_quota.BEAT_SECONDS", 600)
    monkeypatch.setattr("metroline.connectors.rate_shares.LEASE_SECONDS", 3000)

    async def play():
        topic = Topic()
        first, run, calls = topic.worker()
        await until(lambda: first.share == 1)
        second, *others = topic.worker()
        await until(lambda: first.share == second.share == 0.5)
        (run if ending == "it stops" else calls).cancel()
        await until(lambda: second.share > 0.95)
        for task in (tasks := [run, calls, *others]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert not any(topic.values.values())

    asyncio.run(play())
