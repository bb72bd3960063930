"""The parts of a number: its sign, fraction, exponent, neighbours and divisors."""

import math
from typing import Any

import numpy as np

from serrate import lang
from serrate.core import dtypes
from serrate.core.geometry import broadcast
from serrate.core.operator import Api, Element, Operand
from serrate.core.registry import composite, structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang.maths.floats import to_bits
from serrate.operators.pointwise.arithmetic import choose, zero_gradient
from serrate.operators.pointwise.define import pointwise, pointwise_expression, promote

# Signs


@composite()
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if input.dtype is dtypes.boolean:
        raise RuntimeError("positive: the tensor holds bools, which have no sign; use int()")
    return input


@pointwise(gives="bool", api=Api.BOTH)
def signbit(input: Element) -> Any:
    """Whether the sign is negative, as it is for -0."""
    return (to_bits(input) if lang.type_of(input).is_float else input) < 0


@pointwise(gives="float")
def copysign(input: Element, other: Operand) -> Any:
    """The magnitude of `input` with the sign of `other`."""
    return lang.copysign(input, other)


copysign.derivative(
    input=lambda grad, input, result: grad * input.sign() * result.sign(), other=zero_gradient
)


@pointwise(gives="bool", api=Api.BOTH)
def isposinf(input: Element) -> Any:
    """Whether the value is positive infinity."""
    return math.isinf(input) & (input > 0)


@pointwise(gives="bool", api=Api.BOTH)
def isneginf(input: Element) -> Any:
    """Whether the value is negative infinity."""
    return math.isinf(input) & (input < 0)


def _needs_one_dtype(input: Tensor, values: Tensor) -> None:
    if input._dtype is not values._dtype:
        raise RuntimeError(
            f"heaviside: the dtypes are {input._dtype} and {values._dtype}; convert one with to()"
        )


@pointwise(check=_needs_one_dtype)
def heaviside(input: Element, values: Element) -> Any:
    """1 above zero, 0 below it, and `values` at it."""
    return values if input == 0 else lang.type_of(input)(input > 0)


@pointwise(api=Api.BOTH)
def fmax(input: Element, other: Element) -> Any:
    """The larger of the two. NaN loses."""
    return input if (input >= other) | (other != other) else other


@pointwise(api=Api.BOTH)
def fmin(input: Element, other: Element) -> Any:
    """The smaller of the two. NaN loses."""
    return input if (input <= other) | (other != other) else other


fmax.derivative(
    input=lambda grad, input, other: choose((input >= other) | other.isnan(), grad, 0),
    other=lambda grad, input, other: choose((input >= other) | other.isnan(), 0, grad),
)
fmin.derivative(
    input=lambda grad, input, other: choose((input <= other) | other.isnan(), grad, 0),
    other=lambda grad, input, other: choose((input <= other) | other.isnan(), 0, grad),
)

# Fractions and exponents


@pointwise("floats")
def frac(input: Element) -> Any:
    """What `trunc` drops."""
    return input - lang.trunc(input)


frac.derivative(input=lambda grad: grad)


@structured(outputs=("mantissa", "exponent"), along=())
def frexp(input: Tensor) -> tuple[Spec, Spec]:
    """The value as `mantissa * 2 ** exponent`, with a mantissa's magnitude from 0.5 up to 1."""
    if not input._dtype.is_floating_point:
        raise RuntimeError(f"frexp: it takes floats, but got {input._dtype}; convert with to()")
    return Spec(input._shape, input._dtype), Spec(input._shape, dtypes.int32)


frexp.expression(np.frexp)


@pointwise(gives="float", cost=8)
def ldexp(input: Element, other: Element) -> Any:
    """`input * 2 ** other`, though the power be out of range."""
    # Three factors span all of float64, from the least denormal to the greatest number.
    power = max(-2200.0, min(lang.float64(other), 2200.0))
    third = lang.trunc(power / 3)
    factor = lang.exp2(third)
    return input * factor * factor * lang.exp2(power - 2 * third)


frexp.derivative(input=lambda grad, exponent: ldexp(grad, -exponent))
ldexp.derivative(
    input=lambda grad, other: ldexp(grad, other),
    other=lambda grad, result: grad * result * math.log(2),
)


@structured(api=Api.ALL, elementwise=True)
def nextafter(input: Tensor, other: Tensor) -> Spec:
    """The next number that the dtype has after `input`, in the direction of `other`."""
    common = promote([input, other])
    if not common.is_floating_point:
        raise RuntimeError(f"nextafter: it takes floats, but got {common}; convert with to()")
    return Spec(broadcast("nextafter", input._shape, other._shape), common)


@nextafter.implementation
def _(out: np.ndarray, input: np.ndarray, other: np.ndarray) -> None:
    # Not a formula or an expression, which would both take float32's step for a 16-bit float.
    common = promote([input, other])._numpy
    with np.errstate(all="ignore"):
        out[...] = np.nextafter(input.astype(common), other.astype(common))


nextafter.derivative(
    input=lambda grad, input, other: choose(input == other, 0, grad), other=zero_gradient
)

# Divisors


@pointwise_expression("integers")
def gcd(input: Element, other: Element) -> Any:
    """The greatest common divisor, which is 0 for two zeros."""
    return np.gcd(input.astype(np.int64), other)


@pointwise_expression("integers")
def lcm(input: Element, other: Element) -> Any:
    """The least common multiple, which is 0 if either is."""
    return np.lcm(input.astype(np.int64), other)
