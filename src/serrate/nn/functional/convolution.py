"""Convolutions, and the patches that they sum over."""

from serrate.core.calling import takes_tensors
from serrate.core.tensor import Tensor
from serrate.operators.convolution.functions import (
    conv1d,
    conv2d,
    conv3d,
    conv_tbc,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from serrate.operators.convolution.patches import patches, sum_patches
from serrate.operators.sliding import Sizes, is_batched, per_dimension, window_of

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "unfold",
]


@takes_tensors
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The patches of images under a sliding window, as `[batch, channels * taps, positions]`."""
    window = window_of("unfold", 2, kernel_size, stride, padding, dilation)
    if is_batched("unfold", input.shape, 2):
        return patches(input, window)
    return patches(input.unsqueeze(0), window).squeeze(0)


@takes_tensors
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Put patches, as `unfold` gives them, back into images. Where they overlap they add up."""
    window = window_of("fold", 2, kernel_size, stride, padding, dilation)
    sizes = per_dimension("fold", "output_size", output_size, 2)
    if is_batched("fold", input.shape, 1):
        return sum_patches(input, window, sizes)
    return sum_patches(input.unsqueeze(0), window, sizes).squeeze(0)
