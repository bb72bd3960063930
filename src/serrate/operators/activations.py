"""The activation functions that `serrate` itself exports, over the pointwise formulas."""

from typing import Any

from serrate.core import dtypes
from serrate.core.calling import check_tensors
from serrate.core.dtypes import Number
from serrate.core.generator import Generator
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.pointwise.activations import relu
from serrate.operators.pointwise.rectifiers import elu, leak, leaky_relu, replace_up_to

# With these, a standard normal input gives an output of zero mean and unit variance.
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_function = composite(api=Api.FUNCTION)


def suited(name: str, input: Tensor, *numbers: Any) -> tuple[Any, ...]:
    """The numbers as the input's kind: for integers, without their fractions."""
    check_tensors(name, input=input)
    if input._dtype.is_floating_point:
        return numbers
    for number in numbers:
        dtypes.check_fits(name, number, input._dtype)
    if input._dtype is dtypes.uint8 and min(numbers) <= -1:
        raise RuntimeError(f"{name}: uint8 cannot hold {min(numbers)}; pass a signed tensor")
    return tuple(map(int, numbers))


@_function
def relu_(input: Tensor) -> Tensor:
    """`relu`, in place."""
    return relu.inplace(input)


def _celu_settings(alpha: Number) -> tuple[Number, ...]:
    if alpha == 0:
        raise RuntimeError("celu: `alpha` is 0, and the input is divided by it; pass another")
    return alpha, 1.0, 1 / alpha


@_function
def celu(input: Tensor, alpha: Number = 1.0) -> Tensor:
    """The value if it is positive, and otherwise `alpha * (exp(input / alpha) - 1)`."""
    return elu(input, *_celu_settings(alpha))


@_function
def celu_(input: Tensor, alpha: Number = 1.0) -> Tensor:
    """`celu`, in place."""
    return elu.inplace(input, *_celu_settings(alpha))


@_function
def selu(input: Tensor) -> Tensor:
    """`elu`, scaled so that a standard normal input keeps its mean and variance."""
    return elu(input, SELU_ALPHA, SELU_SCALE)


@_function
def selu_(input: Tensor) -> Tensor:
    """`selu`, in place."""
    return elu.inplace(input, SELU_ALPHA, SELU_SCALE)


@composite(api=Api.FUNCTION, out=True)
def threshold(input: Tensor, threshold: Number, value: Number) -> Tensor:
    """The input if it is above the threshold, and otherwise `value`."""
    return replace_up_to(input, *suited("threshold", input, threshold, value))


@_function
def threshold_(input: Tensor, threshold: Number, value: Number) -> Tensor:
    """`threshold`, in place."""
    return replace_up_to.inplace(input, *suited("threshold_", input, threshold, value))


@_function
def rrelu(
    input: Tensor,
    lower: Number = 1 / 8,
    upper: Number = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`leaky_relu` with slopes between two bounds: drawn in training, and otherwise the middle."""
    if not lower <= upper:
        raise RuntimeError(f"rrelu: `lower` {lower} is above `upper` {upper}; swap them")
    if not training:
        return leaky_relu(input, (lower + upper) / 2)
    slopes = input.detach().clone().uniform_(lower, upper, generator=generator)
    return leak(input, input.detach(), slopes)


@_function
def rrelu_(
    input: Tensor,
    lower: Number = 1 / 8,
    upper: Number = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`rrelu`, in place."""
    return input.copy_(rrelu(input.clone(), lower, upper, training, generator))


@composite(autocast="narrow")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one in all, or one for each index of dimension 1."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels) or weight.dtype is not input.dtype:
        raise RuntimeError(
            f"prelu: the weight is {weight.dtype} of shape {list(weight.shape)}; "
            f"it must be {input.dtype} of shape [1] or [{channels}]"
        )
    shape = [weight.numel() if dim == 1 else 1 for dim in range(input.ndim)]
    return leak(input, input.detach(), weight.reshape(shape))
