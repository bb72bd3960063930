"""Matrices as `Q @ R`, and products of Householder reflections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from serrate.core.operator import Api
from serrate.core.tensor import Spec, Tensor
from serrate.operators.joining import cat
from serrate.operators.linalg.common import (
    check_matrices,
    check_same_dtype,
    diagonal_of,
    factorisation,
    identity,
    matrices,
    public,
    results,
    rounded,
    wide,
    with_diagonal,
    zeros_if_none,
)
from serrate.operators.linalg.triangular import divided, substituted


@factorisation("Q", "R")
def qr_factors(A: Tensor, complete: bool) -> tuple[Spec, Spec]:
    """Orthonormal columns and an upper triangle."""
    check_matrices("linalg.qr", A)
    *batch, rows, columns = A._shape
    inner = rows if complete else min(rows, columns)
    return Spec((*batch, rows, inner), A._dtype), Spec((*batch, inner, columns), A._dtype)


qr_factors.expression(lambda A, complete: np.linalg.qr(A, "complete" if complete else "reduced"))


def _tall_gradient(by_q: Tensor, by_r: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    inner = by_r @ R.mH - Q.mH @ by_q
    hermitian = with_diagonal(inner.triu(1) + inner.triu(1).mH, diagonal_of(inner).real)
    return divided(by_q + Q @ hermitian, R.mH, False)


def _qr_gradient(grads: Sequence[Any], A: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    rows, columns = A._shape[-2:]
    if Q._shape[-1] > columns:
        raise RuntimeError(
            'linalg.qr: the complete Q of a tall matrix has no derivative; use mode="reduced"'
        )
    by_q, by_r = zeros_if_none(grads[0], Q), zeros_if_none(grads[1], R)
    if rows >= columns:
        return _tall_gradient(by_q, by_r, Q, R)
    # The leading square decides Q, and the rest of R is `Q.mH` times the rest of A.
    by_q = by_q + A[..., rows:] @ by_r[..., rows:].mH
    square = _tall_gradient(by_q, by_r[..., :rows], Q, R[..., :rows])
    return cat([square, Q @ by_r[..., rows:]], -1)


qr_factors.derivative(A=_qr_gradient)


@public(outputs=("Q", "R"))
def linalg_qr(A: Tensor, mode: str = "reduced") -> Any:
    """Q with orthonormal columns and an upper triangular R, for which `Q @ R` is A.

    With the mode "complete" Q is square, and with "r" it is left empty.
    """
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f'linalg.qr: the mode is {mode!r}; use "reduced", "complete" or "r"')
    Q, R = qr_factors(matrices("linalg.qr", A), mode == "complete")
    return results("linalg.qr", A, A.new_empty(0) if mode == "r" else Q, R)


@public(Api.BOTH)
def qr(input: Tensor, some: bool = True) -> Any:
    """Q with orthonormal columns, square unless `some`, and an upper triangular R."""
    return linalg_qr(input, "reduced" if some else "complete")


@factorisation("a", "tau")
def reflections(A: Tensor) -> tuple[Spec, Spec]:
    """R with the reflections' vectors below it, and their scales."""
    check_matrices("geqrf", A)
    return Spec(A._shape, A._dtype), Spec((*A._shape[:-2], min(A._shape[-2:])), A._dtype)


@reflections.expression
def _(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    transposed, tau = np.linalg.qr(A, "raw")
    return transposed.swapaxes(-1, -2), tau


@public(Api.BOTH, outputs=("a", "tau"))
def geqrf(input: Tensor) -> Any:
    """QR as LAPACK packs it: R with Householder vectors below it, and their scales."""
    a, tau = reflections(matrices("geqrf", input))
    return results("geqrf", input, a, tau)


def _reflected(name: str, packed: Tensor, tau: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    """`Q @ B` or `Q.mH @ B`. All the reflections together make `Q = I - V @ T @ V.mH`."""
    check_same_dtype(name, packed, tau)
    count = tau._shape[-1] if tau.ndim else -1
    if tau._shape[:-1] != packed._shape[:-2] or not 0 <= count <= min(packed._shape[-2:]):
        raise RuntimeError(
            f"{name}: tau has shape {list(tau._shape)}; for matrices of shape "
            f"{list(packed._shape)} it needs their batch, then at most {min(packed._shape[-2:])}"
        )
    V = wide(packed)[..., :count]
    V, scales = V.tril(-1) + identity(V), wide(tau.conj() if adjoint else tau).unsqueeze(-1)
    # Each reflection acts on what those before it left, which makes a triangular system.
    amounts = substituted(scales * (V.mH @ V), scales * (V.mH @ wide(B)), not adjoint, True)
    return rounded(B - V @ amounts, B)


@public()
def linalg_householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of Q, from the reflections that `geqrf` gave."""
    name = "linalg.householder_product"
    check_matrices(name, input)
    if input._shape[-2] < input._shape[-1]:
        raise RuntimeError(
            f"{name}: the shape is {list(input._shape)}; pass no more columns than rows"
        )
    return _reflected(name, input, tau, identity(input), False)


@public(Api.BOTH)
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """The leading columns of Q, from the reflections that `geqrf` gave."""
    return linalg_householder_product(input, input2)


@public(Api.BOTH)
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ input3`, or unless `left`, `input3 @ Q`, from the reflections that `geqrf` gave.

    With `transpose`, `Q.mH` stands for Q.
    """
    check_matrices("ormqr", input)
    check_matrices("ormqr", input3)
    check_same_dtype("ormqr", input, input3)
    B = input3 if left else input3.mH
    if B._shape[:-1] != input._shape[:-1]:
        raise RuntimeError(
            f"ormqr: shape {list(input3._shape)} cannot be multiplied by a Q of shape "
            f"{[*input._shape[:-1], input._shape[-2]]}; match the batch and the inner size"
        )
    product = _reflected("ormqr", input, input2, B, bool(transpose) == bool(left))
    return product if left else product.mH.clone()
