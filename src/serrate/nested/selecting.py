"""Parts of a jagged tensor: some of its rows, or some of each row."""

from collections.abc import Sequence
from typing import Any

from serrate.core import dtypes
from serrate.core.errors import IndexingError
from serrate.core.geometry import as_integer, as_integers, wrap_dim
from serrate.core.tensor import Tensor, data_of
from serrate.nested.broadcasting import aligned
from serrate.nested.jagged import JaggedTensor
from serrate.nested.ragged import Ragged, checked_offsets, from_lengths
from serrate.nested.rules import across, refuse, rule
from serrate.operators.creation import arange
from serrate.operators.indexing.slices import lookup
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.segments.reductions import segment_sum
from serrate.operators.segments.runs import copy_runs

Levels = tuple[Ragged, ...]
# Beyond any length, and small enough to add to one.
_FAR = 1 << 60


def take_runs(
    items: Tensor, levels: Levels, starts: Tensor, runs: Ragged, caller: str
) -> tuple[Tensor, Levels]:
    """Runs of consecutive rows, as long as the segments of `runs`. With no levels, of items."""
    if not levels:
        return copy_runs(items, starts, runs.offsets, runs.total, caller), ()
    outer = levels[0]
    taken = from_lengths(copy_runs(outer.lengths(), starts, runs.offsets, runs.total, caller))
    below = Ragged(taken.offsets[runs.offsets], taken.total)
    items, inner = take_runs(items, levels[1:], outer.offsets[starts], below, caller)
    return items, (taken, *inner)


def take_rows(items: Tensor, levels: Levels, rows: Tensor, caller: str) -> tuple[Tensor, Levels]:
    """The rows of the given numbers, which are in range. With no levels, the items."""
    if not levels:
        return items.index_select(0, rows), ()
    taken = from_lengths(levels[0].lengths()[rows])
    items, inner = take_runs(items, levels[1:], levels[0].offsets[rows], taken, caller)
    return items, (taken, *inner)


def within(caller: str, index: Tensor, sizes: Any, what: str) -> Tensor:
    """The indices with the negative ones counted from the end. `sizes` broadcasts against them."""
    if index.dtype not in (dtypes.int32, dtypes.int64):
        raise IndexingError(f"{caller}: the indices are {index.dtype}; use int64, int32 or bools")
    wrapped = choose(index < 0, index.long() + sizes, index.long())
    wrong = (wrapped < 0) | (wrapped >= sizes)
    if not index.is_meta and wrong.any():
        position = int(wrong.flatten().byte().argmax())
        given, size = (int((wrapped * 0 + each).flatten()[position]) for each in (index, sizes))
        raise IndexingError(
            f"{caller}: the index at position {position} is {given}, but {what} {size} entries; "
            "a slice such as [-1:] takes only what is there"
        )
    return wrapped


# The batch


def row_range(input: JaggedTensor, start: int, stop: int) -> JaggedTensor:
    """Consecutive rows, on the same values."""
    levels = []
    for level in input._levels:
        offsets = level.offsets[start : stop + 1]
        start, stop = (int(each) for each in data_of(offsets)[[0, -1]])
        levels.append(Ragged(offsets - start, stop - start))
    values = input._values.narrow(input._packed, start, stop - start)
    return JaggedTensor(values, tuple(levels), input._packed)


def one_row(input: JaggedTensor, number: int) -> Tensor:
    if not -len(input) <= number < len(input):
        raise IndexingError(f"index: there is no row {number} among {len(input)}; use a lower one")
    part = row_range(input, number % len(input), number % len(input) + 1)
    if len(part._levels) == 1:
        return part._values
    if input._packed:
        refuse("index", input, "has rows whose first dimension is not their batch")
    return JaggedTensor(part._values, part._levels[1:])


def some_rows(input: JaggedTensor, index: Tensor, caller: str) -> Tensor:
    if index.ndim != 1 or (index.dtype is dtypes.boolean and len(index) != len(input)):
        raise IndexingError(
            f"{caller}: the index has shape {list(index.shape)}; pick among {len(input)} rows "
            "with a vector of numbers, or of one bool for each"
        )
    if index.dtype is dtypes.boolean:
        index = index.nonzero().squeeze(1)
    for level in input._levels:  # The kernels see only the lengths that are picked.
        checked_offsets(caller, level.offsets, level.total)
    rows = within(caller, index, len(input), "the batch has")
    return input._with_items(*take_rows(input._items(), input._levels, rows, caller))


