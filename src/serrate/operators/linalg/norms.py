"""Norms of vectors and of matrices, and condition numbers."""

from collections.abc import Sequence
from math import inf

from serrate.core import dtypes
from serrate.core.dtypes import Number
from serrate.core.geometry import Dims, as_integers, wrap_dims
from serrate.core.tensor import Tensor
from serrate.operators.linalg.common import (
    check_matrices,
    identity,
    matrices,
    public,
    rounded,
    wide,
)
from serrate.operators.linalg.solving import solved
from serrate.operators.linalg.spectra import singular_values
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.reductions.arguments import count_of, without
from serrate.operators.reductions.statistics import vector_norm

DType = dtypes.dtype | None


def _converted(name: str, input: Tensor, dtype: DType) -> Tensor:
    given = input._dtype
    if not given._is_inexact:
        raise RuntimeError(f"{name}: it needs floating point, not {given}; convert with float()")
    dtype = given if dtype is None else dtypes.as_dtype(name, dtype)
    if dtypes.promote_types(given, dtype) is not dtype or dtype.is_complex != given.is_complex:
        raise RuntimeError(f"{name}: {dtype} is no wider form of {given}; pass one that is")
    return input.to(dtype)


@public(along="dim", autocast=None)
def linalg_vector_norm(
    x: Tensor, ord: Number = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some dimensions, or all. `ord` may be infinite."""
    x = _converted("linalg.vector_norm", x, dtype)
    if isinstance(ord, int | float) and (ord < 0 or ord == inf) and not count_of(x._shape, dim):
        raise RuntimeError(
            f"linalg.vector_norm: no elements have no norm of order {ord}, and the shape is "
            f"{list(x._shape)}; use dimensions that are not empty"
        )
    return vector_norm(x.abs() if x._dtype.is_complex else x, ord, dim, keepdim)


def _matrix_norm(name: str, A: Tensor, ord: Number | str) -> Tensor:
    if ord == "fro":
        return linalg_vector_norm(A, 2, (-2, -1))
    if ord == "nuc":
        return singular_values(A).sum(-1)
    if isinstance(ord, str) or ord not in (1, -1, 2, -2, inf, -inf):
        raise RuntimeError(f'{name}: the order is {ord!r}; use "fro", "nuc", ±1, ±2 or ±inf')
    sizes = singular_values(A) if abs(ord) == 2 else A.abs().sum(-2 if abs(ord) == 1 else -1)
    if ord < 0:
        return sizes.amin(-1)
    return sizes.amax(-1) if sizes._shape[-1] else sizes.sum(-1)


@public(along="dim", autocast=None)
def linalg_matrix_norm(
    input: Tensor,
    ord: Number | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType = None,
) -> Tensor:
    """A norm of the matrices in two dimensions.

    "fro" treats each as a vector, and "nuc" sums its singular values. 2, 1 and `inf` give the
    largest singular value, column sum and row sum of magnitudes; their negatives, the smallest.
    """
    name = "linalg.matrix_norm"
    check_matrices(name, input)
    dims = wrap_dims(name, dim, input.ndim)
    if len(dims) != 2:
        raise RuntimeError(f"{name}: `dim` is {dim}; name two dimensions")
    A = _converted(name, input, dtype)
    norms = rounded(_matrix_norm(name, wide(A).movedim(dims, (-2, -1)), ord), A)
    return norms.reshape(without(A._shape, dims, True)) if keepdim else norms


@public(along="dim", autocast=None)
def linalg_norm(
    input: Tensor,
    ord: Number | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType = None,
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. With no `ord`, the 2-norm."""
    dims = tuple(range(input.ndim)) if dim is None else as_integers("linalg.norm", "`dim`", dim)
    if len(dims) not in (1, 2) and (ord is not None or dim is not None):
        raise RuntimeError(f"linalg.norm: it would cover {len(dims)} dimensions; name one or two")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return linalg_matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return linalg_vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@public()
def linalg_cond(input: Tensor, p: Number | str | None = None) -> Tensor:
    """The condition number: a matrix's norm times its inverse's, by default with the 2-norm."""
    by_values = p in (None, 2, -2)
    A = matrices("linalg.cond", input, square=not by_values)
    if not A._shape[-1] or not A._shape[-2]:
        return rounded(_matrix_norm("linalg.cond", A, "fro"), input)
    if p is None or by_values:
        sizes = singular_values(A)
        top, bottom = (-1, 0) if p == -2 else (0, -1)
        return rounded(sizes[..., top] / sizes[..., bottom], input)
    inverse, info = solved(A, identity(A))
    inverse = choose(info[..., None, None] != 0, 0, inverse)
    product = _matrix_norm("linalg.cond", A, p) * _matrix_norm("linalg.cond", inverse, p)
    return rounded(choose(info != 0, inf, product), input)
