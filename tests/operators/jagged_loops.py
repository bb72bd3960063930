"""FBGEMM's jagged operators as loops over rows in NumPy, under the same names."""

from itertools import pairwise

import numpy as np


def spans(offsets, limit=None):
    return [
        slice(start, stop if limit is None else min(stop, start + limit))
        for start, stop in pairwise(offsets)
    ]


def rows_of(values, lengths):
    return [values[span] for span in spans([0, *np.cumsum(lengths)])]


def joined(rows, like):
    return np.concatenate([like[:0], *rows])


def places(offsets, sizes):
    """Each value that has a place in a padded tensor, with the index of that place."""
    found = [(row, (row,)) for row in range(len(offsets[0]) - 1)]
    for level, size in zip(offsets, sizes, strict=False):
        found = [
            (level[item] + n, (*place, n))
            for item, place in found
            for n in range(min(level[item + 1] - level[item], size))
        ]
    return found


def jagged_to_padded_dense(values, offsets, max_lengths, padding_value=0):
    dense = np.full((len(offsets[0]) - 1, *max_lengths, *values.shape[1:]), padding_value)
    dense = dense.astype(values.dtype)
    for item, place in places(offsets, max_lengths):
        dense[place] = values[item]
    return dense


def jagged_2d_to_dense(values, offsets, length, padding_value=0):
    return jagged_to_padded_dense(values, [offsets], [length], padding_value)


jagged_1d_to_dense = jagged_2d_to_dense


def dense_to_jagged(dense, offsets, total=None):
    total = offsets[-1][-1] if total is None else total
    values = np.zeros((total, *dense.shape[len(offsets) + 1 :]), dense.dtype)
    for item, place in places(offsets, dense.shape[1:]):
        values[item] = dense[place]
    return values, offsets


def stacked_jagged_2d_to_dense(values, lengths, edges, max_lengths, padding_value=0):
    return [
        jagged_2d_to_dense(values[span], [0, *np.cumsum(own)], length, padding_value)
        for span, own, length in zip(spans(edges), lengths, max_lengths, strict=True)
    ]


stacked_jagged_1d_to_dense = stacked_jagged_2d_to_dense


def jagged_dense_elementwise_add(values, offsets, dense):
    return dense + jagged_to_padded_dense(values, offsets, dense.shape[1 : len(offsets) + 1])


def jagged_dense_elementwise_add_jagged_output(values, offsets, *denses):
    for dense in denses:
        values = values + dense_to_jagged(dense, offsets, len(values))[0]
    return values, offsets


jagged_dense_dense_elementwise_add_jagged_output = jagged_dense_elementwise_add_jagged_output


def jagged_dense_elementwise_mul(values, offsets, dense):
    return values * dense_to_jagged(dense, offsets, len(values))[0], offsets


def jagged_softmax(values, offsets, limit):
    result = np.zeros_like(values)
    for span in spans(offsets, limit):
        terms = np.exp(values[span] - values[span].max(0, initial=-np.inf))
        result[span] = terms / terms.sum(0)
    return result, offsets


def jagged_dense_bmm(values, offsets, matrices, limit):
    result = np.zeros((len(values), matrices.shape[2]))
    for span, matrix in zip(spans(offsets, limit), matrices, strict=True):
        result[span] = values[span] @ matrix
    return result, offsets


def jagged_jagged_bmm(left, right, offsets, limit):
    result = np.zeros((len(offsets) - 1, left.shape[1], right.shape[1]))
    for row, span in enumerate(spans(offsets, limit)):
        result[row] = left[span].T @ right[span]
    return result


def batched_dense_vec_jagged_2d_mul(weights, values, offsets):
    heads = len(weights) // (len(offsets) - 1) if len(offsets) > 1 else 1
    result = np.zeros((len(weights), values.shape[1] // heads))
    for row, span in enumerate(spans(offsets, weights.shape[1])):
        for head, part in enumerate(np.split(values[span], heads, 1)):
            result[row * heads + head] = weights[row * heads + head, : len(part)] @ part
    return result


def jagged_index_select(values, lengths, indices, total=None):
    rows = rows_of(values, lengths)
    chosen = joined([rows[index] for index in indices], values)
    spare = np.zeros((0 if total is None else total - len(chosen), *values.shape[1:]), values.dtype)
    return [np.concatenate([chosen, spare]), lengths[indices]]


def jagged_index_select_2d_forward_v2(values, indices, ends, _chosen_ends, total=None):
    return jagged_index_select(values, np.diff(ends, prepend=0), indices, total)[0]


def jagged_index_add_2d_forward_v2(values, indices, ends, target_ends, total, _used):
    result, targets = np.zeros((total, *values.shape[1:]), values.dtype), spans([0, *target_ends])
    for index, span in zip(indices, spans([0, *ends]), strict=True):
        result[targets[index]] += values[span]
    return result


def keyed_jagged_index_select_dim1(values, lengths, _, indices, batch, weights=None, total=None):
    rows = [first + index for first in range(0, len(lengths), max(batch, 1)) for index in indices]
    rows = np.array(rows, int)
    results = jagged_index_select(values, lengths, rows, total)
    return (
        results
        if weights is None
        else [*results, jagged_index_select(weights, lengths, rows, total)[0]]
    )


def _with_lengths(rows, values):
    return joined(rows, values), np.array([len(row) for row in rows], int)


def jagged_slice(values, lengths, starts, limit):
    pairs = zip(rows_of(values, lengths), starts, strict=True)
    return _with_lengths([row[start : start + limit] for row, start in pairs], values)


def jagged_1d_to_truncated_values(values, lengths, limit):
    return joined([row[:limit] for row in rows_of(values, lengths)], values)


def masked_select_jagged_1d(values, lengths, mask, _check=False):
    pairs = zip(rows_of(values, lengths), rows_of(mask, lengths), strict=True)
    return _with_lengths([row[kept] for row, kept in pairs], values)


def jagged_unique_indices(sizes, tables, offsets, indices):
    batch = (len(offsets) - 1) // (len(sizes) - 1)
    lengths, distinct, reverse = [], [], []
    for first, last in pairwise(tables * batch):
        ids = indices[offsets[first] : offsets[last]].tolist()
        own = sorted(set(ids))
        lengths += [len(own[bag :: last - first]) for bag in range(last - first)]
        reverse += [len(distinct) + own.index(each) for each in ids]
        distinct += own
    return [np.array(each, int) for each in (lengths, np.cumsum([0, *lengths]), distinct, reverse)]
