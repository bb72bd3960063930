"""Matrix products in groups of different sizes, as in a mixture of experts."""

from itertools import pairwise

from serrate import _functions
from serrate.core import dtypes
from serrate.core.calling import takes_tensors
from serrate.core.tensor import Tensor

__all__ = ["grouped_mm"]


def _pieces(matrix: Tensor, dim: int, ends: list[int]) -> tuple[Tensor, ...]:
    """Each group's part of a matrix, and then what is left over."""
    sizes = [stop - start for start, stop in pairwise([0, *ends, matrix.shape[dim]])]
    if min(sizes) < 0:
        raise RuntimeError(
            f"grouped_mm: `offs` is {ends}; "
            f"pass ends that rise from 0 to {matrix.shape[dim]} at most"
        )
    return matrix.split(sizes, dim)


def _check(mat_a: Tensor, mat_b: Tensor, offs: Tensor | None) -> None:
    shapes = f"grouped_mm: the shapes are {list(mat_a.shape)} and {list(mat_b.shape)}"
    ranks = {mat_a.ndim, mat_b.ndim}
    if not ranks <= {2, 3} or mat_a.shape[-1] != mat_b.shape[-2]:
        raise RuntimeError(f"{shapes}; pass [M, K] or [G, M, K], and [K, N] or [G, K, N]")
    if (offs is None) == (2 in ranks):
        raise RuntimeError(f"{shapes}; pass `offs` if either is one matrix, and only then")
    if offs is None:
        return
    groups = {len(each) for each in (mat_a, mat_b) if each.ndim == 3} | {offs.numel()}
    if offs.ndim != 1 or offs.dtype not in dtypes.INTEGERS or len(groups) > 1 or 0 in groups:
        raise RuntimeError(
            f"{shapes}, and `offs` is {offs.dtype} of shape {list(offs.shape)}; "
            "pass one integer for each of one or more groups"
        )


@takes_tensors
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> Tensor:
    """One matrix product for each group. A 3-D operand has a matrix for each.

    `offs` says where each group ends in a 2-D operand: in the rows of `mat_a`, the columns of
    `mat_b`, or, if both are 2-D, the dimension that they share. Results past the last end are zero.
    """
    _check(mat_a, mat_b, offs)
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise RuntimeError("grouped_mm: add a bias to the result, and convert that with to()")
    if offs is None:
        return mat_a.bmm(mat_b)
    ends = offs.tolist()
    if mat_a.ndim == mat_b.ndim:
        pairs = zip(_pieces(mat_a, 1, ends)[:-1], _pieces(mat_b, 0, ends), strict=False)
        return _functions.stack([left @ right for left, right in pairs])
    if mat_a.ndim == 3:
        return grouped_mm(mat_b.T, mat_a.transpose(1, 2), offs=offs).T.contiguous()
    *parts, rest = _pieces(mat_a, 0, ends)
    products = [part @ weight for part, weight in zip(parts, mat_b.unbind(), strict=True)]
    return _functions.cat([*products, rest.new_zeros(len(rest), mat_b.shape[2])])
