"""The operator table against PyTorch: values, dtypes, aliasing, gradients and exception classes."""

import pytest

import serrate
from tests.operators.table import ROWS
from tests.operators.table.rows import assert_close, dtype_name, flatten

pytestmark = pytest.mark.peers
COMPARED = [row for row in ROWS if not isinstance(row.unlike_peer, str)]


def outcome(framework, row, sample, dtype, grad=False):
    args, kwargs = sample.tensors(framework, dtype, grad=grad)
    inputs = [each for each in flatten([args, kwargs]) if isinstance(each, framework.Tensor)]
    return inputs, flatten(row.function(framework)(*args, **kwargs))


def described(framework, inputs, results):
    def aliases(result):
        base = result if result._base is None else result._base
        return any(base is each for each in inputs)

    tensors = [each for each in results if isinstance(each, framework.Tensor)]
    return [(tuple(each.shape), dtype_name(each), aliases(each)) for each in tensors]


@pytest.mark.parametrize("row", COMPARED, ids=lambda row: row.path)
def test_results(torch, row):
    for dtype in (each for each in row.dtypes if each not in row.unlike_peer):
        for sample in row.samples:
            ours, theirs = (outcome(each, row, sample, dtype) for each in (serrate, torch))
            assert described(serrate, *ours) == described(torch, *theirs)
            # PyTorch may round several times in 16 bits, so there the reference judges the values.
            if row.repeatable and "16" not in dtype:
                assert_close(ours[1], theirs[1])


DIFFERENTIATED = [
    row
    for row in COMPARED
    if row.orders
    and row.repeatable
    and "float64" in row.dtypes
    and row.name != "merge_pooled_embeddings"  # FBGEMM's raises if an argument requires gradients.
]


@pytest.mark.parametrize("row", DIFFERENTIATED, ids=lambda row: row.path)
def test_gradients(torch, row):
    def gradients(framework, sample):
        inputs, results = outcome(framework, row, sample, "float64", grad=True)
        for result in results:
            if getattr(result, "requires_grad", False):
                weights = framework.linspace(1, 2, result.numel(), dtype=result.dtype)
                result.backward(weights.view(result.shape), retain_graph=True)
        return [framework.zeros_like(each) if each.grad is None else each.grad for each in inputs]

    for sample in row.samples:
        assert_close(gradients(serrate, sample), gradients(torch, sample))
