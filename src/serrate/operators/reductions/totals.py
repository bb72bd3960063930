"""Sums, products, counts and truth."""

from typing import Any

import numpy as np

from serrate.core import dtypes
from serrate.core.geometry import Dims, Shape
from serrate.core.operator import Api
from serrate.core.registry import Primitive, structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang.types import Type, boolean, int64
from serrate.operators.elementwise import Launch
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.reductions.arguments import (
    axes_of,
    check_floating,
    count_of,
    reduced_shape,
    restored,
)
from serrate.operators.reductions.folding import compute_type, converted, fold_into, prepare_fold
from serrate.operators.reductions.kernels import Fold

DType = dtypes.dtype | None


def _divided(total: Any, count: Any) -> Any:
    return total / count


def is_nonzero(x: Any, other: Any, position: Any) -> Any:
    return x != 0


def _unless_nan(x: Any, other: Any, position: Any) -> Any:
    return x if x == x else 0


SUM = Fold("add")
_SUM_OF_NUMBERS = Fold("add", _unless_nan)
MEAN = Fold("add", finish=_divided)
_PRODUCT = Fold("mul")
_COUNT = Fold("add", is_nonzero, gives=int64)


def total_dtype(name: str, input: Tensor, dtype: DType) -> dtypes.dtype:
    if dtype is not None:
        return dtypes.as_dtype(name, dtype)
    return input._dtype if input._dtype.is_floating_point else dtypes.int64


def as_terms(input: np.ndarray, dtype: np.dtype) -> tuple[Type, np.ndarray]:
    """The type to add in, and the elements as a result of that dtype would hold them."""
    compute = compute_type(dtype)
    if input.dtype is not dtype:
        is_float = compute_type(input.dtype).is_float
        exact = dtype.itemsize > input.itemsize and is_float == compute.is_float
        input = input if exact else converted(input, dtype)
    return compute if compute.is_float else int64, input


def twin_terms(input: np.ndarray, dtype: DType) -> np.ndarray:
    """The same for an expression, in the widest type of their kind."""
    if dtype is not None:
        input = input.astype(dtypes.as_dtype("sum", dtype)._numpy)
    return input.astype(np.int64 if input.dtype.kind in "biu" else np.float64)


