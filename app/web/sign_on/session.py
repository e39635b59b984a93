"""A login to the console. The browser keeps it, sealed, in a cookie."""

import secrets
from datetime import timedelta

import msgspec

from metroline.core import clock

#: In the place of a session: the issuer may still know the user, but is to ask who it is.
LOGGED_OUT = "out"


class Grant(msgspec.Struct, frozen=True):
    """What the issuer has said of a user, and until when that holds."""

    subject: str
    #: Only those that have a role.
    groups: list[str]
    until: float
    refresh_token: str | None


class Session(msgspec.Struct, frozen=True, kw_only=True):
    """Times are seconds since 1970."""

    name: str
    #: The console's address, as the browser sees it.
    home: str
    ends: float
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    began: float = msgspec.field(default_factory=lambda: clock.time())
    #: After single sign-on.
    grant: Grant | None = None

    def is_over(self, lifetime: timedelta) -> bool:
        """A lifetime that was shortened since counts too."""
        return clock.time() >= min(self.ends, self.began + lifetime.total_seconds())
