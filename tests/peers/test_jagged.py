"""The jagged operators against FBGEMM's, on seeded random input."""

import pytest

import serrate
from tests.operators import jagged_loops
from tests.operators.jagged_draws import NAMES, as_tensors, draw
from tests.operators.table.rows import assert_close, dtype_name, flatten

pytestmark = pytest.mark.peers
# What FBGEMM lacks on a CPU.
NO_KERNEL = ["keyed_jagged_index_select_dim1"]
NO_GRADIENT = [
    "stacked_jagged_1d_to_dense",  # It gives one, which finite differences refute.
    "jagged_index_select_2d_forward_v2",
    "jagged_index_add_2d_forward_v2",
    "jagged_1d_to_truncated_values",
    "masked_select_jagged_1d",
]


def outcome(framework, name, arguments):
    tensors = as_tensors(framework, arguments, "float32", grad=name not in NO_GRADIENT)
    results = flatten(getattr(framework.ops.fbgemm, name)(*tensors))
    leaves = [each for each in flatten(tensors) if getattr(each, "requires_grad", False)]
    if not leaves:
        return results
    values = framework.cat([each.flatten() for each in results if each.is_floating_point()])
    weights = framework.arange(len(values)) % 7 / 4
    return [*results, *framework.autograd.grad(values, leaves, weights)]


@pytest.mark.parametrize("name", [each for each in NAMES if each not in NO_KERNEL])
def test_results_and_gradients(torch, name):
    compared = 0
    for seed in range(30):
        # FBGEMM's softmax leaves what it truncates unwritten.
        arguments = draw(seed, widths=(19, 70), truncates=name != "jagged_softmax")[name]
        expected = flatten(getattr(jagged_loops, name)(*arguments))
        if arguments[0].size and all(each.size for each in expected):  # FBGEMM may refuse those.
            ours, theirs = (outcome(each, name, arguments) for each in (serrate, torch))
            assert list(map(dtype_name, ours)) == list(map(dtype_name, theirs))
            assert_close(ours, theirs)
            compared += 1
    assert compared >= 8
