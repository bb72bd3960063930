"""The inverse circular functions, the hyperbolic ones, and what else has to do with angles."""

import math
from typing import Any

import numpy as np

from serrate.core.operator import Api, Element
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.lang.maths import angles, gamma, hyperbolic
from serrate.operators.pointwise.arithmetic import choose, mul
from serrate.operators.pointwise.define import complex_pointwise, pointwise

_COST = 8


@pointwise(gives="float", cost=_COST, aliases=("arcsin",))
def asin(input: Element) -> Any:
    """The inverse sine, in radians."""
    return angles.asin(input)


@pointwise(gives="float", cost=_COST, aliases=("arccos",))
def acos(input: Element) -> Any:
    """The inverse cosine, in radians."""
    return angles.acos(input)


@pointwise(gives="float", cost=_COST, aliases=("arctan",))
def atan(input: Element) -> Any:
    """The inverse tangent, in radians."""
    return angles.atan(input)


def _one_less_square(x: Tensor) -> Tensor:
    return (1 - x) * (1 + x)


asin.derivative(input=lambda grad, input: grad * _one_less_square(input).rsqrt())
acos.derivative(input=lambda grad, input: -grad * _one_less_square(input).rsqrt())
atan.derivative(input=lambda grad, input: grad / (input * input + 1))


@pointwise(gives="float", cost=_COST, aliases=("arctan2",))
def atan2(input: Element, other: Element) -> Any:
    """The angle of the point `(other, input)`, from -pi to pi."""
    return angles.atan2(input, other)


def _turning(grad: Tensor, side: Tensor, other_side: Tensor) -> Tensor:
    """At the origin the angle has no slope, and gets none."""
    square = side * side + other_side * other_side
    return grad * side / choose(square == 0, math.inf, square)


atan2.derivative(
    input=lambda grad, input, other: _turning(grad, other, input),
    other=lambda grad, input, other: -_turning(grad, input, other),
)


@pointwise("floats", cost=_COST)
def hypot(input: Element, other: Element) -> Any:
    """`sqrt(input ** 2 + other ** 2)`, though the squares be out of range."""
    return angles.hypot(input, other)


hypot.derivative(
    input=lambda grad, input, result: grad * (input / result),
    other=lambda grad, other, result: grad * (other / result),
)


@composite(api=Api.ALL, out=True)
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return mul(input, math.pi / 180)


@composite(api=Api.ALL, out=True)
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return mul(input, 180 / math.pi)


@pointwise(gives="float", cost=_COST)
def sinc(input: Element) -> Any:
    """`sin(pi * input) / (pi * input)`, which is 1 at 0."""
    return 1.0 if abs(input) < 1e-9 else gamma.sin_cos_pi(input)[0] / math.pi / input


def _sinc_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """Near zero the usual quotient cancels, so Taylor's series takes over."""
    angle = input * math.pi
    is_near = angle.abs() < 0.25
    near = choose(is_near, angle, 0)
    series: Any = 0.0
    for k in range(6, 0, -1):
        series = series * near * near + (-1) ** k * 2 * k / math.factorial(2 * k + 1)
    quotient = (angle.cos() - result) / choose(is_near, 1, input)
    return grad * choose(is_near, series * near * math.pi, quotient)


sinc.derivative(input=_sinc_gradient)

# Hyperbolas


@pointwise(gives="float", cost=_COST)
def sinh(input: Element) -> Any:
    """The hyperbolic sine."""
    return hyperbolic.sinh(input)


@pointwise(gives="float", cost=_COST)
def cosh(input: Element) -> Any:
    """The hyperbolic cosine."""
    return hyperbolic.cosh(input)


@pointwise(gives="float", cost=_COST, aliases=("arcsinh",))
def asinh(input: Element) -> Any:
    """The inverse hyperbolic sine."""
    return hyperbolic.asinh(input)


@pointwise(gives="float", cost=_COST, aliases=("arccosh",))
def acosh(input: Element) -> Any:
    """The inverse hyperbolic cosine."""
    return hyperbolic.acosh(input)


@pointwise(gives="float", cost=_COST, aliases=("arctanh",))
def atanh(input: Element) -> Any:
    """The inverse hyperbolic tangent."""
    return hyperbolic.atanh(input)


sinh.derivative(input=lambda grad, input: grad * cosh(input))
cosh.derivative(input=lambda grad, input: grad * sinh(input))
asinh.derivative(input=lambda grad, input: grad * (input * input + 1).rsqrt())
acosh.derivative(input=lambda grad, input: grad * (input - 1).rsqrt() * (input + 1).rsqrt())
atanh.derivative(input=lambda grad, input: grad / _one_less_square(input))

for _op in (asin, acos, atan, sinh, cosh, asinh, acosh, atanh):
    complex_pointwise(_op, getattr(np, (_op.aliases or (_op.name,))[0]))
