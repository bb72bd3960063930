"""The error function and its complement."""

from typing import Any

from serrate.lang.maths import tables
from serrate.lang.maths.exponential import exp_nonpositive, exp_of_sum
from serrate.lang.maths.floats import as_float, at_most, by_type, halves, polynomial, two_sum
from serrate.lang.primitives import copysign, fma, type_of
from serrate.lang.types import float32, float64


def erf(x: Any) -> Any:
    """The error function, within 1.5 ulps."""
    x = as_float(x)
    size = abs(x)
    if size < 1.0:
        result = fma(size, polynomial(x * x, by_type(x, tables.ERF_32, tables.ERF_64)), size)
    else:
        # The fourth root of erfc is smooth enough for a short polynomial, which saves an `exp`.
        beyond = at_most(size, by_type(x, 4.0, 6.0)) - 1.0
        # The bulk of the first coefficient is kept apart, so that its rounding costs nothing.
        root = 0.625 + polynomial(beyond, by_type(x, tables.ERFC_ROOT_32, tables.ERFC_ROOT_64))
        square = root * root
        result = fma(-square, square, 1.0)
    return copysign(result, x)


def erfc(x: Any) -> Any:
    """`1 - erf(x)`, within 1 ulp in float32 and 4 in float64, however small it is."""
    x = as_float(x)
    tail = _erfc_single(abs(x)) if type_of(x) is float32 else _erfc_double(abs(x))
    return type_of(x)(2.0 - tail if x < 0.0 else tail)


def erfc_excess(x: Any, coefficients: tuple[float, ...]) -> Any:
    """`(1 + 2 x) exp(x^2) erfc(x) - 1`, which stays between 0 and 0.3."""
    # This form of (x - 4) / (x + 4) rounds less near zero, where the polynomial is steepest.
    return polynomial(fma(2.0, x / (x + 4.0), -1.0), coefficients)


def _erfc_single(size: Any) -> Any:
    """Works in float64, where the square of a float32 is exact."""
    x = float64(at_most(size, 11.0))
    return exp_nonpositive(-x * x) * (1.0 + erfc_excess(x, tables.ERFC_32)) / fma(2.0, x, 1.0)


def _erfc_double(size: Any) -> Any:
    x = at_most(size, 28.0)
    excess = erfc_excess(x, tables.ERFC_64)
    divisor, lost = two_sum(1.0, 2.0 * x)
    head, rest = halves(x)
    # Dividing by 1 + lost / divisor is the same as taking that little from the exponent.
    low = fma(-rest, x + head, -lost / divisor)
    return exp_of_sum(-head * head, low, excess) / divisor
