"""The many names for changing a tensor's shape, composed from a few views."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

from serrate.autograd.graph import connect
from serrate.autograd.views import check_rewritable
from serrate.core import dtypes, geometry, writing
from serrate.core.formats import contiguous_format, memory_format, strides_in
from serrate.core.geometry import Dims, Size, as_integer, as_integers, spread, wrap_dim, wrap_dims
from serrate.core.operator import Api
from serrate.core.registry import attach, attribute, composite, method
from serrate.core.tensor import Tensor, check_dense, on_storage
from serrate.core.view_shortcut import remembering_views
from serrate.operators import views
from serrate.operators.views import complete_shape, existing_dim, reshaped, strides_for_shape


@composite(api=Api.METHOD, picks_views=True)
def view(
    input: Tensor, *shape: Any, size: Sequence[int] | None = None, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The same elements under another shape, or the same bits under another dtype. Never a copy."""
    if size is not None or dtype is not None:
        shape = (*shape, *[each for each in (size, dtype) if each is not None])
    if len(shape) == 1 and isinstance(shape[0], dtypes.dtype):
        return _reinterpret(input, shape[0])
    sizes = complete_shape("view", input.numel(), shape)
    strides = strides_for_shape(input, sizes)
    if strides is None:
        raise RuntimeError(
            f"view: a tensor of shape {list(input.shape)} and strides {list(input.stride())} "
            f"cannot be seen as {list(sizes)} without a copy; use reshape()"
        )
    return reshaped(input, sizes, strides)


