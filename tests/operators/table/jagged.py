"""FBGEMM's jagged operators, and through them the segment kernels."""

import numpy as np

from serrate.operators.segments.softmax import segment_softmax
from tests.operators import jagged_loops
from tests.operators.table.rows import Call, Row, Values, indices, mask

OFFSETS, LENGTHS, ENDS = indices([0, 3, 3, 5]), indices([3, 0, 2]), indices([3, 3, 5])
NESTED = [indices([0, 1, 3]), OFFSETS]
PICKS, PICKED_ENDS = indices([2, 0, 1, 2]), indices([2, 5, 5, 7])
X, VECTOR, DENSE = Values(5, 2), Values(5), Values(3, 2, 2)
FALLING, LATE, PAST = indices([0, 3, 1, 5]), indices([1, 3, 3, 5]), indices([0, 3, 3, 6])
NEGATIVE, TOO_LONG = indices([3, -1, 2]), indices([3, 2**63 - 1, 2])
DTYPES = ("float64", "bfloat16")
UNLIKE_PEER = "FBGEMM lacks float64 and some gradients, so tests/peers/test_jagged.py compares them"


def refused(pattern, *args):
    return Call(*args), RuntimeError, pattern


def bad_offsets(call):
    return [
        (call(FALLING), RuntimeError, "position 2 is 1; offsets must never fall"),
        (call(LATE), RuntimeError, "position 0 is 1; start the offsets at 0"),
        (call(PAST), RuntimeError, "position 3 is 6; .* nor pass 5"),
        (call(Values(4)), RuntimeError, "pass a vector of int32 or int64"),
        (call(indices([])), RuntimeError, r"pass \[0\] for an empty batch"),
    ]


def bad_lengths(call):
    return [
        (call(NEGATIVE), RuntimeError, "length at position 1 is -1"),
        (call(TOO_LONG), RuntimeError, "length at position 1 is 9223372036854775807"),
        (call(indices([3, 0, 3])), RuntimeError, "length at position 2 is 3; .* more than 5"),
    ]


def row(name, samples, errors, dtypes=DTYPES, **options):
    named = [(call, error, f"^{name}.*{pattern}") for call, error, pattern in errors]
    reference = getattr(jagged_loops, name)
    return Row(
        f"ops.fbgemm.{name}", samples, reference, dtypes, named, unlike_peer=UNLIKE_PEER, **options
    )


def log_softmax(values, offsets, limit):
    result = np.zeros_like(values)
    for span in jagged_loops.spans(offsets, limit):
        result[span] = values[span] - np.log(np.exp(values[span]).sum(0))
    return result


