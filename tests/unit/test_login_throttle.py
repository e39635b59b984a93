"""How fast passwords can be guessed, by any way in."""

import asyncio
from base64 import b64encode
from types import SimpleNamespace

import pytest

from metroline.config.web import Web
from metroline.web.problems import HttpProblem
from metroline.web.sign_on import login_throttle as login_throttle
from metroline.web.sign_on.users import Users

LONG = "a" * 32
WAYS = {
    "bearer": lambda users, address, token: users.visitor(address, "bearer", token),
    "basic": lambda users, address, token: users.visitor(
        address, "basic", b64encode(f"olga:{token}".encode()).decode()
    ),
    "page": lambda users, address, token: asyncio.run(users.log_in(address, "olga", token, "/")),
}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(login_throttle, "clock", clock)
    return clock


@pytest.fixture(params=WAYS)
def tries(request, clock):
    web = Web.model_validate({"users": [{"name": "olga", "token": t} for t in ("short", LONG)]})
    users = Users(SimpleNamespace(id="app", web=web))

    def tries(token, address="here"):
        try:
            return bool(WAYS[request.param](users, address, token))
        except HttpProblem as problem:
            return problem.status, problem.headers["Retry-After"]

    return tries


def test_a_guesser_learns_nothing_until_its_turn_and_locks_no_long_token_out(tries, clock):
    assert [tries(f"guess {n}") for n in range(10)] == [False] * 10
    assert tries("one more") == tries("short") == (429, "6")
    assert tries(LONG) is tries("short", "elsewhere") is True
    clock.now += 6
    assert [tries("short"), tries("one more"), tries("short")] == [True, False, (429, "6")]


def test_an_old_token_and_the_issuers_tokens_hold_nobody_up(tries):
    for number in range(50):
        assert tries("old") is tries(f"{LONG}.{number}.x") is False
    assert tries("short") is True
