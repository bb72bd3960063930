"""Powers and exponentials of matrices, and `linalg`'s forms of the products."""

from math import comb, perm

import numpy as np

from serrate.core import dtypes
from serrate.core.geometry import as_integer
from serrate.core.operator import Api, Tensors
from serrate.core.tensor import Spec, Tensor
from serrate.operators.joining import cat
from serrate.operators.linalg.common import (
    check_matrices,
    check_same_dtype,
    factorisation,
    identity,
    matrices,
    public,
    rounded,
    wide,
)
from serrate.operators.linalg.solving import linalg_inv
from serrate.operators.products import chained, cross

# Padé's approximant of this degree is exact to float64 for a norm of at most 1.
_DEGREE = 8


@factorisation()
def matrix_exponential(A: Tensor) -> Spec:
    """The exponential, by scaling and squaring."""
    check_matrices("linalg.matrix_exp", A, square=True)
    return Spec(A._shape, A._dtype)


@matrix_exponential.expression
def _(A: np.ndarray) -> np.ndarray:
    A = A.astype(np.promote_types(A.dtype, np.float64))
    if A.shape[-1] < 2:
        return np.exp(A)
    norms = np.abs(A).sum(-2, keepdims=True).max(-1, keepdims=True)
    is_finite = np.isfinite(norms)
    halvings = np.maximum(np.frexp(np.where(is_finite, norms, 0))[1], 0)
    A = np.where(is_finite, A, 0) * 0.5**halvings
    square, power = A @ A, np.eye(A.shape[-1])
    even = odd = np.zeros_like(A)
    for k in range(0, _DEGREE + 1, 2):
        power = power @ square if k else power
        even = even + comb(_DEGREE, k) / perm(2 * _DEGREE, k) * power
        odd = odd + comb(_DEGREE, k + 1) / perm(2 * _DEGREE, k + 1) * power
    result = np.linalg.solve(even - A @ odd, even + A @ odd)
    for step in range(halvings.max(initial=0)):
        result = np.where(halvings > step, result @ result, result)
    return np.where(is_finite, result, np.nan)


def _exponential_gradient(grad: Tensor, A: Tensor) -> Tensor:
    """It is the upper right block of the exponential of `[[A.mH, grad], [0, A.mH]]`."""
    size = A._shape[-1]
    # A large gradient would call for more squarings, each of which loses accuracy.
    scale = grad.detach().abs().sum((-2, -1), True).clamp_min(1)
    top, bottom = cat([A.mH, grad / scale], -1), cat([A.new_zeros(A._shape), A.mH], -1)
    return matrix_exponential(cat([top, bottom], -2))[..., :size, size:] * scale


matrix_exponential.derivative(A=_exponential_gradient)


@public(out=False, autocast="keep")
def linalg_matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix: the sum of its powers over their factorials."""
    return rounded(matrix_exponential(matrices("linalg.matrix_exp", input, square=True)), input)


@public(Api.BOTH, out=False, autocast="keep")
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix: the sum of its powers over their factorials."""
    return linalg_matrix_exp(input)


@public(autocast=None)
def linalg_matrix_power(input: Tensor, n: int) -> Tensor:
    """Each matrix times itself, with `n` factors. A negative `n` takes the inverse."""
    n, shape = as_integer("linalg.matrix_power", "the power", n), input._shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise RuntimeError(f"linalg.matrix_power: the shape is {list(shape)}; pass [..., n, n]")
    if n in (0, 1):
        # Written over a copy, so that the result has a gradient, if only of zeros.
        return input.clone() if n else input.clone().copy_(identity(input))
    result = base = linalg_inv(wide(input)) if n < 0 else wide(input)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return rounded(result, input)


@public(Api.BOTH, autocast=None)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each matrix times itself, with `n` factors. A negative `n` takes the inverse."""
    return linalg_matrix_power(input, n)


@public(out=False, autocast=None, along=(-1,))
def linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """For each element a row of its powers from 0 to `N - 1`. By default the result is square."""
    values = x if x.ndim else x.unsqueeze(0)
    count = values._shape[-1] if N is None else as_integer("linalg.vander", "`N`", N)
    if count < 2:
        raise RuntimeError(f"linalg.vander: there would be {count} columns; ask for 2 or more")
    column = (wide(values) if x._dtype._is_inexact else values.to(dtypes.int64)).unsqueeze(-1)
    powers = column.expand(*values._shape, count - 1).cumprod(-1)
    whole = cat([column.new_ones(column._shape), powers], -1)
    return rounded(whole, x)


@public(autocast="narrow", along=None)
def linalg_multi_dot(tensors: Tensors) -> Tensor:
    """The product of two or more matrices, bracketed so that it takes the least work.

    The first may be a vector, as a row, and the last, as a column.
    """
    if len(tensors) < 2:
        raise RuntimeError(f"linalg.multi_dot: got {len(tensors)} tensors; pass at least two")
    first, *middle, last = tensors
    row = first.unsqueeze(0) if first.ndim == 1 else first
    column = last.unsqueeze(1) if last.ndim == 1 else last
    product = chained("linalg.multi_dot", [row, *middle, column])
    return product.view(first._shape[:-1] + last._shape[1:])


@public(autocast="narrow", along="dim")
def linalg_vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Dot products along a dimension, with `x` conjugated. The two broadcast."""
    check_same_dtype("linalg.vecdot", x, y)
    if not x._dtype._is_inexact:
        raise RuntimeError(f"linalg.vecdot: it needs floating point, not {x._dtype}; use float()")
    return rounded((wide(x.conj()) * y).sum(dim), x)


@public(autocast=None, along="dim")
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Cross products of vectors along a dimension of size 3."""
    return cross(input, other, dim)


@public(out=False, autocast=None, along=None)
def linalg_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of each matrix. A positive offset is above the main one."""
    return A.diagonal(offset, dim1, dim2)
