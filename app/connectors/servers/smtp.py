"""Sends one mail. A connection that was kept would only be found closed when it matters."""

from pathlib import Path

import aiosmtplib

from metroline.config.servers import ServerSettings
from metroline.connectors.servers.session import (
    Refused,
    RefusedForGood,
    SendMail,
    ServerDown,
    Session,
)

_CLOSING = 421
_LOGIN_NEEDED = 530


class Smtp(Session):
    ERRORS = (OSError, aiosmtplib.SMTPException)
    IS_SHARED = False

    def __init__(self, settings: ServerSettings, _: Path) -> None:
        is_tls = settings.place.scheme == "smtps"
        must_start = settings.needs_encryption or bool(settings.pem_files)
        self._client = aiosmtplib.SMTP(
            hostname=settings.host,
            port=settings.port,
            username=settings.user if settings.password else None,
            password=settings.secret,
            use_tls=is_tls,
            start_tls=False if is_tls else must_start or None,
            tls_context=settings.tls,
            timeout=None,  # The server's `timeout` is around all of it.
        )

    async def open(self) -> None:
        await self._client.connect()

    async def perform(self, request: SendMail) -> None:
        """It goes to all of its recipients or to none, so a retry never repeats it for some."""
        client, mail = self._client, request.mail
        recipients = [
            one.addr_spec for key in ("To", "Cc") for one in getattr(mail[key], "addresses", ())
        ]
        what = "the sender"
        try:
            await client.mail(mail["From"].addresses[0].addr_spec)
            for number, address in enumerate(recipients, 1):
                what = f"recipient {number}"
                await client.rcpt(address)
            what = "the mail"
            await client.data(mail.as_bytes())
        except aiosmtplib.SMTPResponseException as error:
            if error.code == _CLOSING or error.code < 0:
                raise
            if error.code == _LOGIN_NEEDED:
                raise ServerDown(f"it wants a login or STARTTLS: {error.message}") from None
            kind = RefusedForGood if error.code >= 500 else Refused
            refusal = kind(f"it refuses {what} with {error.code}: {error.message}")
            refusal.discreet = f"it refuses {what} with {error.code}"
            raise refusal from None

    async def close(self) -> None:
        try:
            if self._client.is_connected:
                await self._client.quit()
        except aiosmtplib.SMTPException:
            return  # The mail has been accepted or not, whatever becomes of the farewell.
        finally:
            self._client.close()


SESSION = Smtp
