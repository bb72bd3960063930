"""The hyperbolic sine and cosine, the three inverses, and the logarithm of a sum of powers."""

import math
from typing import Any

from serrate.lang.maths.exponential import exp, expm1
from serrate.lang.maths.floats import as_float
from serrate.lang.maths.logarithm import log1p
from serrate.lang.primitives import copysign, fma, sqrt

# Beyond these, exp(-x) is lost beside exp(x), and 1 beside x^2.
_ONE_SIDED, _HUGE = 40.0, 2.0**28


def sinh(x: Any) -> Any:
    """The hyperbolic sine, within 4 ulps."""
    x = as_float(x)
    far = abs(x) > _ONE_SIDED
    # Half the exponent, since the result is finite for a while after exp(x) overflows.
    grown = expm1(0.5 * abs(x) if far else abs(x))
    near = 0.5 * (grown + grown / (grown + 1.0))
    return copysign(0.5 * (grown + 1.0) * (grown + 1.0) if far else near, x)


def cosh(x: Any) -> Any:
    """The hyperbolic cosine, within 4 ulps."""
    size = abs(as_float(x))
    far = size > _ONE_SIDED
    grown = exp(0.5 * size if far else size)
    return 0.5 * grown * grown if far else fma(0.5, grown, 0.5 / grown)


def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine, within 3 ulps."""
    x = as_float(x)
    excess = abs(x) + x * x / (1.0 + sqrt(fma(x, x, 1.0)))
    return copysign(_logarithm(abs(x), excess), x)


def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine, within 3 ulps."""
    x = as_float(x)
    t = x - 1.0
    return math.nan if x < 1.0 else _logarithm(x, t + sqrt(fma(t, t, t + t)))


def _logarithm(size: Any, excess: Any) -> Any:
    """`log(1 + excess)`, or `log(2 size)` where the excess may have overflowed."""
    huge = size > _HUGE
    logarithm = log1p(size - 1.0 if huge else excess)
    return logarithm + math.log(2) if huge else logarithm


def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent, within 3 ulps."""
    x = as_float(x)
    return copysign(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))), x)


def logaddexp(x: Any, y: Any, log_base: float = 1.0) -> Any:
    """`log(exp(x) + exp(y))`, or the same in the base that has this natural logarithm."""
    gap = 0.0 if x == y else abs(x - y)  # Equal infinities have no difference.
    return max(x, y) + log1p(exp(gap * -log_base)) / log_base
