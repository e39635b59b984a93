"""What the workers tell each other of a service: their claims on its rate, and its Retry-After."""

import asyncio
import secrets
from contextlib import suppress

import msgspec

from metroline.cluster.control import Control
from metroline.connectors.connector import Connector
from metroline.connectors.rate_limiter import RateLimiter
from metroline.connectors.rate_shares import Claim, RateShares
from metroline.connectors.throttle import LONGEST_SECONDS, Throttle
from metroline.core import clock
from metroline.core.health import HealthCondition
from metroline.core.waiting import wait_at_most
from metroline.kafka.producer import NotWritten

BEAT_SECONDS = 0.4
#: How soon a claim follows a great change, of this worker's need or of the others' claims.
LOOK_SECONDS = 0.05
#: A dead worker's claim is removed from the topic after this.
FORGET_SECONDS = 30.0
#: A worker that has not had to wait asks for this much more than it has used.
HEADROOM = 1.5
LEAST_WISH = 0.02


class RateQuota:
    def __init__(self, service: Connector, control: Control) -> None:
        self._service = service
        self._control = control
        self._ledger = RateShares()
        self._claims = f"share {service.name} "
        self._own = self._claims + secrets.token_hex(6)
        self._throttles = f"throttle {service.name}"
        self._read_back = asyncio.Event()
        self._untold: asyncio.Queue[Throttle] = asyncio.Queue(1)
        service.on_throttle = self._tell
        control.listen(self._on_key, self._throttles)

    def close(self) -> None:
        self._control.listeners.remove(self._on_key)

    async def run(self) -> None:
        await self._control.is_read.wait()
        with self._control.connection.health.optional().condition() as condition:
            works = [self._tell_of_throttles(condition)]
            if self._service.rate_limiter:
                works.append(self._claim(self._service.rate_limiter, condition))
            await asyncio.gather(*works)

    def _on_key(self, key: str, value: bytes | None) -> None:
        now = clock.monotonic()
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # It is not ours, and says nothing.
            if key == self._throttles and value:
                until, cause, sender = msgspec.json.decode(value, type=tuple[float, str, str])
                if sender != self._own and (seconds := until - clock.time()) > 0:
                    self._service.throttle(Throttle(min(seconds, LONGEST_SECONDS), cause))
            elif key.startswith(self._claims):
                claim = msgspec.json.decode(value, type=Claim) if value else None
                if key != self._own:
                    self._ledger.read_other(key, claim, now)
                elif claim:
                    self._ledger.read_own(claim, now)
                    self._grant()
                    self._read_back.set()

    def _grant(self) -> None:
        if (rate_limiter := self._service.rate_limiter) and (rate := self._service.limits.rate):
            rate_limiter.grant(rate * self._ledger.share, self._ledger.until)

    async def _claim(self, rate_limiter: RateLimiter, condition: HealthCondition) -> None:
        """Claim a share of the rate whenever this worker has calls to make."""
        if self._control.exists:  # A producer's first write takes 0.5 s, so no call waits for it.
            await self._put(self._own, None, condition)
        while True:
            await rate_limiter.wanted.wait()
            try:
                await self._claim_while_busy(rate_limiter, condition)
                rate_limiter.wanted.clear()
            finally:  # Give the share back at a stop too, or others wait for its lease to end.
                self._ledger.claim(0, clock.monotonic())
                self._grant()
                await wait_at_most(BEAT_SECONDS, self._put(self._own, None, condition))

    async def _claim_while_busy(
        self, rate_limiter: RateLimiter, condition: HealthCondition
    ) -> None:
        ledger, rate = self._ledger, self._service.limits.rate or 1
        used, began, taken = 0.0, clock.monotonic() - BEAT_SECONDS, rate_limiter.taken

        def wish() -> float:
            if rate_limiter.waiting:
                return 1.0
            return min(LEAST_WISH + (0 if rate_limiter.is_deserted else HEADROOM * used), 1.0)

        while (
            not rate_limiter.is_full
            or rate_limiter.taken != taken
            or wish() > (1 + HEADROOM) * LEAST_WISH
        ):
            now = clock.monotonic()
            weight = min((now - began) / BEAT_SECONDS, 1) / 2
            used += weight * ((rate_limiter.taken - taken) / (now - began) / rate - used)
            began, taken = now, rate_limiter.taken
            is_heard = await self._beat(ledger.claim(wish(), now), condition)
            for key in ledger.forget_the_silent(now - FORGET_SECONDS):
                await self._put(key, None, condition)
            await asyncio.sleep(LOOK_SECONDS)
            while (now := clock.monotonic()) < began + BEAT_SECONDS:
                if is_heard and ledger.is_outdated(wish(), now):
                    break
                await asyncio.sleep(LOOK_SECONDS)

    async def _beat(self, claim: Claim, condition: HealthCondition) -> bool:
        """Write a claim, and return whether it was read back in time. Control reports why not."""
        self._grant()
        self._read_back.clear()
        if await self._put(self._own, msgspec.json.encode(claim), condition):
            await wait_at_most(5 * BEAT_SECONDS, self._read_back.wait())
        return self._read_back.is_set()

    def _tell(self, throttle: Throttle) -> None:
        if self._control.exists and not self._untold.full():
            self._untold.put_nowait(throttle)

    async def _tell_of_throttles(self, condition: HealthCondition) -> None:
        while True:
            seconds, cause = await self._untold.get()
            value = msgspec.json.encode((clock.time() + seconds, cause, self._own))
            await self._put(self._throttles, value, condition)

    async def end_the_throttle(self) -> None:
        """Delete the stored Retry-After, which a new worker would obey. Raises NotWritten."""
        if self._throttles in self._control.values:
            await self._control.put(self._throttles, None)

    async def _put(self, key: str, value: bytes | None, condition: HealthCondition) -> bool:
        try:
            await self._control.put(key, value)
        except NotWritten as refusal:
            name = self._service.name
            condition.report(f"The workers cannot share the limits of {name}: {refusal}.")
            return False
        condition.resolve()
        return True
