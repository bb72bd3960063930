"""Reductions across ragged dimensions, on segment kernels."""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from serrate.core import dtypes
from serrate.core.tensor import Tensor
from serrate.nested.jagged import JaggedTensor
from serrate.nested.ragged import merged
from serrate.nested.rules import across, refuse
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.reductions.arguments import check_floating
from serrate.operators.reductions.totals import total_dtype
from serrate.operators.segments.reductions import segment_extreme, segment_product, segment_sum

DType = dtypes.dtype | None


class Segments:
    """A tensor as items of shape `[total, ...]`, in one segment for each result.

    Dense dimensions that are reduced along with the ragged ones are folded into the segments.
    """

    def __init__(self, caller: str, input: JaggedTensor, dims: Sequence[int]) -> None:
        ragged = input._ragged_dims
        crossed = sorted(dim for dim in dims if dim in ragged)
        if 0 in dims or crossed != list(ragged[len(ragged) - len(crossed) :]):
            refuse(caller, input, f"cannot be reduced over {list(dims)} but not what they enclose")
        self.caller, self._input, self._dims = caller, input, sorted(dims)
        self._outer = input._levels[: -len(crossed)]
        self.level = merged(input._levels[-len(crossed) :])
        self.items = input._items()
        dense = [dim for dim in range(input.ndim) if input._is_dense_dim(dim)]
        if folded := [n for n, dim in enumerate(dense, 1) if dim in dims]:
            self.level = self.level.scaled(prod(self.items._shape[n] for n in folded))
            self.items = self.items.movedim(folded, list(range(1, len(folded) + 1)))
            self.items = self.items.flatten(0, len(folded))

    def sum(self, items: Tensor, dtype: DType = None) -> Tensor:
        return segment_sum(items, self.level.offsets, self.caller, dtype)

    def extreme(self, largest: bool) -> Any:
        return segment_extreme(self.items, self.level.offsets, largest, self.caller)

    def spread(self, per_segment: Tensor) -> Tensor:
        return self.level.spread(per_segment, self.caller)

    def counts(self) -> Tensor:
        """Shaped to go with the sums."""
        return self.level.lengths().view(self.level.count, *[1] * (self.items.ndim - 1))

    def result(self, per_segment: Tensor, keepdim: bool) -> Tensor:
        if self._outer:
            packed = sum(dim not in self._dims for dim in range(1, self._input._packed + 1))
            per_segment = JaggedTensor(per_segment.movedim(0, packed), self._outer, packed)
        for dim in self._dims if keepdim else ():
            per_segment = per_segment.unsqueeze(dim)
        return per_segment


def _terms(segments: Segments, dtype: dtypes.dtype) -> Tensor:
    """The items as a result of that dtype would hold them. Widening can wait for the kernel."""
    items = segments.items
    return items if dtypes.promote_types(items.dtype, dtype) is dtype else items.to(dtype)


@across("sum")
def _sum(input: JaggedTensor, dims: Sequence[int], keepdim: bool, dtype: DType) -> Tensor:
    segments, dtype = Segments("sum", input, dims), total_dtype("sum", input, dtype)
    return segments.result(segments.sum(_terms(segments, dtype), dtype), keepdim)


@across("prod")
def _prod(input: JaggedTensor, dims: Sequence[int], keepdim: bool, dtype: DType) -> Tensor:
    segments, dtype = Segments("prod", input, dims), total_dtype("prod", input, dtype)
    products = segment_product(segments.items.to(dtype), segments.level.offsets, "prod")
    return segments.result(products, keepdim)


@across("mean")
def _mean(input: JaggedTensor, dims: Sequence[int], keepdim: bool, dtype: DType) -> Tensor:
    segments = Segments("mean", input, dims)
    dtype = input.dtype if dtype is None else dtypes.as_dtype("mean", dtype)
    check_floating("mean", dtype)
    sums = segments.sum(_terms(segments, dtype), dtypes.widened(dtype))
    return segments.result((sums / segments.counts()).to(dtype), keepdim)


@across("count_nonzero")
def _count_nonzero(input: JaggedTensor, dims: Sequence[int]) -> Tensor:
    return (input != 0).sum(dims)


def _truth(input: Tensor, found: Tensor) -> Tensor:
    return found.byte() if input.dtype is dtypes.uint8 else found


