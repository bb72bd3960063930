"""The segment kernels that only jagged tensors reach."""

import numpy as np

from tests.operators.table.rows import FLOATS, Call, Row, Values, indices

OFFSETS = indices([0, 2, 3, 7])
SAMPLES = [Call(Values(7), OFFSETS), Call(Values(7, 2), indices([0, 2, 3, 7], "int32"))]


def across(name, covers, call, reference, join):
    def on_rows(torch, values, offsets):
        result = call(torch.nested.nested_tensor_from_jagged(values, offsets))
        return result.values() if result.is_nested else result

    return Row(
        f"nested.{name}",
        SAMPLES,
        lambda values, offsets: join([*map(reference, np.split(values, offsets[1:-1]))]),
        FLOATS,
        covers=covers,
        call=on_rows,
        unlike_peer="tests/peers/test_nested.py compares what PyTorch's jagged tensors can do",
    )


ROWS = [
    across(
        "row_sum",
        ("segment_sum", "spread_segments"),
        lambda x: x.sum(1),
        lambda row: row.sum(0),
        np.stack,
    ),
    across("row_prod", ("segment_product",), lambda x: x.prod(1), lambda a: a.prod(0), np.stack),
    across("row_max", ("segment_extreme",), lambda x: x.max(1)[0], lambda a: a.max(0), np.stack),
    across(
        "row_cumsum",
        ("segment_cumsum",),
        lambda x: x.cumsum(1),
        lambda row: row.cumsum(0),
        np.concatenate,
    ),
    across(
        "row_sort",
        ("segment_argsort",),
        lambda x: x.sort(1)[0],
        lambda row: np.sort(row, 0),
        np.concatenate,
    ),
]
