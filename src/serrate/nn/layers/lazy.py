"""Layers that learn the size of their input from the first call, or from loaded state."""

from typing import Any

from serrate.core.tensor import Tensor
from serrate.nn.layers import basic, convolution, norms
from serrate.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from serrate.operators.sliding import Sizes

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]


class LazyModuleMixin:
    """List it before a `Module` among a class's bases, and define `initialize_parameters`.

    That runs before the first `forward`. Then the module's class becomes `cls_to_become`, if set.
    """

    cls_to_become: type[Any] | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_first_call, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Given the arguments of `forward`, `materialize` each lazy member and fill it."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters()")

    def has_uninitialized_params(self: Any) -> bool:
        """Whether any of the module's own parameters or buffers still has no shape."""
        return any(map(is_lazy, (self._parameters | self._buffers).values()))


def _first_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(
            f"{type(module).__name__}: a member still has no shape; have initialize_parameters() "
            "materialize each one"
        )
    module._initialize_hook.remove()
    del module._initialize_hook
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


class _Lazy(LazyModuleMixin):
    """Comes before the class that it will become, which is built for an input of size zero."""

    _size_name: str  # The setting that the input decides.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__name__ in __all__ and cls.__module__ == __name__:
            cls.cls_to_become = cls.__bases__[-1]

    def _reserve(
        self: Any, name: str, shape: Any, device: Any, dtype: Any, wanted: bool = True
    ) -> None:
        self.register_parameter(
            name, UninitializedParameter(True, device, dtype) if wanted else None
        )

    def reset_parameters(self: Any) -> None:
        """Fill the parameters anew, if they have their shapes."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        size, members = self._size_in(input), self._parameters | self._buffers
        shapes = {
            name: each for name, each in self._shapes(size).items() if members[name] is not None
        }
        loaded = {name: members[name] for name in shapes if not is_lazy(members[name])}
        for name, member in loaded.items():
            if member.shape != shapes[name]:
                raise RuntimeError(
                    f"{type(self).__name__}: {name} was loaded with shape {list(member.shape)}, "
                    f"but an input of shape {list(input.shape)} needs {list(shapes[name])}"
                )
        setattr(self, self._size_name, size)
        if len(loaded) < len(shapes):
            kept = {name: each.detach().clone() for name, each in loaded.items()}
            for name in shapes.keys() - loaded.keys():
                members[name].materialize(shapes[name])
            self.reset_parameters()
            for name, values in kept.items():
                members[name].detach().copy_(values)


class LazyLinear(_Lazy, basic.Linear):
    """A `Linear` that takes `in_features` from its first input."""

    _size_name = "in_features"

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)

    def _size_in(self, input: Tensor) -> int:
        return input.size(-1)

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.out_features, size), "bias": (self.out_features,)}


class _LazyFilters(_Lazy):
    _size_name = "in_channels"

    def _size_in(self: Any, input: Tensor) -> int:
        name, rank = type(self).__name__, self._rank
        if input.ndim not in (rank + 1, rank + 2):
            raise RuntimeError(
                f"{name}: the input has shape {list(input.shape)}; pass {rank + 2} dimensions, "
                f"or {rank + 1} with no batch"
            )
        if (channels := input.shape[-rank - 1]) % self.groups:
            raise ValueError(
                f"{name}: the input has {channels} channels; pass a multiple of `groups`, "
                f"{self.groups}"
            )
        return channels

    def _shapes(self: Any, size: int) -> dict[str, tuple[int, ...]]:
        whole, grouped = (size, self.out_channels) if self.transposed else (self.out_channels, size)
        weight = whole, grouped // self.groups, *self.kernel_size
        return {"weight": weight, "bias": (self.out_channels,)}


class _LazyConv(_LazyFilters):
    def __init__(
        self,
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
        window = kernel_size, stride, padding, dilation
        super().__init__(0, out_channels, *window, groups, bias, padding_mode, device, dtype)


class _LazyConvTranspose(_LazyFilters):
    def __init__(
        self,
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
        window = kernel_size, stride, padding, output_padding
        rest = groups, bias, dilation, padding_mode, device, dtype
        super().__init__(0, out_channels, *window, *rest)


class _LazyNorm(_Lazy):
    _size_name = "num_features"

    def __init__(
        self: Any,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        if track_running_stats:
            self.num_batches_tracked.zero_()
            self.running_mean = UninitializedBuffer(False, device, dtype)
            self.running_var = UninitializedBuffer(False, device, dtype)

    def _size_in(self: Any, input: Tensor) -> int:
        self._check_input_dim(input)
        lacks_batch = isinstance(self, norms._InstanceNorm) and input.ndim < self._ranks[-1]
        return input.shape[0 if lacks_batch else 1]

    def _shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (size,))


class LazyConv1d(_LazyConv, convolution.Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input."""


class LazyConv2d(_LazyConv, convolution.Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input."""


class LazyConv3d(_LazyConv, convolution.Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input."""


class LazyConvTranspose1d(_LazyConvTranspose, convolution.ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input."""


class LazyConvTranspose2d(_LazyConvTranspose, convolution.ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input."""


class LazyConvTranspose3d(_LazyConvTranspose, convolution.ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input."""


class LazyBatchNorm1d(_LazyNorm, norms.BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input."""


class LazyBatchNorm2d(_LazyNorm, norms.BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input."""


class LazyBatchNorm3d(_LazyNorm, norms.BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input."""


class LazyInstanceNorm1d(_LazyNorm, norms.InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input."""


class LazyInstanceNorm2d(_LazyNorm, norms.InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input."""


class LazyInstanceNorm3d(_LazyNorm, norms.InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input."""
