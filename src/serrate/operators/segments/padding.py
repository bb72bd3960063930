"""Between jagged values and a padded dense tensor, at any number of jagged levels.

The kernels know one level: the innermost. A *slot* is a place for one of its segments in the dense
tensor. Which segment goes with which slot is found by padding their numbers at the outer levels.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from serrate.core import dtypes, geometry
from serrate.core.geometry import Shape
from serrate.core.memory import allocate
from serrate.core.operator import Api, Tensors
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang import int64, parallel
from serrate.lang.kernels import Kernel, trusted_kernel
from serrate.operators.segments.walking import (
    as_bits,
    as_matrix,
    bounds,
    check_offsets,
    check_size,
    check_values,
    clamped,
    each_element,
    each_stretch,
    launch,
    limited,
    merged,
    piece_count,
    piece_size,
    real_parts,
    segment_count,
    surplus,
)

Arrays = Sequence[np.ndarray]
_NOWHERE = -1  # In place of the number of a segment or a slot.


def batch_size(caller: str, offsets_list: Tensors) -> int:
    """For a shape rule: checks the form of each level's offsets."""
    if not offsets_list:
        raise RuntimeError(
            f"{caller}: the list of offsets is empty; pass one for each jagged level"
        )
    return [segment_count(caller, each) for each in offsets_list][0]  # noqa: RUF015


def check_dense(caller: str, dense: Tensor, offsets_list: Tensors) -> Shape:
    """For a shape rule: checks a padded tensor, and gives the shape of each of its values."""
    batch, levels = batch_size(caller, offsets_list), len(offsets_list)
    if len(dense._shape) <= levels or dense._shape[0] != batch:
        raise RuntimeError(
            f"{caller}: the dense tensor has shape {list(dense._shape)}; pass one whose first size "
            f"is {batch}, one less than the number of offsets, with {levels} padded sizes after it"
        )
    return dense._shape[levels + 1 :]


@structured(api=Api.INTERNAL, out=False)
def pad_segments(
    values: Tensor, offsets_list: Tensors, max_lengths: Sequence[int], padding: Any, caller: str
) -> Spec:
    """A dense [B, *max_lengths, ...], with segments truncated or padded to those lengths."""
    check_values(caller, values)
    batch = batch_size(caller, offsets_list)
    if len(max_lengths) != len(offsets_list):
        raise RuntimeError(
            f"{caller}: there are {len(offsets_list)} levels of offsets, but the maximum lengths "
            f"are {list(max_lengths)}; pass one for each level"
        )
    for length in max_lengths:
        check_size(caller, "a maximum length", length)
    if not (values._dtype.is_floating_point and isinstance(padding, float)):
        dtypes.check_fits(caller, padding, values._dtype)
    shape = (batch, *max_lengths, *values._shape[1:])
    geometry.check_shape(caller, shape)
    return Spec(shape, values._dtype)


@pad_segments.implementation
def _(out: Any, values: Any, levels: Arrays, lengths: Any, padding: Any, caller: str) -> None:
    with np.errstate(over="ignore"):  # A mask of -1e9 is -inf in float16.
        filler = np.array(padding).astype(out.dtype)
    for part, source, fill in real_parts(out, values, filler):
        pad_into(as_bits(part), None, as_bits(source), levels, as_bits(fill).item(), caller)


def pad_into(
    out: np.ndarray,
    addend: np.ndarray | None,
    values: np.ndarray,
    levels: Arrays,
    padding: int,
    caller: str,
) -> None:
    """The padded values, plus a dense array if there is one."""
    segments = None
    if len(levels) > 1:
        slots = allocate(out.shape[: len(levels)], np.dtype(np.int64))
        pad_into(slots, None, np.arange(len(levels[-1]) - 1), levels[:-1], _NOWHERE, caller)
        segments = slots.reshape(-1)
    denses = [_as_slots(each, len(levels)) for each in (out, addend) if each is not None]
    _, length, width = denses[0].shape
    sizes = len(values), length, width, piece_size(width)
    arrays = merged(width, as_matrix(values), *denses)
    launch(caller, _pad_slots, levels[-1], segments, padding, *sizes, *arrays)


def _as_slots(dense: np.ndarray, levels: int) -> np.ndarray:
    shape = dense.shape
    return dense.reshape(prod(shape[:levels]), shape[levels], prod(shape[levels + 1 :]))


