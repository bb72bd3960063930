"""Sums, transposes and products of sparse tensors."""

from typing import Any

from serrate.core import dtypes
from serrate.core.calling import check_tensors
from serrate.core.dtypes import Number
from serrate.core.geometry import Dims, wrap_dim, wrap_dims
from serrate.core.operator import Api, Operator
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.creation import DType
from serrate.operators.embedding.gradients import scatter_rows
from serrate.operators.sparse import RULES, SparseTensor, unsupported


def _checked(name: str, tensor: Any) -> SparseTensor:
    if not isinstance(tensor, SparseTensor):
        found = tensor.layout if isinstance(tensor, Tensor) else type(tensor).__name__
        raise RuntimeError(f"{name}: got {found}; pass a sparse tensor, as from to_sparse()")
    return tensor


def _transpose(op: Operator, args: tuple[Any, ...], inplace: bool) -> Tensor:
    sparse, leading = args[0], args[0].sparse_dim()
    first, second = (wrap_dim("transpose", dim, sparse.ndim) for dim in args[1:])
    if first == second:
        return sparse
    if max(first, second) >= leading:
        raise unsupported("transpose of a dense dimension")
    order = list(range(sparse.ndim))
    order[first], order[second] = second, first
    shape = tuple(sparse._shape[dim] for dim in order)
    return SparseTensor(sparse._places[order[:leading]], sparse._entries, shape, False)


@composite(api=Api.INTERNAL, name="sparse_sum")
def total(input: Tensor, dim: Dims = None, dtype: DType = None) -> Tensor:
    """The sum over some dimensions, or all. It is dense if no sparse dimension is left."""
    sparse = _checked("sparse.sum", input)
    leading, rank = sparse.sparse_dim(), sparse.ndim
    dims = (() if dim is None else wrap_dims("sparse.sum", dim, rank)) or range(rank)
    kept = [each for each in range(leading) if each not in dims]
    along = [each - leading + 1 for each in dims if each >= leading]
    values = sparse._entries if dtype is None else sparse._entries.to(dtype)
    if not kept:
        return values.sum([0, *along], dtype=dtype)
    # A dimension of size 1 to sum over gives integers their wider dtype, as in any other sum.
    values = values.unsqueeze(-1).sum([*along, -1], dtype=dtype)
    shape = tuple(size for each, size in enumerate(sparse._shape) if each not in dims)
    return SparseTensor(sparse._places[kept], values, shape, False).coalesce()


def _sum(op: Operator, args: tuple[Any, ...], inplace: bool) -> Tensor:
    given = dict(zip(op.parameters, args, strict=True))
    if given["keepdim"]:
        raise unsupported("sum with `keepdim`")
    return total(given["input"], given["dim"], given["dtype"])


@composite(api=Api.INTERNAL, name="sparse_mm")
def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """The product of a sparse matrix and a dense one, in either order. It is dense."""
    check_tensors("sparse.mm", mat1=mat1, mat2=mat2)
    if mat1.is_sparse and mat2.is_sparse:
        raise unsupported("mm of two sparse matrices")
    if not mat1.is_sparse and not mat2.is_sparse:
        return mat1.mm(mat2)
    if mat1.ndim != 2 or mat1._shape[1:] != mat2._shape[:-1] or mat1._dtype is not mat2._dtype:
        found = " and ".join(f"{each._dtype} {list(each._shape)}" for each in (mat1, mat2))
        raise RuntimeError(f"sparse.mm: got {found}; pass [m, k] and [k, n], of one dtype")
    if not isinstance(mat1, SparseTensor):
        return mm(mat2.t(), mat1.t()).t()
    if mat1.dense_dim():
        raise unsupported("mm with a dense dimension")
    mat1._rows()  # This checks the places.
    (rows, columns), height = mat1._places, mat1._shape[0]
    if not mat1.is_floating_point():
        terms = mat2[columns] * mat1._entries.unsqueeze(1)
        return terms.new_zeros(height, mat2._shape[1]).index_add_(0, rows, terms)
    scales = mat1._entries.to(dtypes.widened(mat1._dtype))
    return scatter_rows(mat2, rows, columns, scales, height, False)


@composite(api=Api.INTERNAL, name="sparse_addmm")
def addmm(
    mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * mat + alpha * mm(mat1, mat2)`. With `beta` 0, `mat` is ignored, NaN and all."""
    product = mm(mat1, mat2)
    start = mat.expand(product._shape)
    return product * alpha if beta == 0 else (start * beta).add(product, alpha=alpha)


@composite(api=Api.METHOD)
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """A sparse tensor of the input's elements at the places that a sparse `mask` stores."""
    pattern = _checked("sparse_mask", mask).coalesce()
    if input._shape != pattern._shape:
        raise RuntimeError(
            f"sparse_mask: the mask has shape {list(mask._shape)}; pass one of {list(input._shape)}"
        )
    leading = pattern.sparse_dim()
    rows = input.to_dense().unsqueeze(0).flatten(0, leading)
    return pattern._with(rows[pattern._rows()])


def _linear(op: Operator, args: tuple[Any, ...], inplace: bool) -> Tensor:
    input, weight, bias = args
    product = mm(input, weight.t())
    return product if bias is None else product + bias


RULES["linear"] = _linear
RULES["transpose"] = _transpose
RULES["sum"] = _sum
RULES["mm"] = lambda op, args, inplace: mm(*args)
