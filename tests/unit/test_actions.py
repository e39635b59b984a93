"""Whoever has asked for an action is told what is known of it, and no more."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from metroline.cli import remote
from metroline.cluster.peers import Peers
from metroline.config.web import Permission, Web
from metroline.core.errors import CommandFailed
from metroline.kafka.producer import NotWritten
from metroline.operations.access.rights import Rights
from metroline.web import actions
from metroline.web.access import VISITOR, Visitor, add_guards
from metroline.web.problems import as_problems

FOLLOWED = {"Prefer": "respond-async"}


@pytest.fixture(autouse=True)
def _retry_now(monkeypatch):
    monkeypatch.setattr(actions, "ANSWER_SECONDS", 0.01)
    monkeypatch.setattr(actions, "FAREWELL_SECONDS", 60)
    monkeypatch.setattr(remote, "LOOK_SECONDS", 0)


@asynccontextmanager
async def worker(act):
    @web.middleware
    async def as_olga(request, handler):
        request[VISITOR] = Visitor("olga", Rights.of([Permission(role="operator")]))
        await request.read()
        return await handler(request)

    followed = actions.Actions(Peers("app", Web(), "here#1", list))
    application = web.Application(middlewares=[as_problems, as_olga, followed.follow])
    application.add_routes([web.post("/api/it", act), web.get("/api/actions/{id}", followed.serve)])
    async with TestClient(TestServer(application)) as client:
        yield client, followed


def test_a_worker_that_stops_says_what_it_has_cut_off(caplog):
    async def for_ever(_):
        await asyncio.Event().wait()

    async def main():
        async with worker(for_ever) as (client, followed):
            id = (await (await client.post("/api/it", headers=FOLLOWED)).json())["action"]
            closing = asyncio.create_task(followed.close())
            late = await client.post("/api/it", headers=FOLLOWED)
            assert "Nothing was changed" in await late.text() and not closing.done()
            ending = await client.get(f"/api/actions/{id}")
            assert (ending.status, ending.headers["Metroline-Action"]) == (503, "ended")
            assert "may have been done" in await ending.text()
            await closing

    asyncio.run(main())
    assert "olga has asked for /api/it. The worker has stopped" in caplog.text


@pytest.mark.parametrize("headers", [FOLLOWED, {}])
def test_what_is_in_doubt_is_logged_with_its_user(caplog, monkeypatch, headers):
    async def act(_):
        refusal = NotWritten("the broker did not confirm it in time")
        refusal.may_be_written = True
        raise refusal

    async def main():
        async with worker(act) as (client, _):
            assert (
                "may still happen" in await (await client.post("/api/it", headers=headers)).text()
            )

    monkeypatch.setattr(actions, "ANSWER_SECONDS", 60)
    asyncio.run(main())
    assert "olga has asked for /api/it. It is not confirmed" in caplog.text


@pytest.mark.parametrize(
    ("replies", "body", "said"),
    [
        (["hang up"], {}, "not known whether this was done"),
        ([504], {}, "not known whether this was done"),
        ([202, 502], {}, "not known whether this was done"),
        ([502], {"dry-run": True}, "a proxy says 502"),
        ([], {}, "No worker answers"),
    ],
)
def test_a_command_whose_worker_goes_says_whether_it_may_have_acted(replies, body, said):
    async def answer(request):
        if (status := replies.pop(0)) == "hang up":
            request.transport.close()
        if status != 202:
            return web.Response(status=500 if status == "hang up" else status)
        await add_guards(request, reply := web.json_response({"action": "1"}, status=202))
        return reply

    async def main():
        application = web.Application()
        application.router.add_route("*", "/{path:.*}", answer)
        async with TestServer(application) as server:
            asking = remote.WorkerApi(str(server.make_url("/")), None, False)
            if not replies:
                await server.close()
            await asyncio.to_thread(asking.post, "it", body)

    with pytest.raises(CommandFailed, match=said):
        asyncio.run(main())
