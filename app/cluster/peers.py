"""Asking the other workers, so that any one of them can answer for all.

A member of a consumer group names its own address, which is its URL and `#` and its id, so it may
be anybody. A question is therefore sealed for that one address, and an answer for its question.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, Protocol, TypeVar
from urllib.parse import urldefrag

import msgspec
from yarl import URL

from metroline.cluster.key import NONCE_BYTES, BadSignature, DeploymentKey
from metroline.cluster.questions import Asker, Gathered, Question, WorkerAnswers
from metroline.config.web import Web
from metroline.core import logs
from metroline.core.errors import Failure
from metroline.http import Http, Request
from metroline.kafka.records import HeldUp
from metroline.tables.browse import PartitionMoved

A = TypeVar("A")
R = TypeVar("R")

TIMEOUT_SECONDS = 5.0
MOST_REPLY_BYTES = 128 << 20
PATH = "/internal/ask"
MEDIA_TYPE = "application/octet-stream"
#: The header with the id of the worker that a question is for.
WORKER_HEADER = "Metroline-Worker"
_CAUSES = {
    401: "it has other operators in web.users or another web.oidc.client-secret than this worker",
    404: "it does not know the question, as its release or its configuration differs",
    421: "another worker answers at its URL. Unless it has just been restarted, give each worker "
    "a web.url of its own, or a web.bind that the others reach",
}
#: Questions about a table only read, so it does not matter who asks them.
_NOBODY = Asker("")
_rarely = logs.Rarely(logging.getLogger(__name__))


class Partitioned(Protocol):
    """A table, as far as asking about it goes."""

    @property
    def partitions(self) -> int: ...

    @property
    def stores(self) -> Mapping[int, object]: ...

    def owners(self) -> dict[int, str]: ...


class QuestionRefused(Exception):
    def __init__(self, status: int) -> None:
        super().__init__("This is only for the deployment's own workers.")
        self.status = status


class Peers:
    def __init__(
        self, deployment: str, settings: Web, address: str, members: Callable[[], Iterable[str]]
    ) -> None:
        """`members` gives the addresses of those that share a consumer group with this worker."""
        self._settings = settings
        self._address = address
        self._members = members
        self._key = DeploymentKey(deployment, settings)
        self._http = Http(MOST_REPLY_BYTES)
        self._handlers: dict[str, tuple[Question[Any, Any], Callable[..., Awaitable[Any]]]] = {}
        self.close = self._http.close

    def answer(self, question: Question[A, R], local: Callable[[Asker, A], Awaitable[R]]) -> None:
        """`local` says what this worker knows, or does its share of an action."""
        if question.name in self._handlers:
            raise ValueError(f"Two questions have the name {question.name}")
        self._handlers[question.name] = (question, local)

    def answer_for(
        self,
        table: Partitioned,
        question: Question[A, R],
        local: Callable[[list[int], A], Awaitable[R]],
    ) -> None:
        """`local` gets those of the wanted partitions that are ready here, and at least one."""

        async def of_ready(_: Asker, asked: tuple[list[int], A]) -> tuple[list[int], list[R]]:
            ready = [number for number in asked[0] if number in table.stores]
            try:
                return ready, [await local(ready, asked[1])] if ready else []
            except (PartitionMoved, HeldUp):
                return [], []

        asked, answered = question.types
        types = (tuple[list[int], asked], tuple[list[int], list[answered]])  # type: ignore[valid-type]
        self.answer(Question[types](question.name), of_ready)  # type: ignore[misc, valid-type]

    async def ask_all(
        self,
        asker: Asker,
        question: Question[A, R],
        asked: A,
        seconds: float = TIMEOUT_SECONDS,
        until: Callable[[R], bool] | None = None,
    ) -> WorkerAnswers[R]:
        """After an answer for which `until` holds, no other worker is waited for."""
        shares = dict.fromkeys(sorted({self._address, *self._members()}), asked)
        return await self._ask(asker, question.name, shares, seconds, until)

    async def tell(self, id: str, question: Question[A, None], asked: A, seconds: float) -> None:
        """The worker with that id, if it is still there. A failure is only logged."""
        known = (one for one in (self._address, *self._members()) if one.endswith(f"#{id}"))
        if address := next(known, None):
            await self._ask(_NOBODY, question.name, {address: asked}, seconds)

    async def gather(
        self,
        table: Partitioned,
        question: Question[A, R],
        asked: A,
        partitions: Collection[int] | None = None,
        seconds: float = TIMEOUT_SECONDS,
    ) -> Gathered[R]:
        """Ask the owners of these partitions, or of all."""
        wanted = set(range(table.partitions) if partitions is None else partitions)
        owned = defaultdict(list)
        for number, address in table.owners().items():
            if number in wanted:
                owned[address].append(number)
        shares = {address: (numbers, asked) for address, numbers in owned.items()}
        answers = (await self._ask(_NOBODY, question.name, shares, seconds)).by_worker.values()
        missing = wanted.difference(*(ready for ready, _ in answers))
        return Gathered([part for _, parts in answers for part in parts], sorted(missing))

    async def serve(self, worker: str | None, sealed: bytes) -> bytes:
        """Answer what another worker has sent to PATH. Raises QuestionRefused."""
        if worker and worker != urldefrag(self._address).fragment:
            raise QuestionRefused(421)
        try:
            content = await self._key.open(sealed, self._address.encode())
            name, asker, raw = msgspec.msgpack.decode(content, type=tuple[str, Asker, msgspec.Raw])
            question, local = self._handlers[name]
            asked = msgspec.msgpack.decode(raw, type=question.types[0])
        except BadSignature:
            raise QuestionRefused(401) from None
        except (KeyError, msgspec.DecodeError):
            raise QuestionRefused(404) from None
        answer = msgspec.msgpack.encode(await local(asker, asked))
        return await self._key.seal(answer, sealed[:NONCE_BYTES])

    async def _ask(
        self,
        asker: Asker,
        name: str,
        shares: Mapping[str, Any],
        seconds: float,
        until: Callable[[Any], bool] | None = None,
    ) -> WorkerAnswers[Any]:
        workers = _names_of(shares)
        answers = WorkerAnswers[Any]({}, dict.fromkeys(workers.values(), "it was not waited for"))

        async def ask(address: str, worker: str) -> None:
            try:
                answer = await self._ask_one(address, asker, name, shares[address], seconds)
            except (Failure, TimeoutError, msgspec.DecodeError, ValueError) as error:
                answers.silent[worker] = cause = str(error).rstrip(".") or "it took too long"
                _rarely.error(f"The worker at {worker} gives no answer: {cause}.")
            else:
                answers.by_worker[worker] = answer
                del answers.silent[worker]

        tasks = [asyncio.create_task(ask(*one)) for one in workers.items()]
        try:
            for ending in asyncio.as_completed(tasks):
                await ending
                if until and any(map(until, answers.by_worker.values())):
                    break
        finally:
            for task in tasks:
                task.cancel()
        return answers

    async def _ask_one(
        self, address: str, asker: Asker, name: str, asked: Any, seconds: float
    ) -> Any:
        question, local = self._handlers[name]
        if address == self._address:
            async with asyncio.timeout(seconds):
                return await local(asker, asked)
        url, id = urldefrag(address)
        if not id:
            raise Failure("it runs an older release")
        body = await self._key.seal(msgspec.msgpack.encode((name, asker, asked)), address.encode())
        headers = {"Content-Type": MEDIA_TYPE, WORKER_HEADER: id}
        tls = self._settings.tls.client if self._settings.tls else None
        reply = await self._http.call(Request("POST", URL(url + PATH), headers, body, seconds, tls))
        if reply.status != 200:
            raise Failure(_CAUSES.get(reply.status, f"it says {reply.status}"))
        try:
            answer = await self._key.open(reply.body, body[:NONCE_BYTES])
        except BadSignature:
            raise Failure("its answer is not signed with this deployment's key") from None
        return msgspec.msgpack.decode(answer, type=question.types[1])


def _names_of(addresses: Collection[str]) -> dict[str, str]:
    urls = {address: urldefrag(address).url for address in addresses}
    counts = Counter(urls.values())
    return {address: url if counts[url] == 1 else address for address, url in urls.items()}
