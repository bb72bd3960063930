"""Sparse tensors in coordinate form, as far as sparse gradients need them."""

import copy
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from serrate.core import dtypes, geometry
from serrate.core.devices import CPU
from serrate.core.dispatch import dispatch
from serrate.core.dtypes import Number
from serrate.core.geometry import Shape
from serrate.core.operator import Api, Operator
from serrate.core.printing import format_values
from serrate.core.registry import composite, structured
from serrate.core.tensor import Spec, Tensor, data_of, sparse_coo, strided
from serrate.operators.creation import Device, DType, arange, as_tensor
from serrate.operators.embedding.gradients import check_entries, group_rows, sum_groups
from serrate.operators.embedding.grouping import group, sum_into
from serrate.operators.embedding.lookup import embedding
from serrate.operators.indexing.patterns import unravel_index
from serrate.operators.joining import cat, stack


class SparseTensor(Tensor):
    """Zeros, but for `values[e]` at the place `indices[:, e]`. Values at the same place add up.

    Gradients flow through its values.
    """

    _layout = sparse_coo

    def __init__(self, indices: Tensor, values: Tensor, shape: Shape, coalesced: bool) -> None:
        self._become(values)
        self._shape, self._places, self._entries = shape, indices, values
        self._coalesced = coalesced or values._shape[0] < 2

    def _indices(self) -> Tensor:
        """The places, one in each column, as they are stored."""
        return self._places

    def _values(self) -> Tensor:
        """The values as they are stored, with no history."""
        return self._entries.detach()

    def indices(self) -> Tensor:
        """The places of a coalesced tensor, one in each column."""
        return self._if_coalesced("indices", self._places)

    def values(self) -> Tensor:
        """The values of a coalesced tensor."""
        return self._if_coalesced("values", self._entries)

    def _if_coalesced(self, name: str, part: Tensor) -> Tensor:
        if not self._coalesced:
            raise RuntimeError(f"{name}: a place may be stored twice; call coalesce() first")
        return part

    def _nnz(self) -> int:
        """The number of values that are stored."""
        return self._entries._shape[0]

    def sparse_dim(self) -> int:
        """The number of leading dimensions, which the indices address."""
        return self._places._shape[0]

    def dense_dim(self) -> int:
        """The number of dimensions that each value has."""
        return self.ndim - self.sparse_dim()

    def is_coalesced(self) -> bool:
        """Whether the places are known to be distinct and in order."""
        return self._coalesced

    def coalesce(self) -> "SparseTensor":
        """The same tensor with its places in order, each stored once."""
        if self._coalesced:
            return self
        sizes = self._shape[: self.sparse_dim()]
        rows, starts, order = group_rows(self._rows(), prod(sizes))
        sources = arange(self._nnz(), device=self.device)
        sums = sum_groups(self._matrix(), starts, order, sources, None, False)
        values = sums.view(len(rows), *self._entries._shape[1:])
        return SparseTensor(_unflattened(rows, sizes), values, self._shape, True)

    def _rows(self) -> Tensor:
        return flat_places(self._places, self._shape[: self.sparse_dim()])

    def _matrix(self) -> Tensor:
        return self._entries.reshape(self._nnz(), prod(self._entries._shape[1:]))

    def _with(self, values: Tensor) -> "SparseTensor":
        return SparseTensor(self._places, values, self._shape, self._coalesced)

    def _replace(self, other: "SparseTensor") -> "SparseTensor":
        SparseTensor.__init__(self, other._places, other._entries, self._shape, other._coalesced)
        return self

    def detach(self) -> Tensor:
        return self._with(self._entries.detach())

    def detach_(self) -> Tensor:
        return self._replace(self._with(self._entries.detach()))

    def zero_(self) -> Tensor:
        """Forget every value."""
        indices = self._places.new_empty((self.sparse_dim(), 0))
        values = self._entries.new_empty((0, *self._entries._shape[1:]))
        return self._replace(SparseTensor(indices, values, self._shape, True))

    @property  # type: ignore[misc]
    def requires_grad(self) -> bool:
        return self._entries.requires_grad

    def is_contiguous(self, memory_format: Any = None) -> bool:
        raise unsupported("is_contiguous")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return restore_sparse_v1, (self._places, self._entries, self._shape, self._coalesced)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return SparseTensor(*copy.deepcopy(self.__reduce_ex__(4)[1], memo))

    def __repr__(self) -> str:
        notes = [] if self.device is CPU else [f"device='{self.device}'"]
        notes += [f"size={self._shape}", f"nnz={self._nnz()}"]
        if self._dtype not in (dtypes.get_default_dtype(), dtypes.int64, dtypes.boolean):
            notes.append(f"dtype={self._dtype}")
        lines = [_printed("indices", self._places), _printed("values", self._entries)]
        lines.append(", ".join([*notes, f"layout={self._layout}"]))
        return "tensor(" + ",\n       ".join(lines) + ")"

    def _intercept(self, operator: Operator, args: tuple[Any, ...], out: Any, inplace: bool) -> Any:
        layouts = {each._layout for each in operator.tensors(args)}
        if operator.name not in RULES or out is not None or layouts - {strided, sparse_coo}:
            raise unsupported(operator.name + "_" * inplace + " with `out=`" * (out is not None))
        return RULES[operator.name](operator, args, inplace)


