"""Dropout of whole channels, and the kind that suits `selu`. The plain kind is in `random`."""

from serrate.core import dtypes
from serrate.core.calling import check_tensors
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators import random
from serrate.operators.activations import SELU_ALPHA, SELU_SCALE
from serrate.operators.pointwise.arithmetic import choose

_SATURATION = -SELU_ALPHA * SELU_SCALE  # The least that `selu` gives.
_function = composite(api=Api.FUNCTION)


def check_probability(name: str, p: float, error: type[Exception] = RuntimeError) -> None:
    if not 0 <= p <= 1:
        raise error(f"{name}: `p` is {p}; pass a probability, from 0 to 1")


def drop(
    name: str,
    input: Tensor,
    p: float,
    train: bool,
    leading: int | None,
    alpha: bool = False,
    inplace: bool = False,
) -> Tensor:
    """Draw for each index of the `leading` dimensions, or of all, whether it is dropped.

    With `alpha` what is dropped saturates, and the mean and variance are then restored.
    """
    check_tensors(name, input=input)
    check_probability(name, p)
    if not train or p == 0 or not input.numel():
        return input
    if not input._dtype.is_floating_point:
        raise RuntimeError(f"{name}: it takes floats, but got {input._dtype}; convert with to()")
    if p == 1:
        return input.mul_(0) if inplace else input * 0
    leading = input.ndim if leading is None else leading
    if leading > input.ndim:
        raise RuntimeError(f"{name}: the shape is {list(input._shape)}; pass [N, C, ...]")
    shape = (*input._shape[:leading], *[1] * (input.ndim - leading))
    kept = input.new_empty(shape, dtype=dtypes.boolean).bernoulli_(1 - p)
    if not alpha:
        scale_kept = random.scale_kept.inplace if inplace else random.scale_kept
        return scale_kept(input, kept, 1 / (1 - p))
    spread = ((1 - p) * (1 + p * _SATURATION**2)) ** 0.5
    saturated = choose(kept, input.to(dtypes.widened(input._dtype)), _SATURATION)
    result = (saturated - p * _SATURATION) / spread
    return input.copy_(result) if inplace else result.to(input._dtype)


@_function
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """If `train`, zero each element with probability `p`, and divide the rest by `1 - p`."""
    check_probability("dropout", p)
    return random.dropout(input, p, train)


@_function
def dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    """`dropout`, in place."""
    check_probability("dropout_", p)
    return random.dropout(input, p, train, inplace=True)


@_function
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """A new tensor with `dropout`'s result, and which elements it kept. None means to train."""
    check_probability("native_dropout", p)
    if train is None or train:
        output, kept = random.thin(input, p, None)
        return output, kept
    return input.clone(), input.new_ones(input._shape, dtype=dtypes.boolean)


@_function
def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`dropout` of whole channels of [N, C, ...]."""
    return drop("feature_dropout", input, p, train, 2)


@_function
def feature_dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    """`feature_dropout`, in place."""
    return drop("feature_dropout_", input, p, train, 2, inplace=True)


@_function
def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """Dropout after `selu`: a standard normal input keeps its mean and variance."""
    return drop("alpha_dropout", input, p, train, None, alpha=True)


@_function
def alpha_dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    """`alpha_dropout`, in place."""
    return drop("alpha_dropout_", input, p, train, None, alpha=True, inplace=True)


@_function
def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`alpha_dropout` of whole channels of [N, C, ...]."""
    return drop("feature_alpha_dropout", input, p, train, 2, alpha=True)


@_function
def feature_alpha_dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    """`feature_alpha_dropout`, in place."""
    return drop("feature_alpha_dropout_", input, p, train, 2, alpha=True, inplace=True)
