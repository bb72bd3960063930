"""From sides to angles and lengths: the inverse circular functions, and the hypotenuse."""

import math
from typing import Any

from serrate.lang.maths import tables
from serrate.lang.maths.floats import as_float, by_type, polynomial, to_bits
from serrate.lang.primitives import copysign, fma, sqrt, type_of
from serrate.lang.types import float32, float64


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point `(x, y)`, within 2 ulps. Both are floats of one type."""
    steep = abs(y) > abs(x)
    short, long = (abs(x), abs(y)) if steep else (abs(y), abs(x))
    # Near the diagonal the angle is measured from there, by a difference that is exact.
    diagonal = short + short > long or short == math.inf
    scale = type_of(x)(0.5 if long > 1.0 else 1.0)  # Keeps the sum finite.
    above = (short - long) * scale if diagonal else short
    below = fma(short, scale, long * scale) if diagonal else long
    t = 0.0 if short == long else above / below
    rest = fma(t * (t * t), polynomial(t * t, by_type(x, tables.ATAN_32, tables.ATAN_64)), t)

    quarters = type_of(x)(0.5 if diagonal else 0.0)
    quarters, rest = (1.0 - quarters, -rest) if steep else (quarters, rest)
    quarters, rest = (2.0 - quarters, -rest) if to_bits(x) < 0 else (quarters, rest)
    high, low = by_type(x, tables.HALF_PI_32, tables.HALF_PI)
    return copysign(fma(quarters, high, fma(quarters, low, rest)), y)


def atan(x: Any) -> Any:
    """The inverse tangent, within 2 ulps."""
    x = as_float(x)
    return atan2(x, type_of(x)(1.0))


def asin(x: Any) -> Any:
    """The inverse sine, within 3 ulps."""
    x = as_float(x)
    return atan2(x, _other_side(x))


def acos(x: Any) -> Any:
    """The inverse cosine, within 3 ulps."""
    x = as_float(x)
    return atan2(_other_side(x), x)


def _other_side(x: Any) -> Any:
    return sqrt(fma(-x, x, 1.0) if abs(x) < 0.5 else (1.0 - x) * (1.0 + x))


def hypot(x: Any, y: Any) -> Any:
    """`sqrt(x^2 + y^2)` within 1.5 ulps, though the squares be out of range."""
    scale = 1.0
    if type_of(x) is not float32:  # The square of any float32 is a normal float64.
        size = abs(x) + abs(y)
        scale = 2.0**-600 if size > 2.0**500 else 2.0**600 if size < 2.0**-500 else 1.0
    a, b = float64(x) * scale, float64(y) * scale
    length = type_of(x)(sqrt(fma(a, a, b * b)) / scale)
    return math.inf if math.isinf(x) or math.isinf(y) else length
