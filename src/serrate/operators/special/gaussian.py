"""The normal distribution's tails and quantiles, and the entropy's term."""

import math
from typing import Any

from serrate import lang
from serrate.core.operator import Api, Element
from serrate.lang.maths import gaussian
from serrate.operators.pointwise.define import pointwise

_ROOT_HALF, _ROOT_PI, _ROOT_TAU = math.sqrt(0.5), math.sqrt(math.pi), math.sqrt(math.tau)


@pointwise(gives="float", cost=16)
def erfinv(input: Element) -> Any:
    """The inverse of `erf`."""
    return gaussian.erfinv(input)


@pointwise(gives="float", cost=16, api=Api.INTERNAL)
def erfcx(input: Element) -> Any:
    """`exp(input ** 2) * erfc(input)`, though the factors be out of range."""
    return gaussian.erfcx(input)


@pointwise(gives="float", cost=16, api=Api.INTERNAL)
def ndtr(input: Element) -> Any:
    """The probability that a standard normal variable is below the value."""
    return 0.5 * lang.erfc(lang.float64(input) * -_ROOT_HALF)


@pointwise(gives="float", cost=32, api=Api.INTERNAL)
def log_ndtr(input: Element) -> Any:
    """The logarithm of `ndtr`, accurate in both tails."""
    x = lang.float64(input)
    if x < 0.0:
        return lang.log(0.5 * gaussian.positive_erfcx(x * -_ROOT_HALF)) - 0.5 * x * x
    return lang.log1p(-0.5 * lang.erfc(x * _ROOT_HALF))


@pointwise(gives="float", cost=16, api=Api.INTERNAL)
def ndtri(input: Element) -> Any:
    """The inverse of `ndtr`: the standard normal distribution's quantile."""
    return gaussian.ndtri(input)


erfinv.derivative(input=lambda grad, result: grad * result.square().exp() * (_ROOT_PI / 2))
erfcx.derivative(input=lambda grad, input, result: grad * (2 * input * result - 2 / _ROOT_PI))
ndtr.derivative(input=lambda grad, input: grad * (input.square() * -0.5).exp() / _ROOT_TAU)
log_ndtr.derivative(input=lambda grad, input: grad * (2 / _ROOT_TAU) / erfcx(input * -_ROOT_HALF))
ndtri.derivative(input=lambda grad, result: grad * (result.square() * 0.5).exp() * _ROOT_TAU)


@pointwise(gives="float", cost=4, api=Api.INTERNAL)
def entr(input: Element) -> Any:
    """`-input * log(input)`, which is 0 at zero and -inf below it."""
    return -math.inf if input < 0 else 0.0 if input == 0 else -input * lang.log(input)


entr.derivative(input=lambda grad, input: -grad * (1 + input.log()))
