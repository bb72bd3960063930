"""Differences, slopes and integrals of sampled functions."""

from typing import Any

from serrate.core import dtypes
from serrate.core.dtypes import Number
from serrate.core.geometry import Dims, as_integer, as_integers, wrap_dim, wrap_dims
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.joining import cat


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last element, and all but the first."""
    pairs = max(x.shape[dim] - 1, 0)
    return x.narrow(dim, 0, pairs), x.narrow(dim, x.shape[dim] - pairs, pairs)


def _steps(x: Tensor, dim: int) -> Tensor:
    before, after = _neighbours(x, dim)
    return after != before if x.dtype is dtypes.boolean else after - before


def _widened(name: str, x: Tensor) -> tuple[Tensor, dtypes.dtype]:
    """The samples in a dtype to work in, and the result's dtype."""
    if x.dtype is dtypes.boolean:
        raise RuntimeError(f"{name}: a tensor holds bools; convert it with float()")
    dtype = x.dtype if x.dtype._is_inexact else dtypes.get_default_dtype()
    return x.to(dtypes.widened(dtype)), dtype


@composite(out=True, along="dim")
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, after joining on the two ends."""
    if not input.ndim:
        raise RuntimeError("diff: a scalar has no neighbours; pass one dimension or more")
    if (n := as_integer("diff", "n", n)) < 0:
        raise RuntimeError(f"diff: n is {n}; use 0 or more")
    dim = wrap_dim("diff", dim, input.ndim)
    if not n:
        return input.clone()
    if prepend is not None or append is not None:
        input = cat([each for each in (prepend, input, append) if each is not None], dim)
    result = input.to(dtypes.widened(input.dtype)) if n > 1 else input
    for _ in range(min(n, input.shape[dim] + 1)):
        result = _steps(result, dim)
    return result.to(input.dtype)


def _slopes(y: Tensor, spacing: Any, dim: int, edge_order: int) -> Tensor:
    """Those of the parabola through each sample and its neighbours."""
    length = y.shape[dim]
    if length <= edge_order:
        raise RuntimeError(
            f"gradient: dimension {dim} has {length} samples; pass {edge_order + 1} or more"
        )
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != (length,):
            raise RuntimeError(
                f"gradient: the coordinates have shape {list(spacing.shape)}; pass [{length}]"
            )
        gaps = _steps(_widened("gradient", spacing)[0], 0)
    else:
        gaps = y.new_ones(length - 1) * spacing
    gaps = gaps.view(-1, *[1] * (y.ndim - 1 - dim))
    chords = _steps(y, dim) / gaps
    (left, right), (left_gaps, right_gaps) = _neighbours(chords, dim), _neighbours(gaps, 0)
    spans = left_gaps + right_gaps
    first, last = chords.narrow(dim, 0, 1), chords.narrow(dim, -1, 1)
    if edge_order == 2:
        bends = (right - left) / spans
        first = first - bends.narrow(dim, 0, 1) * gaps[0]
        last = last + bends.narrow(dim, -1, 1) * gaps[-1]
    return cat([first, (left * right_gaps + right * left_gaps) / spans, last], dim)


@composite(api=Api.FUNCTION)
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The slope at each sample, for each of some dimensions or all.

    `spacing` is the distance between samples, or a list with a distance or a vector of coordinates
    for each dimension. At the ends the slope is that of a line, or with `edge_order=2` a parabola.
    """
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: `edge_order` is {edge_order}; use 1 or 2")
    y, dtype = _widened("gradient", input)
    dims = range(y.ndim) if dim is None else as_integers("gradient", "a dimension", dim)
    if dims and not y.ndim:
        raise IndexError(f"gradient: a scalar has no dimension {dim}; leave out `dim`")
    dims = wrap_dims("gradient", tuple(dims), y.ndim)
    if not isinstance(spacing, list | tuple):
        spacing = [1 if spacing is None else spacing] * len(dims)
    if len(spacing) != len(dims):
        raise RuntimeError(f"gradient: `spacing` has {len(spacing)} items; pass {len(dims)}")
    return tuple(
        _slopes(y, each, axis, edge_order).to(_with_coordinates(dtype, each))
        for each, axis in zip(spacing, dims, strict=True)
    )


def _with_coordinates(dtype: dtypes.dtype, x: Any) -> dtypes.dtype:
    return dtypes.promote_types(dtype, x.dtype) if isinstance(x, Tensor) and x.ndim else dtype


def _areas(name: str, y: Tensor, x: Any, dx: Any, dim: int) -> tuple[Tensor, int, dtypes.dtype]:
    """The area of each trapezoid, their dimension, and the result's dtype."""
    if not y.ndim:
        raise IndexError(f"{name}: a scalar has no dimension {dim}; pass one dimension or more")
    if x is not None and dx is not None:
        raise TypeError(f"{name}: pass either the coordinates `x` or the spacing `dx`")
    dim = wrap_dim(name, dim, y.ndim) - y.ndim
    y, dtype = _widened(name, y)
    widths = 1 if dx is None else dx
    if x is not None:
        points = _widened(name, x)[0]
        if x.ndim == 1:
            if x.shape[0] != y.shape[dim]:
                raise RuntimeError(f"{name}: `x` has {x.shape[0]} points; pass {y.shape[dim]}")
            points = points.view(x.shape[0], *[1] * (-1 - dim))
        widths = _steps(points.reshape((*[1] * (y.ndim - points.ndim), *points.shape)), dim)
    before, after = _neighbours(y, dim)
    return (before + after) * (widths / 2), dim, _with_coordinates(dtype, x)


@composite(api=Api.FUNCTION, aliases=("trapz",), along="dim")
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1
) -> Tensor:
    """The integral by the trapezoid rule, of samples at `x`, or else `dx` apart, by default 1."""
    areas, dim, dtype = _areas("trapezoid", y, x, dx, dim)
    return areas.sum(dim).to(dtype)


@composite(api=Api.FUNCTION, along="dim")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each sample but the first."""
    areas, dim, dtype = _areas("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim).to(dtype)
