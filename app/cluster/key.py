"""The deployment's key, which signs and encrypts what workers ask and answer.

It is derived from the secrets that make someone an operator, which every worker has already. Where
there is no login there is no such secret, and whoever reaches the port is an operator anyway.
"""

import asyncio
import hashlib
import os

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from metroline.config.web import Web

NONCE_BYTES = 12


class BadSignature(Exception):
    """It was signed with another key or for another context, or it has been changed."""


class DeploymentKey:
    def __init__(self, deployment: str, settings: Web) -> None:
        self._salt = f"metroline workers {deployment}".encode()
        self._settings = settings
        self._current: tuple[bytes, AESGCM] | None = None
        self._deriving = asyncio.Lock()

    async def seal(self, content: bytes, context: bytes) -> bytes:
        """It can be opened only with the same context."""
        nonce = os.urandom(NONCE_BYTES)
        return nonce + (await self._cipher()).encrypt(nonce, content, context)

    async def open(self, sealed: bytes, context: bytes) -> bytes:
        cipher = await self._cipher()
        try:
            return cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], context)
        except (InvalidTag, ValueError):
            raise BadSignature from None

    async def _cipher(self) -> AESGCM:
        """Secrets are renewed from their files while the worker runs, and the key follows them."""
        async with self._deriving:
            secret = msgspec.msgpack.encode(_secrets_in(self._settings))
            if not self._current or self._current[0] != secret:
                self._current = secret, await asyncio.to_thread(_derive, secret, self._salt)
            return self._current[1]


def _secrets_in(settings: Web) -> list[str]:
    """Whoever can derive the key gets past every mask and limit, so one's own token must not do.

    Other users count only where that needs them, since adding one then changes the key.
    """
    operators = sorted(user.password for user in settings.users if user.role == "operator")
    if settings.oidc:
        return [*operators, settings.oidc.secret]
    return operators if operators[1:] else sorted(user.password for user in settings.users)


def _derive(secret: bytes, salt: bytes) -> AESGCM:
    """It is slow on purpose, so that guessing the secrets from a sealed question is too."""
    return AESGCM(hashlib.scrypt(secret, salt=salt, n=2**14, r=8, p=1, dklen=32))
