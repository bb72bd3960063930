"""Arithmetic between jagged values and padded dense tensors, in one pass and with no copy."""

from typing import Any

from serrate.core.operator import Api, Tensors
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.operators.segments.padding import (
    Arrays,
    check_dense,
    pad_into,
    padded_like,
    unpad_into,
    unpad_segments,
)
from serrate.operators.segments.walking import check_values


def _check(values: Tensor, offsets_list: Tensors, denses: Tensors, caller: str) -> None:
    check_values(caller, values)
    if values._dtype.is_complex or not denses:
        raise NotImplementedError(f"{caller}: it needs real values and a dense tensor")
    for dense in denses:
        fits = check_dense(caller, dense, offsets_list) == values._shape[1:]
        if not fits or dense._shape != denses[0]._shape or dense._dtype is not values._dtype:
            forms = " and ".join(f"{each._dtype} {list(each._shape)}" for each in denses)
            raise RuntimeError(
                f"{caller}: the values are {values._dtype} {list(values._shape)} and the dense "
                f"operands {forms}; give those one shape, which ends as that of the values does"
            )


@structured(api=Api.INTERNAL, out=False)
def add_to_padded(dense: Tensor, values: Tensor, offsets_list: Tensors, caller: str) -> Spec:
    """A padded tensor, plus the values that it has places for."""
    _check(values, offsets_list, [dense], caller)
    return Spec(dense._shape, dense._dtype)


@add_to_padded.implementation
def _(out: Any, dense: Any, values: Any, levels: Arrays, caller: str) -> None:
    pad_into(out, dense, values, levels, 0, caller)


add_to_padded.derivative(
    dense=lambda grad: grad,
    values=lambda grad, offsets_list, values_shape, caller: unpad_segments(
        grad, offsets_list, values_shape[0], caller
    ),
)


@structured(api=Api.INTERNAL, out=False)
def add_padded(values: Tensor, offsets_list: Tensors, denses: Tensors, caller: str) -> Spec:
    """Each value plus its entries in some padded tensors, which are zero past their edges."""
    _check(values, offsets_list, denses, caller)
    return Spec(values._shape, values._dtype)


def _sum(value: Any, *entries: Any) -> Any:
    for entry in entries:
        value += entry
    return value


@add_padded.implementation
def _(out: Any, values: Any, levels: Arrays, denses: Arrays, caller: str) -> None:
    unpad_into(out, values, denses, levels, _sum, 0, caller)


add_padded.derivative(
    values=lambda grad: grad,
    denses=lambda grad, offsets_list, denses_shape, caller: (
        [padded_like(grad, offsets_list, denses_shape[0], caller)] * len(denses_shape)
    ),
)


@structured(api=Api.INTERNAL, out=False)
def multiply_padded(values: Tensor, offsets_list: Tensors, dense: Tensor, caller: str) -> Spec:
    """Each value times its entry in a padded tensor, which is zero past its edges."""
    _check(values, offsets_list, [dense], caller)
    return Spec(values._shape, values._dtype)


def _product(value: Any, entry: Any) -> Any:
    return value * entry


@multiply_padded.implementation
def _(out: Any, values: Any, levels: Arrays, dense: Any, caller: str) -> None:
    unpad_into(out, values, [dense], levels, _product, 0, caller)


multiply_padded.derivative(
    values=lambda grad, offsets_list, dense, caller: multiply_padded(
        grad, offsets_list, dense, caller
    ),
    dense=lambda grad, values, offsets_list, dense_shape, caller: padded_like(
        grad * values, offsets_list, dense_shape, caller
    ),
)