def _reinterpret(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    check_dense("view", input)
    old, new = input.itemsize, dtype.itemsize
    if old == new:
        return on_storage(input._storage, input._offset, input._shape, input._strides, dtype)
    in_bytes = [each * old for each in (input._offset, *input._shape[-1:], *input._strides[:-1])]
    if input._strides[-1:] != (1,) or any(each % new for each in in_bytes):
        raise RuntimeError(
            f"view: the rows of a {input.dtype} tensor of shape {list(input.shape)} are not runs "
            f"of whole {dtype} elements; make it contiguous, with a last size that divides evenly"
        )
    offset, length, *strides = (each // new for each in in_bytes)
    return on_storage(input._storage, offset, (*input._shape[:-1], length), (*strides, 1), dtype)


@composite(picks_views=True)
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements under another shape: a view if that is possible, and otherwise a copy."""
    whole = complete_shape("reshape", input.numel(), sizes if shape is None else (*sizes, shape))
    strides = strides_for_shape(input, whole)
    if strides is None:
        return reshaped(input.contiguous(), whole, geometry.contiguous_strides(whole))
    return reshaped(input, whole, strides)


@composite(api=Api.METHOD)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """A view with the shape of another tensor."""
    return view(input, other._shape)


@composite(api=Api.METHOD)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """The same elements with the shape of another tensor."""
    return reshape(input, other._shape)


@composite(picks_views=True)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """With a range of dimensions, both ends included, merged into one."""
    shape = input._shape
    first, last = (wrap_dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: dimension {start_dim} comes after {end_dim}; exchange them")
    if first == last and shape:
        return input
    return reshape(input, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


@composite()
def ravel(input: Tensor) -> Tensor:
    """All the elements in one contiguous dimension."""
    return view(input.contiguous(), -1)


@composite(picks_views=True)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """With one dimension split into several."""
    dim, shape = existing_dim("unflatten", input, dim), input._shape
    return view(
        input, (*shape[:dim], *complete_shape("unflatten", shape[dim], sizes), *shape[dim + 1 :])
    )


# Broadcasting


@composite(api=Api.METHOD, picks_views=True)
def expand(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """Repeated along new dimensions and those of size 1, without copying. -1 keeps a size."""
    return views.broadcast_to(input, as_integers("expand", "a size", spread(sizes, size)))


@composite(api=Api.METHOD)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Expanded to the shape of another tensor."""
    return views.broadcast_to(input, other._shape)


@composite(api=Api.FUNCTION)
def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that tensors of these shapes would broadcast to."""
    name = "broadcast_shapes"
    checked = [(), *(geometry.as_shape(name, each) for each in shapes)]
    return Size(reduce(partial(geometry.broadcast, name), checked))


@composite(api=Api.FUNCTION)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, expanded to one shape."""
    for each in tensors:
        if not isinstance(each, Tensor):
            raise TypeError(f"broadcast_tensors: got a {type(each).__name__}; pass only tensors")
    shape = broadcast_shapes(*(each._shape for each in tensors))
    return tuple(views.broadcast_to(each, shape) for each in tensors)


@composite(api=Api.METHOD)
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """Undo broadcasting, by summing down to a shape that expands to this one."""
    shape = geometry.as_shape("sum_to_size", size)
    if geometry.broadcast("sum_to_size", shape, input._shape) != input._shape:
        raise RuntimeError(
            f"sum_to_size: {list(shape)} does not expand to {list(input._shape)}; "
            "pass a shape that does"
        )
    padded = (1,) * (input.ndim - len(shape)) + shape
    dims = tuple(dim for dim, size in enumerate(padded) if size != input._shape[dim])
    return reshape(input.sum(dims) if dims else input, shape)


# Order


def _permute(self: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """With the dimensions in the given order."""
    return views.permute(self, as_integers("permute", "a dimension", spread(order, dims)))


attach("permute", remembering_views(_permute))


@composite(aliases=("moveaxis",))
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """With some dimensions moved to new places, and the others kept in order."""
    moved, places = (wrap_dims("movedim", each, input.ndim) for each in (source, destination))
    if len(moved) != len(places):
        raise RuntimeError(
            f"movedim: {source} and {destination} differ in length; give each dimension a place"
        )
    rest = (dim for dim in range(input.ndim) if dim not in moved)
    return views.permute(
        input, [moved[places.index(n)] if n in places else next(rest) for n in range(input.ndim)]
    )


@composite(picks_views=True)
def t(input: Tensor) -> Tensor:
    """A matrix's transpose. A vector or a scalar stays as it is."""
    if len(input._shape) > 2:
        raise RuntimeError(f"t: the tensor has {input.ndim} dimensions; use transpose() beyond 2")
    return views.transpose(input, 0, -1)


@attribute
def T(self: Tensor) -> Tensor:
    """With the dimensions in reverse order."""
    return views.permute(self, tuple(reversed(range(self.ndim))))


@attribute
def mT(self: Tensor) -> Tensor:
    """With the last two dimensions exchanged."""
    return views.transpose(self, -2, -1)


# Parts


@composite(along="dim", picks_views=True)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` positions along a dimension, from `start` on."""
    dim = existing_dim("narrow", input, dim)
    size, (start, length) = input._shape[dim], as_integers("narrow", "a position", (start, length))
    if not -size <= start <= size:
        raise IndexError(f"narrow: the start is {start}; use one from {-size} to {size}")
    start += size * (start < 0)
    if not 0 <= length <= size - start:
        raise RuntimeError(
            f"narrow: the length is {length}; from position {start} it can be 0 to {size - start}"
        )
    return views.sliced(input, dim, start, length, 1)


@composite(api=Api.FUNCTION, along="dim", picks_views=True)
def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Consecutive views of the given sizes, or of one size with the last perhaps shorter."""
    if isinstance(split_size_or_sections, tuple | list):
        return views.split_with_sizes(tensor, split_size_or_sections, dim)
    step = as_integer("split", "the size", split_size_or_sections)
    size = tensor._shape[existing_dim("split", tensor, dim)]
    if step < 0 or (step == 0 and size):
        raise RuntimeError(f"split: the size is {step}; pass a positive one")
    return views.split_with_sizes(
        tensor, [min(step, size - n) for n in range(0, size, step or 1)] or [0], dim
    )


def _split(self: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive views of the given sizes, or of one size with the last perhaps shorter."""
    return split(self, split_size, dim)


attach("split", _split)


@composite(along="dim", picks_views=True)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` consecutive views of one size, with the last perhaps shorter."""
    if as_integer("chunk", "the count", chunks) < 1:
        raise RuntimeError(f"chunk: the count is {chunks}; pass a positive one")
    size = input._shape[existing_dim("chunk", input, dim)]
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@composite(api=Api.METHOD, along="dimension")
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` along a dimension, `step` apart, as a new last dimension."""
    if not input._shape:
        return unfold(input.view(1), dimension, size, step)[0]
    dim = existing_dim("unfold", input, dimension)
    shape, strides = list(input._shape), list(input._strides)
    if not 0 <= size <= shape[dim] or step < 1:
        raise RuntimeError(
            f"unfold: got windows of {size}, {step} apart; "
            f"use 0 to {shape[dim]}, and a positive step"
        )
    shape[dim], strides[dim] = (shape[dim] - size) // step + 1, strides[dim] * step
    return views.as_strided(input, (*shape, size), (*strides, input._strides[dim]))


# In place


def _in_place(name: str, take: Any) -> Callable[..., Tensor]:
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        check_dense(name, self)
        new, old = take(self, *args, **kwargs), self._edge
        if new._edge is not None:
            check_rewritable(name, self)
        self._point_at(new._storage, new._offset, new._shape, new._strides, new._dtype)
        if new._edge is not None:
            connect(self, new._edge[0])
        elif old is not None and self.is_leaf:
            connect(self, old[0])
        writing.count_write(self)
        return self

    call.__doc__ = f"Become the view that `{name[:-1]}` would give."
    return call


for _name, _take in {
    "t_": t,
    "transpose_": views.transpose,
    "squeeze_": views.squeeze,
    "unsqueeze_": views.unsqueeze,
    "swapaxes_": views.transpose,
    "swapdims_": views.transpose,
    "as_strided_": views.as_strided,
}.items():
    attach(_name, _in_place(_name, _take))


@method
def resize_(self: Tensor, *sizes: Any, memory_format: memory_format | None = None) -> Tensor:
    """Take a new shape, contiguous or else in the given format.

    The memory is kept, and any more that is needed is uninitialised.
    """
    check_dense("resize_", self)
    shape = geometry.as_shape("resize_", sizes)
    strides = strides_in("resize_", shape, memory_format or contiguous_format)
    if shape == self._shape and (memory_format is None or self.is_contiguous(memory_format)):
        return self
    if self.requires_grad:
        raise RuntimeError("resize_: the tensor requires gradients; detach() it, or use reshape()")
    storage = self._storage
    kept = on_storage(
        storage,
        self._offset,
        (max(storage.nbytes // self.itemsize - self._offset, 0),),
        (1,),
        self._dtype,
    )
    writing.resize("resize_", self, shape)
    if self._storage is not storage:
        narrow(view(self, -1), 0, 0, len(kept)).copy_(kept)
    if strides is not None:
        self._point_at(self._storage, self._offset, shape, strides, self._dtype)
    writing.count_write(self)
    return self


@composite()
def resize_as_(
    input: Tensor, the_template: Tensor, *, memory_format: memory_format | None = None
) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(input, the_template._shape, memory_format=memory_format)


@composite(api=Api.FUNCTION)
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@composite(api=Api.FUNCTION)
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input.is_floating_point()
