"""What stands in for a service, and for any other URL. It has no login."""

import re
from typing import Annotated

from multidict import CIMultiDict
from pydantic import AfterValidator, Field

from metroline.config.services import Remote
from metroline.connectors.service.service import Service
from metroline.connectors.stubs import Answers, Json, Stub, Stubbing
from metroline.connectors.throttle import throttle_of
from metroline.formats.documents import write_json
from metroline.http import Caller, NoReply, Reply, Request


def _status(text: str) -> str:
    if not re.fullmatch("[1-5][0-9][0-9]|ok|down|no-answer", text):
        raise ValueError("must be a status such as 200, down, or no-answer.")
    return "200" if text == "ok" else text


class HttpStub(Stub):
    status: Annotated[str, AfterValidator(_status)] = "200"
    body: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    json_: Annotated[Json, Field(alias="json")] = None

    @property
    def content(self) -> bytes:
        return write_json(self.json_) if "json_" in self.model_fields_set else self.body.encode()


class CaseHttp:
    def __init__(self, case: Stubbing, answers: Answers[HttpStub]) -> None:
        self._calls = case.asked["calls"]
        self._answers = answers

    async def call(self, request: Request) -> Reply:
        method, url, headers, body, *_ = request
        headers = {str(name): text for name, text in headers.items()}
        self._calls.append({"method": method, "url": str(url), "body": body, "headers": headers})
        stub = self._answers.to(f"{method} {url}")
        if stub.status == "down":
            raise NoReply(f"{url.origin()} cannot be reached")
        await request.before_sending()
        if stub.status == "no-answer":
            raise NoReply(f"{url.origin()} has not answered")
        request.note_status(int(stub.status))
        return Reply(int(stub.status), stub.content, "utf-8", CIMultiDict(stub.headers))


class CaseService(Service):
    def __init__(self, name: str, settings: Remote, http: Caller, case: Stubbing) -> None:
        """Without stubs of its own, it shares those of `http`."""
        has_its_own = name in case.stubs.services or not case.stubs.http
        own = CaseHttp(case, case.answers("services", name))
        super().__init__(name, settings, own if has_its_own else http)
        self._case = case

    async def call(self, request: Request) -> Reply:
        context, in_a_row = request.context, 0
        while True:
            reply = await self._http.call(request)
            throttle = throttle_of(reply, self._case.now() / 1000, in_a_row)
            if not (context.sits_out(self) and throttle) or reply.status in request.expected:
                return reply
            if context.guard:
                await context.guard.before_waiting()
            self._case.stop(self, throttle.seconds)
            in_a_row += 1
            await context.suspend()
