"""Sums, products, quotients, extremes and bits."""

from typing import Any

import numpy as np

from serrate import lang
from serrate.core.dtypes import Number
from serrate.core.operator import Api, Element, Mask, MaybeOperand, Operand
from serrate.core.registry import attach, composite, method
from serrate.core.tensor import Tensor
from serrate.operators.pointwise.define import pointwise, pointwise_expression


def zero_gradient(grad: Tensor) -> Tensor:
    return grad.new_zeros(()).expand(grad.shape)


def _scaled(grad: Tensor, factor: Number) -> Tensor:
    return grad if factor == 1 else grad * factor


@pointwise()
def add(input: Operand, other: Operand, alpha: Number = 1) -> Any:
    """`input + alpha * other`."""
    return input + alpha * other


add.derivative(input=lambda grad: grad, other=lambda grad, alpha: _scaled(grad, alpha))


@pointwise("numbers", aliases=("subtract",))
def sub(input: Operand, other: Operand, alpha: Number = 1) -> Any:
    """`input - alpha * other`."""
    return input - alpha * other


sub.derivative(input=lambda grad: grad, other=lambda grad, alpha: grad * -alpha)


@composite(api=Api.FUNCTION)
def rsub(input: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha)


@pointwise(aliases=("multiply",))
def mul(input: Operand, other: Operand) -> Any:
    """The product."""
    return input * other


mul.derivative(input=lambda grad, other: grad * other, other=lambda grad, input: grad * input)


@pointwise("numbers", aliases=("negative",))
def neg(input: Element) -> Any:
    """The value with the opposite sign."""
    return -input


neg.derivative(input=lambda grad: -grad)


@pointwise("numbers", aliases=("absolute",), name="abs")
def absolute(input: Element) -> Any:
    """The magnitude."""
    return abs(input)


absolute.derivative(input=lambda grad, input: grad * input.sign())


@pointwise()
def sign(input: Element) -> Any:
    """-1, 0 or 1. NaN gives 0."""
    return lang.type_of(input)(1 if input > 0 else -1 if input < 0 else 0)


sign.derivative(input=zero_gradient)


@pointwise()
def addcmul(input: Element, tensor1: Element, tensor2: Element, value: Number = 1) -> Any:
    """`input + value * tensor1 * tensor2`."""
    return input + value * tensor1 * tensor2


addcmul.derivative(
    input=lambda grad: grad,
    tensor1=lambda grad, tensor2, value: _scaled(grad * tensor2, value),
    tensor2=lambda grad, tensor1, value: _scaled(grad * tensor1, value),
)


@pointwise("floats")
def addcdiv(input: Element, tensor1: Element, tensor2: Element, value: Number = 1) -> Any:
    """`input + value * tensor1 / tensor2`."""
    return input + value * tensor1 / tensor2


addcdiv.derivative(
    input=lambda grad: grad,
    tensor1=lambda grad, tensor2, value: _scaled(grad / tensor2, value),
    tensor2=lambda grad, tensor1, tensor2, value: grad * -value * (tensor1 / tensor2) / tensor2,
)


@pointwise("floats")
def lerp(input: Element, end: Element, weight: Operand) -> Any:
    """The point at `weight` of the way from `input` to `end`."""
    # Measured from the nearer end, so that 0 and 1 give the ends exactly.
    gap = end - input
    return input + weight * gap if weight < 0.5 else end - (1 - weight) * gap


lerp.derivative(
    input=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
    weight=lambda grad, input, end: grad * (end - input),
)

# Division


@pointwise(gives="float")
def true_divide(input: Operand, other: Operand) -> Any:
    """The quotient, as a float."""
    return input / other


true_divide.derivative(
    input=lambda grad, other: grad / other,
    other=lambda grad, input, other: -grad * (input / other) / other,
)


def _nonzero(name: str, divisor: np.ndarray) -> np.ndarray:
    if divisor.dtype.kind != "f" and not divisor.all():
        raise RuntimeError(
            f"{name}: ZeroDivisionError; an integer divisor is 0, so use floats or mask it"
        )
    return divisor


@pointwise_expression("numbers")
def floor_divide(input: Operand, other: Operand) -> Any:
    """The quotient, rounded down."""
    return np.floor_divide(input, _nonzero("floor_divide", other))


@pointwise_expression("numbers", api=Api.INTERNAL)
def trunc_divide(input: Operand, other: Operand) -> Any:
    """The quotient, rounded towards zero."""
    if input.dtype.kind == "f":
        return np.trunc(input / other)
    return (input - np.fmod(input, _nonzero("div", other))) // other


floor_divide.derivative(input=zero_gradient, other=zero_gradient)
trunc_divide.derivative(input=zero_gradient, other=zero_gradient)


def _division(rounding_mode: str | None) -> Any:
    divisions = {None: true_divide, "floor": floor_divide, "trunc": trunc_divide}
    if rounding_mode not in divisions:
        raise RuntimeError(
            f"div: the rounding mode is {rounding_mode!r}; use None, 'floor' or 'trunc'"
        )
    return divisions[rounding_mode]


@composite(aliases=("divide",), out=True)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """The quotient: exact, or rounded by "floor" or "trunc"."""
    return _division(rounding_mode)(input, other)


