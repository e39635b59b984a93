"""A script's `Logger`, which hides every argument that is not marked as harmless."""

import logging
from collections.abc import Mapping, Sequence

HIDDEN = "***"
MAX_LINE = 4000

log = logging.getLogger("metroline.script")

#: An argument as text, and whether the script wrapped it in `nonsensitive`.
Argument = tuple[str, bool]


def fill(template: str, arguments: Sequence[Argument], sensitive: bool) -> str:
    """Put arguments in the `{}` slots. Those left over follow at the end."""
    shown = [text if harmless or sensitive else HIDDEN for text, harmless in arguments]
    first, *pieces = template.split("{}", len(shown))
    filled = first + "".join(text + piece for text, piece in zip(shown, pieces, strict=False))
    return " ".join([filled, *shown[len(pieces) :]])[:MAX_LINE]


def write(
    level: str,
    template: str,
    arguments: Sequence[Argument],
    sensitive: bool,
    about: Mapping[str, str] | None,
) -> None:
    number = logging.getLevelNamesMapping()[level]
    log.log(number, "%s", fill(template, arguments, sensitive), extra=about)