@trusted_kernel
def _pad_slots(
    offsets: Any,
    segments: Any,
    padding: int,
    total: int,
    length: int,
    width: int,
    size: int,
    values: Any,
    out: Any,
    *addends: Any,
) -> None:
    def store(slot: Any, low: Any, high: Any, read: Any) -> None:
        def one(at: Any) -> None:
            value = read(at)
            for addend in addends:
                value += addend[slot][*at(low)]
            out[slot][*at(low)] = value

        each_element(values, high - low, width, one)

    def do_slot(slot: Any, low: Any, high: Any) -> None:
        segment = slot if segments is None else segments[slot]
        start, stop = bounds(offsets, segment, total) if segment >= 0 else (int64(0), int64(0))
        filled = max(min(stop - start, high), low)
        store(slot, low, filled, lambda at: values[*at(start + low)])
        store(slot, filled, high, lambda at: out.dtype.compute(padding))

    check_offsets(offsets, total)
    lines = len(out) * length * (width > 0)
    for piece in parallel((lines + size - 1) // size, work=lines * width + 8 * len(out)):
        begin, end = piece * size, min((piece + 1) * size, lines)
        for slot in range(begin // length, (end - 1) // length + 1):
            do_slot(slot, max(begin - slot * length, 0), min(end - slot * length, length))


@structured(api=Api.INTERNAL, out=False)
def unpad_segments(dense: Tensor, offsets_list: Tensors, total: int, caller: str) -> Spec:
    """The `total` values that a padded tensor holds. Those that it has no place for are zero."""
    check_size(caller, "the number of values", total)
    shape = (total, *check_dense(caller, dense, offsets_list))
    geometry.check_shape(caller, shape)
    return Spec(shape, dense._dtype)


@unpad_segments.implementation
def _(out: Any, dense: Any, levels: Arrays, total: int, caller: str) -> None:
    for part, source in real_parts(out, dense):
        unpad_into(as_bits(part), None, [as_bits(source)], levels, _picked, 0, caller)


def _picked(value: None, entry: Any) -> Any:
    return entry


def unpad_into(
    out: np.ndarray,
    values: np.ndarray | None,
    denses: Arrays,
    levels: Arrays,
    formula: Callable[..., Any],
    padding: int,
    caller: str,
) -> None:
    """Each element is `formula(value, *entries)`, with its entry in each dense array.

    An element that has no place in them gets `padding` for those entries.
    """
    slots = None
    if len(levels) > 1:
        slots = allocate((len(levels[-1]) - 1,), np.dtype(np.int64))
        outer = denses[0].shape[: len(levels)]
        numbers = np.arange(prod(outer)).reshape(outer)
        unpad_into(slots, None, [numbers], levels[:-1], _picked, _NOWHERE, caller)
    denses = [_as_slots(each, len(levels)) for each in denses]
    _, length, width = denses[0].shape
    jagged = [as_matrix(out)] if values is None else [as_matrix(out), as_matrix(values)]
    arrays: list[Any] = [*merged(width, *jagged, *denses)]
    if values is None:
        arrays.insert(1, None)
    sizes = len(out), length, width, piece_size(width)
    launch(caller, _unpad_kernel(formula), levels[-1], slots, padding, *sizes, *arrays)


@cache
def _unpad_kernel(formula: Callable[..., Any]) -> Kernel:
    @trusted_kernel
    def unpad_slots(
        offsets: Any,
        slots: Any,
        padding: int,
        total: int,
        length: int,
        width: int,
        size: int,
        out: Any,
        values: Any,
        *denses: Any,
    ) -> None:
        def compute(low: Any, high: Any, entry: Any) -> None:
            def one(at: Any) -> None:
                value = None if values is None else values[*at(low)]
                out[*at(low)] = formula(value, *[entry(dense, at) for dense in denses])

            each_element(out, high - low, width, one)

        def padded(dense: Any, at: Any) -> Any:
            return dense.dtype.compute(padding)

        def visit(segment: Any, start: Any, stop: Any, low: Any, high: Any) -> None:
            number = segment if slots is None else slots[segment]
            kept = max(limited(start, high, length), low) if number >= 0 else low
            if kept > low:
                slot = clamped(number, len(denses[0]) - 1)
                compute(low, kept, lambda dense, at: dense[slot][*at(low - start)])
            if kept < high:
                compute(kept, high, padded)

        check_offsets(offsets, total)
        count = len(offsets) - 1
        for piece in parallel(piece_count(total, count, size), work=total * width + 8 * count):
            each_stretch(piece, size, offsets, total, visit)
            compute(*surplus(piece, size, offsets, total), padded)

    return unpad_slots


def padded_like(values: Tensor, offsets_list: Tensors, shape: Shape, caller: str) -> Tensor:
    """The values in a dense tensor of the given shape, padded with zeros."""
    return pad_segments(values, offsets_list, shape[1 : len(offsets_list) + 1], 0, caller)


pad_segments.derivative(
    values=lambda grad, offsets_list, values_shape, caller: unpad_segments(
        grad, offsets_list, values_shape[0], caller
    )
)
unpad_segments.derivative(
    dense=lambda grad, offsets_list, dense_shape, caller: padded_like(
        grad, offsets_list, dense_shape, caller
    )
)
