"""Symmetric matrices as `L @ D @ L.mT`, with Bunch and Kaufman's pivoting, in LAPACK's format.

D has blocks of size 1 and 2, and a block of size 2 has the same negative pivot twice. A swap moves
only the rows and columns that are still to be factored.
"""

from math import sqrt
from typing import Any

import numpy as np

from serrate.core import dtypes
from serrate.core.tensor import Spec, Tensor
from serrate.operators.linalg.common import (
    check_info,
    check_matrices,
    check_pivots,
    factorisation,
    info_spec,
    matrices,
    public,
    results,
    rounded,
    solution_spec,
    wide,
)
from serrate.operators.linalg.lu import SINGULAR, magnitudes

# The threshold that bounds the growth of the elements best.
_ALPHA = (1 + sqrt(17)) / 8


def _mirrored(block: np.ndarray, hermitian: bool) -> np.ndarray:
    return block.T.conj() if hermitian else block.T


def _completed(lower: np.ndarray, hermitian: bool) -> np.ndarray:
    whole = np.tril(lower) + _mirrored(np.tril(lower, -1), hermitian)
    if hermitian:
        np.fill_diagonal(whole, whole.diagonal().real)
    return whole


def _inverse(block: np.ndarray) -> np.ndarray:
    if len(block) == 1:
        return 1 / block
    # Scaled by the corner, which is the largest element, so that no product overflows.
    (a, b), (c, d) = block / block[1, 0]
    return np.array([[d, -b], [-c, a]]) / (a * d - b * c) / block[1, 0]


def _next_block(rest: np.ndarray) -> tuple[int, int]:
    """The size of the next block of D, and the row to swap into its last place."""
    column = magnitudes(rest[:, 0])
    row = int(column[1:].argmax()) + 1 if len(rest) > 1 else 0
    if not column[0] < _ALPHA * column[row]:
        return 1, 0
    across = np.delete(magnitudes(rest[row]), row).max()
    if column[0] >= _ALPHA * column[row] * (column[row] / across):
        return 1, 0
    return 1 if magnitudes(rest[row, row]) >= _ALPHA * across else 2, row


def _factor_one(work: np.ndarray, pivots: np.ndarray) -> int:
    start = info = 0
    while start < len(work):
        rest = work[start:, start:]
        size, row = _next_block(rest)
        pair = [size - 1, row]
        rest[pair] = rest[pair[::-1]]
        rest[:, pair] = rest[:, pair[::-1]]
        pivots[start : start + size] = (start + row + 1) * (1 if size == 1 else -1)
        if size == 1 and not magnitudes(rest[0, 0]) > 0:
            info = info or start + 1
        else:
            multipliers = rest[size:, :size] @ _inverse(rest[:size, :size])
            rest[size:, size:] -= multipliers @ rest[:size, size:]
            rest[size:, :size] = multipliers
        start += size
    return info


@factorisation("LD", "pivots", "info")
def ldl_factors(A: Tensor, hermitian: bool) -> tuple[Spec, Spec, Spec]:
    """L and D in one lower triangle, from A's lower triangle."""
    check_matrices("linalg.ldl_factor", A, square=True)
    return Spec(A._shape, A._dtype), Spec(A._shape[:-1], dtypes.int32), info_spec(A._shape[:-2])


@ldl_factors.expression
def _(A: np.ndarray, hermitian: bool) -> tuple[np.ndarray, ...]:
    LD = np.empty(A.shape, A.dtype)
    pivots, info = np.empty(A.shape[:-1], np.int32), np.empty(A.shape[:-2], np.int32)
    for each in np.ndindex(info.shape):
        LD[each] = _completed(A[each], hermitian)
        info[each] = _factor_one(LD[each], pivots[each])
    return np.tril(LD), pivots, info


def _blocks(pivots: list[int]) -> list[tuple[int, int, list[int]]]:
    """Where each block of D starts and stops, and the two rows that were swapped for it."""
    blocks, start = [], 0
    while start < len(pivots):
        pivot = pivots[start]
        stop = start + (2 if pivot < 0 else 1)
        if not 1 <= abs(pivot) <= len(pivots) or pivots[start:stop] != [pivot] * (stop - start):
            raise RuntimeError(
                f"linalg.ldl_solve: pivot {start} is {pivot}; pass those that ldl_factor gave"
            )
        blocks.append((start, stop, [stop - 1, abs(pivot) - 1]))
        start = stop
    return blocks


def _solve_one(LD: np.ndarray, pivots: list[int], X: np.ndarray, hermitian: bool) -> None:
    blocks = _blocks(pivots)
    for start, stop, pair in blocks:
        X[pair] = X[pair[::-1]]
        X[stop:] -= LD[stop:, start:stop] @ X[start:stop]
        X[start:stop] = _inverse(_completed(LD[start:stop, start:stop], hermitian)) @ X[start:stop]
    for start, stop, pair in reversed(blocks):
        X[start:stop] -= _mirrored(LD[stop:, start:stop], hermitian) @ X[stop:]
        X[pair] = X[pair[::-1]]


@factorisation()
def ldl_solved(LD: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> Spec:
    """X in `A @ X = B`."""
    spec = solution_spec("linalg.ldl_solve", LD, B)
    check_pivots("linalg.ldl_solve", LD, pivots)
    return spec


@ldl_solved.expression
def _(LD: np.ndarray, pivots: np.ndarray, B: np.ndarray, hermitian: bool) -> np.ndarray:
    batch = np.broadcast_shapes(LD.shape[:-2], B.shape[:-2])
    LD, X = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (LD, B))
    X, pivots = X.copy(), np.broadcast_to(pivots, LD.shape[:-1])
    for each in np.ndindex(batch):
        _solve_one(LD[each], pivots[each].tolist(), X[each], hermitian)
    return X


@public(outputs=("LD", "pivots", "info"))
def linalg_ldl_factor_ex(
    input: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> Any:
    """`ldl_factor`, and for each matrix 0 or the position of the first zero in D, from 1."""
    LD, pivots, info = ldl_factors(matrices("linalg.ldl_factor", input, square=True), hermitian)
    if check_errors:
        check_info("linalg.ldl_factor", info, SINGULAR)
    return results("linalg.ldl_factor_ex", input, LD, pivots, info)


@public(outputs=("LD", "pivots"))
def linalg_ldl_factor(input: Tensor, *, hermitian: bool = False) -> Any:
    """The factors of a symmetric or Hermitian matrix and the swaps, for `ldl_solve`."""
    LD, pivots, _ = linalg_ldl_factor_ex(input, hermitian=hermitian, check_errors=True)
    return results("linalg.ldl_factor", input, LD, pivots)


@public()
def linalg_ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """X in `A @ X = B`, from `ldl_factor(A)`."""
    solution_spec("linalg.ldl_solve", LD, B)
    return rounded(ldl_solved(wide(LD), pivots, wide(B), hermitian), B)
