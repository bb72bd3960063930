"""To and from padded dense tensors."""

from collections.abc import Sequence
from itertools import pairwise

from serrate.core.operator import Api, Tensors
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.segments.lengths import last_offset, offsets_of
from serrate.operators.segments.padding import check_dense, pad_segments, unpad_segments
from serrate.operators.segments.walking import check_values


def _padded(
    values: Tensor, offsets: Tensors, lengths: Sequence[int], padding: float, caller: str
) -> Tensor:
    values = values.flatten(1) if len(values._shape) > 2 else values
    return pad_segments(values, offsets, lengths, padding, caller)


def _check_vector(caller: str, values: Tensor) -> None:
    if len(values._shape) != 1:
        raise RuntimeError(
            f"{caller}: the values have shape {list(values._shape)}; pass a vector, or use "
            "jagged_to_padded_dense"
        )


@composite(api=Api.FBGEMM)
def jagged_to_padded_dense(
    values: Tensor, offsets: Tensors, max_lengths: Sequence[int], padding_value: float = 0.0
) -> Tensor:
    """A dense [B, *max_lengths, D], in which each row is truncated or padded at each level.

    A vector of values gives no D. Several trailing dimensions are flattened into one.
    """
    return _padded(values, offsets, max_lengths, padding_value, "jagged_to_padded_dense")


@composite(api=Api.FBGEMM)
def jagged_2d_to_dense(values: Tensor, offsets: Tensor, max_sequence_length: int) -> Tensor:
    """A dense [B, max_sequence_length, D], in which each row is truncated or padded with zeros."""
    return _padded(values, [offsets], [max_sequence_length], 0, "jagged_2d_to_dense")


@composite(api=Api.FBGEMM)
def jagged_1d_to_dense(
    values: Tensor, offsets: Tensor, max_sequence_length: int, padding_value: int
) -> Tensor:
    """A dense [B, max_sequence_length] from a vector, with each row truncated or padded."""
    _check_vector("jagged_1d_to_dense", values)
    return _padded(values, [offsets], [max_sequence_length], padding_value, "jagged_1d_to_dense")


@composite(api=Api.FBGEMM)
def dense_to_jagged(
    dense: Tensor,
    x_offsets: Tensors,
    total_L: int | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The values that the offsets pick from a padded tensor, and those offsets.

    There are `total_L` values, or as many as the last offset says. Those that the padded tensor
    has no place for are zero.
    """
    name, total = "dense_to_jagged", total_L
    if total is None:
        check_dense(name, dense, x_offsets)
        total = max(last_offset(name, x_offsets[-1]), 0)  # The kernel reports a negative one.
    return unpad_segments(dense, x_offsets, total, name), list(x_offsets)


def _stacked(
    values: Tensor,
    lengths: Tensor,
    edges: Sequence[int],
    max_lengths: Sequence[int],
    padding: int,
    caller: str,
) -> list[Tensor]:
    check_values(caller, values)
    keys, total = len(max_lengths), values._shape[0]
    if len(lengths._shape) != 2 or lengths._shape[0] != keys or len(edges) != keys + 1:
        raise RuntimeError(
            f"{caller}: the lengths have shape {list(lengths._shape)}, with {len(edges)} offsets "
            f"and {keys} maximum lengths; for K keys pass [K, B], K + 1 and K"
        )
    sizes = [high - low for low, high in pairwise([0, *edges, total])]
    for position, edge in enumerate(edges):
        if sizes[position] < 0 or edge > total:
            raise RuntimeError(
                f"{caller}: the offset at position {position} of offset_per_key is {edge}; those "
                f"must not be negative, fall, or pass {total}, the number of values"
            )
    results = []
    for key, part in enumerate(values.split(sizes)[1:-1]):
        name = f"{caller}, key {key}"
        offsets = offsets_of(lengths[key], part._shape[0], False, name)
        results.append(_padded(part, [offsets], [max_lengths[key]], padding, name))
    return results


@composite(api=Api.FBGEMM)
def stacked_jagged_1d_to_dense(
    values: Tensor,
    lengths: Tensor,
    offset_per_key: Sequence[int],
    max_lengths_per_key: Sequence[int],
    padding_value: int,
) -> list[Tensor]:
    """For each key `k`, a padded matrix of the rows that `lengths[k]` cuts its values into.

    A key's values start at `offset_per_key[k]`.
    """
    name = "stacked_jagged_1d_to_dense"
    _check_vector(name, values)
    return _stacked(values, lengths, offset_per_key, max_lengths_per_key, padding_value, name)


@composite(api=Api.FBGEMM)
def stacked_jagged_2d_to_dense(
    values: Tensor,
    lengths: Tensor,
    offset_per_key: Sequence[int],
    max_lengths_per_key: Sequence[int],
    padding_value: int = 0,
) -> list[Tensor]:
    """`stacked_jagged_1d_to_dense`, for values of shape [total, D]."""
    name = "stacked_jagged_2d_to_dense"
    return _stacked(values, lengths, offset_per_key, max_lengths_per_key, padding_value, name)
