"""Who may send to a webhook. Each login that is configured must hold."""

import hmac
from base64 import b64decode, b64encode, urlsafe_b64encode

from pydantic import SecretStr

from metroline.config.sources import Hmac, HttpSource


def _bytes(secret: SecretStr) -> bytes:
    return secret.get_secret_value().strip().encode()


def sender_of(hook: HttpSource, authorization: str) -> str | None:
    """The user's name, which is empty for `token` and where none is asked for. None if wrong."""
    if not (hook.token or hook.users):
        return ""
    scheme, _, credentials = authorization.strip().partition(" ")
    name, given = None, credentials.strip().encode(errors="surrogateescape")
    if scheme.lower() == "basic":
        try:
            name, _, given = b64decode(given).partition(b":")
        except ValueError:
            return None
    elif scheme.lower() != "bearer":
        return None
    found = "" if hook.token and hmac.compare_digest(given, _bytes(hook.token)) else None
    for user in hook.users:
        if hmac.compare_digest(given, _bytes(user.token)) and name in (None, user.name.encode()):
            found = user.name
    return found


def is_signed(settings: Hmac, written: str, body: bytes) -> bool:
    digest = hmac.digest(_bytes(settings.secret), body, "sha256")
    given = written.strip().removeprefix(settings.prefix).encode(errors="surrogateescape")
    if len(given) == 2 * len(digest):
        return hmac.compare_digest(given.lower(), digest.hex().encode())
    forms = (b64encode(digest), urlsafe_b64encode(digest))
    return any(hmac.compare_digest(given.rstrip(b"="), form.rstrip(b"=")) for form in forms)
