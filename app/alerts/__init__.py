"""Tells people of trouble. It only watches, so no receiver can hold up a flow."""

from collections.abc import Iterator

from metroline.config.model import Config
from metroline.config.problems import Problem


def unusable_alerts(config: Config) -> Iterator[Problem]:
    if not config.alerts:
        return
    try:
        from metroline.alerts import receiver
    except ImportError:
        yield Problem(("alerts",), "needs an extra. Run `pip install 'metroline[alerts]'`.")
        return
    for index, alert in enumerate(config.alerts):
        if not receiver.is_known(alert.to.get_secret_value()):
            text = "must be an Apprise URL, such as mailtos://…, slack://… or json://…."
            yield Problem(("alerts", index, "to"), text)
