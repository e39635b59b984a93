"""Who is told of which trouble."""

from datetime import timedelta
from typing import Annotated, Literal, get_args

from pydantic import Field, SecretStr

from metroline.config.services import Rate
from metroline.config.values import AnyCase, HttpUrl, OneOrMore, Section, Text, Timeout

TroubleKind = Literal[
    "dead-letter", "blocked", "in-doubt", "service-down", "falling-behind", "source"
]


class Alert(Section):
    to: SecretStr
    """An Apprise URL, such as mailtos://…, slack://…, workflows://… or json://…."""
    on: Annotated[tuple[Annotated[TroubleKind, AnyCase], ...], OneOrMore, Field(min_length=1)] = (
        get_args(TroubleKind)
    )
    """Which troubles."""
    flows: Annotated[tuple[Text, ...] | None, OneOrMore] = None
    """Only these flows, such as sales-*, and the services that they call."""
    at_most: Rate = 1 / 300
    """How often one trouble of one flow is told."""
    behind_for: Timeout = timedelta(minutes=5)
    """A flow is falling behind if, for this long, its lag was more than it handles in this time."""
    console: HttpUrl | None = None
    """The console's address for the links. By default, `web.url` of the worker that sends."""
