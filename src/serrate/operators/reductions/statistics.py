"""Variances, norms and `logsumexp`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from serrate import lang
from serrate.core import dtypes
from serrate.core.dtypes import NUMBERS, Number
from serrate.core.errors import warn
from serrate.core.geometry import Dims
from serrate.core.operator import Api
from serrate.core.registry import OPERATORS, composite, structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang.maths import exp_nonpositive
from serrate.lang.types import float64
from serrate.operators.elementwise import apply_formula, copy_into
from serrate.operators.pointwise.arithmetic import choose, zero_gradient
from serrate.operators.reductions.arguments import (
    axes_of,
    check_floating,
    count_of,
    reduced_shape,
    restored,
)
from serrate.operators.reductions.extremes import chosen_shape, shared_gradient
from serrate.operators.reductions.folding import compute_type, fold_into, folded
from serrate.operators.reductions.kernels import Fold
from serrate.operators.reductions.totals import MEAN, DType, is_nonzero, mean_gradient

# Variances


def _squared_distance(x: Any, centre: Any, position: Any) -> Any:
    return (x - centre) * (x - centre)


def _variance(squares: Any, freedom: Any) -> Any:
    return squares / freedom


def _deviation(squares: Any, freedom: Any) -> Any:
    return lang.sqrt(squares / freedom)


_SQUARES = Fold("add", _squared_distance, cost=2)


def _freedom(shape: tuple[int, ...], dim: Dims, correction: Number) -> float:
    return float(max(count_of(shape, dim) - correction, 0))


@structured(api=Api.INTERNAL, outputs=("spread", "centre"), along="dim", static=("root",))
def moments(
    input: Tensor, dim: Dims, correction: Number, keepdim: bool, root: bool
) -> tuple[Spec, Spec]:
    """The variance or its root, and the mean."""
    name = "std" if root else "var"
    check_floating(name, input._dtype)
    if not isinstance(correction, NUMBERS):
        raise TypeError(f"{name}: `correction` is {correction!r}; pass a number")
    spec = Spec(reduced_shape(name, input, dim, keepdim), input._dtype)
    if not _freedom(input._shape, dim, correction) and 0 not in spec.shape:
        warn(
            f"{name}: {count_of(input._shape, dim)} elements with correction={correction} leave "
            "no degrees of freedom, so the result is not finite; lower the correction",
        )
    return spec, spec


@moments.implementation
def _(
    spread: np.ndarray,
    centre: np.ndarray,
    input: np.ndarray,
    dim: Dims,
    correction: Number,
    keepdim: bool,
    root: bool,
) -> None:
    # Two passes in float64, so that a large mean costs the variance no digits.
    axes = axes_of(dim, input.ndim)
    means = folded(MEAN, float64, input, axes, float(count_of(input.shape, dim)))
    squares = folded(_SQUARES, float64, input, axes, means).reshape(spread.shape)
    freedom = _freedom(input.shape, dim, correction)
    apply_formula(_deviation if root else _variance, float64, 4, spread, squares, freedom)
    copy_into(centre, means.reshape(centre.shape))


@moments.expression
def _(input: np.ndarray, dim: Dims, correction: Number, keepdim: bool, root: bool) -> Any:
    axes = axes_of(dim, input.ndim)
    means = input.sum(axes, np.float64, keepdims=True) / count_of(input.shape, dim)
    squares = np.square(input - means).sum(axes, keepdims=keepdim)
    variance = squares / _freedom(input.shape, dim, correction)
    return np.sqrt(variance) if root else variance, means.reshape(variance.shape)


def _quotient(grad: Tensor, result: Tensor) -> Tensor:
    """`grad / result`, or zero at the kink where the result is zero."""
    is_zero = result == 0
    return choose(is_zero, 0, grad / choose(is_zero, 1, result))


def _moments_gradient(
    grads: Sequence[Any], input: Tensor, spread: Tensor, dim: Dims, correction: Number, root: bool
) -> Tensor:
    by_spread, by_centre = grads
    shape, wide = input._shape, dtypes.widened(input._dtype)
    if by_spread is None:
        return mean_gradient(by_centre, shape, dim)
    input, by_spread = input.to(wide), by_spread.to(wide)
    slope = _quotient(by_spread, spread) if root else 2 * by_spread
    slope = restored(slope, shape, dim) / _freedom(shape, dim, correction)
    gradient = slope * (input - input.mean(dim, True))
    return gradient if by_centre is None else gradient + mean_gradient(by_centre, shape, dim)


moments.derivative(input=_moments_gradient)


def _define_spread(name: str, summary: str, root: bool, with_mean: bool) -> None:
    def spread(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: Number | None = None,
    ) -> Any:
        if isinstance(dim, bool) and unbiased is None:
            dim, unbiased = None, dim
        if unbiased is not None and (correction is not None or not isinstance(unbiased, bool)):
            raise TypeError(f"{name}: pass either a bool as `unbiased` or a number as `correction`")
        if correction is None:
            correction = 0 if unbiased is False else 1
        results = moments(input, dim, correction, keepdim, root)
        return tuple(results) if with_mean else results[0]

    spread.__name__ = spread.__qualname__ = name
    spread.__doc__ = f"{summary} The divisor is the count less `correction`, by default 1."
    composite(api=Api.FUNCTION if with_mean else Api.BOTH, out=not with_mean)(spread)


_define_spread("var", "The variance.", root=False, with_mean=False)
_define_spread("std", "The standard deviation.", root=True, with_mean=False)
_define_spread("var_mean", "The variance and the mean.", root=False, with_mean=True)
_define_spread("std_mean", "The standard deviation and the mean.", root=True, with_mean=True)


# Norms


def _magnitude(x: Any, p: Any, position: Any) -> Any:
    return abs(x)


def _square(x: Any, p: Any, position: Any) -> Any:
    return x * x


def _power(x: Any, p: Any, position: Any) -> Any:
    return lang.pow(abs(x), p)


def _square_root(total: Any, p: Any) -> Any:
    return lang.sqrt(total)


def _root(total: Any, p: Any) -> Any:
    return lang.pow(total, 1 / p)


_ANY_NORM = Fold("add", _power, _root, cost=16)
_NORMS = {
    0: Fold("add", is_nonzero),
    1: Fold("add", _magnitude),
    2: Fold("add", _square, _square_root),
    math.inf: Fold("max", _magnitude),
    -math.inf: Fold("min", _magnitude),
}


@structured(api=Api.INTERNAL, along="dim", static=("p",))
def vector_norm(input: Tensor, p: Number, dim: Dims, keepdim: bool) -> Spec:
    """The p-norm, with the dimensions taken together as one vector."""
    check_floating("norm", input._dtype)
    if not isinstance(p, NUMBERS):
        raise TypeError(f'norm: `p` is {p!r}; pass a number or "fro"')
    describe: Callable[..., Any] = chosen_shape if p < 0 or p == math.inf else reduced_shape
    return Spec(describe("norm", input, dim, keepdim), input._dtype)


@vector_norm.implementation
def _(out: np.ndarray, input: np.ndarray, p: Number, dim: Dims, keepdim: bool) -> None:
    fold, axes = _NORMS.get(p, _ANY_NORM), axes_of(dim, input.ndim)
    fold_into(out, fold, compute_type(input.dtype), input, axes, float(p))


@vector_norm.expression
def _(input: np.ndarray, p: Number, dim: Dims, keepdim: bool) -> Any:
    sizes, axes = np.abs(input.astype(np.float64)), axes_of(dim, input.ndim)
    if math.isinf(p):
        return (np.max if p > 0 else np.min)(sizes, axes, keepdims=keepdim)
    if p == 0:
        return np.sum(sizes != 0, axes, keepdims=keepdim)
    return np.sum(sizes**p, axes, keepdims=keepdim) ** (1 / p)


def _norm_gradient(grad: Tensor, input: Tensor, result: Tensor, p: Number, dim: Dims) -> Tensor:
    if p == 0:
        return zero_gradient(input)
    if math.isinf(p):
        return shared_gradient(grad, input.abs(), result, dim) * input.sign()
    grad, result = (restored(each, input._shape, dim) for each in (grad, result))
    if p == 1:
        return grad * input.sign()
    if p == 2:
        return input * _quotient(grad.to(dtypes.widened(grad._dtype)), result)
    is_flat = (input == 0) | (result == 0)
    shares = choose(is_flat, 1, _quotient(input.abs(), result))
    return choose(is_flat, 0, grad * input.sign() * shares ** (p - 1))


vector_norm.derivative(input=_norm_gradient)


@composite(out=True)
def norm(
    input: Tensor,
    p: Number | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: DType = None,
) -> Tensor:
    """The p-norm over some dimensions, or all, taken together as one vector.

    "fro" is 2, and "nuc" is the sum of the singular values of the matrices in two dimensions.
    """
    if p == "nuc":  # Linear algebra is built on this module, so it cannot be imported here.
        return OPERATORS["linalg_norm"].function(input, p, dim, keepdim, dtype=dtype)
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f'norm: there is no {p!r} norm; pass a number, "fro" or "nuc"')
    if dtype is not None and isinstance(input, Tensor):
        dtype = dtypes.as_dtype("norm", dtype)
        check_floating("norm", input._dtype.to_real())
        if dtypes.promote_types(input._dtype, dtype) is not dtype:
            raise RuntimeError(f"norm: {dtype} cannot hold {input._dtype}; pass a wider dtype")
        input = input.to(dtype)
    return vector_norm(input, 2 if p is None or p == "fro" else p, dim, keepdim)


# The logarithm of a sum of exponentials


def shifted_exp(x: Any, peak: Any, position: Any) -> Any:
    return exp_nonpositive(x - peak)


def _unshifted_log(total: Any, peak: Any) -> Any:
    return peak if math.isinf(peak) else lang.log(total) + peak


PEAK = Fold("max")
_LOG_SUM_EXP = Fold("add", shifted_exp, _unshifted_log, cost=4)


@structured(along="dim")
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Spec:
    """`log(sum(exp(input)))` over some dimensions, without overflow."""
    dtype = input._dtype if input._dtype.is_floating_point else dtypes.get_default_dtype()
    return Spec(reduced_shape("logsumexp", input, dim, keepdim), dtype)


@logsumexp.implementation
def _(out: np.ndarray, input: np.ndarray, dim: Dims, keepdim: bool) -> None:
    compute, axes = compute_type(out.dtype), axes_of(dim, input.ndim)
    fold_into(out, _LOG_SUM_EXP, compute, input, axes, folded(PEAK, compute, input, axes))


@logsumexp.expression
def _(input: np.ndarray, dim: Dims, keepdim: bool) -> Any:
    axes = axes_of(dim, input.ndim)
    peaks = input.astype(np.float64).max(axes, keepdims=True, initial=-np.inf)
    shift = np.where(np.isinf(peaks), 0, peaks)
    logs = np.log(np.exp(input - shift).sum(axes, keepdims=keepdim))
    return logs + shift.reshape(logs.shape)


def _logsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: Dims) -> Tensor:
    return restored(grad, input._shape, dim) * (input - restored(result, input._shape, dim)).exp()


logsumexp.derivative(input=_logsumexp_gradient)
