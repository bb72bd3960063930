"""Rows picked from tables, and segments padded or summed."""

from collections.abc import Sequence
from functools import lru_cache
from operator import mul
from typing import Any

import numpy as np

from serrate.core import dtypes, geometry
from serrate.core.errors import IndexingError
from serrate.core.geometry import Shape, as_integer
from serrate.core.operator import Api, Tensors
from serrate.core.registry import composite, structured
from serrate.core.tensor import Spec, Tensor, data_of
from serrate.lang import int64, row
from serrate.lang.kernels import trusted_kernel
from serrate.operators.features.offsets import check_rank
from serrate.operators.indexing.slices import lookup
from serrate.operators.segments.lengths import offsets_of
from serrate.operators.segments.padding import pad_segments
from serrate.operators.segments.reductions import segment_sum
from serrate.operators.segments.runs import copy_runs
from serrate.operators.segments.walking import (
    check_index_vector,
    check_offsets,
    check_size,
    check_values,
    launch,
    segment_count,
)


def _rows(caller: str, table: Tensor, indices: Tensor) -> Tensor:
    check_values(caller, table)
    check_index_vector(caller, "indices", indices)
    return lookup(table, 0, (indices,), caller)


@composite(api=Api.FBGEMM)
def index_select_dim0(
    input: Tensor,
    indices: Tensor,
    consecutive_range_start: int | None = 0,
    consecutive_range_length: int | None = 0,
    skip_indices_sorting_fwd: bool | None = None,
) -> Tensor:
    """The rows that the indices name.

    A range of positive length is a promise that all indices lie in it, which is checked. The
    indices are never sorted, whatever the last argument says; no result depends on that.
    """
    caller = "index_select_dim0"
    rows = _rows(caller, input, indices)
    if consecutive_range_length and not indices.is_meta:
        start = as_integer(caller, "the range's start", consecutive_range_start or 0)
        stop = start + as_integer(caller, "the range's length", consecutive_range_length)
        given = data_of(indices)
        if (is_outside := (given < start) | (given >= stop)).any():
            position = is_outside.argmax()
            raise IndexingError(
                f"{caller}: the index at position {position} is {given[position]}, outside the "
                f"promised range from {start} up to {stop}; leave the range out"
            )
    return rows


@composite(api=Api.FBGEMM)
def group_index_select_dim0(input_group: Tensors, indices_group: Tensors) -> list[Tensor]:
    """From each tensor, the rows that its own indices name."""
    caller = "group_index_select_dim0"
    if len(input_group) != len(indices_group):
        raise RuntimeError(
            f"{caller}: {len(input_group)} tensors have {len(indices_group)} vectors of indices; "
            "pass one for each"
        )
    return [_rows(caller, *pair) for pair in zip(input_group, indices_group, strict=True)]


@structured(api=Api.INTERNAL, out=False, outputs=("starts", "offsets"))
def table_runs(
    indices: Tensor, counts: Shape, heights: Shape, widths: Shape, by_sample: bool
) -> tuple[Spec, Spec]:
    """Where each index's row starts among tables that lie end to end, and where it goes."""
    caller = "batch_index_select_dim0"
    check_index_vector(caller, "indices", indices)
    if not len(counts) == len(heights) == len(widths) or sum(counts) != indices._shape[0]:
        raise RuntimeError(
            f"{caller}: got {len(heights)} heights, {len(widths)} widths and the counts "
            f"{list(counts)}; pass one of each for every table, with counts that add up to the "
            f"{indices._shape[0]} indices"
        )
    if by_sample and len(set(counts)) > 1:
        raise RuntimeError(
            f"{caller}: the counts are {list(counts)}; to permute the output, pass equal ones"
        )
    return Spec(indices._shape, dtypes.int64), Spec((indices._shape[0] + 1,), dtypes.int64)


@table_runs.implementation
def _(starts: Any, offsets: Any, indices: Any, *layout: Any) -> None:
    _locate_rows(starts, offsets, indices, _table_layout(*layout))


