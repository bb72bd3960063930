"""The greatest element of each cell, and where it is."""

from functools import reduce
from math import isnan, prod
from typing import Any, NamedTuple

import numpy as np

from serrate.core import dtypes
from serrate.core.geometry import Shape, contiguous_strides
from serrate.core.operator import Api
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang import parallel, row, targets
from serrate.lang.kernels import trusted_kernel
from serrate.lang.primitives import vouched
from serrate.operators.pooling.covers import Cover, Fractional, in_three_dimensions, pooled_shape
from serrate.operators.reductions.folding import contiguous
from serrate.operators.reductions.kernels import ceil_div
from serrate.operators.sliding import grid, remembered


class _Tables(NamedTuple):
    """All are offsets within a plane."""

    firsts: np.ndarray  # [1 or planes, cell]
    reaches: np.ndarray  # [dimension, cell]: from the first element to the last.
    loops: tuple[int, ...]  # For each dimension, the longest reach and the step.


@remembered
def _tables(cover: Cover, sizes: Shape, counts: Shape) -> _Tables:
    cells, steps = (
        in_three_dimensions(cover, sizes, counts),
        contiguous_strides((1, 1, *sizes))[-3:],
    )
    firsts = grid([each.first for each in cells], steps)
    reaches = np.array(
        [
            grid([each.last - each.first for each in cells], np.multiply(steps, chosen))
            for chosen in np.eye(3, dtype=np.int64)
        ]
    )
    loops: list[int] = []
    for each, step, reach in zip(cells, steps, reaches, strict=True):
        longest = int(reach.max())
        loops += longest, each.step * step if longest else 1
    dtype = np.int32 if prod(sizes) < 1 << 31 else np.int64
    return _Tables(firsts[None].astype(dtype), reaches.astype(dtype), tuple(loops))


@trusted_kernel
def _find_maxima(
    out: Any, indices: Any, planes: Any, firsts: Any, reaches: Any, *loops: int
) -> None:
    """Every cell takes as many steps as the largest, and a smaller one repeats its last element."""
    count, lanes, offset = out.shape[1], targets.host().lanes, firsts.dtype

    def find(plane: Any, cell: Any) -> None:
        first = firsts[min(plane, len(firsts) - 1), cell]
        deep, down, across = reaches[0, cell], reaches[1, cell], reaches[2, cell]
        best, where = planes[plane, vouched(first)], first
        for a in range(0, loops[0] + 1, loops[1]):
            for b in range(0, loops[2] + 1, loops[3]):
                line = first + min(offset(a), deep) + min(offset(b), down)
                for c in range(0 if a + b else loops[5], loops[4] + 1, loops[5]):
                    at = line + min(offset(c), across)
                    value = planes[plane, vouched(at)]
                    if (value > best) | isnan(value):
                        best, where = value, at
        out[plane, cell], indices[plane, cell] = best, where

    if count < lanes:  # Too few cells for a vector, so each lane takes a plane.
        for piece in parallel(ceil_div(len(out), lanes)):
            for cell in range(count):
                for lane in row(lanes):
                    find(min(piece * lanes + lane, len(out) - 1), cell)
    else:
        for plane in parallel(len(out)):
            for step in range(0, count, lanes):
                for lane in row(lanes):
                    find(plane, min(step, count - lanes) + lane)


@structured(api=Api.INTERNAL, outputs=("values", "indices"))
def pool_max(input: Tensor, cover: Cover, samples: Tensor | None, name: str) -> tuple[Spec, Spec]:
    """An index counts through all the pooled dimensions. Ties go to the first, and NaN wins.

    A fractional cover takes a sample for each plane and dimension.
    """
    shape = pooled_shape(name, input._shape, input._dtype, cover)
    needed = (*shape[: -cover.rank], cover.rank) if isinstance(cover, Fractional) else None
    given = None if samples is None else samples._shape
    if given != needed or (samples is not None and not samples._dtype.is_floating_point):
        raise RuntimeError(f"{name}: the samples have shape {given}; pass floats of shape {needed}")
    return Spec(shape, input._dtype), Spec(shape, dtypes.int64)


@pool_max.implementation
def _(
    out: np.ndarray, indices: np.ndarray, input: np.ndarray, cover: Cover, samples: Any, name: str
) -> None:
    if not out.size:
        return
    sizes = input.shape[-cover.rank :]
    planes = contiguous(input).reshape(-1, prod(sizes))
    firsts, reaches, loops = _tables(cover, sizes, out.shape[-cover.rank :])
    if isinstance(cover, Fractional):
        wide = samples.astype(np.float64 if samples.itemsize == 8 else np.float32)
        starts = cover.starts(sizes, wide.reshape(len(planes), -1))
        offsets = map(np.multiply, starts, contiguous_strides(sizes))
        firsts = reduce(_sums_by_plane, offsets).astype(firsts.dtype)
    results = out.reshape(len(planes), -1), indices.reshape(len(planes), -1)
    _find_maxima(*results, planes, firsts, reaches, *loops)


def _sums_by_plane(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return (outer[:, :, None] + inner[:, None, :]).reshape(len(outer), -1)


def _by_input(grad: Tensor, indices: Tensor, cover: Cover, input_shape: Shape) -> Tensor:
    planes, area = prod(input_shape[: -cover.rank]), prod(input_shape[-cover.rank :])
    cells = planes, prod(grad._shape[-cover.rank :])
    zeros = grad.new_zeros((planes, area))
    return zeros.scatter_add_(1, indices.view(cells), grad.reshape(cells)).view(input_shape)


pool_max.derivative(input=_by_input, samples=None)
