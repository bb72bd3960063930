"""Each operator as a plain loop over rows, on NumPy arrays, under its own name."""

from itertools import accumulate, pairwise

import numpy as np


def _bags(values, lengths):
    return [values[a:b] for a, b in pairwise([0, *accumulate(np.ravel(lengths).tolist())])]


def _joined(parts, like):
    return np.concatenate([like[:0], *parts])


def asynchronous_inclusive_cumsum(terms):
    return np.reshape(list(accumulate(terms.ravel().tolist())), terms.shape)


def asynchronous_exclusive_cumsum(terms):
    return np.reshape([0, *accumulate(terms.ravel().tolist())][:-1], terms.shape)


def asynchronous_complete_cumsum(terms):
    lines = [[0, *accumulate(line.tolist())] for line in np.atleast_2d(terms)]
    return np.reshape(lines, (*terms.shape[:-1], terms.shape[-1] + 1))


asynchronous_batched_complete_cumsum = asynchronous_complete_cumsum


def lengths_range(lengths, shape=None):
    return np.array([n for length in lengths for n in range(length)])


def offsets_range(offsets, size):
    return lengths_range(np.diff([*offsets, size]))


def expand_into_jagged_permute(permute, before, after, size):
    return np.array([n for each in permute for n in range(before[each], before[each + 1])])


def invert_permute(permute):
    return np.array([permute.tolist().index(n) for n in range(len(permute))])


def permute_1D_sparse_data(permute, lengths, values, weights=None, total=None):
    def moved(array):
        bags = _bags(array, [line.sum() for line in lengths])
        return _joined([bags[each] for each in permute], array)

    return lengths[permute], moved(values), None if weights is None else moved(weights)


permute_2D_sparse_data = permute_sparse_features = permute_1D_sparse_data


def permute_2D_sparse_data_input1D(permute, lengths, values, stride, weights=None):
    lines, *moved = permute_2D_sparse_data(permute, lengths.reshape(-1, stride), values, weights)
    return lines.ravel(), *moved


def _owner(id, size, ranks, count, edges):
    """An id's rank, and its number there."""
    blocks = count // ranks
    if edges is None:
        return (
            divmod(id, size * blocks) if id < size * count else (id % count // blocks, id // count)
        )
    point = id if size else id % count * edges[-1] // count
    passed = sum(edge <= point for edge in edges) - 1
    rank, local = (passed, id - edges[passed]) if passed < ranks else (point % ranks, id // ranks)
    return rank, local if size else id // count


def block_bucketize_sparse_features_inference(
    lengths,
    indices,
    bucketize_pos,
    sequence,
    block_sizes,
    my_size,
    weights=None,
    batch_size_per_feature=None,
    max_B=-1,
    block_bucketize_pos=None,
    return_bucket_mapping=False,
    keep_orig_idx=False,
    total_num_blocks=None,
    keep_orig_idx_per_feature=None,
):
    batches, keeps = batch_size_per_feature, keep_orig_idx_per_feature
    batches = len(lengths) // len(block_sizes) if batches is None else batches
    features = np.repeat(np.arange(len(block_sizes)), batches)
    entries = []
    for bag, sources in enumerate(_bags(range(len(indices)), lengths)):
        feature = features[bag]
        count = my_size if total_num_blocks is None else int(total_num_blocks[feature])
        edges = block_bucketize_pos and block_bucketize_pos[feature].tolist()
        for position, source in enumerate(sources):
            id = int(indices[source]) % (1 << 8 * indices.itemsize)
            rank, local = _owner(id, int(block_sizes[feature]), my_size, count, edges)
            is_kept = keep_orig_idx if keeps is None else keeps[feature]
            local = np.array(id if is_kept else local, np.uint64).astype(indices.dtype)
            entries.append((rank, bag, source, position, local))
    ranks, bags, sources, positions, ids = np.array(sorted(entries), np.int64).reshape(-1, 5).T
    places = np.argsort(sources)
    return (
        np.bincount(ranks * len(lengths) + bags, minlength=my_size * len(lengths)),
        ids,
        None if weights is None else weights[sources],
        positions if bucketize_pos else None,
        places if sequence else None,
        ranks[places] if return_bucket_mapping else None,
    )


def block_bucketize_sparse_features(*args, **options):
    return block_bucketize_sparse_features_inference(*args, **options)[:5]


def block_bucketize_sparse_features_2d_weights(*args, weights_dim, **options):
    return block_bucketize_sparse_features(*args, **options)


def bucketize_sparse_features(lengths, ids, positions, ranks, weights=None):
    return block_bucketize_sparse_features(lengths, ids, positions, False, [0], ranks, weights)[:4]


def regroup_keyed_tensor(tensors, keys, lengths, groups):
    columns = {}
    for tensor, names, widths in zip(tensors, keys, lengths, strict=True):
        columns |= zip(names, _bags(tensor.T, widths), strict=True)
    return [_joined([columns[key] for key in group], tensors[0].T).T for group in groups]


def permute_multi_embedding(tensors, permutes, in_shapes, out_shapes, widths):
    results = [np.zeros((len(tensors[0]), width)) for width in widths]
    for source, target, start, to, length, _ in permutes:
        results[target][:, to : to + length] = tensors[source][:, start : start + length]
    return results


def permute_pooled_embs(pooled, offsets, permute, *inverse):
    return _joined([pooled.T[offsets[each] : offsets[each + 1]] for each in permute], pooled.T).T


permute_pooled_embs_auto_grad = permute_pooled_embs_auto_grad_split = permute_pooled_embs


def all_to_one_device(tensors, device):
    return tensors


def merge_pooled_embeddings(tensors, size, device, cat_dim=1):
    return np.concatenate(tensors, cat_dim)


def sum_reduce_to_one(tensors, device):
    return sum(tensors)


def index_select_dim0(table, indices, *promise):
    return _joined([table[index : index + 1] for index in indices], table)


def group_index_select_dim0(tables, indices):
    return list(map(index_select_dim0, tables, indices))


def batch_index_select_dim0(inputs, indices, counts, heights, widths, by_sample=False):
    tables = zip(_bags(inputs, np.multiply(heights, widths)), heights, widths, strict=True)
    picked = [
        table.reshape(height, width)[own]
        for (table, height, width), own in zip(tables, _bags(indices, counts), strict=True)
    ]
    return np.hstack(picked).ravel() if by_sample else _joined(map(np.ravel, picked), inputs)


def pack_segments(values, lengths, longest):
    packed = np.zeros((len(lengths), longest, *values.shape[1:]))
    for slot, bag in zip(packed, _bags(values, lengths), strict=True):
        slot[: len(bag)] = bag[:longest]
    return packed


def segment_sum_csr(batch, offsets, values):
    return np.array([values[a * batch : b * batch].sum() for a, b in pairwise(offsets)])
