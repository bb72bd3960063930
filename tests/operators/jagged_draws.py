"""Random arguments for FBGEMM's jagged operators, as NumPy arrays."""

import numpy as np


def offsets_for(lengths):
    return np.cumsum([0, *lengths]).astype(lengths.dtype)


def draw(seed, index="int64", longest=9, widths=(1, 2, 70), spare=0, truncates=True):
    """The arguments of each operator, by its name. `spare` values belong to no row."""
    random = np.random.default_rng(seed)

    def lengths_for(count, most):
        return (random.integers(most + 1, size=count) * (random.random(count) < 0.7)).astype(index)

    def normal(*shape):
        return random.integers(-64, 65, shape) / 32  # Every float type holds these exactly.

    batch, heads = int(random.integers(7)), int(random.integers(1, 4))
    width, other = (int(each) for each in random.choice(widths, 2))
    lengths = lengths_for(batch, longest)
    offsets, total = offsets_for(lengths), int(lengths.sum()) + spare
    limit = int(random.integers(longest + 2)) if truncates else longest
    x, vector = normal(total, width), normal(total)

    levels = [offsets_for(lengths_for(batch, 4))]
    for _ in range(random.integers(5)):
        levels.append(offsets_for(lengths_for(levels[-1][-1], 3)))
    sizes = random.integers(1, 4, len(levels)).tolist()
    deep, dense = normal(levels[-1][-1] + spare, width), normal(batch, *sizes, width)

    picks = random.integers(max(batch, 1), size=random.integers(9) * (batch > 0)).astype(index)
    ends, picked_ends = offsets[1:], offsets_for(lengths[picks])[1:]
    picked = int(lengths[picks].sum())
    keyed = lengths_for(heads * batch, longest)
    by_key = keyed.reshape(heads, batch), offsets_for(keyed.reshape(heads, batch).sum(1)).tolist()
    ids, limits = normal(keyed.sum()), random.integers(longest + 2, size=heads).tolist()
    starts = random.integers(lengths + 1).astype(index)
    return {
        "jagged_to_padded_dense": (deep, levels, sizes, -3.0),
        "jagged_2d_to_dense": (x, offsets, limit),
        "jagged_1d_to_dense": (vector, offsets, limit, 5),
        "dense_to_jagged": (dense, levels, len(deep) if spare else None),
        "stacked_jagged_1d_to_dense": (ids, *by_key, limits, -1),
        "stacked_jagged_2d_to_dense": (normal(len(ids), width), *by_key, limits),
        "jagged_dense_elementwise_add": (x, [offsets], normal(batch, limit, width)),
        "jagged_dense_elementwise_add_jagged_output": (deep, levels, dense),
        "jagged_dense_dense_elementwise_add_jagged_output": (deep, levels, dense, dense / 2),
        "jagged_dense_elementwise_mul": (x, [offsets], normal(batch, limit, width)),
        "jagged_softmax": (x, offsets, limit),
        "jagged_dense_bmm": (x, offsets, normal(batch, width, other), limit),
        "jagged_jagged_bmm": (x, normal(total, other), offsets, limit),
        "batched_dense_vec_jagged_2d_mul": (
            normal(batch * heads, limit),
            normal(total, heads * width),
            offsets,
        ),
        "jagged_index_select": (x, lengths, picks, picked + spare if spare else None),
        "jagged_index_select_2d_forward_v2": (x, picks, ends, picked_ends, None),
        "jagged_index_add_2d_forward_v2": (
            normal(picked, width),
            picks,
            picked_ends,
            ends,
            total,
            picked,
        ),
        "keyed_jagged_index_select_dim1": (ids, keyed, offsets_for(keyed), picks, batch, -ids),
        "jagged_slice": (vector, lengths, starts, limit),
        "jagged_1d_to_truncated_values": (vector, lengths, limit),
        "masked_select_jagged_1d": (vector, lengths, random.random(total) < 0.5),
    }


NAMES = list(draw(0))


def as_tensors(framework, arguments, dtype, grad=False):
    def convert(each):
        if isinstance(each, list):
            return [convert(item) for item in each]
        if not isinstance(each, np.ndarray):
            return each
        tensor = framework.tensor(each)
        if each.dtype.kind != "f":
            return tensor
        return tensor.to(getattr(framework, dtype)).requires_grad_(grad)

    return [convert(each) for each in arguments]
