"""`relu` and the smooth activations. Each has a backward of one pass, which is an operator too."""

import math
from collections.abc import Callable
from typing import Any

from serrate import lang
from serrate.core.dtypes import Number
from serrate.core.operator import Api, Element
from serrate.core.registry import Primitive
from serrate.core.tensor import Tensor
from serrate.operators.pointwise.arithmetic import choose, zero_gradient
from serrate.operators.pointwise.define import pointwise

_ROOT_HALF = math.sqrt(0.5)
_BELL_HEIGHT = 1 / math.sqrt(2 * math.pi)
# The approximation of GELU is x * sigmoid(_LINEAR * x + _CUBIC * x**3).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715
_MISH_CAP = 25


def _differentiate(
    op: Primitive, backward: Primitive, curvature: Callable[[Tensor], Tensor]
) -> None:
    """`backward(gradient, input)` applies the first derivative, and `curvature` is the second."""
    op.derivative(input=lambda grad, input: backward(grad, input))
    backward.derivative(
        gradient=lambda grad, input: backward(grad, input),
        input=lambda grad, gradient, input: grad * gradient * curvature(input),
    )


@pointwise("numbers")
def relu(input: Element) -> Any:
    """The value if it is positive, and otherwise zero."""
    return 0 if input < 0 else input


@pointwise("floats", api=Api.INTERNAL)
def relu_backward(gradient: Element, output: Element) -> Any:
    """The gradient where the output is positive."""
    return 0 if output <= 0 else gradient


relu.derivative(input=lambda grad, result: relu_backward(grad, result))
relu_backward.derivative(
    gradient=lambda grad, output: relu_backward(grad, output), output=zero_gradient
)


@pointwise(gives="float", cost=4)
def sigmoid(input: Element) -> Any:
    """`1 / (1 + exp(-input))`."""
    return lang.sigmoid(input)


@pointwise("floats", api=Api.INTERNAL)
def sigmoid_backward(gradient: Element, output: Element) -> Any:
    """The gradient times the sigmoid's slope, from its output."""
    return gradient * (1 - output) * output


sigmoid.derivative(input=lambda grad, result: sigmoid_backward(grad, result))
sigmoid_backward.derivative(
    gradient=lambda grad, output: sigmoid_backward(grad, output),
    output=lambda grad, gradient, output: grad * gradient * (1 - 2 * output),
)


@pointwise(gives="float", cost=4)
def tanh(input: Element) -> Any:
    """The hyperbolic tangent."""
    return lang.tanh(input)


@pointwise("floats", api=Api.INTERNAL)
def tanh_backward(gradient: Element, output: Element) -> Any:
    """The gradient times the hyperbolic tangent's slope, from its output."""
    return gradient * (1 - output * output)


tanh.derivative(input=lambda grad, result: tanh_backward(grad, result))
tanh_backward.derivative(
    gradient=lambda grad, output: tanh_backward(grad, output),
    output=lambda grad, gradient, output: grad * gradient * output * -2,
)


@pointwise("floats", cost=8, api=Api.INTERNAL)
def softplus(input: Element, beta: Number = 1.0, threshold: Number = 20.0) -> Any:
    """`log(1 + exp(beta * input)) / beta`, or the input itself where that product passes the
    threshold."""
    scaled = input * beta
    return input if scaled > threshold else lang.log1p(lang.exp(scaled)) / beta


@pointwise("floats", cost=4, api=Api.INTERNAL)
def softplus_backward(gradient: Element, input: Element, beta: Number, threshold: Number) -> Any:
    """The gradient times the slope of `softplus`."""
    return gradient if input * beta > threshold else gradient * lang.sigmoid(input * beta)


def _softplus_gradient(grad: Tensor, input: Tensor, beta: Number, threshold: Number) -> Tensor:
    return softplus_backward(grad, input, beta, threshold)


softplus.derivative(input=_softplus_gradient)
softplus_backward.derivative(
    gradient=_softplus_gradient,
    input=lambda grad, gradient, input, beta, threshold: choose(
        input * beta > threshold, 0, sigmoid_backward(grad * gradient * beta, sigmoid(input * beta))
    ),
)


@pointwise("floats", cost=4, api=Api.INTERNAL)
def gated(input: Element, gate: Element) -> Any:
    """The input times the sigmoid of the gate."""
    return input * lang.sigmoid(gate)


gated.derivative(
    input=lambda grad, gate: gated(grad, gate),
    gate=lambda grad, input, gate: gated(gated(grad * input, gate), -gate),
)


@pointwise("floats", cost=8, api=Api.INTERNAL)
def logsigmoid(input: Element) -> Any:
    """`log(sigmoid(input))`, without overflow."""
    return min(input, 0) - lang.log1p(lang.exp(-abs(input)))


logsigmoid.derivative(input=lambda grad, input: gated(grad, -input))


