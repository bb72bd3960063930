"""Square systems and inverses."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from serrate.core.geometry import as_integer, wrap_dims
from serrate.core.operator import Api
from serrate.core.tensor import Spec, Tensor
from serrate.operators.linalg.common import (
    check_info,
    check_matrices,
    factorisation,
    identity,
    info_spec,
    public,
    results,
    rounded,
    solution_spec,
    wide,
)
from serrate.operators.linalg.lu import SINGULAR, factor_arrays, order_array
from serrate.operators.linalg.triangular import substitute


@factorisation("X", "info")
def solved(A: Tensor, B: Tensor) -> tuple[Spec, Spec]:
    """X in `A @ X = B`."""
    return solution_spec("linalg.solve", A, B), info_spec(A._shape[:-2])


def _solve_arrays(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    if A.ndim > 2 or B.ndim == 2:
        return np.linalg.solve(A, B)
    # One matrix is factored once, with the whole batch as its columns.
    columns = np.moveaxis(B, -2, 0)
    X = np.linalg.solve(A, columns.reshape(len(A), prod(columns.shape[1:])))
    return np.moveaxis(X.reshape(columns.shape), 0, -2)


@solved.expression
def _(A: np.ndarray, B: np.ndarray) -> tuple[np.ndarray, Any]:
    try:
        return _solve_arrays(A, B), np.zeros(A.shape[:-2], np.int32)
    except np.linalg.LinAlgError:
        # NumPy gives up on the whole batch, and does not say where.
        LU, pivots, info = factor_arrays(A.astype(np.promote_types(A.dtype, np.float64)), True)
    shape = np.broadcast_shapes(A.shape[:-2], B.shape[:-2]) + B.shape[-2:]
    order = np.broadcast_to(order_array(pivots, A.shape[-1])[..., None], shape)
    X = np.take_along_axis(np.broadcast_to(B, shape), order, -2).astype(LU.dtype)
    substitute(LU, X, upper=False, unit=True)
    substitute(LU, X, upper=True, unit=False)
    return X, info


solved.derivative(
    A=lambda grad, A, X: -solved(A.mH, grad).X @ X.mH, B=lambda grad, A: solved(A.mH, grad).X
)


def _solution(name: str, A: Tensor, B: Tensor, left: bool, check: bool) -> tuple[Tensor, Tensor]:
    is_vector = B.ndim == 1 or B._shape == A._shape[:-1]
    if is_vector and not left:
        raise RuntimeError(f"{name}: with left=False, B cannot be vectors; use B.unsqueeze(-2)")
    sides = B.unsqueeze(-1) if is_vector else B
    solution_spec(name, A, sides, left)
    X, info = solved(wide(A), wide(sides)) if left else solved(wide(A.mT), wide(sides.mT))
    if check:
        check_info(name, info, SINGULAR)
    return rounded(X.squeeze(-1) if is_vector else X if left else X.mT, A), info


@public()
def linalg_solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X in `A @ X = B`, or unless `left` in `X @ A = B`. B may be a vector for each matrix."""
    return _solution("linalg.solve", A, B, left, True)[0]


@public(outputs=("result", "info"))
def linalg_solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """`solve`, and for each matrix 0 or the position of the first zero pivot, from 1."""
    X, info = _solution("linalg.solve_ex", A, B, left, check_errors)
    return results("linalg.solve_ex", A, X, info)


def _inverted(name: str, A: Tensor, check: bool) -> tuple[Tensor, Tensor]:
    check_matrices(name, A, square=True)
    return _solution(name, A, identity(A).expand(A._shape), True, check)


@public()
def linalg_inv(A: Tensor) -> Tensor:
    """The inverse of each matrix. A singular one is an error."""
    return _inverted("linalg.inv", A, True)[0]


@public(outputs=("inverse", "info"))
def linalg_inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    """`inv`, and for each matrix 0 or the position of the first zero pivot, from 1."""
    X, info = _inverted("linalg.inv_ex", A, check_errors)
    return results("linalg.inv_ex", A, X, info)


@public(Api.BOTH)
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix. A singular one is an error."""
    return _inverted("inverse", input, True)[0]


def _as_square(name: str, A: Tensor, leading: int) -> Tensor:
    rows, columns = prod(A._shape[:leading]), prod(A._shape[leading:])
    if rows != columns or leading < 0:
        raise RuntimeError(
            f"{name}: in the shape {list(A._shape)}, the first {leading} sizes multiply to {rows} "
            f"and the rest to {columns}; those must be equal"
        )
    return A.reshape(rows, columns)


@public(along=None)
def linalg_tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse under `tensordot`, with the first `ind` dimensions as the rows."""
    if as_integer("linalg.tensorinv", "`ind`", ind) < 1:
        raise RuntimeError(f"linalg.tensorinv: `ind` is {ind}; pass 1 or more")
    X = _inverted("linalg.tensorinv", _as_square("linalg.tensorinv", input, ind), True)[0]
    return X.reshape(input._shape[ind:] + input._shape[:ind])


@public(along=None)
def linalg_tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """X in `tensordot(input, X, X.ndim) = other`, once `dims` have been moved to the end."""
    name = "linalg.tensorsolve"
    last = () if dims is None else wrap_dims(name, dims, input.ndim)
    A = input.permute([*[dim for dim in range(input.ndim) if dim not in last], *last])
    X = _solution(name, _as_square(name, A, other.ndim), other.flatten(), True, True)[0]
    return X.reshape(A._shape[other.ndim :])