def unsupported(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"{name}: a sparse tensor can only be added, negated, scaled by a number, summed, "
        "transposed, multiplied by a dense matrix and converted; "
        "use to_dense(), or coalesce().values()"
    )


def _printed(label: str, tensor: Tensor) -> str:
    opening = f"{label}=tensor("
    if tensor.is_meta or not tensor.numel():
        return f"{opening}{'...' if tensor.is_meta else '[]'}, size={tensor._shape})"
    return f"{opening}{format_values(data_of(tensor), len('tensor(' + opening))})"


def _unflattened(rows: Tensor, sizes: Shape) -> Tensor:
    if len(sizes) < 2:
        return rows.expand(len(sizes), len(rows))
    return stack(unravel_index(rows, [max(size, 1) for size in sizes]))


# Arithmetic


def _scale(op: Operator, args: tuple[Any, ...], inplace: bool) -> Tensor:
    """An operator that keeps zeros and sums as they are can run on the values."""
    position = int(op.name == "mul" and not inplace and not isinstance(args[0], SparseTensor))
    sparse, before, after = args[position], args[:position], args[position + 1 :]
    has_shape = any(isinstance(each, Tensor) and each._shape for each in (*before, *after))
    if not isinstance(sparse, SparseTensor) or has_shape:
        raise unsupported(op.name + "_" * inplace)
    values = dispatch(op, (*before, sparse._entries, *after), None, inplace)
    return sparse if inplace else sparse._with(values)


def _convert(op: Operator, args: tuple[Any, ...], inplace: bool) -> Tensor:
    sparse, dtype, device, format = args
    if dtype._category < sparse._dtype._category or sparse._dtype is dtypes.boolean:
        sparse = sparse.coalesce()  # Here a sum of conversions is not the conversion of the sum.
    values = dispatch(op, (sparse._entries, dtype, device, format))
    indices = sparse._places.to(device, copy=True)
    return SparseTensor(indices, values, sparse._shape, sparse._coalesced)


