"""What the segment kernels share: the checks of offsets, and pieces of equal work.

A kernel calls `check_offsets` first, and is itself called through `launch`, which puts the public
operator's name on the error. Values past the last offset belong to no segment: they are ignored,
and where a result has a place for them it holds zeros.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from serrate.core import dtypes
from serrate.core.tensor import Tensor
from serrate.lang import int64, row, uint64
from serrate.lang.primitives import vouched
from serrate.operators.embedding.walking import first_bag, piece_count, piece_size

__all__ = ["piece_count", "piece_size"]

_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


class SegmentError(RuntimeError):
    """A kernel's complaint about its data, which does not name the operator yet."""


def launch(caller: str, kernel: Callable[..., None], *arguments: Any) -> None:
    try:
        kernel(*arguments)
    except SegmentError as error:
        raise RuntimeError(f"{caller}: {error}") from None


def check_index_vector(caller: str, what: str, vector: Tensor) -> None:
    if len(vector._shape) != 1 or vector._dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(
            f"{caller}: the {what} are {vector._dtype} of shape {list(vector._shape)}; "
            "pass a vector of int32 or int64"
        )


def segment_count(caller: str, offsets: Tensor) -> int:
    """For a shape rule: checks the form of the offsets, and gives the number of segments."""
    check_index_vector(caller, "offsets", offsets)
    if offsets._shape[0] == 0:
        raise RuntimeError(f"{caller}: there are no offsets; pass [0] for an empty batch")
    return offsets._shape[0] - 1


def check_values(caller: str, values: Tensor) -> None:
    if not values._shape:
        raise RuntimeError(f"{caller}: the values are a scalar; pass at least one dimension")


def check_size(caller: str, what: str, size: int) -> None:
    if not isinstance(size, int | np.integer):
        raise TypeError(f"{caller}: {what} is {size!r}; pass an integer")
    if not 0 <= size < 1 << 62:
        raise RuntimeError(f"{caller}: {what} is {size}; pass a size from 0 to 2**62 - 1")


def as_matrix(array: np.ndarray) -> np.ndarray:
    """With the trailing dimensions as one. It is a copy if the strides allow no view."""
    return array if array.ndim == 2 else array.reshape(len(array), prod(array.shape[1:]))


def as_bits(array: np.ndarray) -> np.ndarray:
    """Moving elements needs only their size, so all dtypes of one size share a kernel."""
    return array.view(_BITS[array.itemsize])


# The rest is inlined into kernels.


def check_offsets(offsets: Any, total: Any, exact: bool = False) -> None:
    """They start at 0, never fall, and never pass `total`. If `exact`, they also end there."""
    if offsets[0] != 0:
        raise SegmentError(f"the offset at position 0 is {offsets[0]}; start the offsets at 0")
    last = len(offsets) - 1
    faulty = offsets[last] > total
    for i in row(last):
        faulty |= offsets[i + 1] < offsets[i]
    if faulty:
        for position in range(1, last + 1):
            if not offsets[position - 1] <= offsets[position] <= total:
                raise SegmentError(
                    f"the offset at position {position} is {offsets[position]}; offsets must "
                    f"never fall, nor pass {total}, the number of items that they divide"
                )
    if exact and offsets[last] != total:
        raise SegmentError(
            f"the offset at position {last} is {offsets[last]}; end the offsets at {total}, "
            "the number of items that they divide"
        )


def clamped(position: Any, most: Any) -> Any:
    """A position that has been checked, and stays in range even if another thread changes it."""
    return vouched(int64(min(uint64(int64(position)), uint64(most))))


def bounds(offsets: Any, segment: Any, total: Any) -> tuple[Any, Any]:
    """A segment's start and stop. Indices between them get no further check."""
    stop = clamped(offsets[segment + 1], total)
    return clamped(offsets[segment], stop), stop


def segments_of(piece: Any, size: Any, offsets: Any, total: Any) -> Any:
    """The range of whole segments in one of `piece_count(total, len(offsets) - 1, size)` pieces."""
    count = len(offsets) - 1
    first, stop = (first_bag(piece + n, size, offsets, total, count) for n in (0, 1))
    return range(clamped(first, count), clamped(stop, count))


def each_stretch(piece: Any, size: Any, offsets: Any, total: Any, visit: Any) -> None:
    """Like `segments_of`, but a long segment is shared among pieces.

    `visit(segment, start, stop, low, high)` is to do the values from `low` up to `high`. Each
    segment, even an empty one, gets just one visit with `low == start` and one with `high == stop`.
    """
    count = len(offsets) - 1
    # Each segment is a unit of work too, so value `v` of segment `i` is the unit numbered `v + i`.
    begin, end = piece * size, (piece + 1) * size
    first, last = (first_bag(piece + n, size, offsets, total, count) for n in (0, 1))
    for segment in range(clamped(max(first - 1, 0), count), clamped(last, count)):
        start, stop = bounds(offsets, segment, total)
        low, high = max(start, begin - segment), min(stop, end - segment)
        if low < high or (start == stop and start + segment >= begin):
            visit(segment, start, stop, low, high)


def surplus(piece: Any, size: Any, offsets: Any, total: Any) -> tuple[Any, Any]:
    """A piece's share of the values that lie past the last offset. It may be a falling range."""
    count = len(offsets) - 1
    low = max(clamped(offsets[count], total), piece * size - count)
    return low, min(total, (piece + 1) * size - count)