@pointwise("floats", cost=4, api=Api.INTERNAL)
def silu(input: Element) -> Any:
    """The value times its sigmoid."""
    return input * lang.sigmoid(input)


@pointwise("floats", cost=4, api=Api.INTERNAL)
def silu_backward(gradient: Element, input: Element) -> Any:
    """The gradient times the slope of `silu`."""
    gate = lang.sigmoid(input)
    return gradient * gate * (1 + input * (1 - gate))


def _silu_curvature(input: Tensor) -> Tensor:
    gate = sigmoid(input)
    return gate * (1 - gate) * (2 + input * (1 - 2 * gate))


_differentiate(silu, silu_backward, _silu_curvature)


@pointwise("floats", cost=6, api=Api.INTERNAL)
def gelu(input: Element) -> Any:
    """The value times the chance that a standard normal variable is below it."""
    return 0.5 * input * (1 + lang.erf(input * _ROOT_HALF))


@pointwise("floats", cost=8, api=Api.INTERNAL)
def gelu_backward(gradient: Element, input: Element) -> Any:
    """The gradient times the slope of `gelu`."""
    bell = _BELL_HEIGHT * lang.exp(-0.5 * input * input)
    return gradient * (0.5 * (1 + lang.erf(input * _ROOT_HALF)) + input * bell)


def _gelu_curvature(input: Tensor) -> Tensor:
    squared = input * input
    return (squared * -0.5).exp() * _BELL_HEIGHT * (2 - squared)


_differentiate(gelu, gelu_backward, _gelu_curvature)


@pointwise("floats", cost=4, api=Api.INTERNAL)
def gelu_tanh(input: Element) -> Any:
    """The usual approximation of `gelu`."""
    return input * lang.sigmoid(input * (_LINEAR + _CUBIC * input * input))


@pointwise("floats", cost=6, api=Api.INTERNAL)
def gelu_tanh_backward(gradient: Element, input: Element) -> Any:
    """The gradient times the slope of `gelu_tanh`."""
    cubic = _CUBIC * input * input
    gate = lang.sigmoid(input * (_LINEAR + cubic))
    return gradient * gate * (1 + (1 - gate) * input * (_LINEAR + 3 * cubic))


def _gelu_tanh_curvature(input: Tensor) -> Tensor:
    cubic = input * input * _CUBIC
    gate, pace = sigmoid(input * (cubic + _LINEAR)), cubic * 3 + _LINEAR
    return sigmoid_backward(2 * pace + 6 * cubic + input * pace * pace * (1 - 2 * gate), gate)


_differentiate(gelu_tanh, gelu_tanh_backward, _gelu_tanh_curvature)


def _mish_terms(input: Any) -> tuple[Any, Any]:
    """`exp(input)`, and the odds of `tanh(softplus(input))`. Beyond the cap, that rounds to 1."""
    power = lang.exp(min(input, _MISH_CAP))
    return power, power * (0.5 * power + 1)


@pointwise("floats", cost=5, api=Api.INTERNAL)
def mish(input: Element) -> Any:
    """The value times the hyperbolic tangent of its `softplus`."""
    odds = _mish_terms(input)[1]
    return input * (odds / (odds + 1))


@pointwise("floats", cost=6, api=Api.INTERNAL)
def mish_backward(gradient: Element, input: Element) -> Any:
    """The gradient times the slope of `mish`."""
    power, odds = _mish_terms(input)
    rest = 1 / (odds + 1)
    return gradient * rest * (odds + min(input, _MISH_CAP) * power * (power + 1) * rest)


def _mish_curvature(input: Tensor) -> Tensor:
    gate, squeezed = sigmoid(input), tanh(softplus(input))
    return tanh_backward(gate * (2 + input * (1 - gate - 2 * squeezed * gate)), squeezed)


_differentiate(mish, mish_backward, _mish_curvature)


@pointwise(gives="float", api=Api.INTERNAL)
def softsign(input: Element) -> Any:
    """`input / (1 + abs(input))`."""
    return input / (1 + abs(input))


@pointwise("floats", api=Api.INTERNAL)
def softsign_backward(gradient: Element, input: Element) -> Any:
    """The gradient times the slope of `softsign`."""
    divisor = 1 + abs(input)
    return gradient / (divisor * divisor)


_differentiate(softsign, softsign_backward, lambda x: -2 * x.sign() / (1 + x.abs()) ** 3)


@pointwise(gives="float", cost=4, api=Api.INTERNAL)
def tanhshrink(input: Element) -> Any:
    """`input - tanh(input)`."""
    return input - lang.tanh(input)


@pointwise("floats", cost=4, api=Api.INTERNAL)
def tanhshrink_backward(gradient: Element, input: Element) -> Any:
    """The gradient times the slope of `tanhshrink`."""
    squeezed = lang.tanh(input)
    return gradient * squeezed * squeezed


_differentiate(tanhshrink, tanhshrink_backward, lambda x: tanh_backward(2 * tanh(x), tanh(x)))
