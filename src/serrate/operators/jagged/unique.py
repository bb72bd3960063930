"""Removing repeated ids from a batch of features, table by table."""

from itertools import pairwise

import numpy as np

from serrate.core import dtypes
from serrate.core.operator import Api
from serrate.core.registry import structured
from serrate.core.tensor import Spec, Tensor
from serrate.lang.kernels import trusted_kernel
from serrate.operators.segments.walking import (
    check_index_vector,
    check_offsets,
    launch,
    segment_count,
)

_NAME = "jagged_unique_indices"


@structured(
    api=Api.FBGEMM,
    out=False,
    dynamic=True,
    outputs=("lengths", "offsets", "unique_indices", "reverse_index"),
)
def jagged_unique_indices(
    hash_size_cumsum: Tensor, hash_size_offsets: Tensor, offsets: Tensor, indices: Tensor
) -> tuple[Spec, ...]:
    """Each table's distinct indices, in rising order, spread evenly over its features' bags.

    It gives the bags' new lengths and offsets, those indices, and where each old index is among
    them. There are T features, each with as many bags. The features of a table run from one entry
    of `hash_size_offsets` to the next, and `hash_size_cumsum`, which has T + 1 entries, rises over
    them by its number of rows.
    """
    features, bags = segment_count(_NAME, hash_size_cumsum), segment_count(_NAME, offsets)
    segment_count(_NAME, hash_size_offsets)
    check_index_vector(_NAME, "indices", indices)
    if bags % features if features else bags:
        raise RuntimeError(
            f"{_NAME}: there are {bags} bags; pass as many for each of the {features} features"
        )
    return (
        Spec((bags,), offsets._dtype),
        Spec((bags + 1,), offsets._dtype),
        Spec((-1,), indices._dtype),
        Spec(indices._shape, dtypes.int64),
    )


@trusted_kernel
def _check_divides(offsets: np.ndarray, total: int) -> None:
    check_offsets(offsets, total, exact=True)


@jagged_unique_indices.expression
def _(
    sizes: np.ndarray, tables: np.ndarray, offsets: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, ...]:
    launch(_NAME, _check_divides, offsets, len(indices))
    launch(f"{_NAME}, hash_size_offsets", _check_divides, tables, len(sizes) - 1)
    batch = (len(offsets) - 1) // max(len(sizes) - 1, 1)
    lengths, reverse = np.zeros(len(offsets) - 1, np.int64), np.empty(len(indices), np.int64)
    parts, found = [indices[:0]], 0
    for first, last in pairwise(tables.tolist()):
        low, high, bags = offsets[first * batch], offsets[last * batch], (last - first) * batch
        ids, height = indices[low:high], int(sizes[last]) - int(sizes[first])
        if (outside := (ids < 0) | (ids >= height)).any():
            position = low + outside.argmax()
            raise RuntimeError(
                f"{_NAME}: the index at position {position} is {indices[position]}, but its table "
                f"has {height} rows; pass indices from 0 to one less than that"
            )
        if len(ids):
            distinct, places = np.unique(ids, return_inverse=True)
            share, extra = divmod(len(distinct), bags)
            lengths[first * batch : last * batch] = share + (np.arange(bags) < extra)
            reverse[low:high] = places + found
            parts.append(distinct)
            found += len(distinct)
    return lengths, np.concatenate([[0], lengths.cumsum()]), np.concatenate(parts), reverse
