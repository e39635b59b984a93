"""What the parts of a case have in common."""

from collections.abc import Iterator
from itertools import repeat
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator

from metroline.config.document import Unquoted
from metroline.config.values import Section
from metroline.core.errors import Failure

T = TypeVar("T")


def _typed(block: Any) -> Any:
    if isinstance(block, dict):
        return {key: _typed(inner) for key, inner in block.items()}
    if isinstance(block, list):
        return list(map(_typed, block))
    return block.typed() if isinstance(block, Unquoted) else block


Json = Annotated[Any, AfterValidator(_typed)]


class Stub(Section):
    """One that is written as a single word or number gives just its first key."""

    @classmethod
    def normalize(cls, data: Any) -> Any:
        return {next(iter(cls.model_fields)): data} if isinstance(data, str) else data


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
