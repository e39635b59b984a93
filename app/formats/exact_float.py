"""A number with a point or an exponent, which may well be an amount of money."""

import math
import operator
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException, localcontext
from typing import Any, Self

DECIMAL = Context(prec=38, rounding=ROUND_HALF_UP)
#: A number is spelt out with up to this many zeros. 1e999999 would take a megabyte.
_MOST_ZEROS = 400
_FORMAT = re.compile(r"(?P<layout>.*?)(?P<group>[,_]?)(\.(?P<places>\d+))?(?P<kind>[eEfFgGn%]?)")


def _decimal(number: object) -> Decimal | None:
    """A float counts as the digits that it prints."""
    if type(number) is ExactFloat:
        return Decimal(number.digits)
    if isinstance(number, int):
        return Decimal(number)
    if isinstance(number, float | Decimal) and (found := Decimal(str(number))).is_finite():
        return found
    return None


def _operators(operation: Callable[[Decimal, Decimal], Decimal]) -> tuple[Any, Any]:
    def forward(left: object, right: object) -> Any:
        one, other = _decimal(left), _decimal(right)
        if one is None or other is None:
            return NotImplemented
        try:
            result = operation(one, other)
        except DecimalException:  # Its text is only a list of classes.
            if not other and operation in (DECIMAL.divide, _floor_divide, _modulo):
                raise ZeroDivisionError("division by zero") from None
            result = Decimal("NaN")
        if not result.is_finite():
            raise ArithmeticError("the result is too large, or is not a number")
        return ExactFloat.of(result or result.copy_abs())

    return forward, lambda right, left: forward(left, right)


def _comparison(holds: Callable[[Any, Any], bool]) -> Any:
    def compare(left: "ExactFloat", right: object) -> Any:
        # Rounding keeps the order of numbers, so it can only make unequal ones equal.
        if type(right) is int and -(2**53) < right < 2**53 and float(left) != right:
            return holds(float(left), right)
        other = _decimal(right)
        return NotImplemented if other is None else holds(Decimal(left.digits), other)

    return compare


def _floor_divide(left: Decimal, right: Decimal) -> Decimal:
    """Decimal's own rounds towards zero, unlike an int's."""
    whole, rest = DECIMAL.divmod(left, right)
    return DECIMAL.subtract(whole, 1) if rest and (rest < 0) != (right < 0) else whole


def _modulo(left: Decimal, right: Decimal) -> Decimal:
    rest = DECIMAL.remainder(left, right)
    return DECIMAL.add(rest, right) if rest and (rest < 0) != (right < 0) else rest


def _power(base: Decimal, exponent: Decimal) -> Decimal:
    return DECIMAL.power(base, exponent) if exponent else Decimal(1)


class ExactFloat(float):
    """It is written out exactly as it was read, and 19.99 * 100 is 1999."""

    __slots__ = ("digits",)
    digits: str

    def __new__(cls, digits: str) -> Self:
        number = float.__new__(cls, digits)
        number.digits = digits if type(digits) is str else str(digits)
        return number

    @classmethod
    def of(cls, number: Decimal) -> Self:
        """As people write it: 100, and not 1E+2."""
        return cls(f"{number:f}" if abs(number.adjusted()) < _MOST_ZEROS else str(number))

    def __repr__(self) -> str:
        return self.digits

    def __format__(self, spec: str) -> str:
        number, parts = Decimal(self.digits), _FORMAT.fullmatch(spec)
        if not spec or not parts or abs(number.adjusted()) >= _MOST_ZEROS:
            return super().__format__(spec)
        layout, group, places, kind = parts.group("layout", "group", "places", "kind")
        if kind in ("f", "F", "%") or not (kind or places):
            rest = f".{places or 6}{kind}" if kind else "f"
            with localcontext(DECIMAL):
                text = format(number, layout.replace("#", "") + (group and ",") + rest)
            return text.replace(",", "_") if group == "_" else text
        # These count significant digits. Once it is rounded, a float only lays them out.
        digits = max(int(places or 6) + (kind in ("e", "E")), 1)
        return format(float(Context(digits, ROUND_HALF_UP).plus(number)), spec)

    def _whole(self, rounding: Callable[[Any], int]) -> int:
        return rounding(Decimal(self.digits) if math.isfinite(self) else float(self))

    def __int__(self) -> int:
        return self._whole(int)

    __trunc__ = __int__

    def __floor__(self) -> int:
        return self._whole(math.floor)

    def __ceil__(self) -> int:
        return self._whole(math.ceil)

    def __round__(self, places: Any = None) -> Any:
        rounded = _round(self, places or 0)
        return int(rounded) if places is None else rounded

    def __neg__(self) -> "ExactFloat":
        return abs(self) if self <= 0 else ExactFloat(f"-{self.digits}")

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> "ExactFloat":
        return ExactFloat(self.digits.removeprefix("-"))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __hash__(self) -> int:
        """That of the int, or else of the float, which it equals."""
        number = Decimal(self.digits)
        return hash(number if number == number.to_integral_value() else float(self))

    __add__, __radd__ = _operators(DECIMAL.add)
    __sub__, __rsub__ = _operators(DECIMAL.subtract)
    __mul__, __rmul__ = _operators(DECIMAL.multiply)
    __truediv__, __rtruediv__ = _operators(DECIMAL.divide)
    __floordiv__, __rfloordiv__ = _operators(_floor_divide)
    __mod__, __rmod__ = _operators(_modulo)
    __pow__, __rpow__ = _operators(_power)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


_round, _ = _operators(lambda number, places: DECIMAL.quantize(number, Decimal(1).scaleb(-places)))


def exact(value: Any) -> Any:
    """A float or a Decimal, such as a Python step may have saved, joins in. The rest stays."""
    if type(value) in (float, Decimal) and Decimal(value).is_finite():
        return ExactFloat(str(value))
    return value
