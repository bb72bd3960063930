"""FBGEMM's operators for sparse features. `tests/operators/features` has many more samples."""

import numpy as np

from tests.operators.features import loops
from tests.operators.features.samples import SAMPLES, Draw
from tests.operators.table.rows import Call, Row, Values, indices

DTYPES = ("float32", "float64", "bfloat16")
IN_PEERS = "compared by test_features.py, in the dtypes and gradients that FBGEMM has"


def int32(values):
    return indices(values, "int32")


def bad(pattern, *args, error=RuntimeError, **kwargs):
    return Call(*args, **kwargs), error, pattern


def bad_buckets(pattern, lengths=(1, 2), sizes=(2,), ranks=2, **options):
    bags = indices(lengths), indices([0, 1, 2])
    return bad(pattern, *bags, False, False, indices(sizes), ranks, **options)


THREE, PAIR, SWAP = Values(3), int32([1, 2]), int32([1, 0])
MATRIX, KEYED = [Values(2, 3)], ([["a", "b"]], [[1, 2]])
POOLED = Values(2, 3), indices([0, 1, 3])
ERRORS = {
    "asynchronous_inclusive_cumsum": [
        bad("overflows at position 1, where 3 is added", int32([2**31 - 1, 3])),
        bad("overflows at position 2", indices([2**62, 2**62 - 1, 1, -5])),
        bad("overflows at position 1", indices([-(2**63), -1])),
    ],
    "asynchronous_exclusive_cumsum": [bad("int32 or int64", indices([1], "uint8"))],
    "asynchronous_complete_cumsum": [bad("1 or 2 dimensions", int32(1))],
    "lengths_range": [
        bad("length at position 1 is -1", int32([2, -1])),
        bad("position 1 is 2147483647", int32([2, 2**31 - 1])),
        bad("end the offsets at 4", PAIR, [2, 2]),
    ],
    "offsets_range": [
        bad("position 0 is 1", PAIR, 4),
        bad("position 1 is 5", int32([0, 5]), 4),
        bad("does not fit", int32([0]), 2**31),
    ],
    "expand_into_jagged_permute": [
        bad("has 2 at position 1", PAIR, int32([0, 1, 3]), int32([0, 2, 3]), 3),
        bad("position 1 has length 2", SWAP, int32([0, 1, 3]), int32([0, 1, 3]), 3),
        bad("position 2 is 1", SWAP, int32([0, 2, 1]), int32([0, 1, 3]), 3),
    ],
    "invert_permute": [
        bad("has -1 at position 0", int32([-1, 0])),
        bad("has 1 at position 0 and again at position 2", int32([1, 0, 1])),
    ],
    "permute_1D_sparse_data": [
        bad("has 2 at position 1", PAIR, PAIR, THREE),
        bad("length at position 1 is 3", SWAP, int32([1, 3]), THREE),
        bad("length at position 1 is 9223372036854775807", SWAP, indices([1, 2**63 - 1]), THREE),
        bad("add up to 3", SWAP, PAIR, THREE, None, 2),
        bad("one weight for each", SWAP, PAIR, THREE, Values(2)),
    ],
    "permute_2D_sparse_data": [bad("2 dimensions", SWAP, PAIR, THREE)],
    "permute_2D_sparse_data_input1D": [bad("a divisor", SWAP, PAIR, THREE, 3)],
    "block_bucketize_sparse_features": [
        bad_buckets("length at position 0 is -1", lengths=(-1, 4)),
        bad_buckets("add up to 2", lengths=(1, 1)),
        bad_buckets("do not divide", sizes=(1, 1, 1)),
        bad_buckets("size -2", sizes=(-2,)),
        bad_buckets("`my_size` is 0", ranks=0),
        bad_buckets("multiple of 2", total_num_blocks=indices([3])),
        bad_buckets("add up to the 2", batch_size_per_feature=indices([3])),
        bad_buckets("`max_B` is 1", batch_size_per_feature=indices([2]), max_B=1),
        bad_buckets("pass 3", block_bucketize_pos=[indices([0, 1])]),
        bad_buckets("position 2 is 1", block_bucketize_pos=[indices([0, 2, 1])]),
        bad_buckets("before the first boundary", block_bucketize_pos=[indices([1, 2, 3])]),
    ],
    "regroup_keyed_tensor": [
        bad("no tensor has the key 'c'", MATRIX, *KEYED, [["c"]]),
        bad(r"widths \[3\]", [Values(2, 4)], *KEYED, [["a"]]),
        bad("0 or more", MATRIX, [["a", "b"]], [[4, -1]], [["a"]]),
    ],
    "permute_multi_embedding": [
        bad("within the widths", MATRIX, int32([[0, 0, 2, 0, 2, 0]]), int32([3]), int32([2]), [2]),
        bad("leave a gap", MATRIX, int32([[0, 0, 0, 0, 1, 0]]), int32([3]), int32([2]), [2]),
    ],
    "permute_pooled_embs": [
        bad("has 2 at position 1", *POOLED, PAIR, int32([0, 2, 3]), SWAP),
        bad("permuted widths", *POOLED, SWAP, int32([0, 1, 3]), SWAP),
        bad("`inv_permute_list`", *POOLED, SWAP, int32([0, 2, 3]), PAIR),
        bad("position 2 is 1", Values(2, 3), int32([0, 2, 1]), SWAP, int32([0, 2, 3]), SWAP),
    ],
    "index_select_dim0": [
        bad("-1", THREE, int32([-1]), error=IndexError),
        bad("promised range", THREE, PAIR, 0, 2, error=IndexError),
    ],
    "batch_index_select_dim0": [
        bad("position 1 is 2", THREE, PAIR, [1, 1], [2, 1], [1, 1], error=IndexError),
        bad("add up to 4", THREE, SWAP, [2], [2], [2]),
        bad("equal ones", THREE, SWAP, [2, 0], [2, 1], [1, 1], True),
    ],
    "pack_segments": [bad("position 1 is 3", THREE, int32([1, 3]), 2)],
    "segment_sum_csr": [
        bad("position 1 is 2", 2, int32([0, 2]), THREE),
        bad("position 0 is 1", 1, PAIR, THREE),
    ],
}
COVERS = {
    "lengths_range": ("count_along",),
    "permute_2D_sparse_data": ("permuted_runs",),
    "block_bucketize_sparse_features": ("deal_ids",),
    "regroup_keyed_tensor": ("move_columns",),
    "batch_index_select_dim0": ("table_runs",),
    "segment_sum_csr": ("scaled_offsets",),
}


