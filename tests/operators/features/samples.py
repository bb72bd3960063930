"""Random calls of each operator: `SAMPLES[name](draw)`."""

import numpy as np

from tests.operators.table.rows import Call, Exactly, Values


class Draw:
    """Seeded choices. Sizes run from `least` to `most`, and integer tensors have `index` dtype."""

    def __init__(self, seed, index="int32", least=0, most=5):
        self.random, self.index, self.least, self.most = (
            np.random.default_rng(seed),
            index,
            least,
            most,
        )

    def size(self, least=0):
        return int(self.random.integers(max(least, self.least), self.most + 1))

    def numbers(self, stop, *shape):
        return self.random.integers(0, stop, shape)

    def flag(self):
        return bool(self.random.integers(2))

    def maybe(self, thing):
        return thing if self.flag() else None

    def tensor(self, numbers):
        return Exactly(numbers, self.index)


def _ends(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(int)


def _cumsum(ranks):
    def sample(draw):
        shape = [draw.size() for _ in range(draw.random.choice(ranks))]
        return Call(Values(*shape, low=-1, high=9))

    return sample


def _lengths_range(draw):
    lengths = draw.numbers(20, draw.size())
    return Call(draw.tensor(lengths), draw.maybe([int(lengths.sum())]))


def _offsets_range(draw):
    ends = _ends(draw.numbers(20, draw.size()))
    return Call(draw.tensor(ends[:-1]), int(ends[-1]))


def _expand(draw):
    lengths = draw.numbers(20, draw.size())
    permute = draw.random.permutation(len(lengths))
    tensors = map(draw.tensor, (permute, _ends(lengths), _ends(lengths[permute])))
    return Call(*tensors, int(lengths.sum()))


def _permute(name):
    def sample(draw):
        lengths = draw.numbers(4, draw.size(1), *([] if "_1D_" in name else [draw.size(1)]))
        permute, total = draw.numbers(len(lengths), draw.size()), lengths.sum()
        order, weights = Exactly(permute, "int32"), draw.maybe(Values(total))
        if name.endswith("input1D"):
            return Call(
                order, draw.tensor(lengths.ravel()), Values(total), lengths.shape[1], weights
            )
        if name.endswith("features"):
            return Call(order, draw.tensor(lengths), draw.tensor(draw.numbers(99, total)), weights)
        given = draw.maybe(int(lengths[permute].sum()))
        return Call(order, draw.tensor(lengths), Values(total), weights, given)

    return sample


def _bucketize(draw):
    lengths = draw.numbers(4, draw.size())
    ids = draw.tensor(draw.numbers(40, lengths.sum()) - 5)
    return Call(
        draw.tensor(lengths), ids, draw.flag(), draw.size(1), draw.maybe(Values(lengths.sum()))
    )


def _block_bucketize(name):
    def sample(draw):
        features, ranks, options = draw.size(1), draw.size(1), {"keep_orig_idx": draw.flag()}
        batches = np.full(features, draw.size())
        if draw.flag():
            batches = draw.numbers(4, features) + draw.least
            options |= {"batch_size_per_feature": draw.tensor(batches), "max_B": int(batches.max())}
        lengths = draw.numbers(4, batches.sum())
        ids, weights = draw.numbers(60, lengths.sum()), draw.maybe(Values(lengths.sum()))
        if draw.flag():
            edges = [_ends(draw.numbers(9, ranks) + draw.least) for _ in range(features)]
            options["block_bucketize_pos"] = list(map(draw.tensor, edges))
        else:
            ids -= 5
        if draw.flag():
            options["total_num_blocks"] = draw.tensor(ranks * (1 + draw.numbers(3, features)))
        if draw.flag():
            options["keep_orig_idx_per_feature"] = Exactly(draw.numbers(2, features), "bool")
        sequence = draw.flag()
        if name.endswith("inference"):
            options["return_bucket_mapping"] = sequence and draw.flag()
        if name.endswith("weights"):
            options["weights_dim"] = draw.size(1)
            weights = Values(len(ids), options["weights_dim"])
        bags, sizes = map(draw.tensor, (lengths, ids)), draw.tensor(draw.numbers(5, features))
        return Call(*bags, draw.flag(), sequence, sizes, ranks, weights, **options)

    return sample


def grouping(draw):
    """The keys of some tensors, their lengths, and groups of them."""
    lengths = [(1 + draw.numbers(draw.most, draw.size(1))).tolist() for _ in range(draw.size(1))]
    keys = [[f"{a}.{b}" for b in range(len(each))] for a, each in enumerate(lengths)]
    names = [name for each in keys for name in each]
    groups = [draw.random.choice(names, draw.size(1)).tolist() for _ in range(draw.size(1))]
    return keys, lengths, groups


def _regroup(draw):
    (keys, lengths, groups), height = grouping(draw), draw.size()
    return Call([Values(height, sum(each)) for each in lengths], keys, lengths, groups)


def _multi(draw):
    height, width = draw.size(), draw.size(2)
    runs = [[1, 0, 1, 0, width - 1, 0], [0, 0, 0, width - 1, 2, 0], [1, 1, 0, 0, 1, 0]]
    tables = [Exactly(each, "int32") for each in (runs, [2, width], [width + 1, 1])]
    return Call([Values(height, 2), Values(height, width)], *tables, [width + 1, 1])


def _pooled(draw):
    widths = 1 + draw.numbers(draw.most, draw.size(1))
    order = draw.random.permutation(len(widths))
    tables = _ends(widths), order, _ends(widths[order]), np.argsort(order)
    return Call(Values(draw.size(), widths.sum()), *[Exactly(each, "int64") for each in tables])


def _table_and_indices(draw):
    height = draw.size(1)
    return Values(height, draw.size(1)), Exactly(draw.numbers(height, draw.size()), "int64")


def _group_select(draw):
    return Call(
        *map(list, zip(*[_table_and_indices(draw) for _ in range(draw.size(1))], strict=True))
    )


def _batch_select(draw):
    tables, by_sample = draw.size(1), draw.flag()
    heights, widths = 1 + draw.numbers(draw.most, 2, tables)
    counts = np.full(tables, draw.size()) if by_sample else draw.least + draw.numbers(3, tables)
    indices = np.concatenate(list(map(draw.numbers, heights, counts)))
    sizes = [each.tolist() for each in (counts, heights, widths)]
    return Call(Values(heights @ widths), Exactly(indices, "int64"), *sizes, by_sample)


def _pack(draw):
    lengths = draw.numbers(draw.most + 1, draw.size())
    values = Values(lengths.sum(), *[draw.size(1)] * draw.flag())
    return Call(values, draw.tensor(lengths), draw.size(1))


def _segment_sum(draw):
    ends, batch = _ends(draw.numbers(4, draw.size())), draw.size(1)
    return Call(batch, draw.tensor(ends), Values(ends[-1] * batch))


def _named(make, *names):
    return {name: make(name) for name in names}


SAMPLES = {
    "asynchronous_inclusive_cumsum": _cumsum([1, 2]),
    "asynchronous_exclusive_cumsum": _cumsum([1, 2]),
    "asynchronous_complete_cumsum": _cumsum([1, 2]),
    "asynchronous_batched_complete_cumsum": _cumsum([2]),
    "lengths_range": _lengths_range,
    "offsets_range": _offsets_range,
    "expand_into_jagged_permute": _expand,
    "invert_permute": lambda draw: Call(draw.tensor(draw.random.permutation(draw.size()))),
    **_named(_permute, "permute_1D_sparse_data", "permute_2D_sparse_data"),
    **_named(_permute, "permute_2D_sparse_data_input1D", "permute_sparse_features"),
    "bucketize_sparse_features": _bucketize,
    **_named(
        _block_bucketize,
        *[f"block_bucketize_sparse_features{end}" for end in ("", "_inference", "_2d_weights")],
    ),
    "regroup_keyed_tensor": _regroup,
    "permute_multi_embedding": _multi,
    **{f"permute_pooled_embs{end}": _pooled for end in ("", "_auto_grad", "_auto_grad_split")},
    "index_select_dim0": lambda draw: Call(*_table_and_indices(draw)),
    "group_index_select_dim0": _group_select,
    "batch_index_select_dim0": _batch_select,
    "pack_segments": _pack,
    "segment_sum_csr": _segment_sum,
}
