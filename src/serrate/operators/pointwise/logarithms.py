"""Logarithms and powers in combinations that stay accurate where their parts would not."""

import math
from collections.abc import Callable
from typing import Any

from serrate import lang
from serrate.core import dtypes
from serrate.core.operator import Api, Element, Operand
from serrate.core.registry import Primitive, composite, method
from serrate.core.tensor import Tensor
from serrate.lang.maths import hyperbolic
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.pointwise.define import pointwise, promote
from serrate.operators.pointwise.functions import pow


@pointwise("floats", cost=8, api=Api.BOTH)
def logaddexp(input: Element, other: Element) -> Any:
    """`log(exp(input) + exp(other))`, without overflow."""
    return hyperbolic.logaddexp(input, other)


@pointwise("floats", cost=8, api=Api.BOTH)
def logaddexp2(input: Element, other: Element) -> Any:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return hyperbolic.logaddexp(input, other, math.log(2))


logaddexp.derivative(
    input=lambda grad, input, other: grad / (1 + (other - input).exp()),
    other=lambda grad, input, other: grad / (1 + (input - other).exp()),
)
logaddexp2.derivative(
    input=lambda grad, input, other: grad / (1 + (other - input).exp2()),
    other=lambda grad, input, other: grad / (1 + (input - other).exp2()),
)


@pointwise(gives="float", cost=4)
def xlogy(input: Operand, other: Operand) -> Any:
    """`input * log(other)`, or 0 where `input` is 0 and `other` is not NaN."""
    return 0.0 if (input == 0) & (other == other) else input * lang.log(other)


@pointwise(gives="float", cost=4, api=Api.INTERNAL)
def xlog1py(input: Operand, other: Operand) -> Any:
    """`input * log1p(other)`, or 0 where `input` is 0 and `other` is not NaN."""
    return 0.0 if (input == 0) & (other == other) else input * lang.log1p(other)


def _by_factor(op: Primitive, pole: int) -> Callable[..., Tensor]:
    """Where a zero factor hides a logarithm that is not finite, the gradient is zero."""

    def gradient(grad: Tensor, input: Tensor, other: Any) -> Tensor:
        if isinstance(other, Tensor):
            other = choose((input == 0) & (other <= pole), pole + 1, other.to(grad.dtype))
        elif other <= pole:
            grad = choose(input == 0, 0, grad)
        return op(grad, other)

    return gradient


xlogy.derivative(
    input=_by_factor(xlogy, 0),
    other=lambda grad, input, other: grad * input / other,
)
xlog1py.derivative(
    input=_by_factor(xlog1py, -1),
    other=lambda grad, input, other: grad * input / (other + 1),
)


def _widest(input: Any, exponent: Any) -> dtypes.dtype:
    return dtypes.promote_types(promote([input, exponent]), dtypes.float64)


@composite(out=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`input` to the power of `exponent`, in double precision."""
    if not isinstance(input, Tensor) and not isinstance(exponent, Tensor):
        raise TypeError("float_power: neither argument is a tensor; use ** for numbers")
    dtype = _widest(input, exponent)
    return pow(
        *[each.to(dtype) if isinstance(each, Tensor) else each for each in (input, exponent)]
    )


@method
def float_power_(self: Tensor, exponent: Operand) -> Tensor:
    """In place: the tensor, which must be of double precision, to the power of `exponent`."""
    if self.dtype is not (dtype := _widest(self, exponent)):
        raise RuntimeError(
            f"float_power_: the result is {dtype}, but the tensor is {self.dtype}; use pow_()"
        )
    return pow.inplace(self, exponent)
