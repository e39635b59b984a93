"""The settings of a database that `sql` steps use."""

import re
from datetime import timedelta
from typing import Annotated
from urllib.parse import unquote

from pydantic import Field, SecretStr, field_validator

from metroline.config.services import Limited, OutageSettings
from metroline.config.values import Timeout

#: As SQLAlchemy divides it. That is an extra, and the configuration is read without it.
_URL = re.compile(
    r"(?P<start>(?P<kind>[a-z0-9_]+)(\+\w+)?://)((?P<user>[^:/]*)(:(?P<password>[^@]*))?@)?"
    r"(?P<place>[^?]*)(\?(?P<query>.*))?"
)
#: For commands that reach no database.
ANY_URL = "sqlite:///unused.db"


class DatabaseSettings(Limited):
    url: SecretStr
    """A SQLAlchemy URL, such as postgresql://user@host/name or sqlite:///plant.db."""
    password: SecretStr | None = None
    """In place of one in the url, where it would have to be percent-encoded."""
    connections: Annotated[int, Field(ge=1, le=100)] = 4
    """The most that one worker opens. SQLite gets one."""
    timeout: Timeout = timedelta(seconds=30)
    """For each statement, without the wait for its turn."""
    outage: OutageSettings | None = Field(default_factory=OutageSettings)
    """When its flows stop and wait for it. `false` turns that off."""

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        text = re.sub(r"^postgres://", "postgresql://", url.get_secret_value().strip())
        if not (parts := _URL.fullmatch(text)):
            hint = " Leave out jdbc:." if text.startswith("jdbc:") else ""
            raise ValueError(f"must be like postgresql://user@host/name or sqlite:///a.db.{hint}")
        if parts["kind"] != "sqlite":
            # A part of the password would be taken for the host, and be shown.
            if "@" in parts["place"] or (parts["password"] and "@" in (parts["query"] or "")):
                raise ValueError("has a second @. Write it as %40, or use the key `password`.")
            if re.match(r"[0-9]+/.*\?.*=", parts["password"] or ""):  # That is a port, and more.
                raise ValueError("has an @ in its options. Write it as %40.")
        elif parts["place"] in ("", "/") or re.search(r":memory:|mode=memory", text):
            raise ValueError("would keep its rows only in memory. Name a file: sqlite:///a.db.")
        elif not parts["place"].startswith("/"):
            raise ValueError("needs three slashes before its file: sqlite:///a.db.")
        return SecretStr(text)

    @property
    def _parts(self) -> re.Match[str]:
        parts = _URL.fullmatch(self.url.get_secret_value())
        assert parts
        return parts

    @property
    def is_sqlite(self) -> bool:
        return self._parts["kind"] == "sqlite"

    @property
    def address(self) -> str:
        """Fit to show: it has no login, and no options, as those can hold one."""
        return self._parts["start"] + self._parts["place"]

    @property
    def secrets(self) -> list[str]:
        options = unquote(self._parts["query"] or "")
        found = re.findall(r"(?:password|pwd)=([^&;]+)", options, re.IGNORECASE)
        found += [self._parts["password"], self.password and self.password.get_secret_value()]
        return [form for text in found if text for form in (text, unquote(text))]
