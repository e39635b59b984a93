"""Sends one alert with Apprise. It needs the extra `alerts`."""

import logging

import apprise

from metroline.core.printable import quoted

# Its lines can have the URL, with its secrets. What it has to say of a failure is in the result.
logging.getLogger("apprise").propagate = False


class NotSent(Exception):
    pass


def is_known(url: str) -> bool:
    return bool(apprise.Apprise().add(url.strip()))


def send(url: str, title: str, body: str, is_good_news: bool) -> None:
    """It blocks, for as long as the receiver's own timeouts allow."""
    (receivers := apprise.Apprise()).add(url.strip())
    kind = apprise.NotifyType.SUCCESS if is_good_news else apprise.NotifyType.FAILURE
    result = receivers.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT)
    if not result:
        raise NotSent(
            quoted(" ".join(entry.message for entry in result.logs())) or "it has refused"
        )
