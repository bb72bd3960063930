"""Invertible functions that know how much they stretch space."""

from math import log, prod
from typing import Any

from serrate.core import dtypes, geometry
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.constraints import spanning
from serrate.distributions.pieces import CatTransform, StackTransform
from serrate.distributions.transform import (
    ComposeTransform,
    IndependentTransform,
    Sizes,
    Transform,
    identity_transform,
)
from serrate.distributions.utils import broadcast_all, split_shape, sum_last
from serrate.operators.joining import cat
from serrate.operators.linalg.common import diagonal_of, with_diagonal
from serrate.operators.pointwise.activations import logsigmoid, softplus

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "ComposeTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]

# Functions of each element


class _Plain(Transform):
    """A transform that is known by its class."""

    domain: Any = constraints.real
    _parameters: tuple[str, ...] = ()


class _Rising(_Plain):
    bijective = True
    sign: Any = 1


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit(probabilities: Tensor) -> Tensor:
    limits = dtypes.finfo(probabilities.dtype)
    return probabilities.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_Rising):
    """`1 / (1 + exp(-x))`, kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. A result may round to 1 and have no inverse, which `cache_size=1` gets round."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log(4) + logsigmoid(2 * x) + logsigmoid(-2 * x)


class AbsTransform(_Plain):
    """`abs(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class CumulativeDistributionTransform(_Rising):
    """A distribution's `cdf`."""

    codomain = constraints.unit_interval
    _parameters = ("distribution",)

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class _Broadcasting(_Plain):
    """A transform whose parameters are numbers, or tensors that broadcast with its argument."""

    bijective = True

    def forward_shape(self, shape: Sizes) -> Any:
        for name in self._parameters:
            own = tuple(getattr(getattr(self, name), "shape", ()))
            shape = geometry.broadcast(type(self).__name__, tuple(shape), own)
        return Size(shape)

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    """`x ** exponent`, for positive `x`."""

    domain = codomain = constraints.positive
    _parameters = ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = broadcast_all(exponent)[0]

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** self.exponent.reciprocal()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x * self.exponent.abs()).log()


class AffineTransform(_Broadcasting):
    """`loc + scale * x`, with the last `event_dim` dimensions as one event."""

    _parameters = ("loc", "scale", "event_dim")

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = spanning(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        scale = self.scale
        return scale.sign() if isinstance(scale, Tensor) else int(scale > 0) - int(scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = broadcast_all(self.scale, x)[0]
        return sum_last(scale.abs().log(), self.event_dim)


# Functions of whole events


class ReshapeTransform(_Plain):
    """Gives the last dimensions another shape."""

    bijective = True
    _parameters = ("in_shape", "out_shape")

    def __init__(self, in_shape: Sizes, out_shape: Sizes, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if prod(in_shape) != prod(out_shape):
            raise ValueError(
                f"ReshapeTransform: {list(in_shape)} cannot become {list(out_shape)}; "
                "pass shapes with the same number of elements"
            )
        self.domain = spanning(constraints.real, len(in_shape))
        self.codomain = spanning(constraints.real, len(out_shape))

    @staticmethod
    def _swapped(shape: Sizes, old: Size, new: Size) -> Size:
        batch, event = split_shape(Size(shape), len(old))
        if event != old:
            raise ValueError(
                f"ReshapeTransform: got shape {list(shape)}; it must end in {list(old)}"
            )
        return batch + new

    def forward_shape(self, shape: Sizes) -> Any:
        return self._swapped(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sizes) -> Any:
        return self._swapped(shape, self.out_shape, self.in_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(split_shape(x.shape, len(self.in_shape))[0])


class SoftmaxTransform(_Plain):
    """The softmax of the last dimension."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(_Plain):
    """From n numbers to n + 1 probabilities: each decides what share of the rest comes next."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    @staticmethod
    def _evening(x: Tensor) -> Tensor:
        """What to take from `x` so that zeros give equal shares."""
        return x.new_tensor([*range(x.shape[-1], 0, -1)]).log()

    def _call(self, x: Tensor) -> Tensor:
        odds, nothing = x - self._evening(x), x.new_zeros(*x.shape[:-1], 1)
        left = cat([nothing, logsigmoid(-odds).cumsum(-1)], -1)
        return (left + cat([logsigmoid(odds), nothing], -1)).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp_min(dtypes.finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + self._evening(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() + logsigmoid(self._evening(x) - x)).sum(-1)

    def forward_shape(self, shape: Sizes) -> Any:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sizes) -> Any:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_Plain):
    """A matrix's lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return with_diagonal(x.tril(), diagonal_of(x).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        return with_diagonal(y.tril(), diagonal_of(y).log())
