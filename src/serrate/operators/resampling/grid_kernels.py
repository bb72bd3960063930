"""Kernels that read an image at the points of a grid, and that spread values back onto it.

A point blends a few taps along each axis, whose weights are polynomials in its offset from the
pixel before it. So a derivative by the grid is the same kernel, with other coefficients.
"""

import itertools
from functools import cache
from typing import Any

import numpy as np

from serrate import lang
from serrate.lang import int32, parallel, row, scratch, unrolled
from serrate.lang.kernels import trusted_kernel
from serrate.lang.primitives import vouched
from serrate.operators.resampling.filters import SAMPLING_CUBIC

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")
_ZEROS, _REFLECTION = PADDINGS.index("zeros"), PADDINGS.index("reflection")

_BLOCK = 256  # Points whose taps are worked out together, and then serve every channel.
_CHANNELS = 16  # How many share that work, where points of different blocks may collide.

_A = SAMPLING_CUBIC
# Each tap's weight, from the highest power down.
_CURVES: dict[str, list[list[float]]] = {
    "nearest": [[1]],
    "bilinear": [[-1, 1], [1, 0]],
    "bicubic": [
        [_A, -2 * _A, _A, 0],
        [_A + 2, -_A - 3, 0, 1],
        [-_A - 2, 2 * _A + 3, -_A, 0],
        [-_A, _A, 0, 0],
    ],
}


@cache
def coefficients(mode: str, orders: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As [axis, tap, power], differentiated along each axis as often as `orders` says."""
    curves = np.array(_CURVES[mode], np.float64)
    differentiate = np.diag(np.arange(len(curves) - 1, 0, -1.0), 1)
    return np.array([curves @ np.linalg.matrix_power(differentiate, n) for n in orders], dtype)


def _padded(place: Any, size: Any, padding: int, aligned: bool) -> tuple[Any, Any]:
    """Where the padding sends a place, and how that moves when the place does."""
    real = lang.type_of(place)
    last, slope = real(size - 1), real(1)
    if padding == _REFLECTION:
        margin = real(0 if aligned else 0.5)
        span = max(last + 2 * margin, 1)
        phase = place + margin - 2 * span * lang.floor((place + margin) / (2 * span))
        slope = real(1 if phase <= span else -1)
        place = (phase if phase <= span else 2 * span - phase) - margin
    if padding != _ZEROS:
        slope = slope if 0 < place < last else real(0)
        place = min(place, last) if place > 0 else real(0)
    return place, slope


def _axis_taps(
    coordinate: Any, size: Any, curves: Any, order: Any, padding: int, aligned: bool, taps: int
) -> list[Any]:
    """For each tap along one axis: its pixel, whether that exists, and its weight."""
    real = curves.dtype
    slope = real(size - 1 if aligned else size) / 2
    place = (real(coordinate) + 1) * slope - real(0 if aligned else 0.5)
    if taps < 4:  # The cubic pads each of its taps instead.
        place, turn = _padded(place, size, padding, aligned)
        slope = slope * turn
    pixel = lang.rint(place) if taps == 1 else lang.floor(place)
    scale = real(1)
    for _ in range(order):
        scale = scale * slope

    def tap(k: int) -> tuple[Any, Any, Any]:
        at = pixel + (k - (taps - 1) // 2)
        if taps == 4:
            at = _padded(at, size, padding, aligned)[0]
        exists = 0 <= at < real(size)
        weight = curves[k, 0]
        for power in unrolled(1, taps):
            weight = weight * (place - pixel) + curves[k, power]
        return min(int32(at if exists else 0), int32(size - 1)), exists, weight * scale

    return [tap(k) for k in unrolled(taps)]


@cache
def grid_kernels(rank: int, mode: str) -> tuple[Any, Any]:
    """`read` and `spread`. Images are [N, C, pixels], values [N, C, points], and `sizes` and
    `orders` follow the grid's axes, of which the first is the image's last."""
    taps = len(_CURVES[mode])
    corners = tuple(itertools.product(range(taps), repeat=rank))
    count = len(corners)

    def locate(
        grid: Any, n: Any, first: Any, length: Any, places: Any, weights: Any, how: Any
    ) -> None:
        """Fill in each corner's pixel, or -1 if it is outside, and its weight."""
        sizes, curves, orders, padding, aligned = how
        for p in row(length):
            axes = [
                _axis_taps(
                    grid[n, first + p, a], sizes[a], curves[a], orders[a], padding, aligned, taps
                )
                for a in unrolled(rank)
            ]
            for k in unrolled(count):
                pixel, exists, weight = axes[rank - 1][corners[k][rank - 1]]
                for a in unrolled(rank - 2, -1, -1):
                    tap = axes[a][corners[k][a]]
                    pixel = pixel * int32(sizes[a]) + tap[0]
                    exists, weight = exists & tap[1], weight * tap[2]
                places[k, p], weights[k, p] = pixel if exists else -1, weight

    @trusted_kernel
    def read(
        values: Any,
        image: Any,
        grid: Any,
        sizes: Any,
        curves: Any,
        orders: Any,
        padding: int,
        aligned: bool,
    ) -> None:
        batch, channels, points = values.shape
        blocks = (points + _BLOCK - 1) // _BLOCK
        for piece in parallel(batch * blocks, work=batch * (channels + 4) * points * count):
            n, first = piece // blocks, piece % blocks * _BLOCK
            length = min(_BLOCK, points - first)
            places, weights = scratch(int32, count, _BLOCK), scratch(curves.dtype, count, _BLOCK)
            how = sizes, curves, orders, padding, aligned
            locate(grid, n, first, length, places, weights, how)
            for c in range(channels):
                for p in row(length):
                    total = curves.dtype(0)
                    for k in unrolled(count):
                        place = places[k, p]
                        total += weights[k, p] * (image[n, c, vouched(place)] if place >= 0 else 0)
                    values[n, c, first + p] = total

    @trusted_kernel
    def spread(
        values: Any,
        image: Any,
        grid: Any,
        sizes: Any,
        curves: Any,
        orders: Any,
        padding: int,
        aligned: bool,
    ) -> None:
        batch, channels, points = values.shape
        groups = (channels + _CHANNELS - 1) // _CHANNELS
        for piece in parallel(batch * groups, work=batch * (channels + 4) * points * count):
            n, least = piece // groups, piece % groups * _CHANNELS
            places, weights = scratch(int32, count, _BLOCK), scratch(curves.dtype, count, _BLOCK)
            how = sizes, curves, orders, padding, aligned
            for first in range(0, points, _BLOCK):
                length = min(_BLOCK, points - first)
                locate(grid, n, first, length, places, weights, how)
                for c in range(least, min(least + _CHANNELS, channels)):
                    for p in range(length):
                        value = values[n, c, first + p]
                        for k in unrolled(count):
                            if places[k, p] >= 0:
                                image[n, c, vouched(places[k, p])] += weights[k, p] * value

    return read, spread
