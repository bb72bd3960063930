"""Matrices as `P @ L @ U`, by elimination. Pivots are LAPACK's: row swaps, counted from 1."""

from math import prod
from typing import Any

import numpy as np

from serrate.core import dtypes
from serrate.core.operator import Api
from serrate.core.tensor import Spec, Tensor
from serrate.operators.creation import arange
from serrate.operators.joining import cat
from serrate.operators.linalg.common import (
    check_info,
    check_matrices,
    check_pivots,
    factorisation,
    identity,
    info_spec,
    matrices,
    public,
    results,
    rounded,
    solution_spec,
    wide,
)
from serrate.operators.linalg.elimination import factor_columns, solve_beside
from serrate.operators.linalg.triangular import divided, substitute, substituted

SINGULAR = "is singular, since pivot {} is zero; linalg.lstsq and linalg.pinv take any matrix"
# Past this many columns, a matrix product is quicker than the kernel.
_WIDEST = 384


def magnitudes(values: Any) -> Any:
    """The measure by which LAPACK chooses pivots."""
    return np.abs(values.real) + np.abs(values.imag) if np.iscomplexobj(values) else np.abs(values)


def _swap_rows(array: np.ndarray, row: int, others: np.ndarray) -> None:
    each = np.arange(len(array))
    array[:, row], array[each, others] = array[each, others], array[:, row].copy()


def _solve_beside(LU: np.ndarray, start: int, stop: int, right: int, compiled: bool) -> None:
    """Divide these rows, from column `stop` up to `right`, by their block of L."""
    rows = slice(start, stop)
    if right == stop:
        return
    if compiled and stop - start <= _WIDEST:
        solve_beside(LU, start, stop, right)
    else:
        substitute(LU[:, rows, rows], LU[:, rows, stop:right], upper=False, unit=True)


def _eliminate(
    LU: np.ndarray, swaps: np.ndarray, start: int, stop: int, pivot: bool, compiled: bool
) -> None:
    """Factor some columns, half by half, so that nearly all the work is in matrix products."""
    if compiled and stop - start <= _WIDEST:
        factor_columns(LU, swaps, start, stop, bool(pivot))
    elif stop - start == 1:
        if pivot:
            swaps[:, start] += magnitudes(LU[:, start:, start]).argmax(1)
            _swap_rows(LU, start, swaps[:, start])
        top = LU[:, start, start, None]
        LU[:, stop:, start] /= np.where(top == 0, 1, top)
    elif stop > start:
        middle = (start + stop) // 2
        left, right = slice(start, middle), slice(middle, stop)
        _eliminate(LU, swaps, start, middle, pivot, compiled)
        _solve_beside(LU, start, middle, stop, compiled)
        LU[:, middle:, right] -= LU[:, middle:, left] @ LU[:, left, right]
        _eliminate(LU, swaps, middle, stop, pivot, compiled)


