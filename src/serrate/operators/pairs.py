"""Functions of pairs of vectors: their distances, angles and bilinear forms."""

from typing import Any

from serrate.core import dtypes
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.indexing.patterns import triu_indices
from serrate.operators.pointwise.define import promote
from serrate.operators.shapes import broadcast_tensors


def unit(input: Tensor, p: float, dim: Any, eps: float) -> Tensor:
    """Unit vectors, left in float32 or wider, where neither `eps` nor a norm is out of range."""
    wide = input.to(dtypes.widened(input.dtype))
    return wide / wide.norm(p, dim, True).clamp(min=eps)


@composite(api=Api.FUNCTION, along="dim")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosines of the angles between vectors along `dim`.

    No norm is taken as less than `eps`.
    """
    dtype = dtypes.promote_types(x1.dtype, x2.dtype)
    if not dtype.is_floating_point or not eps >= 0:
        raise RuntimeError(
            f"cosine_similarity: got {dtype} and eps={eps}; pass floats, and zero or more"
        )
    left, right = broadcast_tensors(x1.to(dtype), x2.to(dtype))
    return (unit(left, 2, dim, eps) * unit(right, 2, dim, eps)).sum(dim).to(dtype)


@composite(api=Api.FUNCTION, along=(-1,))
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last dimension."""
    dtype = promote([x1, x2, 0.0])
    differences = x1.to(dtypes.widened(dtype)) - x2 + eps
    return differences.norm(p, -1, keepdim).to(dtype.to_real())


@composite(api=Api.FUNCTION)
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The p-norm distance of each row of a matrix from each later row, in row-major order."""
    if input.ndim != 2 or not input._dtype.is_floating_point or not p >= 0:
        raise RuntimeError(
            f"pdist: got {input._dtype} of shape {list(input._shape)} and p={p}; "
            "pass a matrix of floats, and zero or more"
        )
    count, width = input._shape
    earlier, later = triu_indices(count, count, 1, device=input.device)
    rows = input.to(dtypes.widened(input._dtype))
    differences = rows.index_select(0, earlier) - rows.index_select(0, later)
    return (differences.norm(p, 1) if width else differences.sum(1)).to(input._dtype)


@composite(api=Api.FUNCTION, along=(-1,), autocast="keep")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over the last dimension."""
    given = [input1, input2, weight] if bias is None else [input1, input2, weight, bias]
    if (
        weight.ndim != 3
        or input1._shape[:-1] != input2._shape[:-1]
        or (*input1._shape[-1:], *input2._shape[-1:]) != weight._shape[1:]
        or (bias is not None and bias._shape != weight._shape[:1])
    ):
        raise RuntimeError(
            f"bilinear: the shapes are {[list(each._shape) for each in given]}; "
            "pass [..., I], [..., J], [K, I, J] and perhaps [K]"
        )
    if any(each._dtype is not weight._dtype for each in given):
        raise RuntimeError(
            f"bilinear: the dtypes are {[each._dtype for each in given]}; convert them to one"
        )
    outputs, first, second = weight._shape
    wide = dtypes.widened(weight._dtype)
    halfway = input2.to(wide) @ weight.to(wide).reshape(outputs * first, second).T
    result = (halfway.unflatten(-1, (outputs, first)) * input1.unsqueeze(-2)).sum(-1)
    return (result if bias is None else result + bias).to(weight._dtype)
