"""The ways in which pooling covers its input with cells. Each cell gives one element."""

from typing import Any, NamedTuple

import numpy as np

from serrate.core import dtypes, geometry
from serrate.core.geometry import Shape
from serrate.operators.sliding import Window, is_batched, positions

_LARGEST_SAMPLE = 1 << 20  # A sample beyond 0 to 1 serves too, while it has a fraction.


class Cells(NamedTuple):
    """Along one dimension: the first and last element of each cell, and the step between them."""

    first: np.ndarray
    last: np.ndarray
    step: int
    share: np.ndarray  # This dimension's factor of what an average divides by.


class Sliding(NamedTuple):
    """A window, whose cells leave out the padding."""

    window: Window
    ceil_mode: bool
    count_include_pad: bool = True
    divisor: int | None = None

    @property
    def rank(self) -> int:
        return len(self.window.size)

    def counts(self, name: str, sizes: Shape) -> Shape:
        window = self.window
        counts = positions(name, window, sizes, self.ceil_mode)
        if any(2 * margin > n for margin, n in zip(window.before, window.size, strict=True)):
            raise RuntimeError(
                f"{name}: the padding is {list(window.before)} and the kernel {list(window.size)}; "
                "pad by half the kernel at most"
            )
        steps_over = any(gap > size for gap, size in zip(window.dilation, sizes, strict=True))
        if steps_over and any((each.last < each.first).any() for each in self.cells(sizes, counts)):
            raise RuntimeError(
                f"{name}: with dilation {list(window.dilation)} a window misses the whole input, "
                f"of sizes {list(sizes)}; use less dilation or less padding"
            )
        return counts

    def cells(self, sizes: Shape, counts: Shape) -> list[Cells]:
        found: list[Cells] = []
        for size, count, taps, stride, before, after, gap in zip(
            sizes, counts, *self.window, strict=True
        ):
            start = np.arange(count) * stride - before
            first = np.where(start < 0, start % gap, start)
            last = start + np.minimum(taps - 1, (size - 1 - start) // gap) * gap
            padded = np.minimum(taps, size + after - start)
            share = padded if self.count_include_pad else last + 1 - first
            if self.divisor is not None:
                share = np.full(count, 1 if found else self.divisor)
            found.append(Cells(first, last, gap, share))
        return found


class Adaptive(NamedTuple):
    """So many cells, as nearly equal as can be. An element on a boundary is in both."""

    wanted: Shape

    @property
    def rank(self) -> int:
        return len(self.wanted)

    def counts(self, name: str, sizes: Shape) -> Shape:
        return self.wanted

    def cells(self, sizes: Shape, counts: Shape) -> list[Cells]:
        found = []
        for size, count in zip(sizes, counts, strict=True):
            edges = np.arange(count + 1) * size
            first, last = edges[:-1] // count, (edges[1:] - 1) // count
            found.append(Cells(first, last, 1, last + 1 - first))
        return found


class Fractional(NamedTuple):
    """So many cells of one size, at steps that a number from 0 to 1 rounds up or down."""

    size: Shape
    wanted: Shape

    @property
    def rank(self) -> int:
        return len(self.wanted)

    def counts(self, name: str, sizes: Shape) -> Shape:
        each = zip(self.size, self.wanted, sizes, strict=True)
        if not all(taps > 0 and 0 < count <= size - taps + 1 for taps, count, size in each):
            raise RuntimeError(
                f"{name}: {list(self.wanted)} different cells of {list(self.size)} do not fit in "
                f"{list(sizes)}; use a smaller output or kernel, and none below 1"
            )
        return self.wanted

    def starts(self, sizes: Shape, samples: np.ndarray) -> list[np.ndarray]:
        """For each dimension `[plane, cell]`, from samples of shape `[plane, dimension]`."""
        if not (abs(samples) < _LARGEST_SAMPLE).all():
            raise ValueError(
                f"fractional_max_pool{self.rank}d: the samples run from {samples.min()} to "
                f"{samples.max()}; keep them from 0 to 1"
            )
        found = []
        for sample, taps, count, size in zip(samples.T, *self, sizes, strict=True):
            number: Any = samples.dtype.type
            step = number(size - taps) / number(max(count - 1, 1))
            places = ((np.arange(count, dtype=number) + sample[:, None]) * step).astype(np.int64)
            starts = np.clip(places - places[:, :1], 0, size - taps)
            starts[:, -1] = size - taps
            found.append(starts)
        return found

    def cells(self, sizes: Shape, counts: Shape) -> list[Cells]:
        """Counted from their `starts`."""
        return [
            Cells(np.zeros(count, np.int64), np.full(count, taps - 1), 1, np.full(count, taps))
            for taps, count in zip(*self, strict=True)
        ]


Cover = Sliding | Adaptive | Fractional


def in_three_dimensions(cover: Cover, sizes: Shape, counts: Shape) -> list[Cells]:
    """The cells, after those of leading dimensions of size one."""
    single = Cells(np.zeros(1, np.int64), np.zeros(1, np.int64), 1, np.ones(1, np.int64))
    return [single] * (3 - cover.rank) + cover.cells(sizes, counts)


def pooled_shape(name: str, shape: Shape, dtype: dtypes.dtype, cover: Cover) -> Shape:
    rank = cover.rank
    is_batched(name, shape, rank)
    slides = isinstance(cover, Sliding)
    if 0 in shape[-rank - slides :]:
        raise RuntimeError(
            f"{name}: the input has shape {list(shape)}; its last {rank + slides} sizes cannot be 0"
        )
    if not dtype.is_floating_point and (dtype is dtypes.boolean or not slides):
        raise NotImplementedError(f"{name}: the input is {dtype}; convert it with float()")
    result = shape[:-rank] + cover.counts(name, shape[-rank:])
    geometry.check_shape(name, result)
    return result