def factor_arrays(
    A: np.ndarray, pivot: bool, compiled: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    batch, steps = A.shape[:-2], min(A.shape[-2:])
    LU = A.reshape(prod(batch), *A.shape[-2:]).copy()
    swaps = np.tile(np.arange(steps), (len(LU), 1))
    _eliminate(LU, swaps, 0, steps, pivot, compiled)
    _solve_beside(LU, 0, steps, LU.shape[2], compiled)
    is_zero = LU.diagonal(0, 1, 2) == 0
    # A column of False in front makes the first zero's position count from 1, and none give 0.
    info = np.pad(is_zero, [(0, 0), (1, 0)]).argmax(1)
    return LU.reshape(A.shape), swaps.reshape(*batch, steps) + 1, info.reshape(batch)


@factorisation("LU", "pivots", "info")
def lu_factors(A: Tensor, pivot: bool) -> tuple[Spec, Spec, Spec]:
    """L below the diagonal and U on and above it."""
    check_matrices("linalg.lu_factor", A)
    batch = A._shape[:-2]
    pivots = Spec((*batch, min(A._shape[-2:])), dtypes.int32)
    return Spec(A._shape, A._dtype), pivots, info_spec(batch)


lu_factors.expression(factor_arrays)


@lu_factors.implementation
def _(LU: np.ndarray, pivots: np.ndarray, info: np.ndarray, A: np.ndarray, pivot: bool) -> None:
    with np.errstate(all="ignore"):
        LU[...], pivots[...], info[...] = factor_arrays(A, pivot, A.dtype.char in "fd")


@factorisation()
def pivoted_order(pivots: Tensor, rows: int) -> Spec:
    """For each row of `L @ U`, the row of the matrix that it is."""
    if not pivots._shape or pivots._shape[-1] > rows or pivots._dtype not in dtypes.INTEGERS:
        raise RuntimeError(
            f"lu_unpack: the pivots are {pivots._dtype} {list(pivots._shape)}; "
            f"pass integers, at most {rows} for each matrix"
        )
    return Spec((*pivots._shape[:-1], rows), dtypes.int64)


@pivoted_order.expression
def order_array(pivots: np.ndarray, rows: int) -> np.ndarray:
    if (outside := pivots[(pivots < 1) | (pivots > rows)]).size:
        raise RuntimeError(f"lu_unpack: a pivot is {outside[0]}; they must be from 1 to {rows}")
    swaps = pivots.reshape(prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    order = np.tile(np.arange(rows), (len(swaps), 1))
    for row in range(swaps.shape[1]):
        _swap_rows(order, row, swaps[:, row])
    return order.reshape(*pivots.shape[:-1], rows)


def _rows_in(B: Tensor, order: Tensor, shape: tuple[int, ...]) -> Tensor:
    return B.expand(shape).gather(-2, order.unsqueeze(-1).expand(shape))


def _triangles(LU: Tensor) -> tuple[Tensor, Tensor]:
    steps = min(LU._shape[-2:])
    lower = LU[..., :steps]
    return lower.tril(-1) + identity(lower), LU[..., :steps, :].triu()


def _lu_gradient(grad: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    """The square block has the usual formula. What lies beyond is a triangular solve by it."""
    rows, columns = LU._shape[-2:]
    steps = min(rows, columns)
    L, U = _triangles(LU[..., :steps, :steps])
    by_lower = by_upper = grad[..., :steps, :steps]
    if columns > steps:
        beyond = substituted(L.mH, grad[..., steps:], True)
        by_lower = by_lower - beyond @ LU[..., steps:].mH
    elif rows > steps:
        beyond = divided(grad[..., steps:, :], U.mH, False)
        by_upper = by_upper - LU[..., steps:, :].mH @ beyond
    inner = (L.mH @ by_lower).tril(-1) + (by_upper @ U.mH).triu()
    whole = divided(substituted(L.mH, inner, True), U.mH, False)
    if rows != columns:
        whole = cat([whole, beyond], -1 if columns > rows else -2)
    return _rows_in(whole, pivoted_order(pivots, rows).argsort(-1), whole._shape)


lu_factors.derivative(A=_lu_gradient)


def _factored(name: str, A: Tensor, pivot: bool, check: bool) -> Any:
    LU, pivots, info = lu_factors(matrices(name, A), pivot)
    if check:
        check_info(name, info, SINGULAR)
    return results("linalg.lu_factor_ex", A, LU, pivots, info)


@public(outputs=("LU", "pivots"))
def linalg_lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """L and U in one matrix, and the row swaps, for `lu_solve`. A singular matrix is an error."""
    LU, pivots, _ = _factored("linalg.lu_factor", A, pivot, True)
    return results("linalg.lu_factor", A, LU, pivots)


@public(outputs=("LU", "pivots", "info"))
def linalg_lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    """`lu_factor`, and for each matrix 0 or the position of the first zero pivot, from 1."""
    return _factored("linalg.lu_factor_ex", A, pivot, check_errors)


@public(Api.BOTH)
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    """L and U in one matrix, the row swaps, and if asked for, the first zero pivot's position."""
    return tuple(_factored("lu", A, pivot, False))[: 3 if get_infos else 2]


@public(Api.FUNCTION, outputs=("P", "L", "U"), autocast="keep")
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    """P, L and U from what `linalg.lu_factor` gave. Those not asked for are empty."""
    check_matrices("lu_unpack", LU_data)
    P, L, U = (LU_data.new_empty(0) for _ in range(3))
    if unpack_data:
        L, U = _triangles(LU_data)
    if unpack_pivots:
        check_pivots("lu_unpack", LU_data, LU_pivots)
        order = pivoted_order(LU_pivots, LU_data._shape[-2])
        rows = arange(LU_data._shape[-2], device=order.device)
        P = (rows.unsqueeze(-1) == order.unsqueeze(-2)).to(LU_data._dtype)
    return results("lu_unpack", LU_data, P, L, U)


@public(outputs=("P", "L", "U"))
def linalg_lu(A: Tensor, *, pivot: bool = True) -> Any:
    """A permutation, a lower triangle with ones on its diagonal and an upper one: `P @ L @ U`."""
    LU, pivots, info = _factored("linalg.lu", A, pivot, False)
    if not pivot:
        # A zero in the last pivot divides nothing.
        check_info(
            "linalg.lu", info * (info < A._shape[-2]), "has a zero as pivot {}; use pivot=True"
        )
    P, L, U = lu_unpack(LU, pivots, True, pivot)
    return results("linalg.lu", A, P, L, U)


@public()
def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """X in `A @ X = B`, or unless `left` in `X @ A = B`, from `lu_factor(A)`.

    With `adjoint`, `A.mH` stands for A.
    """
    shape = solution_spec("linalg.lu_solve", LU, B, left).shape
    check_pivots("linalg.lu_solve", LU, pivots)
    if not left:
        return linalg_lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH.clone()
    order, factors = pivoted_order(pivots, LU._shape[-1]), wide(LU)
    if adjoint:
        X = substituted(factors.mH, substituted(factors.mH, wide(B), False), True, True)
        return rounded(_rows_in(X, order.argsort(-1), shape), B)
    X = substituted(factors, _rows_in(wide(B), order, shape), False, True)
    return rounded(substituted(factors, X, True), B)


@public(Api.BOTH)
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """X in `A @ X = input`, from `linalg.lu_factor(A)`."""
    return linalg_lu_solve(LU_data, LU_pivots, input)
