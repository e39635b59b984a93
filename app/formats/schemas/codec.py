"""What Avro, Protobuf and JSON Schema have in common."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, Protocol

from metroline.core.errors import Failure
from metroline.core.suggestions import suggest
from metroline.formats.documents import write_json

Kind = Literal["AVRO", "PROTOBUF", "JSON"]
#: A few bytes can claim any number of values that take no room.
MOST_VALUES = 1_000_000
#: Of alternatives that are tried while a value is written. It may have one more for each byte.
FEW_TRIES = 2_000
MOST_TRIES = 100_000
#: The field that names a union's branch, or one of a Protobuf schema's messages.
TYPE = "$type"
#: The choices that a record's writer made and that its JSON does not show. Only codecs look inside.
Branches = dict[Any, list[str]]


class Rule(NamedTuple):
    """One of a data contract's rules, which Confluent's clients run and Metroline does not."""

    name: str
    type: str
    #: WRITE, READ or WRITEREAD.
    mode: str
    changes_value: bool


class SchemaSource(NamedTuple):
    id: int
    kind: Kind
    text: str
    #: The texts that it refers to, also through others, by the name that it knows them by.
    references: Mapping[str, str]
    rules: tuple[Rule, ...] = ()


class Codec(Protocol):
    #: True if the whole record is one text, as many keys are.
    is_text: bool
    #: True if a value can fit two branches of a union that its JSON does not tell apart.
    has_lookalikes: bool

    def read(self, data: bytes) -> Any:
        """From what follows the schema's id. Raises Damaged."""

    def write(self, content: Any, message: str | None, earlier: Branches | None) -> bytes:
        """`message` chooses among those of a Protobuf schema. Raises Misfit."""

    def prepare_to_write(self, message: str | None) -> object:
        """Raises a Failure if no value at all could be written."""

    def branches_of(self, data: bytes) -> Branches:
        """For `write` to keep, when it writes what was made of this record. Raises Damaged."""


class BadSchema(Failure):
    retryable = False


class UnknownSchema(Failure):
    pass


class Damaged(Exception):
    """Its text quotes nothing of the record."""


class TooManyTries(Exception):
    """No Misfit, so that no further alternative is tried."""


class Tries:
    def __init__(self, content: Any = None) -> None:
        self._content, self._count, self._most = content, 0, 0

    def count(self) -> None:
        self._count += 1
        if self._count > FEW_TRIES:
            self._most = self._most or min(FEW_TRIES + len(write_json(self._content)), MOST_TRIES)
            if self._count > self._most:
                raise TooManyTries(self._most)


class Misfit(Exception):
    """Each level that it passes adds itself to the path. The text quotes no value."""

    def __init__(self, text: str, *path: str | int) -> None:
        super().__init__(text)
        self.text = text
        self.path = list(path)

    def inside(self, name: str | int) -> "Misfit":
        self.path.insert(0, name)
        return self

    @property
    def field(self) -> str:
        steps = (f"[{one}]" if isinstance(one, int) else f".{one}" for one in self.path)
        return "".join(steps).removeprefix(".")


class Ambiguous(Misfit):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f'fits both {names[0]} and {names[1]}. Say which with "{TYPE}"')


def named(wanted: Any, names: Collection[str]) -> str | None:
    """The full name that is meant. The namespace matters only where two names differ by it."""
    if not isinstance(wanted, str):
        return None
    if wanted in names:
        return wanted
    alike = [name for name in names if name.rpartition(".")[2] == wanted.rpartition(".")[2]]
    return alike[0] if len(alike) == 1 else None


def no_such_type(names: Collection[str]) -> Misfit:
    return Misfit(f"must be one of {', '.join(list(names)[:20])}", TYPE)


def not_a(wanted: str, value: Any) -> Misfit:
    kinds = {bool: "true or false", str: "text", list: "a list", dict: "an object"}
    found = "null" if value is None else kinds.get(type(value), "a number")
    return Misfit(f"must be {wanted}, but is {found}")


def unknown_field(name: str, known: Collection[str]) -> Misfit:
    return Misfit(f"is not in the schema. {suggest(name, known)}".rstrip(". "), name)
