"""The far tails of the bell curve, and their inverses. All work in float64."""

import math
from typing import Any

from serrate.lang.maths import tables
from serrate.lang.maths.error_function import erf, erfc_excess
from serrate.lang.maths.exponential import exp, exp_of_sum
from serrate.lang.maths.floats import halves, polynomial
from serrate.lang.maths.logarithm import log
from serrate.lang.primitives import copysign, fma, sqrt, type_of
from serrate.lang.types import float32, float64

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
# The asymptotic series of x erfcx(x), in powers of 1 / x^2.
_FAR_TAIL = tuple((-1) ** k * math.gamma(k + 0.5) / math.pi for k in range(8))


def erfcx(x: Any) -> Any:
    """`exp(x^2) erfc(x)`, within 5 ulps."""
    x = float64(x)
    result = positive_erfcx(abs(x))
    if x < 0.0:
        head, rest = halves(x)
        result = fma(2.0, exp_of_sum(head * head, rest * (x + head)), -result)
    return result


def positive_erfcx(x: Any) -> Any:
    """A cheaper `erfcx`, for a float64 that is not negative."""
    if x > 28.0:
        return polynomial(1.0 / (x * x), _FAR_TAIL) / x
    return (1.0 + erfc_excess(x, tables.ERFC_64)) / fma(2.0, x, 1.0)


def erfinv(x: Any) -> Any:
    """The inverse of `erf`, within 3 ulps."""
    size = float64(abs(x))
    return copysign(_inverse(size, 1.0 - size, type_of(x) is float32), float64(x))


def ndtri(p: Any) -> Any:
    """The quantile of the standard normal distribution, within 4 ulps."""
    centred = fma(2.0, float64(p), -1.0)
    tail = 2.0 * min(float64(p), 1.0 - float64(p))
    return copysign(math.sqrt(2) * _inverse(abs(centred), tail, type_of(p) is float32), centred)


def _inverse(size: Any, tail: Any, is_single: bool) -> Any:
    """Where `erf` is `size` and `erfc` is `tail`. The smaller of the two must be exact."""
    depth = -log(tail * (1.0 + size))
    if depth < 5.0:
        y = size * polynomial(depth - 2.5, tables.ERFINV)
    else:
        y = sqrt(depth) * polynomial(log(depth) - 4.0, tables.ERFINV_TAIL)
    if not is_single:
        y = _refined(y, size, tail)
    return math.inf if tail == 0.0 else y


def _refined(y: Any, size: Any, tail: Any) -> Any:
    """One step towards the root. In the tail it works on logarithms, which do not underflow."""
    if size < 0.75:
        return fma((size - erf(y)) * _HALF_ROOT_PI, exp(y * y), y)
    scaled = positive_erfcx(y)
    run = scaled * _HALF_ROOT_PI
    step = (log(scaled) - fma(y, y, log(tail))) * run
    return y + step * (1.0 - step * (0.5 / run - y))
