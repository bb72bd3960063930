"""`embedding`: one row of a table for each index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from serrate.core.geometry import Shape
from serrate.core.operator import Api
from serrate.core.registry import composite, structured
from serrate.core.tensor import Spec, Tensor
from serrate.operators.embedding.entries import (
    bag_entries,
    check_integers,
    check_padding,
    check_table,
    padding_row,
)
from serrate.operators.embedding.gradients import table_gradient
from serrate.operators.embedding.norms import limit_norms
from serrate.operators.embedding.pooling import copy_kernel
from serrate.operators.embedding.walking import rows_of


@composite(api=Api.INTERNAL, along=())
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each index in `input`, along a new last dimension.

    Row `padding_idx` gets no gradient. With `max_norm`, each row named whose `norm_type`-norm is
    larger is first scaled down to it, in the table itself. `scale_grad_by_freq` divides a row's
    gradient by the number of times that it is named. With `sparse`, the table's gradient is a
    sparse tensor of only those rows.
    """
    arguments = input, weight, padding_idx, scale_grad_by_freq, sparse
    if max_norm is not None:
        look_up_rows.tensors(arguments)
        look_up_rows.rule(*arguments)
        rows, _, _ = _entries(input, None, weight._shape[0], weight._dtype)
        limit_norms(weight.detach(), rows, max_norm, norm_type)
    return look_up_rows(*arguments)


@structured(api=Api.INTERNAL, out=False)
def look_up_rows(
    input: Tensor, weight: Tensor, padding_idx: int | None, average: bool, sparse: bool
) -> Spec:
    """`embedding`, without `max_norm`. The last three arguments shape only the gradient."""
    check_integers("embedding", "indices", input)
    check_table("embedding", weight, RuntimeError)
    check_padding("embedding", padding_idx, weight._shape[0], AssertionError)
    return Spec((*input._shape, weight._shape[1]), weight._dtype)


@look_up_rows.preparation
def _(out: np.ndarray, input: np.ndarray, weight: np.ndarray, *_: Any) -> Callable[..., None]:
    kernel, shape = copy_kernel(rows_of(weight)), (input.size, weight.shape[1])
    if input.ndim == 1:
        return lambda out, input, weight, *_: kernel(out, input, weight)
    return lambda out, input, weight, *_: kernel(out.reshape(shape), input.reshape(-1), weight)


@look_up_rows.expression
def _(input: np.ndarray, weight: np.ndarray, *_: Any) -> np.ndarray:
    return weight[input]


def _entries(input: Tensor, padding_idx: int | None, height: int, dtype: Any) -> Any:
    """Each index is a bag of one."""
    bags = input.reshape(input.numel(), 1)
    return bag_entries(bags, None, False, padding_row(padding_idx, height), height, dtype)


def _weight_gradient(
    grad: Tensor,
    input: Tensor,
    weight_shape: Shape,
    padding_idx: int | None,
    average: bool,
    sparse: bool,
) -> Tensor:
    rows, sources, _ = _entries(input, padding_idx, weight_shape[0], grad._dtype)
    grad = grad.reshape(input.numel(), weight_shape[1])
    return table_gradient(grad, rows, sources, None, weight_shape, average, sparse)


look_up_rows.derivative(weight=_weight_gradient)
