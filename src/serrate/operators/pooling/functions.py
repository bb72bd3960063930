"""Pooling with PyTorch's arguments. Each function is made once for each rank."""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from serrate.core import dtypes, geometry
from serrate.core.geometry import Shape
from serrate.core.operator import Api, F
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.pooling.averages import pool_mean
from serrate.operators.pooling.covers import Adaptive, Fractional, Sliding, pooled_shape
from serrate.operators.pooling.maxima import pool_max
from serrate.operators.sliding import (
    Sizes,
    Window,
    check_window,
    is_batched,
    least_sizes,
    named,
    per_dimension,
    window_of,
)

OutputSize = int | Sequence[int | None]
Pooled = Callable[..., Tensor]
Indexed = Callable[..., tuple[Tensor, Tensor]]

_RANKS = (1, 2, 3)


def _pooling(name: str, rank: int, public: bool = False, wide: bool = False) -> Callable[[F], F]:
    """A composite that is in `serrate` itself if `public`, and autocast to float32 if `wide`."""
    define = composite(
        api=Api.FUNCTION if public else Api.INTERNAL,
        along=tuple(range(-rank - 1, 0)),
        autocast="float32" if wide or rank == 3 else None,
    )
    return lambda function: define(named(name)(function))


def _window(name: str, rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> Window:
    has_stride = stride is not None and (not isinstance(stride, tuple | list) or len(stride))
    return window_of(name, rank, size, stride if has_stride else size, padding, dilation)


def _max_pool(rank: int) -> tuple[Pooled, Indexed]:
    name = f"max_pool{rank}d"

    @_pooling(f"{name}_with_indices", rank, public=rank == 1)
    def with_indices(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The greatest element under each position of a window, and its index in the channel."""
        window = _window(name, rank, kernel_size, stride, padding, dilation)
        return tuple(pool_max(input, Sliding(window, bool(ceil_mode)), None, name))

    @_pooling(name, rank, public=True)
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The greatest element under each position of a window. The stride defaults to its size."""
        return with_indices(input, kernel_size, stride, padding, dilation, ceil_mode)[0]

    return max_pool, with_indices


def _avg_pool(rank: int) -> Pooled:
    name = f"avg_pool{rank}d"

    @_pooling(name, rank, public=rank == 1)
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The average under each position of a window. The stride defaults to its size.

        With `count_include_pad` the padding counts. `divisor_override` replaces the count.
        """
        window, divisor = _window(name, rank, kernel_size, stride, padding, 1), divisor_override
        if divisor is not None:
            divisor = geometry.as_integer(name, "`divisor_override`", divisor)
        cover = Sliding(window, bool(ceil_mode), bool(count_include_pad), divisor)
        return pool_mean(input, cover, name)

    return avg_pool


def _lp_pool(rank: int) -> Pooled:
    name = f"lp_pool{rank}d"

    @_pooling(name, rank)
    def lp_pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """`sum(input ** p) ** (1 / p)` under each position of a window, where `p` is `norm_type`.

        A window that overhangs is scaled up to a whole one. At a sum of 0 the gradient is 0.
        """
        cover = Sliding(_window(name, rank, kernel_size, stride, 0, 1), bool(ceil_mode))
        if norm_type == 0:
            raise ZeroDivisionError(f"{name}: `norm_type` is 0, which has no root; use another")
        if abs(norm_type) == inf:
            sign = 1 if norm_type > 0 else -1
            return sign * pool_max(sign * input.abs(), cover, None, name).values
        dtype = input.dtype if input.is_floating_point() else dtypes.get_default_dtype()
        powers = input.to(dtypes.widened(dtype)).pow(norm_type)
        sums = pool_mean(powers, cover, name) * prod(cover.window.size)
        is_zero = sums == 0
        return sums.masked_fill(is_zero, 1).pow(1 / norm_type).masked_fill(is_zero, 0).to(dtype)

    return lp_pool


def _adaptive(name: str, rank: int, input: Tensor, output_size: Any) -> Adaptive:
    is_batched(name, input._shape, rank)
    given = output_size if isinstance(output_size, tuple | list) else (output_size,) * rank
    if len(given) != rank:
        raise RuntimeError(f"{name}: `output_size` is {list(given)}; pass one integer, or {rank}")
    pairs = zip(given, input._shape[-rank:], strict=True)
    counts = [size if count is None else count for count, size in pairs]
    return Adaptive(geometry.as_integers(name, "`output_size`", counts))


def _adaptive_avg_pool(rank: int) -> Pooled:
    name = f"adaptive_avg_pool{rank}d"

    @_pooling(name, rank, public=rank == 1)
    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        """The averages of as many cells as `output_size` says. There, None keeps a size."""
        cover = _adaptive(name, rank, input, output_size)
        if set(cover.wanted) != {1}:
            return pool_mean(input, cover, name)
        pooled_shape(name, input._shape, input._dtype, cover)
        return input.mean(tuple(range(-rank, 0)), True)

    return adaptive_avg_pool


def _adaptive_max_pool(rank: int) -> Indexed:
    name = f"adaptive_max_pool{rank}d"

    @_pooling(name, rank, public=rank == 1)
    def adaptive_max_pool(input: Tensor, output_size: OutputSize) -> tuple[Tensor, Tensor]:
        """The maxima of as many cells as `output_size` says, and their indices in the channel."""
        return tuple(pool_max(input, _adaptive(name, rank, input, output_size), None, name))

    return adaptive_max_pool


def _fractional_max_pool(rank: int) -> Indexed:
    name = f"fractional_max_pool{rank}d"

    @_pooling(name, rank, wide=True)
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Any,
        output_ratio: Any,
        samples: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """The maxima of windows at random steps, and their indices in the channel."""
        batched = is_batched(name, input._shape, rank)
        if output_size is None:
            output_size = _scaled(name, input._shape[-rank:], output_ratio)
        cover = Fractional(
            per_dimension(name, "kernel_size", kernel_size, rank),
            per_dimension(name, "output_size", output_size, rank),
        )
        if samples is None:
            shape = (*input._shape[:-rank], rank)
            samples = input.new_empty(shape, dtype=dtypes.float32).uniform_()
        else:
            samples = samples if batched else samples[0]
            samples = samples.flip(-1) if rank == 2 else samples  # PyTorch has the width's first.
        return tuple(pool_max(input, cover, samples, name))

    return fractional_max_pool


def _scaled(name: str, sizes: Shape, ratio: Any) -> list[int]:
    ratios = ratio if isinstance(ratio, tuple | list) else [ratio] * len(sizes)
    if ratio is None or len(ratios) != len(sizes):
        raise ValueError(
            f"{name}: `output_ratio` is {ratio}; "
            f"pass one number or {len(sizes)}, or an `output_size`"
        )
    return [int(size * each) for size, each in zip(sizes, ratios, strict=True)]


def _max_unpool(rank: int) -> Pooled:
    name = f"max_unpool{rank}d"

    @_pooling(name, rank, wide=True)
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Put maxima back where pooling found them, with zeros elsewhere.

        Several sizes pool to the input's. `output_size` chooses one other than the least.
        """
        is_batched(name, input._shape, rank)
        if indices.dtype is not dtypes.int64 or indices.shape != input.shape:
            raise RuntimeError(
                f"{name}: the indices are {indices.dtype} {list(indices.shape)}; "
                f"pass int64 of the input's shape, {list(input.shape)}"
            )
        window = _window(name, rank, kernel_size, stride, padding, 1)
        sizes = _unpooled_sizes(name, window, input._shape[-rank:], output_size)
        zeros = input.new_zeros((*input._shape[:-rank], prod(sizes)))
        filled = zeros.scatter_(-1, indices.flatten(-rank), input.flatten(-rank))
        return filled.view(*input._shape[:-rank], *sizes)

    return max_unpool


def _unpooled_sizes(name: str, window: Window, counts: Shape, output_size: Any) -> Shape:
    check_window(name, window)
    sizes = least = least_sizes(window, counts)
    if output_size is not None:
        sizes = geometry.as_integers(name, "`output_size`", output_size)
        sizes = sizes[2:] if len(sizes) == len(least) + 2 else sizes
    each = zip(sizes, least, window.stride, strict=False)
    if len(sizes) != len(least) or any(n < 0 or abs(n - near) >= step for n, near, step in each):
        raise ValueError(
            f"{name}: the output would have sizes {list(sizes)}; they cannot be negative, and must "
            f"be less than a stride, {list(window.stride)}, away from {list(least)}"
        )
    return sizes


max_pool1d, max_pool1d_with_indices = _max_pool(1)
max_pool2d, max_pool2d_with_indices = _max_pool(2)
max_pool3d, max_pool3d_with_indices = _max_pool(3)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, _RANKS)
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, _RANKS)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, _RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, _RANKS)
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, _RANKS)