@method
def div_(self: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """In place: the quotient, exact or rounded by "floor" or "trunc"."""
    return _division(rounding_mode).inplace(self, other)


attach("divide_", div_)


@pointwise_expression("numbers")
def remainder(input: Operand, other: Operand) -> Any:
    """What floor division leaves. It has the divisor's sign."""
    return np.remainder(input, _nonzero("remainder", other))


@pointwise_expression("numbers")
def fmod(input: Operand, other: Operand) -> Any:
    """What division towards zero leaves. It has the dividend's sign."""
    return np.fmod(input, _nonzero("fmod", other))


remainder.derivative(
    input=lambda grad: grad, other=lambda grad, input, other: -grad * floor_divide(input, other)
)
fmod.derivative(
    input=lambda grad: grad, other=lambda grad, input, other: -grad * trunc_divide(input, other)
)

# Choosing


@pointwise(api=Api.INTERNAL)
def choose(condition: Mask, input: Operand, other: Operand) -> Any:
    """`input` where the condition holds, and `other` elsewhere."""
    return input if condition else other


choose.derivative(
    input=lambda grad, condition: choose(condition, grad, 0),
    other=lambda grad, condition: choose(condition, 0, grad),
)


@composite(api=Api.FUNCTION, out=True)
def where(condition: Tensor, input: MaybeOperand = None, other: MaybeOperand = None) -> Any:
    """`input` where the condition holds, and `other` elsewhere.

    With neither, the places where it holds.
    """
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return choose(condition, input, other)


def _where(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return choose(condition, self, other)


attach("where", _where)


def _filler(input: Tensor, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        return input.new_full((), value)
    if value.ndim:
        raise RuntimeError(
            f"masked_fill: the value has shape {list(value.shape)}; use where() for that"
        )
    return value.to(input.dtype)


@pointwise(api=Api.INTERNAL)
def replace_masked(input: Element, mask: Mask, value: Element) -> Any:
    """`choose`, with the tensor first so that it can be written in place."""
    return value if mask else input


replace_masked.derivative(
    input=lambda grad, mask: choose(mask, 0, grad), value=lambda grad, mask: choose(mask, grad, 0)
)


@composite()
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`value` where the mask is true, and `input` elsewhere."""
    return replace_masked(input, mask, _filler(input, value))


@method
def masked_fill_(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """In place: `value` where the mask is true."""
    return replace_masked.inplace(self, mask, _filler(self, value))


def _share(grad: Tensor, ties: Tensor, loses: Tensor) -> Tensor:
    return choose(loses, 0, choose(ties, grad / 2, grad))


@pointwise(api=Api.BOTH)
def maximum(input: Element, other: Element) -> Any:
    """The larger of the two. NaN wins."""
    return max(input, other)


@pointwise(api=Api.BOTH)
def minimum(input: Element, other: Element) -> Any:
    """The smaller of the two. NaN wins."""
    return min(input, other)


maximum.derivative(
    input=lambda grad, input, other: _share(grad, input == other, input < other),
    other=lambda grad, input, other: _share(grad, input == other, input > other),
)
minimum.derivative(
    input=lambda grad, input, other: _share(grad, input == other, input > other),
    other=lambda grad, input, other: _share(grad, input == other, input < other),
)


def _needs_a_bound(input: Tensor, min: Any, max: Any) -> None:
    if min is None and max is None:
        raise RuntimeError("clamp: both bounds are None; pass min, max or both")


@pointwise("numbers", aliases=("clip",), check=_needs_a_bound)
def clamp(input: Element, min: MaybeOperand = None, max: MaybeOperand = None) -> Any:
    """The value, raised to `min` and then lowered to `max`."""
    raised = input if min is None else _larger(input, min)
    return raised if max is None else _smaller(raised, max)


_larger, _smaller = max, min


def _unclamped(input: Tensor, min: Any, max: Any) -> Any:
    return (True if min is None else input >= min) & (True if max is None else input <= max)


clamp.derivative(
    input=lambda grad, input, min, max: choose(_unclamped(input, min, max), grad, 0),
    min=lambda grad, input, min, max: choose(
        (input < min) & (True if max is None else min < max), grad, 0
    ),
    max=lambda grad, input, min, max: choose(
        (input > max) | (False if min is None else min > max), grad, 0
    ),
)


@composite(api=Api.ALL, out=True)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """The value, raised to `min`."""
    return clamp(input, min, None)


@composite(api=Api.ALL, out=True)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """The value, lowered to `max`."""
    return clamp(input, None, max)


# Bits


@pointwise("integers")
def bitwise_not(input: Element) -> Any:
    """Every bit flipped."""
    return ~input


@pointwise("integers")
def bitwise_and(input: Operand, other: Operand) -> Any:
    """The bits set in both."""
    return input & other


@pointwise("integers")
def bitwise_or(input: Operand, other: Operand) -> Any:
    """The bits set in either."""
    return input | other


@pointwise("integers")
def bitwise_xor(input: Operand, other: Operand) -> Any:
    """The bits set in just one."""
    return input ^ other


@pointwise("integers")
def bitwise_left_shift(input: Operand, other: Operand) -> Any:
    """The bits moved up by `other` places."""
    return input << other


@pointwise("integers")
def bitwise_right_shift(input: Operand, other: Operand) -> Any:
    """The bits moved down by `other` places, keeping the sign."""
    return input >> other
