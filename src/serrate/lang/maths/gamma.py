"""The logarithm of the gamma function, and its first two derivatives. All work in float64.

A recurrence moves a small argument to where a polynomial holds, an asymptotic series serves the
large ones, and a negative one is reflected. Near a negative zero, the error is absolute.
"""

import math
from typing import Any

from serrate.lang.maths import tables
from serrate.lang.maths.floats import polynomial
from serrate.lang.maths.logarithm import log
from serrate.lang.maths.trigonometric import sin_cos_of_turns
from serrate.lang.primitives import copysign, floor, fma, rint
from serrate.lang.types import float64

_LARGE = 10
_BERNOULLI = tables.BERNOULLI[:9]
STIRLING = tuple(number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = tuple(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))


def sin_cos_pi(x: Any) -> tuple[Any, Any]:
    """The sine and cosine of `pi x`, with exact zeros however large `x` is."""
    return sin_cos_of_turns(0.5 * x - rint(0.5 * x))


def lgamma(x: Any) -> Any:
    """`log(abs(gamma(x)))`, within 8 ulps."""
    x = float64(x)
    if math.isinf(x):
        return math.inf
    result = _unreflected_lgamma(-x if x < -0.5 else x)
    if x < -0.5:
        result = log(math.pi / abs(x * sin_cos_pi(x)[0])) - result
    return math.inf if x < 0.0 and x == floor(x) else result


def _unreflected_lgamma(x: Any) -> Any:
    whole = rint(x)
    z = x - whole
    # gamma(x) is gamma(2 + z) times these factors, or below 2 divided by them.
    factors = abs(x * (1.0 + x)) if whole == 0.0 else x if whole == 1.0 else 1.0
    for k in range(2, _LARGE):
        factors = factors * (z + k) if k < whole else factors
    logarithm = log(factors if x < _LARGE else x)
    if x < _LARGE:
        return fma(z, polynomial(z, tables.LGAMMA), -logarithm if whole < 2.0 else logarithm)
    rest = polynomial(1.0 / (x * x), STIRLING) / x + 0.5 * (math.log(2 * math.pi) - 1)
    return fma(x - 0.5, logarithm - 1.0, rest)


def digamma(x: Any) -> Any:
    """The derivative of `lgamma`, within 4 ulps."""
    x = float64(x)
    result = _positive_digamma(abs(x))
    if x < 0.0:
        sine, cosine = sin_cos_pi(x)
        result = math.nan if sine == 0.0 else result - 1.0 / x - math.pi * cosine / sine
    return copysign(math.inf, -x) if x == 0.0 else result


def _positive_digamma(x: Any) -> Any:
    if x >= _LARGE:
        inverse = 1.0 / x
        series = inverse * polynomial(inverse * inverse, _DIGAMMA_SERIES)
        return log(x) - inverse * (0.5 + series)
    steps = -1.0 / x if x < 1.0 else 0.0
    near = x - floor(x) + 1.0
    for k in range(_LARGE - 2):
        steps += 1.0 / (near + k) if k + 2 <= x else 0.0
    root, root_low = tables.DIGAMMA_ROOT
    return (near - root - root_low) * polynomial(near - 1.5, tables.DIGAMMA) / near + steps


def trigamma(x: Any) -> Any:
    """The derivative of `digamma`, within 8 ulps."""
    x = float64(x)
    start = 1.0 - x if x < 0.0 else x
    inverse = 1.0 / (start + _LARGE)
    total = inverse * polynomial(inverse, (1.0, 0.5, polynomial(inverse * inverse, _BERNOULLI)))
    for k in range(_LARGE - 1, -1, -1):
        total += 1.0 / ((start + k) * (start + k))
    if x < 0.0:
        pole = math.pi / sin_cos_pi(x)[0]
        total = fma(pole, pole, -total)
    return total
