"""A convolution and its two adjoints, in any number of dimensions.

Each is linear in both of its tensors, and its derivatives are the other two.
"""

from serrate.core import dtypes, geometry
from serrate.core.geometry import Shape
from serrate.core.operator import Api
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.operators.convolution import arrays
from serrate.operators.sliding import Window, positions


def _check_operands(name: str, window: Window, input: Tensor, other: Tensor) -> None:
    rank = len(window.size) + 2
    if len(input._shape) != rank or len(other._shape) != rank:
        raise RuntimeError(
            f"{name}: the input has shape {list(input._shape)} and the weight "
            f"{list(other._shape)}; each needs {rank} dimensions"
        )
    if input._dtype is not other._dtype:
        raise RuntimeError(
            f"{name}: the input is {input._dtype} and the weight {other._dtype}; "
            "convert them to one dtype with to()"
        )
    if input._dtype is dtypes.boolean:
        raise NotImplementedError(f"{name}: the input is {input._dtype}; convert it with float()")


def _check_weight(name: str, weight: Shape, window: Window, groups: int) -> None:
    if groups < 1 or weight[0] < groups or weight[0] % groups:
        raise RuntimeError(
            f"{name}: `groups` is {groups} and the weight has shape {list(weight)}; "
            "its first size must be a positive multiple of a positive number of groups"
        )
    if weight[2:] != window.size:
        raise RuntimeError(f"{name}: the weight is {list(weight)}; it must end in {window.size}")


def _result(
    name: str, input: Tensor, bias: Tensor | None, channels: tuple[int, int], sizes: Shape
) -> Spec:
    """The channels are those that the weight takes, and those that it gives."""
    shape, (taken, given) = input._shape, channels
    if shape[1] != taken:
        raise RuntimeError(
            f"{name}: the input of shape {list(shape)} has {shape[1]} channels; "
            f"the weight and `groups` call for {taken}"
        )
    if bias is not None and (bias._shape != (given,) or bias._dtype is not input._dtype):
        raise RuntimeError(
            f"{name}: the bias is {bias._dtype} {list(bias._shape)}; pass {input._dtype} [{given}]"
        )
    geometry.check_shape(name, (shape[0], given, *sizes))
    return Spec((shape[0], given, *sizes), input._dtype)


def _check_positions(name: str, window: Window, sizes: Shape, counts: Shape) -> None:
    if positions(name, window, sizes) != counts:
        raise RuntimeError(
            f"{name}: a convolution over sizes {list(sizes)} does not give {list(counts)}; "
            "pass sizes that agree with the window"
        )


@structured(api=Api.INTERNAL, autocast="narrow")
def convolve(
    input: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Spec:
    """At each position of the window, the sum of the input's products with the weights."""
    name = f"conv{len(window.size)}d"
    _check_operands(name, window, input, weight)
    _check_weight(name, weight._shape, window, groups)
    channels = weight._shape[1] * groups, weight._shape[0]
    return _result(name, input, bias, channels, positions(name, window, input._shape[2:]))


@structured(api=Api.INTERNAL, autocast="narrow")
def convolve_transposed(
    input: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, sizes: Shape
) -> Spec:
    """The adjoint of a convolution whose input has the given sizes, plus a bias."""
    name = f"conv_transpose{len(window.size)}d"
    _check_operands(name, window, input, weight)
    _check_weight(name, weight._shape, window, groups)
    channels = weight._shape[0], weight._shape[1] * groups
    result = _result(name, input, bias, channels, sizes)
    _check_positions(name, window, sizes, input._shape[2:])
    return result


@structured(api=Api.INTERNAL)
def convolution_weight_gradient(
    input: Tensor, gradient: Tensor, window: Window, groups: int
) -> Spec:
    """The gradient of a convolution's weight, from its input and the gradient of its result."""
    name = "convolution_weight_gradient"
    _check_operands(name, window, input, gradient)
    _check_weight(name, (gradient._shape[1], 0, *window.size), window, groups)
    _check_positions(name, window, input._shape[2:], gradient._shape[2:])
    batch, channels = input._shape[:2]
    if batch != gradient._shape[0] or channels % groups or not input._dtype.is_floating_point:
        raise RuntimeError(
            f"{name}: got {input._dtype} {list(input._shape)} and {list(gradient._shape)}; "
            f"pass floats with one batch size, and channels in {groups} groups"
        )
    return Spec((gradient._shape[1], channels // groups, *window.size), input._dtype)


convolve.implementation(arrays.convolve)
convolve_transposed.implementation(lambda *given: arrays.convolve_transposed(*given[:-1]))
convolution_weight_gradient.implementation(arrays.weight_gradient)


def _by_bias(grad: Tensor) -> Tensor:
    return grad.sum((0, *range(2, grad.ndim)))


convolve.derivative(
    input=lambda grad, weight, window, groups, input_shape: convolve_transposed(
        grad, weight, None, window, groups, input_shape[2:]
    ),
    weight=lambda grad, input, window, groups: convolution_weight_gradient(
        input, grad, window, groups
    ),
    bias=_by_bias,
)
convolve_transposed.derivative(
    input=lambda grad, weight, window, groups: convolve(grad, weight, None, window, groups),
    weight=lambda grad, input, window, groups: convolution_weight_gradient(
        grad, input, window, groups
    ),
    bias=_by_bias,
)
convolution_weight_gradient.derivative(
    input=lambda grad, gradient, window, groups, input_shape: convolve_transposed(
        gradient, grad, None, window, groups, input_shape[2:]
    ),
    gradient=lambda grad, input, window, groups: convolve(input, grad, None, window, groups),
)
