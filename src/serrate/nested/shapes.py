"""Other shapes for a jagged tensor. The batch stays first, and the ragged dimensions together."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from serrate.core import dtypes
from serrate.core.geometry import Dims, as_integer, wrap_dim, wrap_dims
from serrate.core.tensor import Tensor
from serrate.nested.broadcasting import aligned
from serrate.nested.jagged import JaggedTensor
from serrate.nested.ragged import Ragged, merged
from serrate.nested.rules import refuse, rule
from serrate.operators.shapes import broadcast_tensors


@rule("permute")
def _permute(input: JaggedTensor, dims: Sequence[int], caller: str = "permute") -> Tensor:
    order, ragged = list(wrap_dims(caller, dims, input.ndim)), list(input._ragged_dims)
    if len(order) != input.ndim:
        raise RuntimeError(f"{caller}: the order is {order}; name each dimension once")
    first = order.index(ragged[0])
    if order[0] != 0 or order[first : first + len(ragged)] != ragged:
        refuse(caller, input, "must keep its batch first, and its ragged dimensions together")
    moved = dict.fromkeys(map(input._values_dim, order[1:]))
    return JaggedTensor(input._values.permute(*moved), input._levels, first - 1)


@rule("transpose")
def _transpose(input: JaggedTensor, dim0: int, dim1: int) -> Tensor:
    order = list(range(input.ndim))
    first, second = (wrap_dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    order[first], order[second] = second, first
    return _permute(input, order, "transpose")


@rule("unsqueeze")
def _unsqueeze(input: JaggedTensor, dim: int) -> Tensor:
    dim, ragged = wrap_dim("unsqueeze", dim, input.ndim + 1), input._ragged_dims
    if dim == 0 or dim in ragged[1:]:
        refuse("unsqueeze", input, f"has no room for a new dimension at {dim}")
    is_before = dim <= ragged[0]
    values = input._values.unsqueeze(dim - 1 if is_before else dim - len(ragged))
    return JaggedTensor(values, input._levels, input._packed + is_before)


@rule("squeeze")
def _squeeze(input: JaggedTensor, dim: Dims) -> Tensor:
    """Only dense dimensions go."""
    named = range(input.ndim) if dim is None else wrap_dims("squeeze", dim, input.ndim)
    dims = [n for n in named if input._is_dense_dim(n) and input._shape[n] == 1]
    values = input._values.squeeze([input._values_dim(n) for n in dims])
    return JaggedTensor(
        values, input._levels, input._packed - sum(n <= input._packed for n in dims)
    )


def _in_place(name: str) -> Callable[..., Tensor]:
    def rearrange(self: JaggedTensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.is_leaf and self.requires_grad:
            refuse(name + "_", self, "that is a leaf and requires gradients cannot change shape")
        self._become_like(getattr(self, name)(*args, **kwargs))
        return self

    return rearrange


for _name in ("transpose", "swapaxes", "swapdims", "squeeze", "unsqueeze"):
    setattr(JaggedTensor, _name + "_", _in_place(_name))


@rule("flatten")
def _flatten(input: JaggedTensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, last = (wrap_dim("flatten", dim, input.ndim) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: dimension {start_dim} comes after {end_dim}; exchange them")
    if first == last:
        return input
    ragged, levels, packed = input._ragged_dims, input._levels, input._packed
    low, high = input._values_dim(first), input._values_dim(last)
    if first > ragged[-1] or (first > 0 and last < ragged[0]):
        packed -= (last - first) * (last < ragged[0])
        return JaggedTensor(input._values.flatten(low, high), levels, packed)
    if packed and first < ragged[0]:
        refuse("flatten", input, "cannot merge a ragged dimension with dense ones before it")
    # Ragged dimensions merge with one another, and take in the dense ones after them.
    start, stop = max(first - ragged[0], 0), min(last + 1 - ragged[0], len(levels))
    joined = merged(levels[start:stop]).scaled(prod(input._values.shape[low + 1 : high + 1]))
    levels = (*levels[:start], *[joined] * (first > 0), *levels[stop:])
    values = input._values.flatten(low, high)
    return JaggedTensor(values, levels, packed) if levels else values


@rule("unflatten")
def _unflatten(input: JaggedTensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim = wrap_dim("unflatten", dim, input.ndim)
    if not input._is_dense_dim(dim):
        refuse("unflatten", input, f"cannot split dimension {dim}, which is not dense")
    values = input._values.unflatten(input._values_dim(dim), sizes)
    grown = (values.ndim - input._values.ndim) * (dim <= input._packed)
    return JaggedTensor(values, input._levels, input._packed + grown)


def _sizes(given: Any) -> list[Any]:
    return list(given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)


def _reshaped(caller: str, input: JaggedTensor, given: Any) -> Tensor:
    """A ragged dimension is named by its size or by -1, and a leading -1 drops the rows."""
    sizes, levels, values = _sizes(given), input._levels, input._values
    reshape = getattr(values, caller)
    named = [n for n, size in enumerate(sizes) if isinstance(size, Ragged)]
    if not named and sizes[:1] != [len(input)] and not input._packed:
        return reshape(sizes)
    if not named and len(levels) == 1 and sizes.count(-1) == 1:
        named = [sizes.index(-1)]
    elif not named or sizes[named[0] : named[-1] + 1] != list(levels):
        refuse(caller, input, f"cannot become {sizes}, which lacks its ragged dimensions")
    before, after = sizes[1 : named[0]], sizes[named[-1] + 1 :]
    width = prod(values.shape[input._packed + 1 :])
    # With -1 for the ragged dimension, it may take in part of the dense ones after it.
    factor = width // prod(after) if sizes[named[0]] == -1 and prod(after) > 0 else 1
    if sizes[0] not in (len(input), -1) or not named[0] or factor < 1:
        refuse(caller, input, f"cannot become {sizes}, which changes its rows")
    if -1 in after:  # An empty tensor would leave it open.
        after[after.index(-1)] = width // max(-prod(after), 1)
    levels = (*levels[:-1], levels[-1].scaled(factor))
    if prod(after) * factor != width:
        refuse(caller, input, f"cannot become {sizes}, which moves elements between rows")
    return JaggedTensor(reshape(*before, levels[-1].total, *after), levels, len(before))


@rule("view")
def _view(input: JaggedTensor, *shape: Any, size: Any = None, dtype: Any = None) -> Tensor:
    shape = (*shape, *[each for each in (size, dtype) if each is not None])
    if len(shape) == 1 and isinstance(shape[0], dtypes.dtype):
        if shape[0].itemsize != input.itemsize and not input._is_dense_dim(input.ndim - 1):
            refuse("view", input, f"cannot be seen as {shape[0]}, which has another size")
        return input._with_values(input._values.view(shape[0]))
    return _reshaped("view", input, shape)


@rule("reshape")
def _reshape(input: JaggedTensor, *sizes: Any, shape: Any = None) -> Tensor:
    return _reshaped("reshape", input, sizes if shape is None else (*sizes, shape))


@rule("broadcast_to")
def _broadcast_to(input: JaggedTensor, size: Sequence[Any]) -> Tensor:
    fixed = [0, *input._ragged_dims]
    if len(size) != input.ndim or any(size[dim] not in (-1, input._shape[dim]) for dim in fixed):
        refuse("expand", input, f"cannot become {list(size)}, as only dense dimensions grow")
    sizes = [as_integer("expand", "a size", size[n]) for n in range(1, len(size)) if n not in fixed]
    sizes.insert(input._packed, -1)
    return input._with_values(input._values.expand(sizes))


@rule("expand")
def _expand(input: JaggedTensor, *sizes: Any, size: Any = None) -> Tensor:
    return _broadcast_to(input, _sizes(sizes if size is None else (size,)))


@rule("expand_as")
def _expand_as(input: Tensor, other: Tensor) -> Any:
    if not isinstance(other, JaggedTensor):
        return NotImplemented
    return other._with_values(aligned("expand_as", input, other).expand(other._values.shape))


@rule("broadcast_tensors")
def _broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    nested = [each for each in tensors if isinstance(each, JaggedTensor)]
    frame = max(nested, key=lambda each: len(each._levels))
    lined_up = [aligned("broadcast_tensors", each, frame) for each in tensors]
    return tuple(map(frame._with_values, broadcast_tensors(*lined_up)))


@rule("repeat")
def _repeat(input: JaggedTensor, *each: Any, repeats: Any = None) -> Tensor:
    counts = _sizes(each if repeats is None else (repeats,))
    fixed = [0, *input._ragged_dims]
    if len(counts) != input.ndim or any(counts[dim] != 1 for dim in fixed):
        refuse("repeat", input, f"cannot repeat by {counts}, as only dense dimensions grow")
    dense = [count for dim, count in enumerate(counts) if dim not in fixed]
    dense.insert(input._packed, 1)
    return input._with_values(input._values.repeat(dense))
