"""Keys as Java's LongSerializer and IntegerSerializer write them: signed, and big-endian."""

import re
from collections.abc import Iterable
from contextlib import suppress

from metroline.core.errors import UndecodableValue

#: In bytes, by `key-format`.
SIZES = {"long": 8, "int": 4}
_WHOLE = re.compile(r"\s*[-+]?[0-9]{1,30}\s*")


def read_number(key: bytes, format: str) -> str:
    """Its digits. Raises UndecodableValue."""
    if len(key) != SIZES[format]:
        raise UndecodableValue(
            f"the key has {len(key):,} bytes, and `key-format: {format}` reads {SIZES[format]}. "
            "Set key-format to what its producer writes"
        )
    return str(int.from_bytes(key, signed=True))


def write_number(text: str, format: str) -> bytes:
    """Raises UndecodableValue."""
    with suppress(OverflowError):
        if _WHOLE.fullmatch(text):
            return int(text.strip()).to_bytes(SIZES[format], signed=True)
    raise UndecodableValue(f"the key is no whole number that fits `key-format: {format}`")


def as_numbers(text: str, formats: Iterable[str]) -> set[bytes]:
    """The keys that an operator may mean by it, where some flow has each of these formats."""
    keys = set()
    for format in SIZES.keys() & formats:
        with suppress(UndecodableValue):  # Then only its text can match.
            keys.add(write_number(text, format))
    return keys
