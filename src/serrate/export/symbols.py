"""Numbers that are worked out again for each set of input shapes."""

import math
import operator
from collections.abc import Callable
from typing import Any


def _power(base: float, exponent: float) -> Any:
    if isinstance(exponent, int) and exponent > 64 and abs(base) > 1:
        raise OverflowError(f"export: {base} ** {exponent} is too large for a size")
    return base**exponent


# Each with the way in which it is written.
ARITHMETIC: dict[str, tuple[Callable[..., Any], str]] = {
    "add": (operator.add, "({} + {})"),
    "sub": (operator.sub, "({} - {})"),
    "mul": (operator.mul, "({} * {})"),
    "truediv": (operator.truediv, "({} / {})"),
    "floordiv": (operator.floordiv, "({} // {})"),
    "mod": (operator.mod, "({} % {})"),
    "pow": (_power, "({} ** {})"),
    "neg": (operator.neg, "-{}"),
    "abs": (operator.abs, "abs({})"),
    "floor": (math.floor, "floor({})"),
    "ceil": (math.ceil, "ceil({})"),
}
# Each with its sign, and the one that holds when it does not.
COMPARISONS: dict[str, tuple[Callable[..., bool], str, str]] = {
    "eq": (operator.eq, "==", "ne"),
    "ne": (operator.ne, "!=", "eq"),
    "lt": (operator.lt, "<", "ge"),
    "le": (operator.le, "<=", "gt"),
    "gt": (operator.gt, ">", "le"),
    "ge": (operator.ge, ">=", "lt"),
}


class Symbol:
    """A value of the graph, which is `example` while it is traced. `text` says what it is.

    It is no subclass of int or float, since Python would read one of those unnoticed.
    """

    __slots__ = ("example", "number", "text", "tracer")

    def __init__(self, tracer: Any, number: int, example: float, text: str) -> None:
        self.tracer, self.number, self.example, self.text = tracer, number, example, text

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes it for a number."""
        return type(self.example)

    def __repr__(self) -> str:
        return repr(self.example)

    def __format__(self, spec: str) -> str:
        return format(self.example, spec)

    def _pinned(self) -> Any:
        self.tracer.assume("eq", self, self.example)
        return self.example

    def __index__(self) -> int:
        return operator.index(self._pinned())

    def __int__(self) -> int:
        return int(self._pinned())

    def __float__(self) -> float:
        return float(self._pinned())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._pinned(), digits)

    def __hash__(self) -> int:
        return hash(self._pinned())

    def __getattr__(self, name: str) -> Any:
        getattr(self.example, name)  # What a number lacks pins nothing.
        return getattr(self._pinned(), name)

    def __bool__(self) -> bool:
        return self != 0

    def __pos__(self) -> "Symbol":
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


def _arithmetic(name: str, reflected: bool) -> Callable[..., Any]:
    def apply(self: Symbol, *others: Any) -> Any:
        if not all(isinstance(each, int | float) for each in others):
            return NotImplemented
        return self.tracer.compute(name, (*others, self) if reflected else (self, *others))

    return apply


def _comparison(name: str) -> Callable[..., Any]:
    def compare(self: Symbol, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        test, _, opposite = COMPARISONS[name]
        holds = test(self.example, other.example if type(other) is Symbol else other)
        if other is not self:
            self.tracer.assume(name if holds else opposite, self, other)
        return holds

    return compare


def _on_pinned(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self._pinned(), name)(*map(operator.index, others))


for _name, (_, _text) in ARITHMETIC.items():
    setattr(Symbol, f"__{_name}__", _arithmetic(_name, False))
    if _text.count("{}") == 2:
        setattr(Symbol, f"__r{_name}__", _arithmetic(_name, True))
for _name in COMPARISONS:
    setattr(Symbol, f"__{_name}__", _comparison(_name))
for _name in ("lshift", "rshift", "and", "or", "xor"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Symbol, _method, _on_pinned(_method))
