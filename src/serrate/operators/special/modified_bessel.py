"""The modified Bessel functions of the first kind, of orders 0 and 1. They work in float64."""

import math
from typing import Any

from serrate import lang
from serrate.core.operator import Api, Element
from serrate.core.tensor import Tensor
from serrate.lang.maths.floats import polynomial
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.pointwise.define import pointwise

# Where the asymptotic series is as exact as a float64.
_FAR = 20.0
_COST = 32


def power_series(order: int, count: int) -> tuple[float, ...]:
    """In powers of x^2 / 4 it is I(x) / (x / 2)^order, and in those of -x^2 / 4 the same for J."""
    return tuple(1 / (math.factorial(k) * math.factorial(k + order)) for k in range(count))


def _asymptotic_series(order: int) -> tuple[float, ...]:
    """`sqrt(x) exp(-x) I(x)`, in powers of 1 / x."""
    terms = [1 / math.sqrt(math.tau)]
    for k in range(1, 26):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    return tuple(terms)


_NEAR_SERIES = power_series(0, 36), power_series(1, 36)
_FAR_SERIES = _asymptotic_series(0), _asymptotic_series(1)


def _first_kind(x: Any, order: int, scaled: bool) -> Any:
    size = abs(lang.float64(x))
    if size < _FAR:
        result = polynomial(0.25 * size * size, _NEAR_SERIES[order])
        result = 0.5 * size * result if order else result
        result = result * lang.exp(-size) if scaled else result
    else:
        result = polynomial(1.0 / size, _FAR_SERIES[order]) / lang.sqrt(size)
        if not scaled:
            # In halves, since the result is finite for a while after exp(x) overflows.
            half = lang.exp(0.5 * size)
            result = half if half == math.inf else result * half * half
    return lang.copysign(result, lang.float64(x)) if order else result


@pointwise(gives="float", cost=_COST)
def i0(input: Element) -> Any:
    """The modified Bessel function of the first kind, of order 0."""
    return _first_kind(input, 0, False)


@pointwise(gives="float", cost=_COST, api=Api.INTERNAL)
def i1(input: Element) -> Any:
    """The modified Bessel function of the first kind, of order 1."""
    return _first_kind(input, 1, False)


@pointwise(gives="float", cost=_COST, api=Api.INTERNAL)
def i0e(input: Element) -> Any:
    """`exp(-abs(input)) * i0(input)`, which never overflows."""
    return _first_kind(input, 0, True)


@pointwise(gives="float", cost=_COST, api=Api.INTERNAL)
def i1e(input: Element) -> Any:
    """`exp(-abs(input)) * i1(input)`, which never overflows."""
    return _first_kind(input, 1, True)


def _over(result: Tensor, input: Tensor) -> Tensor:
    """A function of order 1 divided by its argument, which tends to a half at zero."""
    return choose(input == 0, 0.5, result / choose(input == 0, 1, input))


i0.derivative(input=lambda grad, input: grad * i1(input))
i1.derivative(input=lambda grad, input, result: grad * (i0(input) - _over(result, input)))
i0e.derivative(input=lambda grad, input, result: grad * (i1e(input) - input.sign() * result))
i1e.derivative(
    input=lambda grad, input, result: (
        grad * (i0e(input) - input.sign() * result - _over(result, input))
    )
)
