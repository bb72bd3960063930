"""Resizing one dimension, as a table: which run of the input each output blends, and how."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

# How sharp the cubic is: one for point samples, and one that matches Pillow's filter.
SAMPLING_CUBIC, _SMOOTHING_CUBIC = -0.75, -0.5
COPYING = ("nearest", "nearest-exact")

# The method, the sizes before and after, the input's length of one output step, and whether the
# corners are aligned. A method that starts with "smooth" is widened to cover its whole step.
Resizing = tuple[str, int, int, float, bool]
# For each output, its first input and how many follow; and the weights, as [taps, outputs].
Table = tuple[np.ndarray, np.ndarray, np.ndarray]


def _tent(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - abs(distance), 0)


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    x = abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _lanczos(distance: np.ndarray) -> np.ndarray:
    return np.where(abs(distance) < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


# Each filter's reach to either side, and its curve.
_FILTERS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "linear": (1, _tent),
    "cubic": (2, lambda distance: _cubic(distance, SAMPLING_CUBIC)),
    "smooth linear": (1, _tent),
    "smooth cubic": (2, lambda distance: _cubic(distance, _SMOOTHING_CUBIC)),
    "smooth lanczos": (3, _lanczos),
}


def _runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every output and input that are paired, where each output takes a run of inputs."""
    outputs, taps = np.nonzero(np.arange((stops - starts).max()) < (stops - starts)[:, None])
    return outputs, starts[outputs] + taps


def _entries(resizing: Resizing) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The resizing as a sparse matrix: outputs, inputs and weights. Repeated entries add up."""
    method, before, after, step, aligned = resizing
    places = np.arange(after)
    if method in COPYING:
        # In float32, which decides the ties as PyTorch does.
        centres = (places + 0.5 * (method == "nearest-exact")).astype(np.float32) * np.float32(step)
        return places, centres.astype(np.int64).clip(max=before - 1), np.ones(after)
    if method == "area":
        outputs, inputs = _runs(places * before // after, -(-(places + 1) * before // after))
        return outputs, inputs, 1 / np.bincount(outputs)[outputs]
    reach, curve = _FILTERS[method]
    if not method.startswith("smooth"):
        centres = places * step if aligned else (places + 0.5) * step - 0.5
        starts = np.floor(centres).astype(np.int64) + 1 - reach
        outputs, inputs = _runs(starts, starts + 2 * reach)
        return outputs, inputs.clip(0, before - 1), curve(inputs - centres[outputs])
    centres, stretch = (places + 0.5) * step, max(step, 1)
    starts, stops = (
        (centres + side * reach * stretch + 0.5).astype(np.int64).clip(0, before)
        for side in (-1, 1)
    )
    outputs, inputs = _runs(starts, stops)
    weights = curve((inputs + 0.5 - centres[outputs]) / stretch)
    return outputs, inputs, weights / np.bincount(outputs, weights)[outputs]


@lru_cache(maxsize=128)
def table(resizing: Resizing, transposed: bool, dtype: np.dtype) -> Table:
    """For the resizing, or for the transposed map that carries its gradient back."""
    outputs, inputs, weights = _entries(resizing)
    count = resizing[1] if transposed else resizing[2]
    if transposed:
        outputs, inputs = inputs, outputs
    starts, stops = np.full(count, inputs.max()), np.zeros(count, np.int64)
    np.minimum.at(starts, outputs, inputs)
    np.maximum.at(stops, outputs, inputs + 1)
    counts = np.maximum(stops - starts, 0)
    dense = np.zeros((counts.max(), count))
    np.add.at(dense, (inputs - starts[outputs], outputs), weights)
    return starts.astype(np.int32), counts.astype(np.int32), dense.astype(dtype)
