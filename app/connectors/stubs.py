"""What the stubs of all kinds have in common, in a case of `metroline test`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from types import GenericAlias
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, Field, TypeAdapter, WrapValidator

from metroline.config.document import Unquoted
from metroline.config.values import Section
from metroline.connectors.connector import Connector
from metroline.core.errors import Failure
from metroline.kafka.producer import Sender

T = TypeVar("T")


def typed(block: Any) -> Any:
    if isinstance(block, dict):
        return {key: typed(inner) for key, inner in block.items()}
    if isinstance(block, list):
        return list(map(typed, block))
    return block.typed() if isinstance(block, Unquoted) else block


Json = Annotated[Any, AfterValidator(typed)]


class Stub(Section):
    """One that is written as a single word or number gives just its first key."""

    @classmethod
    def normalize(cls, data: Any) -> Any:
        return {next(iter(cls.model_fields)): data} if isinstance(data, str) else data


def one_or_many(stub: Any) -> Any:
    """The type of a stub or a list of them. A plain union would report the mistakes of both."""

    def validate(given: Any, _: Any) -> Any:
        kind: Any = tuple[stub, ...] if isinstance(given, list) else stub
        return TypeAdapter(kind).validate_python(given)

    return Annotated[tuple[stub, ...] | stub, WrapValidator(validate)]


def by_name(stub: Any) -> tuple[Any, Any]:
    """The type and the default of a block that has stubs for each system of a kind."""
    return GenericAlias(dict, (str, one_or_many(stub))), Field(default_factory=dict)


class Answers(Generic[T]):
    """The stubs of one kind, in turn. A call that finds none is noted in `unstubbed`."""

    def __init__(self, stubs: tuple[T, ...] | T, kind: str, unstubbed: list[str]) -> None:
        self._stubs: Iterator[T] = iter(stubs) if isinstance(stubs, tuple) else repeat(stubs)
        self._kind = kind
        self._unstubbed = unstubbed

    def to(self, call: str) -> T:
        if (stub := next(self._stubs, None)) is None:
            self._unstubbed.append(f"{call} has no stub. Add one to stubs.{self._kind}.")
            raise Failure(f"{call} has no stub")
        return stub


@dataclass
class Stubbing:
    """One case, as its stand-ins see it."""

    #: What the case says under `stubs`.
    stubs: Any
    #: The case's time, in milliseconds since 1970.
    now: Callable[[], int]
    #: Calls a function after so many seconds of that time.
    after: Callable[[float, Callable[[], object]], None]
    #: By the name of a connection.
    sender_to: Callable[[str], Sender]
    #: What the stand-ins were asked, by the key of `expect` that is compared with it.
    asked: defaultdict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    unstubbed: list[str] = field(default_factory=list)
    _stops: Counter[Connector] = field(default_factory=Counter)

    def answers(self, key: str, name: str | None = None) -> Answers[Any]:
        given = getattr(self.stubs, key)
        if name:
            return Answers(given.get(name, ()), f"{key}.{name}", self.unstubbed)
        return Answers(given, key, self.unstubbed)

    def note_unanswered(self, key: str, call: str) -> None:
        """Of a call that needs no stub, and has none. A trial shows it."""

    def answers_waits_on(self, line: str) -> bool:
        return line in self.stubs.lines

    def stop(self, connector: Connector, seconds: float) -> None:
        """Make its flows wait, as an outage or a Retry-After does."""

        def go_on() -> None:
            self._stops[connector] -= 1
            if not self._stops[connector]:
                connector.hold.set(None)

        self._stops[connector] += 1
        connector.hold.set(f"The {connector.kind} {connector.name} takes no calls.")
        self.after(seconds, go_on)
