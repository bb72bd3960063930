"""What copes with a matrix of any shape and rank: its rank, pseudo-inverse and least squares."""

from typing import Any

import numpy as np

from serrate.core import dtypes, geometry
from serrate.core.operator import Api
from serrate.core.tensor import Spec, Tensor
from serrate.operators.creation import as_tensor
from serrate.operators.linalg.common import (
    LinAlgError,
    adjoint_array,
    check_matrices,
    check_same_dtype,
    factorisation,
    matrices,
    public,
    results,
    rounded,
    wide,
)
from serrate.operators.linalg.spectra import converged, hermitian_values, singular_values

Tolerance = Tensor | float | None


def _tolerances(name: str, A: Tensor, atol: Tolerance, rtol: Tolerance) -> tuple[Tensor, Tensor]:
    """Each as a tensor with a last dimension, to compare with the singular values."""
    if any(isinstance(each, Tensor) and each._dtype.is_complex for each in (atol, rtol)):
        raise RuntimeError(f"{name}: a tolerance is complex; pass real ones")
    absolute = as_tensor(0 if atol is None else atol, dtype=dtypes.float64, device=A.device)
    if rtol is None:
        # An absolute tolerance replaces the default.
        rounding = dtypes.finfo(A._dtype.to_real()).eps * max(A._shape[-2:])
        rtol = (absolute <= 0).double() * rounding
    relative = as_tensor(rtol, dtype=dtypes.float64, device=A.device)
    return absolute.detach().unsqueeze(-1), relative.detach().unsqueeze(-1)


def _rank(sizes: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
    peak = sizes.amax(-1, True) if sizes._shape[-1] else 0
    return (sizes > atol.maximum(rtol * peak)).sum(-1)


def _older(name: str, keyword: str, older: Tolerance, atol: Tolerance, rtol: Tolerance) -> bool:
    if older is not None and (atol is not None or rtol is not None):
        raise TypeError(f"{name}: got `{keyword}` as well as `atol` or `rtol`; leave it out")
    return older is not None


@public()
def linalg_matrix_rank(
    input: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """How many singular values exceed both `atol`, and `rtol` times the largest.

    With neither, `rtol` is the dtype's epsilon times the longer side. `tol` stands for `atol`.
    """
    name = "linalg.matrix_rank"
    A = matrices(name, input, square=hermitian).detach()
    if _older(name, "tol", tol, atol, rtol):
        atol, rtol = tol, 0
    sizes = hermitian_values(A, "L").abs() if hermitian else singular_values(A)
    return _rank(sizes, *_tolerances(name, A, atol, rtol))


@factorisation()
def pseudo_inverse(A: Tensor, atol: Tensor, rtol: Tensor, hermitian: bool) -> Spec:
    """Moore and Penrose's inverse."""
    check_matrices("linalg.pinv", A, square=hermitian)
    *batch, rows, columns = A._shape
    shape = geometry.broadcast("linalg.pinv", atol._shape[:-1], rtol._shape[:-1])
    return Spec((*geometry.broadcast("linalg.pinv", tuple(batch), shape), columns, rows), A._dtype)


@pseudo_inverse.expression
def _(A: np.ndarray, atol: np.ndarray, rtol: np.ndarray, hermitian: bool) -> np.ndarray:
    if hermitian:
        S, U = converged("linalg.pinv", np.linalg.eigh, np.tril(A))
        Vh = adjoint_array(U)
    else:
        U, S, Vh = converged("linalg.pinv", np.linalg.svd, A, full_matrices=False)
    floor = np.maximum(atol, rtol * np.abs(S).max(-1, keepdims=True, initial=0))
    reciprocals = np.where(np.abs(S) > floor, 1 / S, 0)
    return (adjoint_array(Vh) * reciprocals[..., None, :]) @ adjoint_array(U)


def _pinv_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """Golub and Pereyra's, for a constant rank. No product is a square of the longer side."""
    if A._shape[-2] < A._shape[-1]:
        return _pinv_gradient(grad.mH, A.mH, result.mH).mH
    inner = result @ grad.mH
    columns = (grad.mH - A @ inner) @ (result @ result.mH)
    return columns + result.mH @ (inner - inner @ (result @ A) - inner.mH)


pseudo_inverse.derivative(A=_pinv_gradient)


@public()
def linalg_pinv(
    input: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """The pseudo-inverse. It keeps the singular values that `matrix_rank` counts.

    `rcond` stands for `rtol`.
    """
    A = matrices("linalg.pinv", input, square=hermitian)
    if _older("linalg.pinv", "rcond", rcond, atol, rtol):
        rtol = rcond
    return rounded(pseudo_inverse(A, *_tolerances("linalg.pinv", A, atol, rtol), hermitian), input)


@public(Api.BOTH, out=False)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The pseudo-inverse, without the singular values below `rcond` times the largest."""
    return linalg_pinv(input, rcond)


@public(outputs=("solution", "residuals", "rank", "singular_values"))
def linalg_lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Any:
    """The shortest X that brings `input @ X` nearest to b; the residuals, rank and singular values.

    Every driver uses the SVD, and decides only which results are filled in. The default, "gelsy",
    gives the rank. "gels" needs full rank, and gives the squared residuals of a tall system.
    "gelsd" and "gelss" give all three, the residuals only at full rank.
    """
    name, driver = "linalg.lstsq", "gelsy" if driver is None else str(driver).lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"{name}: the driver is {driver!r}; use gels, gelsy, gelsd or gelss")
    A = matrices(name, input)
    check_same_dtype(name, input, b)
    is_vector = b.ndim == 1 or b._shape == A._shape[:-1]
    B = wide(b.unsqueeze(-1) if is_vector else b)
    rows, columns = A._shape[-2:]
    if B.ndim != A.ndim or B._shape[-2] != rows:
        raise RuntimeError(
            f"{name}: the shapes are {list(A._shape)} and {list(b._shape)}; they must be "
            "[..., m, n], and [..., m, k] or [..., m]"
        )
    if rcond is not None and rcond < 0:
        rcond = dtypes.finfo(A._dtype.to_real()).eps
    tolerances = _tolerances(name, A, None, 0 if driver == "gels" else rcond)
    X = pseudo_inverse(A, *tolerances, False) @ B
    sizes = singular_values(A.detach()).expand(*X._shape[:-2], -1).contiguous()
    rank = _rank(sizes, *tolerances)
    is_full = A.is_meta or bool((rank == min(rows, columns)).all())
    if driver == "gels" and not is_full:
        raise LinAlgError(f'{name}: "gels" needs full rank, which a matrix lacks; use "gelsd"')
    has_residuals = rows > columns and is_full and driver != "gelsy"
    return results(
        name,
        input,
        X.squeeze(-1) if is_vector else X,
        (A @ X - B).abs().square().sum(-2) if has_residuals else sizes.new_empty(0),
        rank.new_empty(0) if driver == "gels" else rank,
        sizes if driver in ("gelsd", "gelss") else sizes.new_empty(0),
    )
