"""The loan of the manual, as two flows, and a bank's core system for them to call."""

import json

from aiohttp import web

from harness.waiting import eventually


class Loans:
    """Each call names its loan in the query, and each loan's key is its name."""

    def __init__(self, app, timeout="1h", partitions=1):
        self.app, self.kafka, self.calls = app.with_tables(), app.kafka, app.endpoint.calls
        #: By path and loan, the statuses of its first calls.
        self.statuses = {}
        self.payouts, self.requests, self.answers, self.done, self.unclaimed = (
            app.kafka.topic(partitions) for _ in range(5)
        )
        for path in ("reserve", "release", "book", "note"):
            app.endpoint.routes[f"/{path}"] = self._answer
        correlated = {"line": "fraud", "correlation": "{{ json.loan }}"}
        release = self.call("release", reservation="{{ vars.reservation.json.id }}")
        self.reserve = self.call("reserve") | {"undo": [release]}
        self.reserve["http"]["save-as"] = "reservation"
        self.ask = {"name": "ask", "publish": {"topic": self.requests}}
        self.wait = {
            "name": "answer",
            "wait-for": correlated | {"timeout": timeout, "save-as": "fraud"},
        }
        refuse = {"when": "vars.fraud.json.decision != 'approved'", "cancel": "it was refused"}
        self.book = self.call("book")
        decide = {
            "try": [self.wait, refuse, self.book],
            "catch": [{"cancel": "{{ error.message }}"}],
        }
        self.notify = {"name": "notify", "publish": {"topic": self.done}}
        self.flow = {
            "topic": self.payouts,
            "durable": True,
            "business-key": "{{ json.loan }}",
            "steps": [self.reserve | {"at-most-once": True}, self.ask, decide, self.notify],
        }
        app.config.pop("bpms")
        app.config |= {
            "services": {"core": {"url": app.endpoint.url, "outage": False}},
            "metro": {"lines": {"fraud": {"ttl": "1d", "expired": self.unclaimed}}},
            "consumers": {
                "fraud-answer": {"topic": self.answers, "steps": [{"put-metro": correlated}]},
                "payout": self.flow,
            },
        }

    def call(self, path, **query):
        query["loan"] = "{{ json.loan }}"
        http = {"service": "core", "path": f"/{path}", "query": query, "reject": [422]}
        return {"name": path, "http": http}

    async def _answer(self, request, call):
        call.path, call.value = request.path[1:], request.query["loan"]
        call.message = dict(request.query)
        call.status = (self.statuses.get((call.path, call.value)) or [200]).pop(0)
        return web.json_response({"id": f"R-{call.value}"}, status=call.status)

    def apply_for(self, loan, key=None, fields={}, **statuses):  # noqa: B006
        self.statuses |= {(path, loan): list(its) for path, its in statuses.items()}
        self.kafka.send(self.payouts, json.dumps({"loan": loan} | fields), key=key or loan)

    def answer(self, loan, decision="approved"):
        self.kafka.send(self.answers, json.dumps({"loan": loan, "decision": decision}), key=loan)

    def paths(self, loan):
        return [call.path for call in self.calls if call.value == loan]

    def await_paths(self, loan, *paths):
        eventually(lambda: len(self.paths(loan)) >= len(paths))
        assert self.paths(loan) == list(paths)

    def loans_on(self, topic):
        return sorted(json.loads(record.value)["loan"] for record in self.kafka.read(topic))

    def await_loans(self, topic, *loans):
        eventually(lambda: len(self.loans_on(topic)) >= len(loans))
        assert self.loans_on(topic) == sorted(loans)
