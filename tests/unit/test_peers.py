"""Only a worker of the deployment can ask, and only the one that was meant can answer."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from metroline.cluster.peers import PATH, WORKER_HEADER, Peers, QuestionRefused
from metroline.cluster.questions import Asker, Question
from metroline.config.web import Web
from metroline.kafka.group.rank import address_in

OLGA = {"name": "olga", "token": "operator-token", "role": "operator"}
VIC = {"name": "vic", "token": "viewer-token"}
OIDC = {"issuer": "http://127.0.0.1:1", "client-id": "m", "client-secret": "s", "viewer": "all"}
WHO = Question[str, tuple[Asker, str]]("who")
READY = Question[None, list[int]]("ready")
OTTO = {"name": "otto", "token": "a second operator", "role": "operator"}
ASKER = Asker("olga", "operator", 900)


async def who(asker, asked):
    return asker, asked


@asynccontextmanager
async def group(*settings):
    """A worker for each of the settings, and the addresses of the group's members."""
    members, workers = [], []

    async def serve(request):
        worker = next(one for one in workers if one.port == request.url.port)
        worker.received.append(body := await request.read())
        try:
            return web.Response(body=await worker.peers.serve(request.headers[WORKER_HEADER], body))
        except QuestionRefused as refusal:
            return web.Response(status=refusal.status)

    async with AsyncExitStack() as stack:
        for number, one in enumerate(settings):
            application = web.Application()
            application.add_routes([web.post(PATH, serve)])
            port = (await stack.enter_async_context(TestServer(application))).port
            members.append(f"{(url := f'http://127.0.0.1:{port}')}#{number}")
            peers = Peers("app", Web.model_validate(one), members[-1], lambda: members)
            stack.push_async_callback(peers.close)
            peers.answer(WHO, who)
            workers.append(SimpleNamespace(peers=peers, url=url, port=port, received=[]))
        yield members, *workers


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((one, one) for one in ({}, {"auth": "none"}, {"users": [VIC]}, {"oidc": OIDC})),
        ({"users": [OLGA, OTTO]}, {"users": [VIC, OTTO, OLGA]}),
    ],
)
def test_workers_need_no_setting_to_ask_each_other(first, second):
    async def main():
        async with group(first, second) as (_, a, b):
            answers = await a.peers.ask_all(ASKER, WHO, "a note")
            assert answers == (dict.fromkeys([a.url, b.url], (ASKER, "a note")), {})
            assert b"olga" not in b.received[0] and b"a note" not in b.received[0]

    asyncio.run(main())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"users": [OLGA, VIC]}, {}),
        ({"users": [OLGA, VIC]}, {"users": [VIC]}),
        ({"users": [OLGA, VIC]}, {"users": [OLGA]}),  # Or her own token would get her past a mask.
        ({"users": [VIC]}, {}),
        ({"oidc": OIDC}, {"oidc": OIDC | {"client-secret": "other"}}),
        ({"oidc": OIDC, "users": [OLGA]}, {"users": [OLGA]}),
    ],
)
def test_a_member_without_the_secrets_can_neither_ask_nor_answer(ours, theirs):
    async def main():
        async with group(ours, theirs) as (_, a, b):
            for asking, asked in ((a, b), (b, a)):
                answers, silent = await asking.peers.ask_all(ASKER, WHO, "")
                assert list(answers) == [asking.url] and "web.users" in silent[asked.url]

    asyncio.run(main())


def test_a_question_is_worth_nothing_to_a_member_that_has_copied_a_workers_id():
    async def main():
        async with group({"users": [OLGA]}, {"users": [OLGA]}, {}) as (_, a, b, other):
            await a.peers.ask_all(ASKER, WHO, "")
            with pytest.raises(QuestionRefused):
                await b.peers.serve("1", other.received[0])

            copy = Peers("app", Web.model_validate({"users": [OLGA]}), f"{other.url}#1", list)
            copy.answer(WHO, who)
            with pytest.raises(QuestionRefused):
                await copy.serve("1", b.received[0])
            assert await b.peers.serve("1", b.received[0])

    asyncio.run(main())


def test_each_worker_that_gives_no_answer_is_named_with_the_cause():
    async def main():
        async with group({}, {}) as (members, a, b):
            members += [f"{b.url}#twin", "http://127.0.0.1:1", address_in("metroline")]
            answers, silent = await a.peers.ask_all(ASKER, WHO, "")
            assert answers.keys() == {a.url, f"{b.url}#1"}
            assert "web.url" in silent.pop(f"{b.url}#twin")
            assert list(silent.values()) == ["it runs an older release"] * 2

    asyncio.run(main())
    assert address_in("spring") == ""


def test_partitions_that_are_not_ready_at_their_owner_are_missing():
    async def ready(partitions, _):
        return partitions

    async def main():
        async with group({}, {}) as (members, a, b):
            owners = {0: members[0], 1: members[1], 2: members[1]}
            for worker, stores in ((b, {1: None}), (a, {})):
                table = SimpleNamespace(partitions=4, stores=stores, owners=lambda: owners)
                worker.peers.answer_for(table, READY, ready)
            assert await a.peers.gather(table, READY, None) == ([[1]], [0, 2, 3])
            assert await a.peers.gather(table, READY, None, [1]) == ([[1]], [])

    asyncio.run(main())
