"""What keeps a ragged dimension while acting along it: softmax, running sums, sorting, flipping."""

from collections.abc import Callable, Sequence
from typing import Any

from serrate.core import dtypes
from serrate.core.geometry import as_integer
from serrate.core.tensor import Tensor
from serrate.nested.jagged import JaggedTensor
from serrate.nested.rules import across, refuse
from serrate.nested.selecting import sliced_along, take_rows
from serrate.operators.creation import arange
from serrate.operators.reductions.totals import total_dtype
from serrate.operators.segments.scans import segment_argsort, segment_cumsum
from serrate.operators.segments.softmax import segment_softmax


def _innermost(caller: str, input: JaggedTensor, dims: Sequence[int]) -> Tensor:
    """The offsets of the dimension, which must be the last ragged one."""
    if list(dims) != [input._ragged_dims[-1]]:
        refuse(caller, input, f"takes it along its last ragged dimension, not {list(dims)}")
    return input._levels[-1].offsets


def _softmax(caller: str, log: bool) -> Callable[..., Tensor]:
    def softmax(input: JaggedTensor, dims: Sequence[int]) -> Tensor:
        offsets = _innermost(caller, input, dims)
        return input._with_items(segment_softmax(input._items(), offsets, log, caller))

    return softmax


across("softmax_forward")(_softmax("softmax", log=False))
across("log_softmax_forward")(_softmax("log_softmax", log=True))


@across("cumsum")
def _cumsum(input: JaggedTensor, dims: Sequence[int], dtype: dtypes.dtype | None) -> Tensor:
    items = input._items().to(total_dtype("cumsum", input, dtype))
    offsets = _innermost("cumsum", input, dims)
    return input._with_items(segment_cumsum(items, offsets, False, "cumsum"))


@across("sort")
def _sort(input: JaggedTensor, dims: Sequence[int], descending: bool, stable: Any) -> list[Tensor]:
    items, level = input._items(), input._levels[-1]
    order = segment_argsort(items, _innermost("sort", input, dims), bool(descending), "sort")
    starts = level.spread(level.starts(), "sort").view(len(items), *[1] * (items.ndim - 1))
    return [input._with_items(items.gather(0, order + starts)), input._with_items(order)]


@across("topk")
def _topk(input: JaggedTensor, dims: Sequence[int], k: int, largest: bool, sorted: bool) -> Any:
    """A row that is shorter than `k` gives all that it has, so the results are jagged."""
    if as_integer("topk", "k", k) < 0:
        raise RuntimeError(f"topk: k is {k}; pass 0 or more")
    _innermost("topk", input, dims)
    ranked: Any = _sort(input, dims, largest, True)
    return [sliced_along(each, dims[0], slice(k), "topk") for each in ranked]


@across("flip")
def _flip(input: JaggedTensor, dims: Sequence[int]) -> Tensor:
    result: Any = input
    if dense := [dim for dim in dims if input._is_dense_dim(dim)]:
        result = result.flip(dense)
    if 0 in dims:
        result = result[arange(len(input) - 1, -1, -1, device=input.device)]
    for depth, dim in enumerate(input._ragged_dims):
        if dim in dims:
            level = result._levels[depth]
            order = level.spread(level.offsets[1:] - 1, "flip") - level.positions("flip")
            items, inner = take_rows(result._items(), result._levels[depth + 1 :], order, "flip")
            result = result._with_items(items, (*result._levels[: depth + 1], *inner))
    return result
