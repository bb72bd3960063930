"""Convolutions with PyTorch's arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from serrate.core import geometry
from serrate.core.calling import check_tensors
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators import indexing
from serrate.operators.convolution.primitives import convolve, convolve_transposed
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


def _window(name: str, rank: int, weight: Tensor, *settings: Any) -> Window:
    if len(weight._shape) != rank + 2:
        raise RuntimeError(
            f"{name}: the weight has shape {list(weight._shape)}; pass {rank + 2} dimensions"
        )
    return window_of(name, rank, weight._shape[2:], *settings)


def _is_batch(name: str, shape: geometry.Shape, rank: int) -> bool:
    if 0 in shape[-rank:] and 0 not in shape[:-rank]:
        raise RuntimeError(
            f"{name}: the input has shape {list(shape)}; only its batch or channels may be empty"
        )
    return is_batched(name, shape, rank)


def padded_by_name(name: str, window: Window, padding: str) -> Window:
    """With "valid" padding, which is none, or "same", whose odd element goes at the end."""
    if padding == "valid":
        return window
    if padding != "same":
        raise RuntimeError(f"{name}: the padding is {padding!r}; use 'same', 'valid' or integers")
    if set(window.stride) != {1}:
        raise RuntimeError(
            f"{name}: the stride is {list(window.stride)}; padding='same' needs a stride of 1"
        )
    spans = window.spans
    return window._replace(
        before=tuple([(span - 1) // 2 for span in spans]),
        after=tuple([span // 2 for span in spans]),
    )


def _convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    @composite(api=Api.FUNCTION, autocast="narrow", along=tuple(range(-rank - 1, 0)))
    @named(name)
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide filters of shape `[outputs, channels / groups, *kernel]` over the input.

        The input is `[batch, channels, *sizes]`, or lacks the batch. The padding is of zeros, and
        may be "valid" for none, or "same" to keep the sizes.
        """
        if isinstance(padding, str):
            window = padded_by_name(name, _window(name, rank, weight, stride, 0, dilation), padding)
        else:
            window = _window(name, rank, weight, stride, padding, dilation)
        groups = geometry.as_integer(name, "`groups`", groups)
        if _is_batch(name, input._shape, rank):
            return convolve(input, weight, bias, window, groups)
        return convolve(input.unsqueeze(0), weight, bias, window, groups).squeeze(0)

    return conv


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    @composite(api=Api.FUNCTION, autocast="narrow", along=tuple(range(-rank - 1, 0)))
    @named(name)
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """The adjoint of a convolution, with filters of shape `[channels, outputs / groups, ...]`.

        Several sizes convolve to the input's. `output_padding` is added to the least of them.
        """
        window = _window(name, rank, weight, stride, padding, dilation)
        batched = _is_batch(name, input._shape, rank)
        extra = per_dimension(name, "output_padding", output_padding, rank)
        sizes = _transposed_sizes(name, window, input._shape[-rank:], extra)
        groups = geometry.as_integer(name, "`groups`", groups)
        images = input if batched else input.unsqueeze(0)
        # Padding of a whole stride or more stands for positions that the input lacks.
        missing = [more // step for more, step in zip(extra, window.stride, strict=True)]
        if any(missing):
            images = indexing.pad(images, [n for count in reversed(missing) for n in (0, count)], 0)
        result = convolve_transposed(images, weight, bias, window, groups, sizes)
        return result if batched else result.squeeze(0)

    return conv_transpose


def _transposed_sizes(
    name: str, window: Window, counts: geometry.Shape, extra: geometry.Shape
) -> geometry.Shape:
    check_window(name, window)
    limits = list(map(max, window.stride, window.dilation))
    if not all(0 <= more < limit for more, limit in zip(extra, limits, strict=True)):
        raise RuntimeError(
            f"{name}: `output_padding` is {list(extra)}; keep it from 0 to below {limits}, "
            "the larger of the stride and the dilation"
        )
    sizes = tuple(map(sum, zip(least_sizes(window, counts), extra, strict=True)))
    if min(sizes) < 0:
        raise RuntimeError(f"{name}: the result would have sizes {list(sizes)}; use less padding")
    return sizes


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))


@composite(api=Api.FUNCTION, autocast="narrow")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    """Any of the convolutions of a batch, chosen by the weight's rank and by `transposed`."""
    if not 3 <= weight.ndim == input.ndim <= 5:
        raise RuntimeError(
            f"convolution: the input has shape {list(input.shape)} and the weight "
            f"{list(weight.shape)}; both need 3, 4 or 5 dimensions"
        )
    if transposed:
        adjoint = (conv_transpose1d, conv_transpose2d, conv_transpose3d)[weight.ndim - 3]
        return adjoint(input, weight, bias, stride, padding, output_padding, groups, dilation)
    plain = (conv1d, conv2d, conv3d)[weight.ndim - 3]
    return plain(input, weight, bias, stride, padding, dilation, groups)


@composite(api=Api.FUNCTION, autocast="narrow")
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` on `[time, batch, channels]`, with a weight of shape `[kernel, channels,
    outputs]`."""
    check_tensors("conv_tbc", bias=bias)
    result = conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return result.permute(2, 0, 1).contiguous()
