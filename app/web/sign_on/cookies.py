"""Cookies that only this deployment's workers can read or make."""

import asyncio
import hashlib
import re
from base64 import urlsafe_b64encode
from typing import TypeVar

import msgspec
from aiohttp import web
from cryptography.fernet import Fernet, InvalidToken
from yarl import URL

from metroline.web.problems import HttpProblem

T = TypeVar("T", bound=msgspec.Struct)
_TO_SET = web.RequestKey("cookies", list[str])
_HOME = re.compile(r"https?://[\w.:\[\]-]{1,260}/([\w.~%!$&'()*+=:@/-]{1,200}/)?", re.ASCII)


class Seal:
    """Its key follows from a secret that every worker has, so nothing has to be shared."""

    def __init__(self, *purpose: str) -> None:
        self._salt = "\0".join(purpose).encode()
        self._known: tuple[str, Fernet] | None = None
        self._deriving = asyncio.Lock()

    async def close(self, secret: str, value: msgspec.Struct) -> str:
        return (await self._key(secret)).encrypt(msgspec.msgpack.encode(value)).decode()

    async def open(self, secret: str, text: str, kind: type[T]) -> T | None:
        if not (secret and text.isascii()):
            return None
        try:
            return msgspec.msgpack.decode((await self._key(secret)).decrypt(text), type=kind)
        except (InvalidToken, msgspec.DecodeError):
            return None

    async def _key(self, secret: str) -> Fernet:
        """Slow to derive, so that a stolen cookie is a poor way to guess the secret."""
        async with self._deriving:
            if not self._known or self._known[0] != secret:
                key = await asyncio.to_thread(
                    hashlib.scrypt, secret.encode(), salt=self._salt, n=1 << 14, r=8, p=1, dklen=32
                )
                self._known = secret, Fernet(urlsafe_b64encode(key))
            return self._known[1]


def home_of(request: web.Request, stated: str) -> str:
    """The console's address as the browser sees it. Behind a proxy, only the page knows that."""
    origin = request.headers.get("Origin", f"{request.scheme}://{request.host}")
    home = stated or f"{origin}/"
    if not (_HOME.fullmatch(home) and home.startswith(f"{origin}/")):
        raise HttpProblem(400, "home: It must be the console's own address, and end in a slash.")
    return home


class Cookie:
    """It lasts until the browser is closed, and neither a script nor another path gets it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def of(self, request: web.Request) -> str:
        """The first is that of the longest path. aiohttp would give the last."""
        parts = ";".join(request.headers.getall("Cookie", ())).split(";")
        pairs = (part.strip().partition("=") for part in parts)
        return next((value for name, _, value in pairs if name == self._name), "")

    def set(self, request: web.Request, home: str, value: str) -> None:
        """With whatever answer the request gets. An empty value removes it."""
        url = URL(home, encoded=True)
        text = f"{self._name}={value}; Path={url.raw_path}; HttpOnly; SameSite=Lax"
        text += "; Secure" * (url.scheme == "https") + "; Max-Age=0" * (not value)
        request.setdefault(_TO_SET, []).append(text)


async def add_cookies(request: web.Request, response: web.StreamResponse) -> None:
    for text in request.get(_TO_SET, ()):
        response.headers.add("Set-Cookie", text)
