"""A system that does not know a repeat, and durable flows that call it."""

import asyncio
import json
from collections import defaultdict

from aiohttp import web

from harness.waiting import eventually

#: In place of a status: it closes the connection, or answers only once it is released.
DROP, HANG = "drop", "hang"


class Ledger:
    """Each call names its step and its record's key."""

    def __init__(self, app, **service):
        self.app, self.kafka, self.endpoint = app.with_tables(), app.kafka, app.endpoint
        #: By step and key, the answers to its first calls.
        self.answers = defaultdict(list)
        self._hanging = self.endpoint.held
        #: While this is set, it is the answer to every call.
        self.refusal = None
        self.flows, self.worker = {}, None
        self.service = {"url": self.endpoint.url, "outage": False} | service
        self.endpoint.routes["/post"] = self._answer
        app.config.pop("bpms")
        app.config |= {"services": {"ledger": self.service}, "consumers": self.flows}

    def call(self, name, beside={}, query={}, **http):  # noqa: B006
        where = {} if "url" in http else {"service": "ledger", "path": "/post"}
        query = {"step": name, "key": "{{ key }}"} | query
        return {"name": name, "http": where | {"query": query, "reject": [422]} | http} | beside

    def pay(self, **http):
        """It is `at-most-once`, and its `undo` names the id that it has got."""
        refund = self.call("refund", query={"of": "{{ vars.paid.json.id }}"})
        return self.call(
            "pay", {"at-most-once": True, "undo": [refund]}, **{"save-as": "paid"}, **http
        )

    def flow(self, name, *steps, **settings):
        self.flows[name] = {"topic": self.kafka.topic(), "durable": True, "steps": list(steps)}
        self.flows[name] |= settings
        return self.flows[name]

    def start(self, **options):
        self.worker = self.app.start(**options)
        return self.worker

    async def _answer(self, request, call):
        call.path, call.value = request.query["step"], request.query["key"]
        call.message = dict(request.query)
        answer = self.refusal or (self.answers[call.path, call.value] or [200]).pop(0)
        if answer == DROP:
            request.transport.abort()
        if answer == HANG:
            self._hanging.add(id(call))
        while id(call) in self._hanging:
            await asyncio.sleep(0.02)
        call.status = answer if isinstance(answer, int) else 200
        body, headers = {"id": f"{call.path}-{call.value}"}, {"Retry-After": "3"}
        return web.json_response(body, status=call.status, headers=headers if answer == 429 else {})

    def release(self):
        """Answer the calls that hang now."""
        self._hanging.clear()

    def send(self, flow, key, value="{}", **answers):
        self.answers.update({(step, key): list(its) for step, its in answers.items()})
        value = value if isinstance(value, str) else json.dumps(value)
        self.kafka.send(self.flows[flow]["topic"], value, key=key)

    def calls(self, key):
        return [call for call in self.endpoint.calls if call.value == key]

    def steps(self, key):
        return [call.path for call in self.calls(key)]

    def await_steps(self, key, *steps):
        eventually(lambda: len(self.steps(key)) >= len(steps))
        assert self.steps(key) == list(steps)

    def runs(self, **query):
        return self.worker.items("/api/runs", limit=1000, **query) or []

    def await_run(self, key, state):
        return eventually(lambda: self.runs(key=key, state=state))[0]

    def ends(self, key, state, *steps):
        """It comes to this state after just these calls."""
        run = self.await_run(key, state)
        assert self.steps(key) == list(steps)
        return run

    def show(self, key):
        [run] = eventually(lambda: self.runs(key=key))
        return self.worker.get(f"/api/runs/{run['id']}").json()

    def act(self, key, action, **body):
        reply = self.worker.post(f"/api/runs/{self.show(key)['id']}/{action}", body)
        assert reply.ok, reply.text

    def replay(self, flow, **body):
        [letter] = self.worker.await_letters(1, consumer=flow)
        reply = self.worker.post("/api/dead-letters/replay", {"ids": [letter["id"]]} | body)
        assert reply.ok, reply.text
        return letter