@structured(name="sum", along="dim")
def total(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Spec:
    """The sum over some dimensions, or all. Integers and bools are added as int64."""
    return Spec(reduced_shape("sum", input, dim, keepdim), total_dtype("sum", input, dtype))


def _prepare_total(fold: Fold, out: np.ndarray, input: np.ndarray, dim: Dims, other: Any) -> Launch:
    compute, terms = as_terms(input, out.dtype)
    launch = prepare_fold(out, fold, compute, terms, axes_of(dim, input.ndim), other)
    if terms is input:
        return lambda out, input, *_: launch(out, input, other)
    return lambda out, input, *_: launch(out, converted(input, out.dtype), other)


total.preparation(lambda out, input, dim, *_: _prepare_total(SUM, out, input, dim, None))


@total.expression
def _(input: np.ndarray, dim: Dims, keepdim: bool, dtype: DType) -> Any:
    return twin_terms(input, dtype).sum(axes_of(dim, input.ndim), keepdims=keepdim)


total.derivative(
    input=lambda grad, input_shape, dim: restored(grad, input_shape, dim).expand(input_shape)
)


@structured(api=Api.INTERNAL, along="dim")
def sum_of_numbers(input: Tensor, dim: Dims, keepdim: bool) -> Spec:
    """The sum of real floats, with NaN left out."""
    check_floating("nansum", input._dtype)
    return Spec(reduced_shape("nansum", input, dim, keepdim), input._dtype)


@sum_of_numbers.preparation
def _(out: np.ndarray, input: np.ndarray, dim: Dims, keepdim: bool) -> Launch:
    return _prepare_total(_SUM_OF_NUMBERS, out, input, dim, None)


@sum_of_numbers.expression
def _(input: np.ndarray, dim: Dims, keepdim: bool) -> Any:
    return np.nansum(twin_terms(input, None), axes_of(dim, input.ndim), keepdims=keepdim)


def _numbers_gradient(grad: Tensor, input: Tensor, dim: Dims) -> Tensor:
    return choose(input.isnan(), 0, restored(grad, input.shape, dim))


sum_of_numbers.derivative(input=_numbers_gradient)


@structured(along="dim")
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Spec:
    """The average over some dimensions, or all. That of no elements is NaN."""
    dtype = input._dtype if dtype is None else dtypes.as_dtype("mean", dtype)
    check_floating("mean", dtype)
    return Spec(reduced_shape("mean", input, dim, keepdim), dtype)


@mean.preparation
def _(out: np.ndarray, input: np.ndarray, dim: Dims, *_: Any) -> Launch:
    return _prepare_total(MEAN, out, input, dim, float(input.size // (out.size or 1)))


@mean.expression
def _(input: np.ndarray, dim: Dims, keepdim: bool, dtype: DType) -> Any:
    sums = twin_terms(input, dtype).sum(axes_of(dim, input.ndim), keepdims=keepdim)
    return sums / count_of(input.shape, dim)


def mean_gradient(grad: Tensor, input_shape: Shape, dim: Dims) -> Tensor:
    return (restored(grad, input_shape, dim) / count_of(input_shape, dim)).expand(input_shape)


mean.derivative(input=mean_gradient)


@structured(along="dim", autocast="float32")
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Spec:
    """The product over some dimensions, or all. Integers and bools are multiplied as int64."""
    return Spec(reduced_shape("prod", input, dim, keepdim), total_dtype("prod", input, dtype))


prod.preparation(lambda out, input, dim, *_: _prepare_total(_PRODUCT, out, input, dim, None))


@prod.expression
def _(input: np.ndarray, dim: Dims, keepdim: bool, dtype: DType) -> Any:
    return twin_terms(input, dtype).prod(axes_of(dim, input.ndim), keepdims=keepdim)


def _prod_gradient(grad: Tensor, input: Tensor, dim: Dims) -> Tensor:
    """The product of the other elements. Zeros cannot be divided out, so they are kept apart."""
    input = input.to(dtypes.widened(grad._dtype))
    is_zero = input == 0
    nonzero, zeros = choose(is_zero, 1, input), choose(is_zero, input, 0)
    other_zeros = total(is_zero, dim, True) - is_zero.to(dtypes.int64)
    # A lone zero stays in the graph, since the second derivative passes through it.
    lone_zero = choose(other_zeros == 1, total(zeros, dim, True) - zeros, 0)
    others = prod(nonzero, dim, True) / nonzero * choose(other_zeros == 0, 1, lone_zero)
    return restored(grad, input._shape, dim) * others


prod.derivative(input=_prod_gradient)


@structured(along="dim", out=False)
def count_nonzero(input: Tensor, dim: Dims = None) -> Spec:
    """How many elements are not zero, over some dimensions or all."""
    return Spec(reduced_shape("count_nonzero", input, dim, False), dtypes.int64)


@count_nonzero.implementation
def _(out: np.ndarray, input: np.ndarray, dim: Dims) -> None:
    fold_into(out, _COUNT, compute_type(input.dtype), input, axes_of(dim, input.ndim))


@count_nonzero.expression
def _(input: np.ndarray, dim: Dims) -> Any:
    return (input != 0).sum(axes_of(dim, input.ndim))


def _quantifier(name: str, reducer: str, summary: str) -> Primitive:
    fold = Fold(reducer, is_nonzero, gives=boolean)

    # Unlike the other reductions, these take an empty list to name no dimension.
    def names_none(dim: Dims) -> bool:
        return isinstance(dim, tuple | list) and not dim

    def axes(input: np.ndarray, dim: Dims) -> Shape:
        return () if names_none(dim) else axes_of(dim, input.ndim)

    def rule(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Spec:
        shape = input._shape if names_none(dim) else reduced_shape(name, input, dim, keepdim)
        return Spec(shape, dtypes.uint8 if input._dtype is dtypes.uint8 else dtypes.boolean)

    rule.__doc__ = f"{summary} The result is bool, except that uint8 gives uint8."
    op = structured(name=name, along="dim")(rule)

    @op.implementation
    def _(out: np.ndarray, input: np.ndarray, dim: Dims, keepdim: bool) -> None:
        fold_into(out, fold, compute_type(input.dtype), input, axes(input, dim))

    @op.expression
    def _(input: np.ndarray, dim: Dims, keepdim: bool) -> Any:
        return getattr(input, name)(axes(input, dim), keepdims=keepdim)

    return op


_quantifier("all", "min", "Whether every element is nonzero, over some dimensions or all.")
_quantifier("any", "max", "Whether some element is nonzero, over some dimensions or all.")
