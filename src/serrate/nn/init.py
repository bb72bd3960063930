"""Ways to fill a tensor with its first values. Each works in place, unrecorded, and returns it."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

from serrate._functions import empty, eye, where
from serrate.autograd.grad_mode import no_grad
from serrate.core import dtypes
from serrate.core.errors import warn
from serrate.core.generator import Generator
from serrate.core.tensor import Tensor
from serrate.operators.linalg.qr import linalg_qr

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

Source = Generator | None

_CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
_GAINS = {
    **dict.fromkeys(["linear", "sigmoid", *_CONVOLUTIONS], 1),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor by which to scale weights that feed a nonlinearity. `param` is a leaky slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"calculate_gain: {nonlinearity!r} is unknown; use one of {known}")
    slope = 0.01 if param is None else param
    if isinstance(slope, bool) or not isinstance(slope, int | float):
        raise ValueError(f"calculate_gain: the slope is {slope!r}; pass a number")
    return math.sqrt(2 / (1 + slope * slope))


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: the shape is {list(tensor.shape)}; pass a matrix")
    return tensor.copy_(eye(*tensor.shape, dtype=tensor.dtype, device=tensor.device))


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Source = None) -> Tensor:
    """Draw uniformly from `a` up to `b`."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Source = None
) -> Tensor:
    """Draw from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Source = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies between `a` and `b`."""
    if not (a < b and 0 < std < math.inf and math.isfinite(mean)):
        raise ValueError(
            f"trunc_normal_: got mean={mean}, std={std}, a={a}, b={b}; "
            "pass a finite mean, a positive std, and `a` below `b`"
        )
    if not tensor.is_floating_point():
        raise RuntimeError(f"trunc_normal_: the tensor is {tensor.dtype}; pass floats")
    if tensor.is_meta:
        return tensor
    low, high = (a - mean) / std, (b - mean) / std
    if low + high < 0:  # Mirror it, so that only the upper tail needs care.
        low, high, std = -high, -low, -std
    propose = _proposals(tensor, low, high, generator)
    values, settled = propose()
    while not settled.all():
        more, accepted = propose()
        values, settled = where(settled, values, more), settled | accepted
    return tensor.copy_((values * std + mean).clamp(a, b))


def _proposals(
    like: Tensor, low: float, high: float, generator: Source
) -> Callable[[], tuple[Tensor, Tensor]]:
    """A source of draws and verdicts. Those accepted are standard normal within the bounds."""

    def blank(dtype: dtypes.dtype) -> Tensor:
        return empty(like.shape, dtype=dtype, device=like.device)

    def from_the_bell() -> tuple[Tensor, Tensor]:
        draws = blank(dtypes.widened(like.dtype)).normal_(generator=generator)
        return draws, (draws >= low) & (draws <= high)

    def from_an_exponential() -> tuple[Tensor, Tensor]:
        # At this rate most draws are accepted, however narrow or far out the interval is.
        rate = (low + math.hypot(low, 2)) / 2
        place, luck = (blank(dtypes.float64).uniform_(generator=generator) for _ in range(2))
        draws = low - (place * math.expm1(rate * (low - high))).log1p() / rate
        least = (min(rate, high) - rate) ** 2
        return draws, luck.log() * 2 <= least - (draws - rate).square()

    chance = NormalDist().cdf(high) - NormalDist().cdf(low)
    return from_the_bell if chance > 0.7 else from_an_exponential


def _calculate_fan_in_and_fan_out(tensor: Tensor, name: str = "init") -> tuple[int, int]:
    """For a weight of shape [outputs, inputs, ...]. Programs call this, and the next, by name."""
    if tensor.ndim < 2:
        raise ValueError(
            f"{name}: shape {list(tensor.shape)} has no inputs and outputs; use uniform_ or normal_"
        )
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str, name: str = "init") -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"{name}: the mode is {mode!r}; use 'fan_in' or 'fan_out'")
    return _calculate_fan_in_and_fan_out(tensor, name)[mode.lower() == "fan_out"]


def _spread(name: str, tensor: Tensor, gain: float, mode: str | None) -> float:
    """`gain / sqrt(fan)`. No mode averages the fans."""
    fans = _calculate_fan_in_and_fan_out(tensor, name)
    fan = sum(fans) / 2 if mode is None else _calculate_correct_fan(tensor, mode, name)
    return gain / math.sqrt(fan) if tensor.numel() else 0.0


def _uniform_with_spread(tensor: Tensor, std: float, generator: Source) -> Tensor:
    reach = std * math.sqrt(3)
    return uniform_(tensor, -reach, reach, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Draw uniformly, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return _uniform_with_spread(tensor, _spread("xavier_uniform_", tensor, gain, None), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    """Draw normally, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _spread("xavier_normal_", tensor, gain, None), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Draw uniformly, with variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    std = _spread("kaiming_uniform_", tensor, calculate_gain(nonlinearity, a), mode)
    return _uniform_with_spread(tensor, std, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Draw normally, with variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    std = _spread("kaiming_normal_", tensor, calculate_gain(nonlinearity, a), mode)
    return normal_(tensor, 0.0, std, generator)


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes on as many channels as it can, unchanged."""
    if tensor.ndim not in (3, 4, 5) or groups < 1 or len(tensor) % groups:
        raise ValueError(
            f"dirac_: got shape {list(tensor.shape)} and {groups} groups; pass 3 to 5 dimensions, "
            "of which the groups divide the first"
        )
    if tensor.numel():
        centres = tensor.zero_()[:, :, *(size // 2 for size in tensor.shape[2:])]
        centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def orthonormal_columns(tall: Tensor) -> Tensor:
    """What Gram and Schmidt would make of the columns. Those that are orthonormal stay."""
    columns, triangle = linalg_qr(tall.to(dtypes.widened(tall.dtype)))
    signs = triangle.diagonal(0, -2, -1).sgn().unsqueeze(-2)
    return (columns * where(signs == 0, 1, signs)).to(tall.dtype)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Source = None) -> Tensor:
    """Draw orthonormal rows, or columns if there are fewer of those, times `gain`.

    All dimensions after the first count as one.
    """
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: the shape is {list(tensor.shape)}; pass two or more sizes")
    if not tensor.numel() or tensor.is_meta:
        return tensor
    rows, columns = len(tensor), math.prod(tensor.shape[1:])
    draws = tensor.new_empty(
        max(rows, columns), min(rows, columns), dtype=dtypes.widened(tensor.dtype)
    )
    tall = orthonormal_columns(draws.normal_(generator=generator)) * gain
    return tensor.copy_((tall.T if rows < columns else tall).reshape(tensor.shape))


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Source = None) -> Tensor:
    """Draw a matrix normally, but make a share of each column zero, rounded up."""
    if tensor.ndim != 2 or not 0 <= sparsity <= 1:
        raise ValueError(
            f"sparse_: got shape {list(tensor.shape)} and sparsity {sparsity}; "
            "pass a matrix, and a share from 0 to 1"
        )
    lots = tensor.new_empty(tensor.shape, dtype=dtypes.float64).uniform_(generator=generator)
    dropped = lots.argsort(dim=0) < math.ceil(sparsity * len(tensor))
    return normal_(tensor, 0.0, std, generator).masked_fill_(dropped, 0)


def __getattr__(name: str) -> Any:
    """Old programs leave off the underscore."""
    if f"{name}_" not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    warn(f"nn.init.{name} is an old name; use {name}_", FutureWarning)
    return globals()[f"{name}_"]