# Within rows


def _bound(given: Any, default: int, lengths: Tensor) -> Tensor:
    """One end of a slice in each segment, by Python's rules. It may differ between segments."""
    if isinstance(given, Tensor) and given.ndim:
        if given.shape != lengths.shape or given.is_floating_point():
            raise IndexingError(
                f"index: a slice's bound is {given.dtype} {list(given.shape)}; "
                f"pass one integer, or a vector of {len(lengths)}"
            )
        ends = given.long().clamp(-_FAR, _FAR)
    else:
        end = default if given is None else as_integer("index", "a slice's bound", given)
        ends = lengths.new_full((), max(-_FAR, min(end, _FAR)))
    return choose(ends < 0, (ends + lengths).clamp(min=0), ends.minimum(lengths))


def sliced_along(input: JaggedTensor, dim: int, part: slice, caller: str) -> Tensor:
    """The same slice of every segment of a ragged dimension."""
    depth = input._ragged_dims.index(dim)
    level, inner = input._levels[depth], input._levels[depth + 1 :]
    step = min(1 if part.step is None else as_integer(caller, "the step", part.step), _FAR)
    if step < 1:
        raise ValueError(f"{caller}: a slice's step is {step}; use a positive one, and flip()")
    lengths = level.lengths().long()
    first, stop = _bound(part.start, 0, lengths), _bound(part.stop, _FAR, lengths)
    kept, starts = (
        from_lengths((stop - first + (step - 1)).clamp(min=0) // step),
        level.starts() + first,
    )
    if step == 1:
        items, inner = take_runs(input._items(), inner, starts, kept, caller)
    else:
        rows = kept.spread(starts, caller) + kept.positions(caller) * step
        items, inner = take_rows(input._items(), inner, rows, caller)
    return input._with_items(items, (*input._levels[:depth], kept, *inner))


def picked_along(
    input: JaggedTensor, dim: int, index: Tensor, rows: Tensor | None = None
) -> Tensor:
    """One entry of every segment of a ragged dimension, or of the segments in `rows`."""
    depth = input._ragged_dims.index(dim)
    level, inner = input._levels[depth], input._levels[depth + 1 :]
    starts, lengths = level.starts(), level.lengths()
    if rows is not None:
        rows = within("index", rows, level.count, "the batch has")
        starts, lengths = starts[rows], lengths[rows]
    places = starts + within("index", index, lengths, "that row has")
    if not inner:
        return input._with_items(input._items()[places], input._levels[:depth])
    items, inner = take_rows(input._items(), inner, places, "index")
    return input._with_items(items, (*input._levels[:depth], *inner))


def masked(input: JaggedTensor, mask: JaggedTensor, caller: str) -> Tensor:
    """The entries of the mask's last ragged dimension where it holds. Every row stays."""
    depth = len(mask._levels)
    if mask.ndim > depth + 1 and mask._shape == input._shape[: mask.ndim] and not input._packed:
        last = mask.ndim - 1  # Its dense dimensions become part of the ragged one.
        input, mask = (each.flatten(depth, last) for each in (input, mask))  # type: ignore[assignment]
    if (
        mask._shape != input._shape[: depth + 1]
        or input._packed
        or mask.dtype is not dtypes.boolean
    ):
        raise IndexingError(
            f"{caller}: the mask is {mask.dtype} {list(mask._shape)} and the tensor is "
            f"{list(input._shape)}; pass bools of its leading dimensions, the ragged one among them"
        )
    rows = mask._values.nonzero().squeeze(1)
    counts = segment_sum(mask._values, mask._levels[-1].offsets, caller, dtypes.int64)
    items, inner = take_rows(input._values, input._levels[depth:], rows, caller)
    kept = from_lengths(counts, len(rows))
    return JaggedTensor(items, (*input._levels[: depth - 1], kept, *inner))


# The operators that select


@rule("select")
def _select(input: JaggedTensor, dim: int, index: int) -> Any:
    dim, index = wrap_dim("select", dim, input.ndim), as_integer("select", "the index", index)
    if input._is_dense_dim(dim):
        return NotImplemented
    if dim == 0:
        return one_row(input, index)
    return picked_along(input, dim, input.offsets().new_full((), index, dtype=dtypes.int64))


@rule("lookup")
def _lookup(input: Tensor, dim: int, indices: Sequence[Tensor], caller: str) -> Any:
    """`table[ids]`, with jagged ids."""
    if input.is_nested or dim or len(indices) > 1:
        return NotImplemented
    return indices[0]._with_values(lookup(input, 0, [indices[0]._carrier()], caller))


@rule("unbind")
def _unbind(input: JaggedTensor, dim: int) -> Any:
    if wrap_dim("unbind", dim, input.ndim):
        return NotImplemented
    if len(input._levels) == 1:
        return input._values.split(input._levels[0].host_lengths().tolist(), input._packed)
    return tuple(one_row(input, number) for number in range(len(input)))


@rule("split_with_sizes")
def _split(input: JaggedTensor, split_sizes: Sequence[int], dim: int) -> Any:
    if wrap_dim("split", dim, input.ndim):
        return NotImplemented
    sizes = as_integers("split", "a size", split_sizes)
    numbers = arange(len(input) + 1, device="meta")[1:].split(sizes)  # This checks the sizes.
    return tuple(
        row_range(input, each._offset - 1, each._offset - 1 + len(each)) for each in numbers
    )


@rule("narrow")
def _narrow(input: JaggedTensor, dim: int, start: int, length: int) -> Any:
    dim = wrap_dim("narrow", dim, input.ndim)
    if dim == 0:
        part = arange(len(input), device="meta").narrow(0, start, length)  # This checks them.
        return row_range(input, part._offset, part._offset + len(part))
    return NotImplemented


@across("index_select")
def _index_select(input: JaggedTensor, dims: Sequence[int], index: Tensor) -> Any:
    return some_rows(input, index.view(-1), "index_select") if dims == (0,) else NotImplemented


@across("gather")
def _gather(input: JaggedTensor, dims: Sequence[int], index: Tensor, *_: Any) -> Any:
    """The index is dense, or jagged with lengths of its own. The result is arranged like it."""
    (dim,), level = dims, input._levels[0]
    ragged = index._ragged_dims if isinstance(index, JaggedTensor) else input._ragged_dims
    if [*input._ragged_dims, *ragged] != [dim, dim]:
        return NotImplemented
    if (index.ndim, len(index)) != (input.ndim, len(input)):
        raise RuntimeError(
            f"gather: the index has shape {list(index._shape)} and the tensor "
            f"{list(input._shape)}; they must agree in rank and in the number of rows"
        )
    starts, lengths = (
        each.view(len(input), *[1] * (input.ndim - 1)) for each in (level.starts(), level.lengths())
    )
    if isinstance(index, JaggedTensor):
        starts, lengths = (aligned("gather", each, index) for each in (starts, lengths))
        places = starts + within("gather", index._values, lengths, "that row has")
        return index._with_values(input._values.gather(dim - 1, places))
    places = (starts + within("gather", index, lengths, "that row has")).movedim(dim, 1)
    found = input._items().gather(0, places.flatten(0, 1))
    return found.view(places.shape).movedim(1, dim)


@across("take_along_dim")
def _take_along_dim(input: JaggedTensor, dims: Sequence[int], indices: Tensor) -> Any:
    if len(dims) > 1:
        return NotImplemented
    sizes = [size if input._is_dense_dim(dim) else -1 for dim, size in enumerate(input._shape)]
    return input.gather(dims[0], indices.expand(sizes))


@rule("masked_select")
def _masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Flat, as for a dense tensor. `input[mask]` keeps the rows."""
    frame: Any = input if isinstance(input, JaggedTensor) else mask
    if frame._packed:
        refuse("masked_select", frame, "must be ragged in dimension 1 for it")
    return aligned("masked_select", input, frame).masked_select(
        aligned("masked_select", mask, frame)
    )
