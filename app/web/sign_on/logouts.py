"""The sessions that were ended early. A copy of such a cookie must be worth nothing anywhere.

Running workers are told at once. Those that start later read it on the control topic.
"""

import asyncio
import logging
from contextlib import suppress
from urllib.parse import quote

import msgspec

from metroline.cluster.peers import Peers
from metroline.cluster.questions import Asker, Question
from metroline.core import clock, logs
from metroline.kafka.errors import BROKER_ERRORS, describe
from metroline.kafka.producer import NotWritten
from metroline.runtime import Agents
from metroline.web.sign_on.session import Session

PATIENCE_SECONDS = 3.0
TIDY_SECONDS = 30.0
#: With this many kept for one user, a log-out ends all that user's sessions, in one entry.
MOST_FOR_A_USER = 100
#: How far the workers' clocks may differ.
SKEW_SECONDS = 300
_KIND, _ALL = "logout ", "*"
#: With the session's id and its end. The answer is the key under which the log-out is kept.
LOG_OUT = Question[tuple[str, float], str]("sessions.log-out")
_rarely = logs.Rarely(logging.getLogger(__name__))


class Logout(msgspec.Struct):
    at: float
    #: From then on it need not be kept.
    until: float


class Logouts:
    def __init__(self, agents: Agents, peers: Peers) -> None:
        self._peers = peers
        self._lifetime = agents.config.web.session_lifetime.total_seconds()
        home = agents.connections[agents.config.tables_broker].cluster
        self._control = agents.controls.get(home) or next(iter(agents.controls.values()))
        self._started = clock.time()
        self._known: dict[str, Logout] = {}
        self._unstored: set[str] = set()
        for control in agents.controls.values():
            control.listeners.append(self._on_key)
        peers.answer(LOG_OUT, self._local_log_out)

    async def allow(self, session: Session) -> bool:
        """Until the topic is read, a session from before this worker's start may have ended."""
        if session.began < self._started and not self._control.is_read.is_set():
            try:
                await asyncio.wait_for(self._control.is_read.wait(), PATIENCE_SECONDS)
            except TimeoutError:
                return False
        return not self._has_ended(session)

    def _has_ended(self, session: Session) -> bool:
        every = self._known.get(_key(session.name, _ALL))
        is_among_them = every is not None and session.began <= every.at
        return is_among_them or _key(session.name, session.id) in self._known

    async def end(self, session: Session) -> bool:
        """False if some worker may not know of it yet."""
        if self._has_ended(session):
            return not self._unstored
        asker, asked = Asker(session.name), (session.id, session.ends)
        key = await self._local_log_out(asker, asked)
        self._unstored.add(key)
        telling = self._peers.ask_all(asker, LOG_OUT, asked, PATIENCE_SECONDS)
        (_, silent), _ = await asyncio.gather(telling, self._store())
        return not silent and key not in self._unstored

    async def _local_log_out(self, asker: Asker, asked: tuple[str, float]) -> str:
        name, now = asker.name, clock.time()
        key, until = _key(name, asked[0][:32]), asked[1]
        if key not in self._known:
            theirs = _key(name, "")
            if sum(one.startswith(theirs) for one in self._known) >= MOST_FOR_A_USER:
                key, until = _key(name, _ALL), now + self._lifetime
            self._known[key] = Logout(now, until + SKEW_SECONDS)
        return key

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            for key in [key for key, one in self._known.items() if one.until < clock.time()]:
                del self._known[key]
                if key in self._control.values:
                    self._unstored.add(key)
                else:
                    self._unstored.discard(key)
            if self._unstored:
                await self._store()

    async def _store(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                if not self._control.exists:
                    await self._control.create()
                for key in list(self._unstored):
                    logout = self._known.get(key)
                    await self._control.put(key, msgspec.json.encode(logout) if logout else None)
                    self._unstored.discard(key)
        except (NotWritten, TimeoutError, *BROKER_ERRORS) as error:
            why = error if isinstance(error, NotWritten) else describe(error)
            _rarely.error(f"A log-out is not stored, so a worker that starts misses it: {why}.")

    def _on_key(self, key: str, value: bytes | None) -> None:
        if key.startswith(_KIND) and value:
            logout = Logout(clock.time(), clock.time() + self._lifetime)
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # Then it counts from now.
                logout = msgspec.json.decode(value, type=Logout)
            if key not in self._known or self._known[key].at < logout.at:
                self._known[key] = logout


def _key(name: str, id: str) -> str:
    return f"{_KIND}{quote(name)} {id}"