ROWS = [
    row(
        "jagged_to_padded_dense",
        [Call(X, [OFFSETS], [2], -1.0), Call(X, NESTED, [2, 2])],
        [
            *bad_offsets(lambda offsets: Call(X, [offsets], [2])),
            refused("position 2 is 4; .* nor pass 3", X, [indices([0, 1, 4]), OFFSETS], [2, 2]),
            refused("one for each level", X, [OFFSETS], [2, 2]),
            refused("a maximum length is -1", X, [OFFSETS], [-1]),
            refused("list of offsets is empty", X, [], []),
            (Call(X, OFFSETS, [2]), TypeError, "list"),
        ],
        covers=("pad_segments", "pad_slots", "unpad_slots"),
    ),
    row("jagged_2d_to_dense", [Call(X, OFFSETS, 4)], bad_offsets(lambda bad: Call(X, bad, 2))),
    row(
        "jagged_1d_to_dense",
        [Call(VECTOR, OFFSETS, 2, 7), Call(indices([2**62 + 1] * 5), OFFSETS, 2, -1)],
        [refused("pass a vector", X, OFFSETS, 2, 0)],
    ),
    row(
        "dense_to_jagged",
        [Call(DENSE, [OFFSETS]), Call(Values(2, 2, 2, 2), NESTED, 5)],
        [
            *bad_offsets(lambda offsets: Call(DENSE, [offsets], 5)),
            refused("position 3 is -1", DENSE, [indices([0, 0, 0, -1])]),
            refused("first size is 3", Values(2, 2, 2), [OFFSETS]),
        ],
        covers=("unpad_segments",),
    ),
    row(
        "stacked_jagged_1d_to_dense",
        [Call(VECTOR, indices([[1, 2], [2, 0]]), [0, 3, 5], [1, 3], -1)],
        [
            refused(
                "key 1: the length at position 0 is 3",
                VECTOR,
                indices([[1], [3]]),
                [0, 3, 5],
                [1, 3],
                0,
            ),
            refused(
                "position 2 of offset_per_key is 6",
                VECTOR,
                indices([[1], [1]]),
                [0, 3, 6],
                [1, 3],
                0,
            ),
        ],
        covers=("offsets_of",),
    ),
    row(
        "stacked_jagged_2d_to_dense",
        [Call(X, indices([[1, 2], [2, 0]]), [0, 3, 5], [1, 3])],
        [refused("for K keys", X, LENGTHS, [0, 3, 5], [1, 3])],
    ),
    row(
        "jagged_dense_elementwise_add",
        [Call(X, [OFFSETS], DENSE)],
        bad_offsets(lambda offsets: Call(X, [offsets], DENSE)),
        covers=("add_to_padded",),
    ),
    row(
        "jagged_dense_elementwise_add_jagged_output",
        [Call(X, [OFFSETS], DENSE)],
        [
            *bad_offsets(lambda offsets: Call(X, [offsets], DENSE)),
            refused("ends as that of the values", X, [OFFSETS], Values(3, 2)),
        ],
        covers=("add_padded",),
    ),
    row(
        "jagged_dense_dense_elementwise_add_jagged_output",
        [Call(X, [OFFSETS], DENSE, DENSE)],
        [refused("one shape", X, [OFFSETS], DENSE, Values(3, 3, 2))],
    ),
    row(
        "jagged_dense_elementwise_mul",
        [Call(X, [OFFSETS], DENSE)],
        bad_offsets(lambda offsets: Call(X, [offsets], DENSE)),
        covers=("multiply_padded",),
    ),
    row(
        "jagged_softmax",
        [Call(X, OFFSETS, 3)],
        [
            *bad_offsets(lambda offsets: Call(X, offsets, 3)),
            refused("the maximum length is -1", X, OFFSETS, -1),
            (Call(indices([1] * 5), OFFSETS, 3), NotImplementedError, "needs floating point"),
        ],
        covers=("segment_softmax", "segment_softmax_backward"),
    ),
    Row(
        "segment_softmax",
        [Call(Values(6), OFFSETS, 2)],
        log_softmax,
        ("float64",),
        unlike_peer="neither peer has it",
        call=lambda _, values, offsets, limit: segment_softmax(values, offsets, True, "x", limit),
    ),
    row(
        "jagged_dense_bmm",
        [Call(X, OFFSETS, Values(3, 2, 3), 2)],
        [
            *bad_offsets(lambda offsets: Call(X, offsets, DENSE, 3)),
            refused("pass 3 of them", X, OFFSETS, Values(2, 2, 2), 3),
            refused("one floating-point dtype", X, OFFSETS, Values(3, 2, 2, dtype="float32"), 3),
        ],
        covers=("segment_mm", "segment_outer"),
    ),
    row(
        "jagged_jagged_bmm",
        [Call(X, Values(5, 3), OFFSETS, 2)],
        [
            *bad_offsets(lambda offsets: Call(X, X, offsets, 3)),
            refused("5 and 4 values", X, Values(4, 2), OFFSETS, 3),
        ],
    ),
    row(
        "batched_dense_vec_jagged_2d_mul",
        [Call(Values(6, 2), Values(5, 4), OFFSETS)],
        [
            *bad_offsets(lambda offsets: Call(Values(3, 2), X, offsets)),
            refused("for 3 rows of H heads", Values(6, 2), Values(5, 3), OFFSETS),
        ],
        covers=("weigh_heads", "dot_heads", "scale_heads"),
    ),
    row(
        "jagged_index_select",
        [Call(X, LENGTHS, PICKS), Call(X, LENGTHS, PICKS, 7)],
        [
            *bad_lengths(lambda lengths: Call(X, lengths, PICKS)),
            refused("index at position 1 is 3, but there are 3", X, LENGTHS, indices([0, 3])),
            refused("index at position 0 is -1", X, LENGTHS, indices([-1])),
            refused("position 4 is 7; .* nor pass 6", X, LENGTHS, PICKS, 6),
        ],
        covers=("picked_starts", "picked_lengths", "copy_runs", "add_runs"),
    ),
    row(
        "jagged_index_select_2d_forward_v2",
        [Call(X, PICKS, ENDS, PICKED_ENDS)],
        [
            refused(
                "offset at position 1 is 2; .* fall", X, PICKS, indices([3, 2, 5]), PICKED_ENDS
            ),
            refused("position 3 is 8, but .* add up to 7", X, PICKS, ENDS, indices([2, 5, 5, 8])),
        ],
        covers=("matching_offsets",),
    ),
    row(
        "jagged_index_add_2d_forward_v2",
        [Call(Values(7, 2), PICKS, PICKED_ENDS, ENDS, 6, 7)],
        [
            refused("position 2 is 5; .* pass 4", Values(7, 2), PICKS, PICKED_ENDS, ENDS, 4, 7),
            refused("position 4 is 7; .* pass 6", Values(7, 2), PICKS, PICKED_ENDS, ENDS, 5, 6),
            refused("num_dense_input_rows is 7", X, PICKS, PICKED_ENDS, ENDS, 5, 7),
        ],
    ),
    row(
        "keyed_jagged_index_select_dim1",
        [
            Call(
                indices([4, 5, 6, 7, 8]),
                indices([1, 2, 0, 2]),
                indices([0, 1, 3, 3, 5]),
                indices([1, 1, 0]),
                2,
                VECTOR,
            )
        ],
        [
            refused("position 2 is 1, but", VECTOR, LENGTHS, FALLING, PICKS, 3),
            refused("3 lengths; pass 2", VECTOR, LENGTHS, OFFSETS, PICKS, 2),
            refused("4 weights; pass 5", VECTOR, LENGTHS, OFFSETS, PICKS, 3, Values(4)),
            refused("position 0 is 2, but there are 1", VECTOR, LENGTHS, OFFSETS, PICKS, 1),
        ],
    ),
    row(
        "jagged_slice",
        [Call(VECTOR, LENGTHS, indices([1, 0, 1]), 2)],
        [
            *bad_lengths(lambda lengths: Call(VECTOR, lengths, indices([0, 0, 0]), 2)),
            refused("start at position 2 is 3; .* 0 to 2", VECTOR, LENGTHS, indices([0, 0, 3]), 2),
            refused("start at position 0 is -1", VECTOR, LENGTHS, indices([-1, 0, 0]), 2),
        ],
        covers=("sliced_lengths",),
    ),
    row(
        "jagged_1d_to_truncated_values",
        [Call(VECTOR, LENGTHS, 2)],
        bad_lengths(lambda lengths: Call(VECTOR, lengths, 2)),
    ),
    row(
        "masked_select_jagged_1d",
        [Call(VECTOR, LENGTHS, mask(5))],
        [
            *bad_lengths(lambda lengths: Call(VECTOR, lengths, mask(5))),
            refused("two vectors of one length", VECTOR, LENGTHS, mask(6), True),
            refused("more than 4", VECTOR, LENGTHS, mask(4)),
        ],
        covers=("count_kept", "kept_values"),
    ),
    row(
        "jagged_unique_indices",
        [
            Call(
                indices([0, 0, 9, 13]),
                indices([0, 2, 2, 3]),
                indices([0, 2, 3, 5, 5, 6, 8]),
                indices([8, 1, 8, 4, 1, 3, 1, 3]),
            )
        ],
        [
            refused(
                "index at position 1 is 4, but its table has 4",
                indices([0, 4]),
                indices([0, 1]),
                indices([0, 2]),
                indices([0, 4]),
            ),
            refused(
                "position 1 is 1; end the offsets at 2",
                indices([0, 4]),
                indices([0, 1]),
                indices([0, 1]),
                indices([0, 1]),
            ),
        ],
        ("int64",),
    ),
]
