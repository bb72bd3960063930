"""The sine, cosine and tangent."""

import math
from typing import Any

from serrate.lang.maths import tables
from serrate.lang.maths.floats import (
    as_float,
    by_type,
    from_bits,
    ordered_sum,
    polynomial,
    rounder,
    to_bits,
)
from serrate.lang.maths.quadrants import reduce_angle
from serrate.lang.primitives import fma, type_of
from serrate.lang.types import float32


def sin(x: Any) -> Any:
    """The sine of an angle in radians, within 1 ulp for every finite angle."""
    x = as_float(x)
    return _odd(x, type_of(x)(_turned_sine(*_reduced(x))))


def cos(x: Any) -> Any:
    """The cosine of an angle in radians, within 1 ulp for every finite angle."""
    x = as_float(x)
    quadrant, sine, cosine = _reduced(x)
    return type_of(x)(_turned_sine(quadrant + 1, sine, cosine))


def tan(x: Any) -> Any:
    """The tangent of an angle in radians, within 1 ulp in float32 and 3 in float64."""
    x = as_float(x)
    quadrant, sine, cosine = _reduced(x)
    above, below = (-cosine, sine) if quadrant & 1 else (sine, cosine)
    return _odd(x, type_of(x)(above / below))


def sin_cos(x: Any) -> tuple[Any, Any]:
    """Both, for a float64, at the price of one."""
    quadrant, sine, cosine = _reduced(x)
    return _odd(x, _turned_sine(quadrant, sine, cosine)), _turned_sine(quadrant + 1, sine, cosine)


def sin_cos_of_turns(turns: Any) -> tuple[Any, Any]:
    """The sine and cosine of `2 pi turns`, for a few turns at most."""
    shifted = fma(turns, 4.0, rounder(turns))
    r = fma(turns, 4.0, rounder(turns) - shifted) * (math.pi / 2)
    sine, cosine = _single(r) if type_of(r) is float32 else _double(r, 0.0)
    quadrant = to_bits(shifted)
    return _turned_sine(quadrant, sine, cosine), _turned_sine(quadrant + 1, sine, cosine)


def _reduced(x: Any) -> tuple[Any, Any, Any]:
    """The quarter turns in `abs(x)`, and the sine and cosine of the rest as float64."""
    quadrant, high, low = reduce_angle(abs(x))
    if type_of(x) is float32:
        return quadrant, *_single(high)
    return quadrant, *_double(high, low)


def _single(r: Any) -> tuple[Any, Any]:
    """The sine and cosine of at most an eighth of a turn, to float32's precision."""
    square = r * r
    sine = fma(r * square, polynomial(square, tables.SIN_32), r)
    return sine, polynomial(square, (1.0, -0.5, *tables.COS_32))


def _double(high: Any, low: Any) -> tuple[Any, Any]:
    """The same to float64's precision, for an angle that comes as two terms."""
    square = high * high
    head, lost = ordered_sum(1.0, -0.5 * square)
    sine = high + fma(high * square, polynomial(square, tables.SIN_64), low * head)
    rest = fma(square * square, polynomial(square, tables.COS_64), fma(-high, low, lost))
    return sine, head + rest


def _turned_sine(quadrant: Any, sine: Any, cosine: Any) -> Any:
    """The sine of an angle after so many more quarter turns."""
    return _flipped(cosine if quadrant & 1 else sine, quadrant << by_type(sine, 30, 62))


def _odd(x: Any, result: Any) -> Any:
    """An odd function's value at `x`, from its value at `abs(x)`."""
    return _flipped(result, to_bits(x))


def _flipped(value: Any, bits: Any) -> Any:
    """`value`, negated if the top one of the bits is set."""
    return from_bits(to_bits(value) ^ (bits & -(1 << by_type(value, 31, 63))))
