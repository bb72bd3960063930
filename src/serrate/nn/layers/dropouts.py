"""Layers that drop part of their input while training, and otherwise return it."""

from collections.abc import Callable

from serrate.core.tensor import Tensor
from serrate.nn import functional
from serrate.nn.layers.layer import Layer
from serrate.operators.dropout import check_probability

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _Dropout(Layer):
    _shown = ("p", "inplace")
    _function: Callable[..., Tensor]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_probability(type(self).__name__, p, ValueError)
        super().__init__(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)


class Dropout(_Dropout):
    """While training, zeroes each element with probability `p` and scales the rest up to match."""

    _function = functional.dropout


class Dropout1d(_Dropout):
    """`Dropout` of whole channels of [N, C, L] or [C, L]."""

    _function = functional.dropout1d


class Dropout2d(_Dropout):
    """`Dropout` of whole channels of [N, C, H, W]."""

    _function = functional.dropout2d


class Dropout3d(_Dropout):
    """`Dropout` of whole channels of [N, C, D, H, W] or [C, D, H, W]."""

    _function = functional.dropout3d


class AlphaDropout(_Dropout):
    """Dropout after `SELU`: a standard normal input keeps its mean and variance."""

    _function = functional.alpha_dropout


class FeatureAlphaDropout(_Dropout):
    """`AlphaDropout` of whole channels of [N, C, ...]."""

    _function = functional.feature_alpha_dropout
