"""Operators that give bools."""

import math
from typing import Any

from serrate.core.dtypes import Number, float64, promote_types
from serrate.core.operator import Api, Element, Operand
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.pointwise.define import pointwise


@pointwise(gives="bool")
def eq(input: Element, other: Operand) -> Any:
    """Whether the two are equal."""
    return input == other


@pointwise(gives="bool", aliases=("not_equal",))
def ne(input: Element, other: Operand) -> Any:
    """Whether the two differ."""
    return input != other


@pointwise(gives="bool", aliases=("less",))
def lt(input: Element, other: Operand) -> Any:
    """Whether the first is the smaller."""
    return input < other


@pointwise(gives="bool", aliases=("less_equal",))
def le(input: Element, other: Operand) -> Any:
    """Whether the first is at most the second."""
    return input <= other


@pointwise(gives="bool", aliases=("greater",))
def gt(input: Element, other: Operand) -> Any:
    """Whether the first is the larger."""
    return input > other


@pointwise(gives="bool", aliases=("greater_equal",))
def ge(input: Element, other: Operand) -> Any:
    """Whether the first is at least the second."""
    return input >= other


@pointwise(gives="bool")
def logical_not(input: Element) -> Any:
    """Whether the value is zero."""
    return not input


@pointwise(gives="bool")
def logical_and(input: Element, other: Element) -> Any:
    """Whether neither is zero."""
    return bool(input) & bool(other)


@pointwise(gives="bool")
def logical_or(input: Element, other: Element) -> Any:
    """Whether either is not zero."""
    return bool(input) | bool(other)


@pointwise(gives="bool")
def logical_xor(input: Element, other: Element) -> Any:
    """Whether just one is zero."""
    return bool(input) ^ bool(other)


@pointwise(gives="bool", api=Api.BOTH)
def isnan(input: Element) -> Any:
    """Whether the value is NaN."""
    return math.isnan(input)


@pointwise(gives="bool", api=Api.BOTH)
def isinf(input: Element) -> Any:
    """Whether the value is infinite."""
    return math.isinf(input)


@pointwise(gives="bool", api=Api.BOTH)
def isfinite(input: Element) -> Any:
    """Whether the value is neither infinite nor NaN."""
    return math.isfinite(input)


@composite()
def isclose(
    input: Tensor, other: Tensor, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether the two differ by at most `atol + rtol * abs(other)`."""
    if input.dtype is not other.dtype:
        raise RuntimeError(
            f"isclose: the dtypes are {input.dtype} and {other.dtype}; convert one with to()"
        )
    if rtol < 0 or atol < 0:
        raise RuntimeError(
            f"isclose: the tolerances are {rtol} and {atol}; neither may be negative"
        )
    widest = promote_types(input.dtype, float64)
    wide = other.detach().to(widest)
    gap = (input.detach().to(widest) - wide).abs()
    close = eq(input, other) | (isfinite(gap) & (gap <= atol + rtol * wide.abs()))
    return close | (isnan(input) & isnan(other)) if equal_nan else close


@composite()
def allclose(
    input: Tensor, other: Tensor, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether every pair of elements is close."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@composite()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and the same values."""
    return input.shape == other.shape and bool(eq(input, other).all())
