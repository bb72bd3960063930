"""Padding, resizing, shuffling and sampling of signals, pictures and volumes."""

from collections.abc import Sequence

from serrate import _functions
from serrate.core.calling import takes_tensors
from serrate.core.errors import warn
from serrate.core.tensor import Tensor
from serrate.operators import indexing
from serrate.operators.resampling.borders import pad_from_input
from serrate.operators.resampling.grids import affine_grid, grid_sample
from serrate.operators.resampling.resizing import Factors, Sizes, interpolate

__all__ = [
    "affine_grid",
    "channel_shuffle",
    "grid_sample",
    "interpolate",
    "native_channel_shuffle",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

pixel_shuffle, pixel_unshuffle = _functions.pixel_shuffle, _functions.pixel_unshuffle
channel_shuffle = native_channel_shuffle = _functions.channel_shuffle


@takes_tensors
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """With a border. The widths are in pairs, last dimension first, and negative ones trim.

    It holds `value` or zeros, unless `mode` is "reflect", "replicate" or "circular".
    """
    if mode == "constant":
        return indexing.pad(input, pad, 0 if value is None else value)
    if value:
        raise RuntimeError(f"pad: {mode} mode has no use for the value {value}; leave it out")
    return pad_from_input(input, pad, mode)


def _deprecated(name: str) -> None:
    warn(f"{name} is deprecated; use interpolate")


def upsample(
    input: Tensor,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name of `interpolate`."""
    _deprecated("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    """An older name of `interpolate` in mode "nearest"."""
    _deprecated("upsample_nearest")
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Sizes = None, scale_factor: Factors = None) -> Tensor:
    """An older name of `interpolate` in mode "bilinear", with the corners aligned."""
    _deprecated("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
