"""Pooling over the last one to three dimensions of `[batch, channels, ...]`.

The batch is optional.
"""

from collections.abc import Callable
from typing import Any

from serrate.core.tensor import Tensor
from serrate.operators.pooling import functions
from serrate.operators.pooling.functions import (
    Indexed,
    OutputSize,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)
from serrate.operators.sliding import Sizes, named

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

_Function = Callable[..., Any]


def _max_pool(pool: Indexed, always: bool) -> _Function:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The greatest element under each position of a window. The stride defaults to its size."""
        found = pool(input, kernel_size, stride, padding, dilation, ceil_mode)
        return found if always or return_indices else found[0]

    return max_pool


def _adaptive_max_pool(pool: Indexed, always: bool) -> _Function:
    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Any:
        """The maxima of as many cells as `output_size` says. There, None keeps a size."""
        found = pool(input, output_size)
        return found if always or return_indices else found[0]

    return adaptive_max_pool


def _fractional_max_pool(pool: Indexed, always: bool) -> _Function:
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The maxima of windows at random steps.

        The output has a given size, or share of the input's.
        """
        found = pool(input, kernel_size, output_size, output_ratio, _random_samples)
        return found if always or return_indices else found[0]

    return fractional_max_pool


def _both(make: Callable[[Indexed, bool], _Function], pool: Indexed) -> tuple[_Function, _Function]:
    """The function that gives the maxima's indices on request, and the one that always does."""
    name = pool.__name__.removesuffix("_with_indices")
    plain, indexed = make(pool, False), make(pool, True)
    indexed.__doc__ = f"`{name}`, always with each maximum's index in its channel."
    return named(name)(plain), named(f"{name}_with_indices")(indexed)


max_pool1d, max_pool1d_with_indices = _both(_max_pool, functions.max_pool1d_with_indices)
max_pool2d, max_pool2d_with_indices = _both(_max_pool, functions.max_pool2d_with_indices)
max_pool3d, max_pool3d_with_indices = _both(_max_pool, functions.max_pool3d_with_indices)
adaptive_max_pool1d, adaptive_max_pool1d_with_indices = _both(
    _adaptive_max_pool, functions.adaptive_max_pool1d
)
adaptive_max_pool2d, adaptive_max_pool2d_with_indices = _both(
    _adaptive_max_pool, functions.adaptive_max_pool2d
)
adaptive_max_pool3d, adaptive_max_pool3d_with_indices = _both(
    _adaptive_max_pool, functions.adaptive_max_pool3d
)
fractional_max_pool2d, fractional_max_pool2d_with_indices = _both(
    _fractional_max_pool, functions.fractional_max_pool2d
)
fractional_max_pool3d, fractional_max_pool3d_with_indices = _both(
    _fractional_max_pool, functions.fractional_max_pool3d
)
