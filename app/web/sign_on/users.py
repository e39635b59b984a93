"""The users of `web.users`, by their tokens and by their sessions."""

import hashlib
import hmac
from base64 import b64decode

from metroline.config.model import Config
from metroline.config.web import User
from metroline.core import clock
from metroline.operations.access.rights import Rights
from metroline.web.access import Visitor
from metroline.web.sign_on.cookies import Seal
from metroline.web.sign_on.login_throttle import LoginThrottle
from metroline.web.sign_on.session import Session


class Users:
    """A session is sealed with its user's token, so it ends when that changes or is removed."""

    def __init__(self, config: Config) -> None:
        self._lifetime = config.web.session_lifetime
        self._users = [(user, Seal(config.id, "user", user.name)) for user in config.web.users]
        self._guesses = LoginThrottle()

    def visitor(self, address: str, scheme: str, credentials: str) -> Visitor | None:
        """By the two parts of an Authorization header. Raises a Problem at too many guesses."""
        given, is_basic = credentials.encode(errors="surrogateescape"), scheme == "basic"
        if not (is_basic or scheme == "bearer"):
            return None
        try:
            given = b64decode(given) if is_basic else given
        except ValueError:
            return None
        found = None
        for user, _ in self._users:
            wanted = f"{user.name}:{user.password}" if is_basic else user.password
            if user.password and hmac.compare_digest(given, wanted.encode()):
                found = Visitor(user.name, Rights.of([user]))
        name, _, password = given.partition(b":") if is_basic else (b"", b"", given)
        self._guesses.count(address, name, password, bool(found))
        return found

    async def log_in(self, address: str, name: str, password: str, home: str) -> str | None:
        """The cookie of a new session. Raises a Problem at too many guesses."""
        name, given, found = name.strip(), password.strip().encode(), None
        for user, seal in self._users:
            is_right = given and hmac.compare_digest(given, user.password.encode())
            if is_right and name == user.name.strip():
                found = user, seal
        self._guesses.count(address, name.encode(), given, bool(found))
        if not found:
            return None
        (user, seal), ends = found, clock.time() + self._lifetime.total_seconds()
        sealed = await seal.close(user.password, Session(name=user.name, home=home, ends=ends))
        return f"{_tag(user)}.{sealed}"

    async def open(self, cookie: str) -> tuple[Session, Visitor] | None:
        tag, _, sealed = cookie.partition(".")
        for user, seal in self._users:
            if _tag(user) == tag and (session := await seal.open(user.password, sealed, Session)):
                return session, Visitor(user.name, Rights.of([user]), has_session=True)
        return None


def _tag(user: User) -> str:
    return hashlib.sha256(user.name.encode()).hexdigest()[:8]
