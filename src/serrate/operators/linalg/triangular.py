"""Triangular systems."""

from typing import Any

import numpy as np

from serrate.core.operator import Api
from serrate.core.tensor import Spec, Tensor
from serrate.operators.linalg.common import (
    factorisation,
    public,
    results,
    rounded,
    solution_spec,
    wide,
)


def substitute(A: np.ndarray, X: np.ndarray, upper: bool, unit: bool) -> None:
    """Solve in place, half by half, so that nearly all the work is in matrix products."""
    size = A.shape[-1]
    if size == 1 and not unit:
        X /= A
    elif size > 1:
        halves = slice(None, size // 2), slice(size // 2, None)
        first, second = halves[::-1] if upper else halves
        substitute(A[..., first, first], X[..., first, :], upper, unit)
        X[..., second, :] -= A[..., second, first] @ X[..., first, :]
        substitute(A[..., second, second], X[..., second, :], upper, unit)


@factorisation()
def substituted(A: Tensor, B: Tensor, upper: bool, unit: bool = False) -> Spec:
    """X in `A @ X = B`. It reads one triangle of A, and with `unit` takes the diagonal as ones."""
    return solution_spec("linalg.solve_triangular", A, B)


@substituted.expression
def substitution(A: np.ndarray, B: np.ndarray, upper: bool, unit: bool) -> np.ndarray:
    batch = np.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    X = np.array(np.broadcast_to(B, batch + B.shape[-2:]), order="C")
    substitute(A, X, upper, unit)
    return X


def _gradient_of_side(grad: Tensor, A: Tensor, upper: bool, unit: bool) -> Tensor:
    return substituted(A.mH, grad, not upper, unit)


def _gradient_of_triangle(
    grad: Tensor, A: Tensor, result: Tensor, upper: bool, unit: bool
) -> Tensor:
    whole = -_gradient_of_side(grad, A, upper, unit) @ result.mH
    return whole.triu(int(unit)) if upper else whole.tril(-int(unit))


substituted.derivative(A=_gradient_of_triangle, B=_gradient_of_side)


def divided(B: Tensor, A: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """X in `X @ A = B`."""
    return substituted(A.mT, B.mT, not upper, unit).mT


@public()
def linalg_solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """X in `input @ X = B`, or unless `left` in `X @ input = B`. It reads one triangle of `input`.

    With `unitriangular`, the diagonal is taken to be all ones.
    """
    solution_spec("linalg.solve_triangular", input, B, left)
    if left:
        return rounded(substituted(wide(input), wide(B), upper, unitriangular), B)
    return rounded(divided(wide(B), wide(input), upper, unitriangular), B)


@public(Api.BOTH, outputs=("solution", "cloned_coefficient"))
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    """X in `A @ X = input`, with A triangular and perhaps transposed; and a copy of A."""
    batch = solution_spec("triangular_solve", A, input).shape[:-2]
    triangle = wide(A.mT if transpose else A)
    solution = substituted(triangle, wide(input), bool(upper) != bool(transpose), unitriangular)
    copy = A.expand(*batch, -1, -1).clone()
    return results("triangular_solve", A, solution, copy)
