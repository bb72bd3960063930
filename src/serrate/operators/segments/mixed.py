"""Arithmetic between jagged values and padded dense tensors, in one pass and with no copy.

The operators take `offsets` and `segments` as those of `padding.py` do.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from serrate.core.operator import Api
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang import float32, reinterpret, uint32
from serrate.operators.segments.padding import (
    pad_into,
    padded_gradient,
    unpad_into,
    unpadded_gradient,
    value_shape,
)
from serrate.operators.segments.walking import check_values

Formula = Callable[..., Any]
_HIGH_HALF = 0xFFFF0000


def _apply(
    walk: Any,
    formula: Formula,
    out: Any,
    values: Any,
    offsets: Any,
    segments: Any,
    caller: str,
    *padded: Any,
) -> None:
    arrays = [out, values, *padded]
    is_bfloat16 = out.itemsize == 2 and out.dtype.kind == "V"
    if (
        is_bfloat16
        and values.ndim > 1
        and values.shape[-1] % 2 == 0
        and all(each.strides[-1] == 2 for each in arrays)
    ):
        arrays, formula = [each.view(np.uint32) for each in arrays], _in_pairs(formula)
    walk(*arrays[:2], offsets, segments, formula, caller, *arrays[2:])


@cache
def _in_pairs(formula: Formula) -> Formula:
    """The same on words that each hold two bfloat16, which widen and round with no shuffles."""

    def rounded(halves: Any) -> Any:
        # A NaN here is an operand's or the default one. Its low half is zero, so it survives.
        bits = reinterpret(formula(*[reinterpret(each, float32) for each in halves]), uint32)
        return bits + 0x7FFF + (bits >> 16 & 1)

    def on_words(*words: Any) -> Any:
        low = rounded([word << 16 for word in words])
        high = rounded([word & _HIGH_HALF for word in words])
        return high & _HIGH_HALF | low >> 16

    return on_words


def _check(
    caller: str, values: Tensor, offsets: Tensor, segments: Tensor | None, *denses: Tensor
) -> None:
    check_values(caller, values)
    for dense in denses:
        fits = value_shape(caller, dense, offsets, segments) == values._shape[1:]
        if not fits or dense._shape != denses[0]._shape or dense._dtype is not values._dtype:
            forms = " and ".join(f"{each._dtype} {list(each._shape)}" for each in denses)
            raise RuntimeError(
                f"{caller}: the values are {values._dtype} {list(values._shape)} and the dense "
                f"operands {forms}; give those one shape, which ends as that of the values does"
            )


@structured(api=Api.INTERNAL, out=False)
def add_to_padded(
    values: Tensor, offsets: Tensor, segments: Tensor | None, dense: Tensor, caller: str
) -> Spec:
    """A padded tensor, plus the values that it has places for."""
    _check(caller, values, offsets, segments, dense)
    return Spec(dense._shape, dense._dtype)


@add_to_padded.implementation
def _(out: Any, values: Any, offsets: Any, segments: Any, dense: Any, caller: str) -> None:
    _apply(pad_into, _sum, out, values, offsets, segments, caller, dense)


add_to_padded.derivative(values=unpadded_gradient, dense=lambda grad: grad)


@structured(api=Api.INTERNAL, out=False)
def add_padded(
    values: Tensor,
    offsets: Tensor,
    segments: Tensor | None,
    dense: Tensor,
    other: Tensor | None,
    caller: str,
) -> Spec:
    """Each value plus its entries in one or two padded tensors, which are zero past their edges."""
    _check(caller, values, offsets, segments, *([dense] if other is None else [dense, other]))
    return Spec(values._shape, values._dtype)


def _sum(value: Any, *entries: Any) -> Any:
    for entry in entries:
        value += entry
    return value


@add_padded.implementation
def _(
    out: Any, values: Any, offsets: Any, segments: Any, dense: Any, other: Any, caller: str
) -> None:
    denses = [dense] if other is None else [dense, other]
    _apply(unpad_into, _sum, out, values, offsets, segments, caller, *denses)


add_padded.derivative(values=lambda grad: grad, dense=padded_gradient, other=padded_gradient)


@structured(api=Api.INTERNAL, out=False)
def multiply_padded(
    values: Tensor, offsets: Tensor, segments: Tensor | None, dense: Tensor, caller: str
) -> Spec:
    """Each value times its entry in a padded tensor, which is zero past its edges."""
    _check(caller, values, offsets, segments, dense)
    return Spec(values._shape, values._dtype)


def _product(value: Any, entry: Any) -> Any:
    return value * entry


@multiply_padded.implementation
def _(out: Any, values: Any, offsets: Any, segments: Any, dense: Any, caller: str) -> None:
    _apply(unpad_into, _product, out, values, offsets, segments, caller, dense)


multiply_padded.derivative(
    values=lambda grad, offsets, segments, dense, caller: multiply_padded(
        grad, offsets, segments, dense, caller
    ),
    dense=lambda grad, values, offsets, segments, dense_shape, caller: padded_gradient(
        grad * values, offsets, segments, dense_shape, caller
    ),
)
