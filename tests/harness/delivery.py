"""One message in a flow whose calls are answered in the test's own process."""

import asyncio
import math

from metroline.flow.outcome import HANDLED, TryLater
from metroline.http import Reply
from metroline.kafka.records import Record

from harness.project import load


def post(path, more=""):
    return f'{{http: {{url: "http://a/{path}", reject: [422], save-as: last}}{more}}}'


def get(path):
    return f'{{http: {{url: "http://a/{path}", method: GET}}}}'


class Delivery:
    """One message, tried again and again as a consumer would."""

    def __init__(self, folder, *steps, value=b"{}", more=""):
        self.folder, self.value, self.more = folder, value, more
        self.calls, self.keys, self.bodies, self.statuses = [], {}, [], {}
        self.progress, self.number, self.most = None, 1, math.inf
        self.deploy(*steps)

    def deploy(self, *steps):
        text = f"consumers:\n  f: {{topic: t, steps: [{', '.join(steps)}], {self.more}}}\n"
        self.flow = load(self.folder, text, http=self)[1]["f"]

    async def call(self, request):
        self.calls.append(path := request.url.path[1:])
        self.keys.setdefault(path, set()).add(request.headers["Idempotency-Key"])
        self.bodies.append(request.body)
        statuses = self.statuses.get(path)
        return Reply(statuses.pop(0) if statuses else 200, b'{"path": "%b"}' % path.encode())

    def attempt(self, **statuses):
        self.statuses |= statuses
        message = self.flow.first_delivery(0, Record(b"k", self.value), self.number)
        outcome = asyncio.run(self.flow.attempt(message, None, self.most, None, self.progress))
        if outcome is not HANDLED:
            self.progress, self.number = outcome.progress, outcome.attempt + 1
        return outcome

    def finish(self, **statuses):
        self.statuses |= statuses
        while isinstance(outcome := self.attempt(), TryLater):
            assert len(self.calls) < 1000
        return outcome
