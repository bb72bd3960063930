"""Determinants."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np

from serrate.core.operator import Api
from serrate.core.tensor import Spec, Tensor
from serrate.operators.linalg.common import (
    check_matrices,
    factorisation,
    identity,
    matrices,
    public,
    results,
    rounded,
    zeros_if_none,
)
from serrate.operators.linalg.solving import solved
from serrate.operators.linalg.spectra import singular_factors
from serrate.operators.pointwise.arithmetic import choose


def _inverse_adjoint(A: Tensor) -> Tensor:
    return solved(A.mH, identity(A)).X


def _as_matrices(numbers: Tensor) -> Tensor:
    return numbers[..., None, None]


@factorisation()
def determinant(A: Tensor) -> Spec:
    """The determinant."""
    check_matrices("linalg.det", A, square=True)
    return Spec(A._shape[:-2], A._dtype)


determinant.expression(np.linalg.det)


def _determinant_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    if A.is_meta or not (result == 0).any() or not A.isfinite().all():
        return _as_matrices(grad * result.conj()) * _inverse_adjoint(A)
    # A singular matrix has cofactors too. Each singular value gives way to the others' product.
    U, S, Vh = singular_factors(A, False)
    others = choose(identity(A) != 0, 1, S.unsqueeze(-2)).prod(-1)
    sign = (determinant(U) * determinant(Vh)).conj()
    return _as_matrices(grad * sign) * ((U * others.unsqueeze(-2)) @ Vh)


determinant.derivative(A=_determinant_gradient)


@factorisation("sign", "logarithm")
def log_determinant(A: Tensor) -> tuple[Spec, Spec]:
    """The determinant's sign, and the logarithm of its size."""
    check_matrices("linalg.slogdet", A, square=True)
    return Spec(A._shape[:-2], A._dtype), Spec(A._shape[:-2], A._dtype.to_real())


log_determinant.expression(np.linalg.slogdet)


def _log_determinant_gradient(
    grads: Sequence[Any], A: Tensor, sign: Tensor, logarithm: Tensor
) -> Tensor:
    slope = zeros_if_none(grads[1], logarithm)
    if grads[0] is not None and A._dtype.is_complex:  # A complex sign can turn.
        turn = grads[0] * sign.conj()
        slope = slope + (turn - turn.conj()) / 2
    return _as_matrices(slope) * _inverse_adjoint(A)


log_determinant.derivative(A=_log_determinant_gradient)


@public(autocast="keep")
def linalg_det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return rounded(determinant(matrices("linalg.det", A, square=True)), A)


@public(Api.BOTH, out=False, autocast="keep")
def det(input: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return linalg_det(input)


@public(outputs=("sign", "logabsdet"), autocast="keep")
def linalg_slogdet(A: Tensor) -> Any:
    """Each determinant's sign and the logarithm of its size, which do not overflow."""
    sign, logarithm = log_determinant(matrices("linalg.slogdet", A, square=True))
    return results("linalg.slogdet", A, sign, logarithm)


@public(Api.BOTH, autocast="keep")
def slogdet(input: Tensor) -> Any:
    """Each determinant's sign and the logarithm of its size, which do not overflow."""
    return linalg_slogdet(input)


@public(Api.BOTH, out=False, autocast="keep")
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant, which is NaN for a negative one."""
    sign, logarithm = log_determinant(matrices("logdet", input, square=True))
    if input._dtype.is_complex:
        return logarithm + sign.log()
    return rounded(choose(sign < 0, nan, logarithm), input)