across("any")(lambda input, dims, keepdim: _truth(input, (input != 0).sum(dims, keepdim) != 0))
across("all")(lambda input, dims, keepdim: _truth(input, (input == 0).sum(dims, keepdim) == 0))


def _define_extremes(name: str, largest: bool) -> None:
    @across("a" + name)
    def _(input: JaggedTensor, dims: Sequence[int], keepdim: bool) -> Tensor:
        segments = Segments("a" + name, input, dims)
        return segments.result(_extreme_with_shared_gradient(segments, largest), keepdim)

    @across(name + "_along")
    def _(input: JaggedTensor, dims: Sequence[int], keepdim: bool) -> list[Tensor]:
        segments = Segments(name, input, dims)
        return [segments.result(each, keepdim) for each in segments.extreme(largest)]

    @across("arg" + name)
    def _(input: JaggedTensor, dims: Sequence[int], keepdim: bool) -> Tensor:
        segments = Segments("arg" + name, input, dims)
        return segments.result(segments.extreme(largest).indices, keepdim)


_define_extremes("max", largest=True)
_define_extremes("min", largest=False)


def _extreme_with_shared_gradient(segments: Segments, largest: bool) -> Tensor:
    """Elements that tie get equal shares, as they do in a dense tensor."""
    extremes, items = segments.extreme(largest).extremes, segments.items
    if not extremes.requires_grad:
        return extremes
    peaks = extremes.detach()
    ties = (items == segments.spread(peaks)) & items.isfinite()
    counts = segments.sum(ties, dtypes.int64)
    # Zeros, which are there for their gradient.
    shares = segments.sum(choose(ties, items - items.detach(), 0)) / counts.clamp(min=1)
    return choose(counts > 0, peaks + shares, extremes)


def _widened(segments: Segments) -> Tensor:
    check_floating(segments.caller, segments.items.dtype)
    return segments.items.to(dtypes.widened(segments.items.dtype))


def _root(squares: Tensor, root: Callable[[Tensor], Tensor]) -> Tensor:
    """With a gradient of zero at zero, as in a dense tensor."""
    is_zero = squares == 0
    return choose(is_zero, 0, root(choose(is_zero, 1, squares)))


@across("moments")
def _moments(
    input: JaggedTensor, dims: Sequence[int], correction: float, keepdim: bool, root: bool
) -> list[Tensor]:
    segments = Segments("std" if root else "var", input, dims)
    items, counts = _widened(segments), segments.counts()
    means = segments.sum(items) / counts
    squares = segments.sum((items - segments.spread(means)).square())
    freedom = (counts.to(squares.dtype) - correction).clamp(min=0)
    # Rows that are too short give NaN, but must not send it back into a gradient.
    variances = squares / choose(freedom > 0, freedom, 1)
    spreads = _root(variances, Tensor.sqrt) if root else variances
    spreads = choose(freedom > 0, spreads, squares.detach() / freedom)
    return [segments.result(each.to(input.dtype), keepdim) for each in (spreads, means)]


@across("logsumexp")
def _logsumexp(input: JaggedTensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    dtype = input.dtype if input.is_floating_point() else dtypes.get_default_dtype()
    segments = Segments("logsumexp", input.to(dtypes.widened(dtype)), dims)  # type: ignore[arg-type]
    peaks = segments.extreme(largest=True).extremes.detach()
    peaks = choose(peaks.isinf(), 0, peaks)
    sums = segments.sum((segments.items - segments.spread(peaks)).exp())
    logs = choose(sums == 0, -inf, choose(sums == 0, 1, sums).log())  # No NaN in a gradient.
    return segments.result((logs + peaks).to(dtype), keepdim)


@across("vector_norm")
def _norm(input: JaggedTensor, dims: Sequence[int], p: float, keepdim: bool) -> Tensor:
    check_floating("norm", input.dtype)
    sizes = input.to(dtypes.widened(input.dtype)).abs()
    if p == 0:
        norms = (sizes != 0).sum(dims, keepdim)
    elif p in (inf, -inf):
        norms = sizes.amax(dims, keepdim).clamp(min=0) if p > 0 else sizes.amin(dims, keepdim)
    else:
        norms = _root((sizes**p).sum(dims, keepdim), lambda each: each ** (1 / p))
    return norms.to(input.dtype)
