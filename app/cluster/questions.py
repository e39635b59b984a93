"""What workers ask each other, and on whose behalf."""

from typing import Any, Generic, NamedTuple, TypeVar, get_args

import msgspec

from metroline.config.web import Role
from metroline.core.name_patterns import Patterns

A = TypeVar("A")
R = TypeVar("R")


class Asker(msgspec.Struct, frozen=True):
    """The user for whom something is done. The worker that she has logged in to vouches for her."""

    name: str
    role: Role = "viewer"
    #: For how many seconds she waits for an action to end, if she has said so.
    waits: float | None = None
    #: Those that she may reach with this request. A search passes over the others.
    flows: Patterns = None
    lines: Patterns = None

    def timeout(self, otherwise: float) -> float:
        return self.waits or otherwise


class Question(Generic[A, R]):
    """Declared as `Question[Asked, Answered]("letters.counts")`, with types that msgspec knows.

    Workers of two releases meet during an upgrade, so a change of the types needs a new name.
    """

    __orig_class__: Any

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def types(self) -> tuple[Any, ...]:
        """Of what is asked, and of the answer."""
        return get_args(self.__orig_class__)


class WorkerAnswers(NamedTuple, Generic[R]):
    """A worker is named by its URL, with its id too if another worker has the same URL."""

    by_worker: dict[str, R]
    #: For each worker that gave no answer, the cause as a clause, such as "it took too long".
    silent: dict[str, str]


class Gathered(NamedTuple, Generic[R]):
    parts: list[R]
    #: The partitions that are not in them.
    missing: list[int]