def _row(name, samples, covers=(), reference=None, errors=()):
    return Row(
        f"ops.fbgemm.{name}",
        samples,
        reference or getattr(loops, name),
        DTYPES,
        ERRORS.get(name, list(errors)),
        COVERS.get(name, covers),
        unlike_peer=IN_PEERS,
    )


def _on_own_device(name, samples, errors=()):
    """The samples leave out the device, which is the tensors' own."""

    def call(torch, tensors, *args):
        return getattr(torch.ops.fbgemm, name)(tensors, *args[:1], tensors[0].device, *args[1:])

    def reference(tensors, *args):
        return getattr(loops, name)(tensors, *args[:1], None, *args[1:])

    return Row(f"ops.fbgemm.{name}", samples, reference, DTYPES, list(errors), call=call)


ROWS = [
    *[
        _row(name, [sample(Draw(1, least=2, most=2))])
        for name, sample in SAMPLES.items()
        if name != "asynchronous_complete_cumsum"
    ],
    _row("asynchronous_complete_cumsum", [Call(Values(2, 3)), Call(PAIR)], ("whole_sums",)),
    _row(
        "kt_regroup_arguments",
        [Call(Values(2, 3), *KEYED, [["b", "a"], ["b"]])],
        reference=lambda *_: (
            np.array([[0, 0, 1, 0, 2, 2], [0, 0, 0, 2, 1, 0], [0, 1, 1, 0, 2, -3]]),
            *(np.array([3]), np.array([3, 2]), [3, 2]),
        ),
    ),
    _on_own_device("all_to_one_device", [Call([THREE, Values(2, 2)])]),
    _on_own_device(
        "merge_pooled_embeddings",
        [Call([Values(2, 1), Values(2, 3)], 2), Call([Values(1, 3), Values(2, 3)], 3, 0)],
        [bad("has the size 3", MATRIX, 3)],
    ),
    _on_own_device(
        "sum_reduce_to_one",
        [Call([THREE] * count) for count in (1, 2, 3)],
        [bad("like the first", [THREE, Values(1)])],
    ),
]
