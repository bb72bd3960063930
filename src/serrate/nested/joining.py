"""Jagged tensors put together: more rows, longer rows or wider entries."""

from collections.abc import Sequence
from typing import Any

from serrate.core.geometry import wrap_dim
from serrate.core.tensor import Tensor
from serrate.nested.broadcasting import aligned
from serrate.nested.jagged import JaggedTensor
from serrate.nested.ragged import Ragged, from_lengths
from serrate.nested.rules import rule
from serrate.nested.selecting import Levels, take_runs
from serrate.operators.creation import arange
from serrate.operators.joining import cat, stack


def evenly_ragged(dense: Tensor, packed: int = 0) -> JaggedTensor:
    """A dense tensor as a jagged one whose rows have one length."""
    rows, length = len(dense), dense._shape[packed + 1]
    level = Ragged(arange(rows + 1, device=dense.device) * length, rows * length)
    return JaggedTensor(dense.movedim(0, packed).flatten(packed, packed + 1), (level,), packed)


def end_to_end(tensors: Sequence[JaggedTensor], depth: int = 0) -> tuple[Tensor, Levels]:
    """The items of all the tensors in turn, and their levels from `depth` on."""
    levels = [
        from_lengths(cat([level.lengths() for level in each]), sum(level.total for level in each))
        for each in zip(*(tensor._levels[depth:] for tensor in tensors), strict=True)
    ]
    return cat([each._items() for each in tensors]), tuple(levels)


@rule("cat")
def _cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    frame = next(each for each in tensors if isinstance(each, JaggedTensor))
    dim, ragged = wrap_dim("cat", dim, frame.ndim), frame._ragged_dims
    if frame._is_dense_dim(dim):
        # A dense tensor among them has an entry for each row, or for each position.
        lined_up = [aligned("cat", each, frame) for each in tensors]
        sizes = [
            -1 if n != frame._packed else frame._levels[-1].total for n in range(lined_up[0].ndim)
        ]
        if any(each.ndim != frame.ndim for each in tensors):
            raise _mismatch(tensors, dim)
        return frame._with_values(
            cat([each.expand(sizes) for each in lined_up], frame._values_dim(dim))
        )
    parts = [
        each
        if isinstance(each, JaggedTensor) or each.ndim != frame.ndim
        else evenly_ragged(each, frame._packed)
        for each in tensors
    ]
    depth = ragged.index(dim) if dim else 0
    if not all(_fits(each, frame, depth, same_rows=dim > 0) for each in parts):
        raise _mismatch(tensors, dim)
    nested: Any = parts
    if dim == 0:
        return frame._with_items(*end_to_end(nested))
    items, inner = end_to_end(nested, depth + 1)
    levels = [each._levels[depth] for each in nested]
    shifts = [sum(level.total for level in levels[:n]) for n in range(len(levels))]
    starts = stack(
        [level.starts().long() + shift for level, shift in zip(levels, shifts, strict=True)], 1
    )
    lengths = stack([level.lengths().long() for level in levels], 1)
    runs = from_lengths(lengths.flatten(), sum(level.total for level in levels))
    items, inner = take_runs(items, inner, starts.flatten(), runs, "cat")
    joined = Ragged(runs.offsets[:: len(levels)].contiguous(), runs.total)
    return frame._with_items(items, (*frame._levels[:depth], joined, *inner))


def _fits(part: Tensor, frame: JaggedTensor, depth: int, same_rows: bool) -> bool:
    return (
        isinstance(part, JaggedTensor)
        and part._ragged_dims == frame._ragged_dims
        and part._items().shape[1:] == frame._items().shape[1:]
        and part._levels[:depth] == frame._levels[:depth]
        and (len(part) == len(frame) or not same_rows)
    )


def _mismatch(tensors: Sequence[Tensor], dim: int) -> RuntimeError:
    shapes = ", ".join(str(list(each._shape)) for each in tensors)
    return RuntimeError(
        f"cat: the shapes are {shapes}; they may differ only in dimension {dim}, "
        "and in the ragged ones that it encloses"
    )
