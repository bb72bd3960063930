"""Gaussian elimination of real matrices in place, a few columns at a time."""

from typing import Any

from serrate.lang import parallel, row, scratch, unrolled
from serrate.lang.kernels import trusted_kernel

_PANEL = 8


def _swap(array: Any, a: Any, b: Any) -> None:
    held = array[a]
    array[a] = array[b]
    array[b] = held


def _largest_from(column: Any, start: Any) -> Any:
    """The first place of the greatest magnitude, or of a NaN."""
    peak, place = abs(column[start]), len(column) - 1
    for i in row(start, len(column)):
        peak = max(peak, abs(column[i]))
    for i in row(start, len(column)):
        if abs(column[i]) == peak or column[i] != column[i]:
            place = min(place, i)
    return place


def _factor_panel(A: Any, swaps: Any, panel: Any, first: Any, count: Any, pivot: Any) -> None:
    """In a transposed copy, so that each column is contiguous. Whole rows of `A` are swapped."""
    rows, columns = A.shape
    for i in range(first, rows):
        for k in range(count):
            panel[k, i] = A[i, first + k]
    for k in range(count):
        here, column = first + k, panel[k]
        if pivot:
            other = _largest_from(column, here)
            swaps[here] = other
            for c in range(count):
                _swap(panel[c], here, other)
            for j in row(columns):
                held = A[here, j]
                A[here, j] = A[other, j]
                A[other, j] = held
        top = column[here]
        if top != 0:
            for i in row(here + 1, rows):
                column[i] /= top
        for c in range(k + 1, count):
            factor = panel[c, here]
            for i in row(here + 1, rows):
                panel[c, i] -= factor * column[i]
    for i in range(first, rows):
        for k in range(count):
            A[i, first + k] = panel[k, i]


def _apply_panel(A: Any, first: Any, count: Any, bottom: Any, left: Any, right: Any) -> None:
    """Subtract the multiples of the panel's rows that its columns hold, from the rows below."""
    paired = (bottom - first - count) // 2 * 2 if count == _PANEL else 0
    for i in range(first + 1, first + count):
        _apply_singly(A, i, first, i, left, right)
    for i in range(first + count, first + count + paired, 2):
        factors = [[A[i + r, first + k] for k in range(_PANEL)] for r in range(2)]
        for j in row(left, right):
            upper, lower = A[i, j], A[i + 1, j]
            for k in unrolled(_PANEL):
                above = A[first + k, j]
                upper -= factors[0][k] * above
                lower -= factors[1][k] * above
            A[i, j], A[i + 1, j] = upper, lower
    for i in range(first + count + paired, bottom):
        _apply_singly(A, i, first, first + count, left, right)


def _apply_singly(A: Any, i: Any, start: Any, stop: Any, left: Any, right: Any) -> None:
    for k in range(start, stop):
        factor = A[i, k]
        for j in row(left, right):
            A[i, j] -= factor * A[k, j]


@trusted_kernel
def factor_columns(LU: Any, swaps: Any, start: int, stop: int, pivot: bool) -> None:
    """Factor these columns of each matrix, and note the swaps, counted from 0."""
    batch, rows, _ = LU.shape
    for n in parallel(batch, work=batch * rows * (stop - start) * (stop - start)):
        panel = scratch(LU.dtype, _PANEL, rows)
        for first in range(start, stop, _PANEL):
            count = min(_PANEL, stop - first)
            _factor_panel(LU[n], swaps[n], panel, first, count, pivot)
            if first + count < stop:
                _apply_panel(LU[n], first, count, rows, first + count, stop)


@trusted_kernel
def solve_beside(LU: Any, start: int, stop: int, right: int) -> None:
    """Divide these rows, from column `stop` up to `right`, by their block of L."""
    for n in parallel(len(LU), work=len(LU) * (right - stop) * (stop - start) * (stop - start)):
        for first in range(start, stop, _PANEL):
            _apply_panel(LU[n], first, min(_PANEL, stop - first), stop, stop, right)
