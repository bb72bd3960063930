"""Activation functions that are made of pieces. Each has a backward of one pass."""

import math
from typing import Any

from serrate import lang
from serrate.core import dtypes
from serrate.core.dtypes import Number
from serrate.core.operator import Api, Element, Operand
from serrate.core.tensor import Tensor
from serrate.operators.pointwise.arithmetic import choose, zero_gradient
from serrate.operators.pointwise.define import pointwise


@pointwise("floats", api=Api.INTERNAL)
def leak(input: Element, sign: Element, slope: Operand) -> Any:
    """The input where `sign` is positive, and otherwise that times the slope."""
    return input if sign > 0 else input * slope


leak.derivative(
    input=lambda grad, sign, slope: leak(grad, sign, slope),
    sign=zero_gradient,
    slope=lambda grad, input, sign: choose(sign > 0, 0, grad * input),
)


@pointwise("floats", api=Api.INTERNAL)
def leaky_relu(input: Element, negative_slope: Number = 0.01) -> Any:
    """The value if it is positive, and otherwise that times the slope."""
    return input if input > 0 else input * negative_slope


leaky_relu.derivative(input=lambda grad, input, negative_slope: leak(grad, input, negative_slope))


@pointwise("floats", cost=4, api=Api.INTERNAL)
def elu(input: Element, alpha: Number = 1.0, scale: Number = 1.0, rate: Number = 1.0) -> Any:
    """`scale` times the value if it is positive, and else times `alpha * expm1(rate * input)`."""
    return scale * (input if input > 0 else alpha * lang.expm1(input * rate))


@pointwise("floats", cost=4, api=Api.INTERNAL)
def elu_backward(
    gradient: Element, input: Element, alpha: Number, scale: Number, rate: Number
) -> Any:
    """The gradient times the slope of `elu`."""
    return gradient * scale * (1 if input > 0 else alpha * rate * lang.exp(input * rate))


def _elu_gradient(grad: Tensor, input: Tensor, alpha: Number, scale: Number, rate: Number) -> Any:
    return elu_backward(grad, input, alpha, scale, rate)


elu.derivative(input=_elu_gradient)
elu_backward.derivative(
    gradient=_elu_gradient,
    input=lambda grad, gradient, input, alpha, scale, rate: choose(
        input > 0, 0, elu_backward(grad * gradient, input, alpha, scale * rate, rate)
    ),
)


@pointwise("floats", api=Api.INTERNAL)
def pass_between(gradient: Element, input: Element, low: Number, high: Number, by: Number) -> Any:
    """The gradient times `by`, but zero where the input is at a bound or beyond it."""
    return 0 if input <= low or input >= high else gradient * by


pass_between.derivative(
    gradient=lambda grad, input, low, high, by: pass_between(grad, input, low, high, by),
    input=zero_gradient,
)


@pointwise("floats", api=Api.INTERNAL)
def pass_outside(gradient: Element, input: Element, low: Number, high: Number) -> Any:
    """The gradient, but zero where the input is at a bound or between them."""
    return 0 if low <= input <= high else gradient


pass_outside.derivative(
    gradient=lambda grad, input, low, high: pass_outside(grad, input, low, high),
    input=zero_gradient,
)


@pointwise("numbers", api=Api.INTERNAL)
def hardtanh(input: Element, min_val: Number, max_val: Number) -> Any:
    """The value, kept between two bounds."""
    return min_val if input < min_val else max_val if input > max_val else input


hardtanh.derivative(
    input=lambda grad, input, min_val, max_val: pass_between(grad, input, min_val, max_val, 1.0)
)


@pointwise("floats", api=Api.INTERNAL)
def hardsigmoid(input: Element) -> Any:
    """A straight line from 0 at -3 to 1 at 3, and flat beyond."""
    return min(max(input + 3, 0), 6) / 6


hardsigmoid.derivative(input=lambda grad, input: pass_between(grad, input, -3.0, 3.0, 1 / 6))


@pointwise("floats", api=Api.INTERNAL)
def hardswish(input: Element) -> Any:
    """The value times its `hardsigmoid`."""
    return input * (min(max(input + 3, 0), 6) / 6)


@pointwise("floats", api=Api.INTERNAL)
def hardswish_backward(gradient: Element, input: Element) -> Any:
    """The gradient times the slope of `hardswish`."""
    return 0 if input <= -3 else gradient * (input / 3 + 0.5) if input < 3 else gradient


hardswish.derivative(input=lambda grad, input: hardswish_backward(grad, input))
hardswish_backward.derivative(
    gradient=lambda grad, input: hardswish_backward(grad, input),
    input=lambda grad, gradient, input: pass_between(grad * gradient, input, -3.0, 3.0, 1 / 3),
)


@pointwise("floats", api=Api.BOTH)
def hardshrink(input: Element, lambd: Number = 0.5) -> Any:
    """The value, or zero if it is within `lambd` of that."""
    return 0 if abs(input) <= lambd else input


def _check_shrinkage(input: Tensor, lambd: Number) -> None:
    most = dtypes.finfo(input._dtype).max
    if isinstance(lambd, dtypes.NUMBERS) and not 0 <= lambd <= most:
        raise RuntimeError(f"softshrink: `lambd` is {lambd}; pass one from 0 to {most:g}")


@pointwise("floats", api=Api.INTERNAL, check=_check_shrinkage)
def softshrink(input: Element, lambd: Number = 0.5) -> Any:
    """The value, moved towards zero by `lambd`, but not past it."""
    return input - min(max(input, -lambd), lambd)


for _shrink in (hardshrink, softshrink):
    _shrink.derivative(input=lambda grad, input, lambd: pass_outside(grad, input, -lambd, lambd))


@pointwise("numbers", api=Api.INTERNAL)
def replace_up_to(input: Element, threshold: Number, value: Number) -> Any:
    """The input if it is above the threshold, and otherwise `value`."""
    return value if input <= threshold else input


replace_up_to.derivative(
    input=lambda grad, input, threshold: pass_outside(grad, input, -math.inf, threshold)
)
