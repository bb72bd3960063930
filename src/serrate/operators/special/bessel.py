"""The Bessel functions J, Y and K of orders 0 and 1, and their kin. They work in float64.

Near zero they are power series. Elsewhere they come from Hankel's integral

    K(z) = sqrt(pi / 2z) exp(-z) / gamma(v + 1/2) * integral of exp(-u) (u + u^2 / 2z)^(v - 1/2)

for the order v, over positive u. At z = -ix it gives J + iY. With u = s^2 the integrand is a
smooth bell, on which the trapezoid rule converges exponentially.
"""

import math
from typing import Any

import numpy as np

from serrate import lang
from serrate.core.operator import Api, Element
from serrate.lang.maths.floats import polynomial
from serrate.lang.maths.trigonometric import sin_cos
from serrate.operators.pointwise.define import pointwise, pointwise_expression
from serrate.operators.special.modified_bessel import power_series

_TERMS, _STEP, _COUNT = 14, 0.2, 33
_NODES = tuple((k * _STEP) ** 2 for k in range(_COUNT))
# For each order, with the integral's constant, so that they add up to 1.
_WEIGHTS = tuple(
    tuple(
        (2 if u else 1) * _STEP * math.exp(-u) * u**order / math.gamma(order + 0.5) for u in _NODES
    )
    for order in (0, 1)
)


def _harmonic_series(order: int) -> tuple[float, ...]:
    """The power series with each term times the mean of digamma at its two factorials."""

    def digamma(n: int) -> float:
        return math.fsum([-np.euler_gamma, *(1 / j for j in range(1, n + 1))])

    terms = enumerate(power_series(order, _TERMS))
    return tuple(term * (digamma(k) + digamma(k + order)) / 2 for k, term in terms)


_REGULAR = power_series(0, _TERMS), power_series(1, _TERMS)
_HARMONIC = _harmonic_series(0), _harmonic_series(1)


def _singular(x: Any, order: int, sign: float) -> Any:
    """The series of K, or with a negative sign that of `-pi / 2 * Y`."""
    square, logarithm = sign * 0.25 * x * x, lang.log(x) - math.log(2)
    total = polynomial(square, _HARMONIC[order]) - logarithm * polynomial(square, _REGULAR[order])
    result = 1.0 / x - sign * 0.5 * x * total if order else total
    return math.inf if x == 0.0 else result


def _waves(x: Any, order: int) -> tuple[Any, Any]:
    """J and Y, for an x of 2 or more."""
    real, imaginary, rate = 0.0, 0.0, 0.5 / x
    for k in range(_COUNT - 1, -1, -1):
        # The square root of 1 + it, or for order 0 its reciprocal.
        t = _NODES[k] * rate
        modulus = lang.sqrt(1.0 + t * t)
        root = lang.sqrt(0.5 + 0.5 * modulus)
        weight = _WEIGHTS[order][k] if order else _WEIGHTS[order][k] / modulus
        real += weight * root
        imaginary += weight * (0.5 if order else -0.5) * t / root
    # Turned by x less an odd number of eighths, without rounding that difference.
    sine, cosine = sin_cos(x)
    along, across = (sine - cosine, -sine - cosine) if order else (sine + cosine, sine - cosine)
    scale = 0.0 if x == math.inf else 1 / math.sqrt(math.pi) / lang.sqrt(x)
    return scale * (real * along - imaginary * across), scale * (real * across + imaginary * along)


def _first_kind(x: Any, order: int) -> Any:
    if abs(x) < 2.0:
        series = polynomial(-0.25 * x * x, _REGULAR[order])
        return 0.5 * x * series if order else series
    result = _waves(abs(x), order)[0]
    return -result if order and x < 0.0 else result


def _second_kind(x: Any, order: int) -> Any:
    return -2 / math.pi * _singular(x, order, -1.0) if x < 2.0 else _waves(x, order)[1]


def _decaying(x: Any, order: int, scaled: bool) -> Any:
    if x < 1.0:
        return _singular(x, order, 1.0) * (lang.exp(x) if scaled else 1.0)
    total, rate = 0.0, 0.5 / x
    for k in range(_COUNT - 1, -1, -1):
        root = lang.sqrt(1.0 + _NODES[k] * rate)
        total += _WEIGHTS[order][k] * root if order else _WEIGHTS[order][k] / root
    return total * math.sqrt(math.pi / 2) / lang.sqrt(x) * (1.0 if scaled else lang.exp(-x))


_define = pointwise(gives="float", cost=128, api=Api.INTERNAL)


@_define
def bessel_j0(input: Element) -> Any:
    """The Bessel function of the first kind, of order 0."""
    return _first_kind(lang.float64(input), 0)


@_define
def bessel_j1(input: Element) -> Any:
    """The Bessel function of the first kind, of order 1."""
    return _first_kind(lang.float64(input), 1)


@_define
def bessel_y0(input: Element) -> Any:
    """The Bessel function of the second kind, of order 0."""
    return _second_kind(lang.float64(input), 0)


@_define
def bessel_y1(input: Element) -> Any:
    """The Bessel function of the second kind, of order 1."""
    return _second_kind(lang.float64(input), 1)


@_define
def modified_bessel_k0(input: Element) -> Any:
    """The modified Bessel function of the second kind, of order 0."""
    return _decaying(lang.float64(input), 0, False)


@_define
def modified_bessel_k1(input: Element) -> Any:
    """The modified Bessel function of the second kind, of order 1."""
    return _decaying(lang.float64(input), 1, False)


@_define
def scaled_modified_bessel_k0(input: Element) -> Any:
    """`exp(input) * modified_bessel_k0(input)`, which never underflows."""
    return _decaying(lang.float64(input), 0, True)


@_define
def scaled_modified_bessel_k1(input: Element) -> Any:
    """`exp(input) * modified_bessel_k1(input)`, which never underflows."""
    return _decaying(lang.float64(input), 1, True)


@_define
def spherical_bessel_j0(input: Element) -> Any:
    """`sin(input) / input`, which is 1 at 0."""
    return 1.0 if input == 0 else 0.0 if math.isinf(input) else lang.sin(input) / input


@pointwise_expression("any", Api.INTERNAL, "float")
def airy_ai(input: Element) -> Any:
    """Airy's function Ai."""
    x = input.astype(np.float64)
    phase = 2 / 3 * abs(x) ** 1.5
    z = np.where(x > 0, phase, 1j * phase)
    # Hankel's integral for the order 1/3, with nodes that crowd towards its singularity at 0.
    total: Any = 0
    for t in np.arange(-4, 4, 0.125):
        u = math.exp(t - math.exp(-t))
        weight = 0.125 * (1 + math.exp(-t)) * math.exp(-u) * u ** (5 / 6) / math.gamma(5 / 6)
        total = total + weight * (1 + u / (2 * z)) ** (-1 / 6)
    turned = total * np.exp(-z) * np.where(x > 0, 0.5, (1 + 1j) / math.sqrt(2))
    far = np.where(x == np.inf, 0, turned.real / math.sqrt(math.pi) / abs(x) ** 0.25)
    # Ai'' = x Ai ties each coefficient to the third before it.
    series = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3), 0]
    for k in range(3, 40):
        series.append(series[k - 3] / (k * (k - 1)))
    return np.where((x > -2.5) & (x < 1.3), np.polyval(series[::-1], x), far)
