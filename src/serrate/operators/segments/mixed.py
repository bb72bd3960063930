"""Arithmetic between jagged values and padded dense tensors, in one pass and with no copy.

The operators take `offsets` and `segments` as those of `padding.py` do.
"""

from typing import Any

from serrate.core.operator import Api
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.operators.segments.padding import (
    pad_into,
    padded_gradient,
    unpad_into,
    unpadded_gradient,
    value_shape,
)
from serrate.operators.segments.walking import check_values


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
    pad_into(out, values, offsets, segments, 0, caller, dense)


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
    unpad_into(out, values, offsets, segments, _sum, caller, *denses)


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
    unpad_into(out, values, offsets, segments, _product, caller, dense)


multiply_padded.derivative(
    values=lambda grad, offsets, segments, dense, caller: multiply_padded(
        grad, offsets, segments, dense, caller
    ),
    dense=lambda grad, values, offsets, segments, dense_shape, caller: padded_gradient(
        grad * values, offsets, segments, dense_shape, caller
    ),
)
