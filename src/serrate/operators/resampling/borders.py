"""Padding whose values come from the input itself."""

from collections.abc import Sequence

import numpy as np

from serrate.core import dtypes, geometry
from serrate.core.geometry import as_integers
from serrate.core.operator import Api
from serrate.core.registry import composite, structured
from serrate.core.tensor import Spec, Tensor
from serrate.operators.creation import Device, blank


def _check_widths(size: int, before: int, after: int, mode: str) -> None:
    kept = size + min(before, 0) + min(after, 0)
    widest = {"reflect": size - 1, "circular": size}.get(mode)
    if not size:
        raise RuntimeError(f"pad: an empty dimension has nothing to {mode}; use mode='constant'")
    if widest is not None and max(before, after) > widest:
        raise RuntimeError(
            f"pad: the widths are {before} and {after}, but in {mode} mode a dimension of {size} "
            f"allows {widest} at most; pad by less"
        )
    if (kept < max(before, after, 0)) if mode == "circular" else (size + before + after < 1):
        raise RuntimeError(
            f"pad: the widths {before} and {after} leave too little of a dimension of {size}; "
            "trim less"
        )


@structured(api=Api.INTERNAL)
def border_sources(size: int, before: int, after: int, mode: str, device: Device) -> Spec:
    """For each place of a padded dimension, the place that it copies."""
    _check_widths(size, before, after, mode)
    return blank("pad", geometry.as_shape("pad", (size + before + after,)), dtypes.int64, device)


@border_sources.expression
def _(size: int, before: int, after: int, mode: str, device: Device) -> np.ndarray:
    places = np.arange(-before, size + after)
    if mode == "replicate":
        return places.clip(0, size - 1)
    if mode == "reflect":
        return size - 1 - abs(size - 1 - abs(places))
    start, stop = max(-before, 0), size + min(after, 0)  # What is trimmed does not come round.
    return start + (places - start) % max(stop - start, 1)


@composite(api=Api.INTERNAL)
def pad_from_input(input: Tensor, pad: Sequence[int], mode: str) -> Tensor:
    """With borders that "reflect" the input, "replicate" its edges or are "circular"."""
    widths = as_integers("pad", "a width", pad)
    count, odd = divmod(len(widths), 2)
    if odd or count > input.ndim:
        raise RuntimeError(
            f"pad: got the widths {list(widths)}; pass two for each of the last dimensions"
        )
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: there is no mode {mode!r}; use 'constant', 'reflect', 'replicate' or 'circular'"
        )
    if not 1 <= count <= 3 or input.ndim - count not in (1, 2):
        raise NotImplementedError(
            f"pad: got {len(widths)} widths for the shape {list(input._shape)}; in {mode} mode, "
            "pass two for each of the 1 to 3 dimensions that follow the channels"
        )
    for back in range(count):
        dim = input.ndim - 1 - back
        before, after = widths[2 * back : 2 * back + 2]
        sources = border_sources(input._shape[dim], before, after, mode, input.device)
        input = input.index_select(dim, sources)
    return input
