"""The operators for sparse features against FBGEMM's, on seeded random input."""

import pytest

import serrate
from tests.operators.features.samples import SAMPLES, Draw, grouping
from tests.operators.features.test_loops import assert_same
from tests.operators.table.rows import assert_close, dtype_name, flatten

pytestmark = pytest.mark.peers


def outcome(framework, name, sample, grad=False):
    args, kwargs = sample.tensors(framework, "float32", grad=grad)
    return flatten(args), flatten(getattr(framework.ops.fbgemm, name)(*args, **kwargs))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_results(torch, name, index):
    for seed in range(40):
        sample = SAMPLES[name](Draw(seed, index, least=1))
        (_, ours), (_, theirs) = (outcome(each, name, sample) for each in (serrate, torch))
        assert_same(ours, theirs)
        for a, b in zip(ours, theirs, strict=True):
            assert a is None or dtype_name(a) == dtype_name(b)


@pytest.mark.parametrize(
    "name",
    [
        "regroup_keyed_tensor",
        "permute_pooled_embs_auto_grad",
        "permute_pooled_embs_auto_grad_split",
        "index_select_dim0",
        "group_index_select_dim0",
        "batch_index_select_dim0",
    ],
)
def test_gradients(torch, name):
    def gradients(framework, sample):
        args, results = outcome(framework, name, sample, grad=True)
        sum((each * each).sum() for each in results).backward()
        return [each.grad for each in args if getattr(each, "requires_grad", False)]

    for seed in range(10):
        sample = SAMPLES[name](Draw(seed, least=1))
        if name == "regroup_keyed_tensor":  # FBGEMM leaves an unused key's gradient unwritten.
            _, keys, _, groups = sample.args
            groups.append(flatten(keys))
        assert_close(gradients(serrate, sample), gradients(torch, sample))


def test_regroup_arguments(torch):
    for seed in range(20):
        ours, theirs = (
            each.ops.fbgemm.kt_regroup_arguments(each.ones(1), *grouping(Draw(seed)))
            for each in (serrate, torch)
        )
        assert_close(ours, theirs)
