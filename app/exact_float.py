"""A JSON number with a point or an exponent, which may well be an amount of money."""

from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, Self

_DECIMAL = Context(prec=38, rounding=ROUND_HALF_UP)


def _operators(operation: Callable[[Decimal, Decimal], Decimal]) -> tuple[Any, Any]:
    def forward(left: object, right: object) -> Any:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return ExactFloat(str(operation(Decimal(repr(left)), Decimal(repr(right)))))
        return NotImplemented

    return forward, lambda right, left: forward(left, right)


class ExactFloat(float):
    """It is written out exactly as it was read, and 19.99 * 100 is 1999."""

    __slots__ = ("_digits",)
    _digits: str

    def __new__(cls, digits: str) -> Self:
        number = super().__new__(cls, digits)
        number._digits = str(digits)
        return number

    def __repr__(self) -> str:
        return self._digits

    def __int__(self) -> int:
        return int(Decimal(self._digits)) if abs(self) < 1e38 else int(float(self))

    def __round__(self, places: Any = None) -> Any:
        rounded = _DECIMAL.quantize(Decimal(self._digits), Decimal(1).scaleb(-(places or 0)))
        return int(rounded) if places is None else ExactFloat(str(rounded))

    __add__, __radd__ = _operators(_DECIMAL.add)
    __sub__, __rsub__ = _operators(_DECIMAL.subtract)
    __mul__, __rmul__ = _operators(_DECIMAL.multiply)
    __truediv__, __rtruediv__ = _operators(_DECIMAL.divide)


_NUMBERS = (ExactFloat, int, float)
