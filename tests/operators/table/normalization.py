import numpy as np

from tests.operators.table.rows import FLOATS, Call, Row, Values


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    axes = tuple(range(-len(shape), 0))
    unit = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
    return unit * (1 if weight is None else weight) + (0 if bias is None else bias)


ROWS = [
    Row(
        "layer_norm",
        [
            Call(Values(3, 5), (5,)),
            Call(Values(2, 2, 3), [2, 3], Values(2, 3), Values(2, 3), 0.1),
            Call(Values(4), (4,), None, Values(4)),
            Call(Values(4), (4,), Values(4)),
            Call(Values(0, 3), (3,), Values(3), Values(3)),
        ],
        layer_norm,
        FLOATS,
        [
            (Call(Values(3, 5), (3,)), RuntimeError, "last sizes"),
            (Call(Values(3, 5), ()), RuntimeError, "last sizes"),
            (Call(Values(3, 5), (5,), Values(4)), RuntimeError, "`weight` is"),
        ],
        ("layer_norm_forward", "layer_norm_input_backward", "layer_norm_weight_backward"),
    )
]