def _add(op: Operator, args: tuple[Any, ...], inplace: bool) -> Tensor:
    (input, other, alpha), name = args, op.name + "_" * inplace
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        raise unsupported(f"{name} of a number")
    if input._shape != other._shape:
        raise RuntimeError(
            f"{name}: the shapes are {list(input._shape)} and {list(other._shape)}; "
            "a sparse tensor does not broadcast, so make them equal"
        )
    dtype = op.rule(input.new_empty(0), other.new_empty(0), alpha).dtype
    if inplace and not dtypes.can_cast(dtype, input._dtype):
        raise RuntimeError(f"{name}: {dtype} cannot be stored in {input._dtype}; use {op.name}()")
    alpha = -alpha if op.name == "sub" else alpha
    if not isinstance(input, SparseTensor):
        assert isinstance(other, SparseTensor)
        add = add_rows.inplace if inplace else add_rows
        target = input if inplace else input.to(dtype)
        return add(target, other._matrix(), other._rows(), other.sparse_dim(), alpha)
    if not isinstance(other, SparseTensor):
        if inplace:
            raise RuntimeError(f"{name}: a dense result does not fit in a sparse tensor; use add()")
        return _scaled(other.to(dtype), alpha) + input
    if input.sparse_dim() != other.sparse_dim():
        raise RuntimeError(
            f"{name}: the tensors have {input.sparse_dim()} and {other.sparse_dim()} sparse "
            "dimensions; make them equal with to_dense().to_sparse(n)"
        )
    values = cat([input._entries, _scaled(other._entries.to(dtype), alpha)])
    indices = cat([input._places, other._places], 1)
    total = SparseTensor(
        indices, values.to(input._dtype) if inplace else values, input._shape, False
    )
    # Adding up many gradients then never takes much more memory than a dense one would.
    if total._nnz() > prod(total._shape[: total.sparse_dim()]) and not total.is_meta:
        total = total.coalesce()
    return input._replace(total) if inplace else total


def _scaled(tensor: Tensor, factor: Number) -> Tensor:
    return tensor if factor == 1 else tensor * factor


RULES: dict[str, Callable[[Operator, tuple[Any, ...], bool], Tensor]] = {
    **dict.fromkeys(("mul", "true_divide", "neg"), _scale),
    **dict.fromkeys(("add", "sub"), _add),
    "convert": _convert,
}


@structured(api=Api.INTERNAL, out=False)
def flat_places(indices: Tensor, sizes: Shape) -> Spec:
    """Each column of indices, checked, as one position among all the places."""
    if indices._dtype is not dtypes.int64 or indices._shape[:-1] != (len(sizes),):
        raise RuntimeError(
            f"sparse_coo_tensor: the indices are {indices._dtype} of shape {list(indices._shape)}; "
            f"pass an int64 matrix of {len(sizes)} rows"
        )
    return Spec(indices._shape[1:], dtypes.int64)


@flat_places.expression
def _(indices: np.ndarray, sizes: Shape) -> np.ndarray:
    flat = np.zeros(indices.shape[1], np.int64)
    for dim, (along, size) in enumerate(zip(indices, sizes, strict=True)):
        if (outside := (along < 0) | (along >= size)).any():
            position = outside.argmax()
            raise RuntimeError(
                f"sparse_coo_tensor: the index at position {position} is {along[position]}, but "
                f"dimension {dim} has size {size}; pass indices from 0 to one less than that"
            )
        flat = flat * size + along
    return flat


@structured(api=Api.INTERNAL, out=False, first="updated")
def add_rows(input: Tensor, values: Tensor, rows: Tensor, sparse_dim: int, alpha: Number) -> Spec:
    """Add `alpha` times each value to its row, with the leading dimensions taken as one."""
    check_entries("add", values, rows, None)
    if values._shape != (rows._shape[0], prod(input._shape[sparse_dim:])):
        raise RuntimeError(
            f"add: values of shape {list(values._shape)} do not fit {rows._shape[0]} rows of a "
            f"tensor of shape {list(input._shape)}; pass one value for each"
        )
    return Spec(input._shape, input._dtype)


@add_rows.implementation
def _(out: Any, input: Any, values: Any, rows: Any, sparse_dim: int, alpha: Number) -> None:
    table = out.reshape(prod(out.shape[:sparse_dim]), values.shape[1])
    distinct, starts, order = group(rows, len(table))
    sum_into(table, distinct, values, starts, order, alpha=alpha)
    if not np.may_share_memory(table, out):
        out[...] = table.reshape(out.shape)


def _values_gradient(grad: Tensor, rows: Tensor, sparse_dim: int, alpha: Number) -> Tensor:
    return _scaled(embedding(rows, _as_rows(grad, sparse_dim)), alpha)


add_rows.derivative(input=lambda grad: grad, values=_values_gradient)


def _as_rows(dense: Tensor, sparse_dim: int) -> Tensor:
    return dense.reshape(prod(dense._shape[:sparse_dim]), prod(dense._shape[sparse_dim:]))


