"""Sliding windows, which convolution and pooling share: their arguments and where they fit."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from serrate.core import geometry
from serrate.core.geometry import Shape
from serrate.core.operator import F

Sizes = int | Sequence[int]  # One for all the dimensions, or one for each.

_LIMIT = 1 << 31
_PLANS, _LARGEST_PLAN = 128, 1 << 16


class Window(NamedTuple):
    """Each field has an item for each dimension that the window slides along."""

    size: Shape
    stride: Shape
    before: Shape  # The padding.
    after: Shape
    dilation: Shape

    @property
    def spans(self) -> Shape:
        """How far it stretches, gaps included."""
        return tuple([(n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True)])


def per_dimension(name: str, what: str, given: Any, rank: int) -> Shape:
    if type(given) is int:
        return (given,) * rank
    if type(given) is tuple and len(given) == rank and set(map(type, given)) == {int}:
        return given
    found = geometry.as_integers(name, f"`{what}`", given)
    if len(found) not in (1, rank):
        raise RuntimeError(f"{name}: `{what}` is {list(found)}; pass one integer, or {rank}")
    return found * (rank // len(found))


def window_of(name: str, rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> Window:
    margin = per_dimension(name, "padding", padding, rank)
    return Window(
        per_dimension(name, "kernel_size", size, rank),
        per_dimension(name, "stride", stride, rank),
        margin,
        margin,
        per_dimension(name, "dilation", dilation, rank),
    )


def check_window(name: str, window: Window) -> None:
    for what, values, least in (
        ("kernel size", window.size, 1),
        ("stride", window.stride, 1),
        ("dilation", window.dilation, 1),
        ("padding", window.before, 0),
        ("padding", window.after, 0),
    ):
        if min(values) < least or max(values) >= _LIMIT:
            raise RuntimeError(
                f"{name}: the {what} is {list(values)}; use values from {least} to {_LIMIT - 1}"
            )


def positions(name: str, window: Window, sizes: Shape, ceil_mode: bool = False) -> Shape:
    """How often the window fits along each dimension.

    With `ceil_mode` the last one may hang over the end, if it starts before the padding there.
    """
    check_window(name, window)
    counts = []
    for size, span, stride, before, after in zip(sizes, window.spans, *window[1:4], strict=True):
        room = before + size + after - span
        count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
        counts.append(count - 1 if ceil_mode and (count - 1) * stride >= before + size else count)
    if min(counts) < 1:
        raise RuntimeError(
            f"{name}: a window that spans {list(window.spans)} does not fit in sizes {list(sizes)} "
            f"with padding {list(window.before)}; use a smaller kernel or more padding"
        )
    return tuple(counts)


def least_sizes(window: Window, counts: Shape) -> Shape:
    """The smallest sizes in which the window fits so often."""
    each = zip(counts, window.spans, *window[1:4], strict=True)
    return tuple([(n - 1) * step + span - before - after for n, span, step, before, after in each])


def named(name: str) -> Callable[[F], F]:
    """Name a function that is made once for each rank. Its module must keep it by that name."""

    def rename(function: F) -> F:
        function.__name__ = function.__qualname__ = name
        return function

    return rename


def is_batched(name: str, shape: Shape, rank: int) -> bool:
    """For an input with channels, and then `rank` more dimensions."""
    if len(shape) - rank not in (1, 2):
        raise RuntimeError(
            f"{name}: the input has shape {list(shape)}; "
            f"pass {rank + 2} dimensions, or {rank + 1} without a batch"
        )
    return len(shape) == rank + 2


def remembered(plan: F) -> F:
    """Cache `plan(settings, sizes, other_sizes, ...)`, unless its tables would hold much memory."""
    cached = lru_cache(_PLANS)(plan)

    def find(settings: Any, sizes: Shape, other_sizes: Shape, *rest: Any) -> Any:
        is_small = prod(sizes) <= _LARGEST_PLAN and prod(other_sizes) <= _LARGEST_PLAN
        return (cached if is_small else plan)(settings, sizes, other_sizes, *rest)

    return cast(F, find)


def grid(axes: Iterable[Any], steps: Iterable[int]) -> np.ndarray:
    """The offset of each point of a grid, in row-major order, from its coordinates on each axis."""
    scaled = [np.asarray(axis, np.int64) * step for axis, step in zip(axes, steps, strict=True)]
    return reduce(np.add.outer, scaled, np.zeros((), np.int64)).reshape(-1)
