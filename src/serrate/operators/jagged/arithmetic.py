"""Sums, products and softmax."""

from functools import reduce
from typing import Any

from serrate.core import dtypes, geometry
from serrate.core.operator import Api, Tensors
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.segments.heads import weigh_heads
from serrate.operators.segments.mixed import add_padded, add_to_padded, multiply_padded
from serrate.operators.segments.padding import slots_of
from serrate.operators.segments.products import segment_mm, segment_outer
from serrate.operators.segments.softmax import segment_softmax
from serrate.operators.segments.walking import segment_count


def _operands(caller: str, values: Tensor, offsets: Tensors, *denses: Tensor) -> tuple[Any, ...]:
    """As the kernels' operators take them: in one dtype, with trailing dimensions broadcast."""
    segments, outer = slots_of(denses[0], offsets, caller), len(offsets) + 1
    for dense in denses:
        if dense._dtype is not values._dtype or dense._shape[outer:] != values._shape[1:]:
            values, *alike = _made_alike(caller, outer, values, *denses)
            return values, offsets[-1], segments, *alike
    return values, offsets[-1], segments, *denses


def _made_alike(caller: str, outer: int, values: Tensor, *denses: Tensor) -> list[Tensor]:
    operands, inner = [values, *denses], values._shape[1:]
    if not values.ndim or any(each.ndim != outer + len(inner) for each in denses):
        return operands  # For the shape rule to refuse.
    for dense in denses:
        inner = geometry.broadcast(caller, inner, dense._shape[outer:])
    dtype = reduce(dtypes.promote_types, [each._dtype for each in operands])
    return [
        each.to(dtype).expand(*each._shape[: each.ndim - len(inner)], *inner) for each in operands
    ]


@composite(api=Api.FBGEMM)
def jagged_dense_elementwise_add(x_values: Tensor, x_offsets: Tensors, y: Tensor) -> Tensor:
    """The padded tensor `y` plus a jagged one, which is truncated to fit it."""
    name = "jagged_dense_elementwise_add"
    return add_to_padded(*_operands(name, x_values, x_offsets, y), name)


@composite(api=Api.FBGEMM)
def jagged_dense_elementwise_add_jagged_output(
    x_values: Tensor, x_offsets: Tensors, y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Each value plus its entry in the padded `y`, if it has one; and the offsets."""
    name = "jagged_dense_elementwise_add_jagged_output"
    return add_padded(*_operands(name, x_values, x_offsets, y), None, name), list(x_offsets)


@composite(api=Api.FBGEMM)
def jagged_dense_dense_elementwise_add_jagged_output(
    x_values: Tensor, x_offsets: Tensors, y_0: Tensor, y_1: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Each value plus its entries in two padded tensors of one shape; and the offsets."""
    name = "jagged_dense_dense_elementwise_add_jagged_output"
    return add_padded(*_operands(name, x_values, x_offsets, y_0, y_1), name), list(x_offsets)


@composite(api=Api.FBGEMM)
def jagged_dense_elementwise_mul(
    x_values: Tensor, x_offsets: Tensors, y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Each value times its entry in the padded `y`, or times zero; and the offsets."""
    name = "jagged_dense_elementwise_mul"
    return multiply_padded(*_operands(name, x_values, x_offsets, y), name), list(x_offsets)


@composite(api=Api.FBGEMM)
def jagged_softmax(values: Tensor, x_offsets: Tensor, max_L: int) -> tuple[Tensor, Tensor]:
    """The softmax over each row's first `max_L` values, with zeros after them; and the offsets."""
    return segment_softmax(values, x_offsets, False, "jagged_softmax", max_L), x_offsets


@composite(api=Api.FBGEMM)
def jagged_dense_bmm(
    x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int
) -> tuple[Tensor, Tensor]:
    """Row `b`'s first `max_L` values times `y[b]`, with zeros after them; and the offsets."""
    return segment_mm(x_values, x_offsets, y, "jagged_dense_bmm", max_L), x_offsets


@composite(api=Api.FBGEMM)
def jagged_jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    """For each row, `x.T @ y` over its first `max_L` values. An empty row gives zeros."""
    return segment_outer(x_values, y_values, x_offsets, "jagged_jagged_bmm", max_L)


@composite(api=Api.FBGEMM)
def batched_dense_vec_jagged_2d_mul(v: Tensor, a_values: Tensor, a_offsets: Tensor) -> Tensor:
    """For each row and each of H heads, the sum of the row's values, weighted by a row of `v`.

    `v` is [B * H, L] and the values are [total, H * D]. The result is [B * H, D]. Only the first L
    values of a row count.
    """
    name = "batched_dense_vec_jagged_2d_mul"
    batch = segment_count(name, a_offsets)
    if len(v._shape) == len(a_values._shape) == 2:
        (rows, length), (total, columns) = v._shape, a_values._shape
        heads = rows // batch if batch else 1
        width = columns // max(heads, 1)
        if rows == batch * heads and columns == heads * width:
            weights, values = v.view(batch, heads, length), a_values.view(total, heads, width)
            return weigh_heads(weights, values, a_offsets, name).view(rows, width)
    raise RuntimeError(
        f"{name}: the operands have shapes {list(v._shape)} and {list(a_values._shape)}; for "
        f"{batch} rows of H heads, pass [{batch} * H, L] and [total, H * D]"
    )