# To and from dense tensors


@composite(api=Api.FUNCTION)
def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A sparse tensor that has `values[e]` at the place `indices[:, e]`, and zeros elsewhere.

    Values at the same place add up. With no `size`, it is the smallest that holds every place.
    `is_coalesced` declares the places to be distinct and in order. `check_invariants=False` skips
    checking that, and leaves the indices' range to be checked when they are used.
    """
    name = "sparse_coo_tensor"
    if requires_grad:
        raise NotImplementedError(
            f"{name}: a sparse tensor cannot be a leaf; pass values that require gradients"
        )
    values = as_tensor(values, dtype, device)
    indices = as_tensor(indices, device=values.device)
    if indices.numel() and indices._dtype not in dtypes.INTEGERS:
        raise RuntimeError(f"{name}: the indices are {indices._dtype}; convert them with long()")
    if values._layout is not strided or indices._layout is not strided:
        raise TypeError(f"{name}: got {indices._layout} and {values._layout}; pass dense tensors")
    if indices.ndim != 2 or indices._shape[1:] != values._shape[:1]:
        raise RuntimeError(
            f"{name}: the indices have shape {list(indices._shape)} and the values "
            f"{list(values._shape)}; pass a matrix with a column for each value"
        )
    indices, sparse_dim = indices.long(), len(indices)
    if size is None:
        size = (*(data_of(indices).max(1, initial=-1) + 1).tolist(), *values._shape[1:])
    shape = geometry.as_shape(name, size)
    if len(shape) < sparse_dim or shape[sparse_dim:] != values._shape[1:]:
        raise RuntimeError(
            f"{name}: the size is {list(shape)}; pass {sparse_dim} sizes for the indices, and then "
            f"{list(values._shape[1:])} for the values"
        )
    sparse = SparseTensor(indices, values.view(values._shape), shape, bool(is_coalesced))
    if check_invariants is not False and not values.is_meta:
        rows = data_of(sparse._rows())
        if is_coalesced and (unordered := rows[1:] <= rows[:-1]).any():
            raise RuntimeError(
                f"{name}: the place at position {unordered.argmax() + 1} does not come after the "
                "one before it; leave out is_coalesced"
            )
    return sparse


def restore_sparse_v1(indices: Tensor, values: Tensor, shape: Shape, coalesced: bool) -> Tensor:
    """Pickles name this function, so it keeps its place and its arguments."""
    return sparse_coo_tensor(indices, values, shape, is_coalesced=coalesced)


@composite(api=Api.METHOD)
def to_dense(input: Tensor) -> Tensor:
    """The tensor with all its elements stored. A dense one is returned as it is."""
    if isinstance(input, SparseTensor):
        zeros = input._entries.new_zeros(input._shape)
        return add_rows.inplace(zeros, input._matrix(), input._rows(), input.sparse_dim(), 1)
    if input._layout is not strided:
        raise NotImplementedError(f"to_dense: the tensor is {input._layout}; use its values()")
    return input


@composite(api=Api.METHOD)
def to_sparse(input: Tensor, sparse_dim: int | None = None) -> Tensor:
    """A sparse tensor of what is not all zero, indexed by `sparse_dim` dimensions, or by all."""
    if isinstance(input, SparseTensor):
        if sparse_dim not in (None, input.sparse_dim()):
            raise RuntimeError(
                f"to_sparse: the tensor has {input.sparse_dim()} sparse dimensions, not "
                f"{sparse_dim}; go through to_dense()"
            )
        return input
    rank = input.ndim
    leading = geometry.as_integer(
        "to_sparse", "sparse_dim", rank if sparse_dim is None else sparse_dim
    )
    if not min(rank, 1) <= leading <= rank:
        raise RuntimeError(f"to_sparse: sparse_dim is {leading}; use one from 1 to {rank}")
    table = _as_rows(input, leading)
    rows = (table != 0).any(1).nonzero().view(-1)
    values = embedding(rows, table).view(len(rows), *input._shape[leading:])
    return SparseTensor(_unflattened(rows, input._shape[:leading]), values, input._shape, True)
