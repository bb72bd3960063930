"""In NumPy, the two functions whose work differs too much between elements for vector lanes."""

import math
from typing import Any

import numpy as np

from serrate.lang.maths import gamma, tables
from serrate.lang.types import float64
from serrate.operators.elementwise import apply_formula

Array = np.ndarray

_EPSILON = 2.0**-53
_DIRECT_TERMS = 12
# From this shape on, a series would need ever more terms, and quadrature does not.
_LARGE_SHAPE = 100
_MOST_TERMS = 400


def _doubles(*arrays: Array) -> list[Array]:
    return [np.array(each, np.float64) for each in np.broadcast_arrays(*arrays)]


def _polynomial(x: Array, coefficients: Any) -> Array:
    return np.polyval(coefficients[::-1], x)


def hurwitz_zeta(power: Array, start: Array) -> Array:
    """The sum of `(start + k) ** -power`. A negative start needs a whole power."""
    power, start = _doubles(power, start)
    fraction, is_negative = start - np.floor(start), start <= 0
    total = _euler_maclaurin(power, np.where(is_negative, fraction, start))
    if is_negative.any():
        # The terms with a negative base are what one sum has beyond another.
        before = _euler_maclaurin(power, np.ceil(start) - start)
        before = before - _euler_maclaurin(power, 1 - start)
        total = np.where(is_negative, total + (-1.0) ** power * before, total)
    total = np.where(is_negative & (start == np.floor(start)), np.inf, total)
    return np.where(power == 1, np.inf, np.where(power > 1, total, np.nan))


def _euler_maclaurin(power: Array, start: Array) -> Array:
    """A few terms, and for the rest an integral with its corrections."""
    end = start + _DIRECT_TERMS
    corrections, factor = 0.5, power / (2 * end)
    for k, number in enumerate(tables.BERNOULLI, 1):
        corrections = corrections + number * factor
        growth = (power + 2 * k - 1) / end * (power + 2 * k) / end
        factor = factor * growth / ((2 * k + 1) * (2 * k + 2))
    last = end**-power
    total = np.where(last == 0, 0, last * corrections) + end ** (1 - power) / (power - 1)
    for k in reversed(range(_DIRECT_TERMS)):
        total = total + (start + k) ** -power
    return total


def incomplete_gamma(a: Array, x: Array) -> tuple[Array, Array]:
    """The shares of the integral of `t ** (a - 1) * exp(-t)` below `x`, and above it."""
    a, x = _doubles(a, x)
    is_inside = (a > 0) & (x > 0) & (a < np.inf) & (x < np.inf)
    is_large = a >= _LARGE_SHAPE
    # Each method finds a share that is not near 1, so that the other keeps its digits too.
    gives_lower = np.where(is_large, x < a - 1, x < a + 1)
    is_spike = (a < 0.5) & gives_lower & (a * np.log(x) > -1)
    gives_lower &= ~is_spike
    share = np.zeros(a.shape)
    for chosen, method in (
        (is_large, _tail_by_quadrature),
        (is_spike, _upper_for_small_shape),
        (~is_large & gives_lower, _lower_by_series),
        (~is_large & ~gives_lower & ~is_spike, _upper_by_fraction),
    ):
        if (chosen := chosen & is_inside).any():
            share[chosen] = method(a[chosen], x[chosen])
    gives_lower = np.where(is_inside, gives_lower, x < a)
    share[~((a >= 0) & (x >= 0)) | (~is_inside & (a == x))] = np.nan
    return np.where(gives_lower, share, 1 - share), np.where(gives_lower, 1 - share, share)


def _log_curvature(u: Array) -> Array:
    """`log1p(u) - u`, without the cancellation near zero."""
    s = u / (2 + u)
    near = s * (s * s * _polynomial(s * s, [2 / k for k in range(3, 23, 2)]) - u)
    return np.where(abs(u) < 0.25, near, np.log1p(u) - u)


def _front(a: Array, x: Array) -> Array:
    """`x ** a * exp(-x) / gamma(a)`. Stirling's series lets the large logarithms cancel exactly."""
    logarithm = np.empty(a.shape)
    apply_formula(gamma.lgamma, float64, 32, logarithm, a)
    direct = np.exp(a * np.log(x) - x - logarithm)
    u = (x - a) / a
    curvature = np.where(u < -0.5, np.log(x / a) - u, _log_curvature(u))
    exponent = a * curvature - _polynomial(1 / (a * a), gamma.STIRLING) / a
    return np.where(a < 10, direct, np.sqrt(a / math.tau) * np.exp(exponent))


def _lower_by_series(a: Array, x: Array) -> Array:
    term = total = 1 / a
    for k in range(1, _MOST_TERMS):
        term = term * x / (a + k)
        total = total + term
        if (term < total * _EPSILON / 4).all():
            break
    return total * _front(a, x)


def _upper_by_fraction(a: Array, x: Array) -> Array:
    """Legendre's continued fraction, from a depth that is enough for x > a + 1."""
    rest: Any = 0
    for k in range(120, 0, -1):
        rest = k * (a - k) / (x - a + 2 * k + 1 + rest)
    return _front(a, x) / (x - a + 1 + rest)


def _upper_for_small_shape(a: Array, x: Array) -> Array:
    """One less the lower share's alternating series, with the 1 taken off its first term."""
    exponent = a * (np.log(x) - _polynomial(a, tables.LGAMMA)) + np.log1p(a)
    rest = sum((-x) ** k / (math.factorial(k) * (a + k)) for k in range(24, 0, -1))
    return -np.expm1(exponent) - a * np.exp(exponent) * rest


def _tail_by_quadrature(a: Array, x: Array) -> Array:
    """Gauss's rule from `x` away from the peak, as far as the integrand matters.

    With t = x (1 + u), the integrand falls about as exp(slope u - (a - 1) u^2 / 2).
    """
    slope, decay = (a - x) - 1, 80
    reach = 2 * decay / (abs(slope) + np.hypot(slope, math.sqrt(2 * decay) * np.sqrt(a - 1)))
    reach = np.where(x < a - 1, -np.minimum(reach, 1), reach)
    total: Any = 0
    for node, weight in zip(*np.polynomial.legendre.leggauss(40), strict=True):
        u = reach * (node + 1) / 2
        total = total + weight * np.exp((a - 1) * _log_curvature(u) + slope * u)
    return total * abs(reach) / 2 * _front(a, x)
