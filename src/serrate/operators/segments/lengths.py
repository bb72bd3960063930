"""From lengths to offsets, and from a choice of segments to the runs that `copy_runs` takes."""

from typing import Any

import numpy as np

from serrate.core import dtypes
from serrate.core.operator import Api
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang import int64
from serrate.lang.kernels import trusted_kernel
from serrate.operators.embedding.walking import within
from serrate.operators.segments.walking import (
    SegmentError,
    bounds,
    check_index_vector,
    check_offsets,
    check_size,
    launch,
    length_limit,
    segment_count,
)


@structured(api=Api.INTERNAL, out=False)
def offsets_of(sizes: Tensor, total: int, cumulative: bool, caller: str) -> Spec:
    """The int64 offsets of segments among `total` values.

    `sizes` holds their lengths, or if `cumulative`, where each one ends.
    """
    check_index_vector(caller, "offsets" if cumulative else "lengths", sizes)
    check_size(caller, "the number of values", total)
    return Spec((sizes._shape[0] + 1,), dtypes.int64)


@offsets_of.implementation
def _(out: Any, sizes: Any, total: int, cumulative: bool, caller: str) -> None:
    launch(caller, _from_ends if cumulative else _from_lengths, out, sizes, total)


@trusted_kernel
def _from_lengths(out: Any, lengths: Any, total: int) -> None:
    out[0] = end = int64(0)
    for i in range(len(lengths)):
        if not within(lengths[i], total - end + 1):
            raise SegmentError(
                f"the length at position {i} is {lengths[i]}; lengths must not be negative, nor "
                f"add up to more than {total}, the number of values"
            )
        end += lengths[i]
        out[i + 1] = end


@trusted_kernel
def _from_ends(out: Any, ends: Any, total: int) -> None:
    out[0] = 0
    for i in range(len(ends)):
        if not out[i] <= ends[i] <= total:
            raise SegmentError(
                f"the offset at position {i} is {ends[i]}; offsets must not be negative, fall, "
                f"or pass {total}, the number of values"
            )
        out[i + 1] = ends[i]


@structured(api=Api.INTERNAL, out=False)
def matching_offsets(offsets: Tensor, given: Tensor, cumulative: bool, caller: str) -> Spec:
    """The offsets, once the caller's own are found equal. If `cumulative` those lack the 0."""
    check_index_vector(caller, "offsets", given)
    if given._shape[0] != segment_count(caller, offsets) + (not cumulative):
        raise RuntimeError(
            f"{caller}: there are {given._shape[0]} offsets; pass {offsets._shape[0] - cumulative}"
        )
    return Spec(offsets._shape, offsets._dtype)


@matching_offsets.expression
def _(offsets: np.ndarray, given: np.ndarray, cumulative: bool, caller: str) -> np.ndarray:
    expected = offsets[1:] if cumulative else offsets
    if (differs := given != expected).any():
        position = differs.argmax()
        raise RuntimeError(
            f"{caller}: the offset at position {position} is {given[position]}, but the lengths "
            f"up to there add up to {expected[position]}; pass offsets that agree with them"
        )
    return offsets


@structured(api=Api.INTERNAL, out=False, outputs=("starts", "lengths", "out_offsets"))
def selected_runs(
    offsets: Tensor,
    total: int,
    indices: Tensor,
    keys: int,
    dtype: dtypes.dtype,
    caller: str,
) -> tuple[Spec, ...]:
    """The segments that the indices name, in each of `keys` equal groups of segments."""
    check_index_vector(caller, "indices", indices)
    count = segment_count(caller, offsets)
    if count % keys if keys > 0 else count or keys:
        raise RuntimeError(f"{caller}: {keys} keys cannot share {count} rows; pass equal shares")
    return _describe_runs(keys * indices._shape[0], dtype)


def _describe_runs(count: int, dtype: dtypes.dtype) -> tuple[Spec, ...]:
    return Spec((count,), dtypes.int64), Spec((count,), dtype), Spec((count + 1,), dtypes.int64)


@selected_runs.implementation
def _(*arguments: Any) -> None:
    *operands, _dtype, caller = arguments
    launch(caller, _select, *operands)


@trusted_kernel
def _select(
    starts: Any, lengths: Any, ends: Any, offsets: Any, total: int, indices: Any, keys: int
) -> None:
    check_offsets(offsets, total)
    batch = (len(offsets) - 1) // max(keys, 1)
    ends[0] = end = int64(0)
    for key in range(keys):
        for i in range(len(indices)):
            if not within(indices[i], batch):
                raise SegmentError(
                    f"the index at position {i} is {indices[i]}, but there are {batch} rows; "
                    "pass indices from 0 to one less than that"
                )
            start, stop = bounds(offsets, key * batch + indices[i], total)
            end += stop - start
            run = key * len(indices) + i
            starts[run], lengths[run], ends[run + 1] = start, stop - start, end


@structured(api=Api.INTERNAL, out=False, outputs=("starts", "lengths", "out_offsets"))
def sliced_runs(
    offsets: Tensor,
    total: int,
    skips: Tensor | None,
    max_length: int,
    dtype: dtypes.dtype,
    caller: str,
) -> tuple[Spec, ...]:
    """At most `max_length` values of each segment `i`, after its first `skips[i]`."""
    count = segment_count(caller, offsets)
    check_size(caller, "the maximum length", max_length)
    if skips is not None:
        check_index_vector(caller, "starts", skips)
        if skips._shape[0] != count:
            raise RuntimeError(
                f"{caller}: there are {skips._shape[0]} starts; pass {count}, one for each row"
            )
    return _describe_runs(count, dtype)


@sliced_runs.implementation
def _(*arguments: Any) -> None:
    *operands, max_length, _dtype, caller = arguments
    launch(caller, _slice, *operands, length_limit(max_length))


@trusted_kernel
def _slice(
    starts: Any, lengths: Any, ends: Any, offsets: Any, total: int, skips: Any, limit: int
) -> None:
    check_offsets(offsets, total)
    ends[0] = end = int64(0)
    for i in range(len(starts)):
        start, stop = bounds(offsets, i, total)
        if skips is not None:
            if not within(skips[i], stop - start + 1):
                raise SegmentError(
                    f"the start at position {i} is {skips[i]}; pass one from 0 to {stop - start}, "
                    "the length of that row"
                )
            start += skips[i]
        length = min(stop - start, limit)
        end += length
        starts[i], lengths[i], ends[i + 1] = start, length, end