@lru_cache(maxsize=256)
def _table_layout(counts: Shape, heights: Shape, widths: Shape, by_sample: bool) -> np.ndarray:
    """For each table: its sizes and start; its first run and value, each with the step between."""
    layout, base, run, value = [], 0, 0, 0
    for count, height, width in zip(counts, heights, widths, strict=True):
        steps = (len(counts), sum(widths)) if by_sample else (1, width)
        layout.append([count, height, width, base, run, value, *steps])
        base += height * width
        run, value = (run + 1, value + width) if by_sample else (run + count, value + count * width)
    return np.array(layout, np.int64).reshape(-1, 8)


@trusted_kernel
def _locate_rows(starts: Any, offsets: Any, indices: Any, layout: Any) -> None:
    first = int64(0)
    offsets[0] = 0
    for table in range(len(layout)):
        count, height, width, base, run, value, runs, values = [layout[table, n] for n in range(8)]
        for j in range(count):
            index = int64(indices[first + j])
            if index < 0 or index >= height:
                raise IndexingError(
                    f"batch_index_select_dim0: the index at position {first + j} is {index}; "
                    f"table {table} has {height} rows"
                )
            starts[run + j * runs] = base + index * width
            offsets[run + j * runs + 1] = value + j * values + width
        first += count


def _sizes(caller: str, given: Sequence[int]) -> Shape:
    sizes = geometry.as_integers(caller, "a size", given)
    for size in sizes:
        check_size(caller, "a size", size)
    return sizes


@composite(api=Api.FBGEMM)
def batch_index_select_dim0(
    inputs: Tensor,
    indices: Tensor,
    input_num_indices: Sequence[int],
    input_rows: Sequence[int],
    input_columns: Sequence[int],
    permute_output_dim_0_1: bool = False,
) -> Tensor:
    """Rows from several tables, as one vector. The tables and their indices lie end to end.

    The rows come table by table. With `permute_output_dim_0_1`, the first of each table come
    first, then the second of each, and so on.
    """
    caller = "batch_index_select_dim0"
    check_rank(caller, "inputs", inputs, 1)
    counts, heights, widths = (
        _sizes(caller, each) for each in (input_num_indices, input_rows, input_columns)
    )
    size, total = (sum(map(mul, each, widths)) for each in (heights, counts))
    if size != inputs._shape[0]:
        raise RuntimeError(
            f"{caller}: the tables' sizes add up to {size}; pass as many inputs, "
            f"not {inputs._shape[0]}"
        )
    check_size(caller, "the size of the result", total)
    starts, offsets = table_runs(indices, counts, heights, widths, bool(permute_output_dim_0_1))
    return copy_runs(inputs, starts, offsets, total, caller)


@composite(api=Api.FBGEMM)
def pack_segments(t_in: Tensor, lengths: Tensor, max_length: int) -> Tensor:
    """Consecutive segments as [segments, max_length, ...], truncated or padded with zeros."""
    caller = "pack_segments"
    check_values(caller, t_in)
    offsets = offsets_of(lengths, t_in._shape[0], False, caller)
    return pad_segments(
        t_in, [offsets], (as_integer(caller, "`max_length`", max_length),), 0, caller
    )


@structured(api=Api.INTERNAL, out=False)
def scaled_offsets(offsets: Tensor, scale: int, size: int, caller: str) -> Spec:
    """Offsets that count groups of `scale` among `size` values, as ones that count values."""
    check_size(caller, "`batch_size`", scale)
    return Spec((segment_count(caller, offsets) + 1,), dtypes.int64)


@scaled_offsets.implementation
def _(out: Any, offsets: Any, scale: int, size: int, caller: str) -> None:
    launch(caller, _scale_offsets, out, offsets, scale, size // scale if scale else 1 << 62)


@trusted_kernel
def _scale_offsets(out: Any, offsets: Any, scale: int, groups: int) -> None:
    check_offsets(offsets, groups)
    for i in row(len(out)):
        out[i] = int64(offsets[i]) * scale


@composite(api=Api.FBGEMM)
def segment_sum_csr(batch_size: int, csr_seg: Tensor, values: Tensor) -> Tensor:
    """The sum of each segment of the values, whose offsets are `batch_size * csr_seg`."""
    caller, values = "segment_sum_csr", values.flatten()
    if (scale := as_integer(caller, "`batch_size`", batch_size)) != 1:
        csr_seg = scaled_offsets(csr_seg, scale, values._shape[0], caller)
    return segment_sum(values, csr_seg, caller)
