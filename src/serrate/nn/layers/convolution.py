"""Convolutions, plain and transposed, and the patches that they sum over."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, ClassVar

from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.layers.basic import WeightedSum
from serrate.nn.layers.layer import Layer
from serrate.operators.convolution.functions import padded_by_name
from serrate.operators.sliding import Sizes, Window, least_sizes, window_of

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Fold",
    "Unfold",
]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def repeated(given: Any, rank: int) -> tuple[Any, ...]:
    """A setting for each dimension, from one for all."""
    return tuple(given) if isinstance(given, Iterable) else (given,) * rank


class _ConvNd(WeightedSum):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def _set_up(self, bias: bool, device: Any, dtype: Any) -> None:
        """Check the settings, give each dimension its own, and make the parameters."""
        name, groups = type(self).__name__, self.groups
        if groups < 1 or self.in_channels % groups or self.out_channels % groups:
            raise ValueError(
                f"{name}: `groups` is {groups}; pass a positive divisor of both "
                f"{self.in_channels} and {self.out_channels}, the channels"
            )
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if self.padding_mode not in modes:
            raise ValueError(f"{name}: `padding_mode` is {self.padding_mode!r}; use one of {modes}")
        for setting in ("kernel_size", "stride", "padding", "dilation", "output_padding"):
            if not isinstance(given := getattr(self, setting), str):
                setattr(self, setting, repeated(given, self._rank))
        if isinstance(self.padding, str):
            try:
                self._window()
            except RuntimeError as error:
                raise ValueError(*error.args) from None
        channels = self.out_channels, self.in_channels
        whole, grouped = channels[::-1] if self.transposed else channels
        self._reserve("weight", (whole, grouped // groups, *self.kernel_size), device, dtype)
        self._reserve("bias", (self.out_channels,), device, dtype, wanted=bias)
        self.reset_parameters()

    def _window(self) -> Window:
        name, by_name = type(self).__name__, isinstance(self.padding, str)
        padding = 0 if by_name else self.padding
        window = window_of(name, self._rank, self.kernel_size, self.stride, padding, self.dilation)
        return padded_by_name(name, window, self.padding) if by_name else window

    def _count_inputs(self) -> int:
        return prod(self.weight.shape[1:])

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        usual |= {"bias": True, "padding_mode": "zeros"}
        names = ["kernel_size", "stride"]
        names += [name for name, value in usual.items() if self._described(name) != value]
        settings = ", ".join(f"{name}={self._described(name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}"


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            transposed=False,
            output_padding=0,
            groups=groups,
            padding_mode=padding_mode,
        )
        self._set_up(bias, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """With other parameters. Subclasses that are written for PyTorch call this."""
        padding = self.padding
        if self.padding_mode != "zeros":
            window, padding = self._window(), 0
            pairs = zip(window.before[::-1], window.after[::-1], strict=True)
            input = functional.pad(input, [n for pair in pairs for n in pair], self.padding_mode)
        convolve = type(self)._function
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            transposed=True,
            output_padding=output_padding,
            groups=groups,
            padding_mode=padding_mode,
        )
        self._set_up(bias, device, dtype)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        rank, window = self._rank, self._window()
        least = least_sizes(window, input.shape[-rank:])
        extra = [size - n for size, n in zip(output_size[-rank:], least, strict=False)]
        fits = all(0 <= more < step for more, step in zip(extra, window.stride, strict=False))
        if len(output_size) not in (rank, input.ndim) or not fits:
            raise ValueError(
                f"{type(self).__name__}: `output_size` is {list(output_size)}; pass sizes from "
                f"{list(least)} up, by less than the stride, {list(window.stride)}"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """Learned filters that slide along `[batch, channels, length]`."""

    _rank, _function = 1, functional.conv1d


class Conv2d(_Conv):
    """Learned filters that slide over `[batch, channels, height, width]`."""

    _rank, _function = 2, functional.conv2d


class Conv3d(_Conv):
    """Learned filters that slide through `[batch, channels, depth, height, width]`."""

    _rank, _function = 3, functional.conv3d


class ConvTranspose1d(_ConvTransposeNd):
    """The adjoint of `Conv1d`, in which a stride lengthens the input."""

    _rank, _function = 1, functional.conv_transpose1d


class ConvTranspose2d(_ConvTransposeNd):
    """The adjoint of `Conv2d`, in which a stride enlarges the image."""

    _rank, _function = 2, functional.conv_transpose2d


class ConvTranspose3d(_ConvTransposeNd):
    """The adjoint of `Conv3d`, in which a stride enlarges the volume."""

    _rank, _function = 3, functional.conv_transpose3d


class Unfold(Layer):
    """Lays out the patches of images under a sliding window as columns."""

    _shown = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)

    def forward(self, input: Tensor) -> Tensor:
        return functional.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Layer):
    """Adds up columns of patches into images."""

    _shown = ("output_size", *Unfold._shown)

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(
            output_size=output_size,
            kernel_size=kernel_size,
            dilation=dilation,
            padding=padding,
            stride=stride,
        )

    def forward(self, input: Tensor) -> Tensor:
        return functional.fold(input, *[getattr(self, name) for name in self._shown])
