"""Positive-definite matrices as `L @ L.mH`."""

from contextlib import suppress
from typing import Any

import numpy as np

from serrate.core.operator import Api
from serrate.core.tensor import Spec, Tensor
from serrate.operators.linalg.common import (
    adjoint_array,
    check_info,
    check_matrices,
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
from serrate.operators.linalg.triangular import divided, substituted, substitution


@factorisation("L", "info")
def cholesky_factor(A: Tensor) -> tuple[Spec, Spec]:
    """The lower factor, from A's lower triangle."""
    check_matrices("linalg.cholesky", A, square=True)
    return Spec(A._shape, A._dtype), info_spec(A._shape[:-2])


@cholesky_factor.expression
def _(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    info = np.zeros(A.shape[:-2], np.int32)
    with suppress(np.linalg.LinAlgError):
        if not np.isnan(L := np.linalg.cholesky(A)).any():
            return L, info
    # NumPy says neither which matrix failed nor where, so go through the columns.
    L = np.tril(A)
    for j in range(A.shape[-1]):
        column = L[..., j:, j : j + 1] - L[..., j:, :j] @ adjoint_array(L[..., j : j + 1, :j])
        square = column[..., :1, :].real
        info[(info == 0) & ~(square[..., 0, 0] > 0)] = j + 1
        np.copyto(L[..., j:, j : j + 1], column / np.sqrt(square), where=info[..., None, None] == 0)
    return L, info


def _cholesky_gradient(grad: Tensor, L: Tensor) -> Tensor:
    inner = (L.mH @ grad).tril()
    symmetric = (inner + inner.tril(-1).mH) / 2
    return divided(substituted(L.mH, symmetric, True), L, False)


cholesky_factor.derivative(A=_cholesky_gradient)


def _factored(name: str, input: Tensor, upper: bool, check: bool) -> tuple[Tensor, Tensor]:
    A = matrices(name, input, square=True)
    L, info = cholesky_factor(A.mH if upper else A)
    if check:
        problem = "is not positive-definite, from its leading {0} by {0} block on"
        check_info(name, info, f"{problem}; add a small amount to its diagonal")
    return rounded(L.mH.clone() if upper else L, input), info


@public()
def linalg_cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L for which `L @ L.mH` is the input, or with `upper`, `L.mH`."""
    return _factored("linalg.cholesky", input, upper, True)[0]


@public(outputs=("L", "info"))
def linalg_cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """`cholesky`, and for each matrix 0 or the size of the first block that is not definite."""
    L, info = _factored("linalg.cholesky_ex", input, upper, check_errors)
    return results("linalg.cholesky_ex", input, L, info)


@public(Api.BOTH)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular L for which `L @ L.mH` is the input, or with `upper`, `L.mH`."""
    return _factored("cholesky", input, upper, True)[0]


@factorisation()
def cholesky_solved(L: Tensor, B: Tensor) -> Spec:
    """X in `L @ L.mH @ X = B`."""
    return solution_spec("cholesky_solve", L, B)


cholesky_solved.expression(
    lambda L, B: substitution(adjoint_array(L), substitution(L, B, False, False), True, False)
)


def _gradient_of_factor(grad: Tensor, L: Tensor, result: Tensor) -> Tensor:
    """As in PyTorch, the zeros above the diagonal get a gradient too."""
    half = cholesky_solved(L, grad) @ result.mH
    return -(half + half.mH) @ L.tril()


cholesky_solved.derivative(L=_gradient_of_factor, B=lambda grad, L: cholesky_solved(L, grad))


def _solved(factor: Tensor, B: Tensor, upper: bool) -> Tensor:
    return rounded(cholesky_solved(wide(factor.mH if upper else factor), wide(B)), B)


@public(Api.BOTH)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """X in `A @ X = input`, where `input2` is A's Cholesky factor."""
    solution_spec("cholesky_solve", input2, input)
    return _solved(input2, input, upper)


@public(Api.BOTH)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is given."""
    check_matrices("cholesky_inverse", input, square=True)
    return _solved(input, identity(input), upper)
