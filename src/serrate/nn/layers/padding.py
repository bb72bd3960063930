"""Layers that put a border around the last one, two or three dimensions."""

from collections.abc import Iterable

from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.layers.layer import Layer

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]

Widths = int | Iterable[int]


class _Pad(Layer):
    _dimensions: int
    _mode: str

    def __init__(self, padding: Widths) -> None:
        widths = padding if isinstance(padding, Iterable) else [padding] * (2 * self._dimensions)
        super().__init__(padding=tuple(widths))

    def forward(self, input: Tensor) -> Tensor:
        if self._mode == "circular" and input.ndim - self._dimensions not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: the input has {input.ndim} dimensions; "
                f"pass {self._dimensions + 1}, or {self._dimensions + 2} with a batch"
            )
        return functional.pad(input, self.padding, self._mode, getattr(self, "value", None))

    def extra_repr(self) -> str:
        return super().extra_repr() or str(self.padding)


class _ConstantPad(_Pad):
    _mode = "constant"
    _shown: tuple[str, ...] = ("padding", "value")

    def __init__(self, padding: Widths, value: float) -> None:
        super().__init__(padding)
        self.value = value


class _Zeros(_ConstantPad):
    _shown = ()

    def __init__(self, padding: Widths) -> None:
        super().__init__(padding, 0.0)


class ConstantPad1d(_ConstantPad):
    """Pads with `value`: by one width, or by (left, right)."""

    _dimensions = 1


class ConstantPad2d(_ConstantPad):
    """Pads with `value`: by one width, or by (left, right, top, bottom)."""

    _dimensions = 2


class ConstantPad3d(_ConstantPad):
    """Pads with `value`: by one width, or by (left, right, top, bottom, front, back)."""

    _dimensions = 3


class ZeroPad1d(_Zeros, ConstantPad1d):
    """`ConstantPad1d` with zeros."""


class ZeroPad2d(_Zeros, ConstantPad2d):
    """`ConstantPad2d` with zeros."""


class ZeroPad3d(_Zeros, ConstantPad3d):
    """`ConstantPad3d` with zeros."""


class ReflectionPad1d(_Pad):
    """Pads a signal with its mirror image, which leaves out the edge itself."""

    _dimensions, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads a picture with its mirror image, which leaves out the edge itself."""

    _dimensions, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads a volume with its mirror image, which leaves out the edge itself."""

    _dimensions, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads a signal by repeating its edges."""

    _dimensions, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads a picture by repeating its edges."""

    _dimensions, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads a volume by repeating its edges."""

    _dimensions, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads a signal with what lies at its opposite side."""

    _dimensions, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads a picture with what lies at its opposite side."""

    _dimensions, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads a volume with what lies at its opposite side."""

    _dimensions, _mode = 3, "circular"
