"""What a subprocess runs, and what a schema says of a value that does not fit."""

from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

from metroline.core.errors import Failure, MessageRejectedException
from metroline.flow.confined.bundle import Bundle

#: Looking for more wrong places than this could take longer than the flow allows.
MOST_PLACES = 100
#: A dead letter keeps 2,000 bytes of an error, with the name of its step.
_LISTED_BYTES = 1700
_PLACE_CHARACTERS = 400


class Verdicts(Protocol):
    """For a job that has found a fault, and could pass a limit while it looks for all of them."""

    def abort(self, failure: Failure) -> NoReturn:
        """End the job at once, from inside a library's callback."""

    def fall_back_on(self, failure: Failure) -> None:
        """The message fails with this if the job goes on to pass a limit."""


class Program(Protocol):
    def __init__(self, bundle: Bundle) -> None:
        """Compiles it, or raises a ValueError."""

    def parse(self, content: Any) -> Any:
        """This takes linear time, and so does not count against the limits. Raises a Failure."""

    def run(self, document: Any, verdicts: Verdicts) -> Any:
        """Raises a Failure."""


def misfit(schema: str, places: Sequence[str], are_all: bool = True) -> Failure:
    """The places can quote the value, so the log gets only their number."""
    count = f"over {MOST_PLACES}" if len(places) > MOST_PLACES else str(len(places))
    count = count if are_all else f"at least {count}"
    summary = f"the value does not fit {schema} in {count} place{'s' * (len(places) != 1)}"
    listed, size = list[str](), len(summary.encode())
    for place in places:
        text = place if len(place) <= _PLACE_CHARACTERS else f"{place[:_PLACE_CHARACTERS]}…"
        if (size := size + len(text.encode()) + 2) > _LISTED_BYTES:
            break
        listed.append(text)
    cut = f", of which the first {len(listed)} are" if len(listed) < len(places) else ""
    failure = MessageRejectedException(f"{summary}{cut}: {'; '.join(listed)}", type="InvalidValue")
    failure.discreet = summary
    return failure
