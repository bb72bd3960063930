"""Where each sequence's tokens lie among the rows of a matrix.

The sequences are ranked from the longest down. `steps[t]` holds a start, and how many sequences
reach step `t`. `rows[rank]` holds another start, and the sequence's place in the batch. A token is
at the sum of the two starts. That covers padded, packed and jagged batches alike.
"""

from functools import lru_cache
from typing import Any

import numpy as np

Walk = tuple[Any, Any]  # The steps and the rows.


def _pairs(first: Any, second: Any) -> np.ndarray:
    return np.stack(np.broadcast_arrays(first, second), axis=1).astype(np.int64)


def reaching(lengths: np.ndarray) -> np.ndarray:
    """For each step, how many sequences have it."""
    return len(lengths) - np.bincount(lengths.astype(np.int64)).cumsum()[:-1]


@lru_cache(64)
def dense_walk(tokens: int, batch: int, batch_first: bool) -> Walk:
    length = tokens // max(batch, 1)
    by_step, by_row = (1, length) if batch_first else (batch, 1)
    places = np.arange(batch)
    return _pairs(np.arange(length) * by_step, batch), _pairs(places * by_row, places)


def packed_walk(name: str, sizes: np.ndarray, order: np.ndarray | None, tokens: int) -> Walk:
    is_sound = sizes.ndim == 1 and sizes.dtype.kind == "i" and len(sizes) and sizes[-1] > 0
    if not is_sound or (np.diff(sizes) > 0).any() or sum(sizes.tolist()) != tokens:
        raise RuntimeError(
            f"{name}: the batch sizes are {sizes}; pass positive integers that never rise, and "
            f"add up to the {tokens} tokens"
        )
    ranks = np.arange(sizes[0])
    if order is not None and (order.ndim != 1 or not np.array_equal(np.sort(order), ranks)):
        raise RuntimeError(
            f"{name}: the sorted indices are {order}; pass each of 0 to {len(ranks) - 1} once"
        )
    return _pairs(sizes.cumsum() - sizes, sizes), _pairs(ranks, ranks if order is None else order)


def jagged_walk(name: str, offsets: np.ndarray, tokens: int) -> Walk:
    lengths = np.diff(offsets)
    if offsets[0] != 0 or offsets[-1] != tokens or (lengths < 0).any():
        raise RuntimeError(f"{name}: the offsets are {offsets}; have them rise from 0 to {tokens}")
    order, sizes = np.argsort(-lengths, kind="stable"), reaching(lengths)
    return _pairs(np.arange(len(sizes)), sizes), _pairs(offsets[order], order)


def by_time(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """Each token's step and rank, in the order of a packed sequence."""
    sizes = walk[0][:, 1]
    steps = np.repeat(np.arange(len(sizes)), sizes)
    return steps, np.arange(len(steps)) - (sizes.cumsum() - sizes)[steps]
