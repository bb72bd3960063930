import pytest

import serrate
from serrate import nn
from serrate.nn import functional
from tests.operators.table.rows import assert_close


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("chunking", [{}, {"batch_chunk_size": 2}, {"chunking_method": None}])
def test_chunks_give_the_same_loss_and_gradients(reduction, soft, chunking):
    serrate.manual_seed(0)
    leaves = [serrate.randn(shape, requires_grad=True) for shape in ((5, 3), (4, 3), (4,))]
    target = serrate.rand(5, 4) if soft else serrate.tensor([0, 3, -100, 1, 3])
    settings = {"weight": serrate.rand(4), "reduction": reduction, "label_smoothing": 0.1}
    options = nn.LinearCrossEntropyOptions(**chunking)
    chunked = functional.linear_cross_entropy(
        *leaves[:2], target, linear_bias=leaves[2], options=options, **settings
    )
    whole = functional.cross_entropy(functional.linear(*leaves), target, **settings)
    assert_close(*([each, serrate.autograd.grad(each.sum(), leaves)] for each in (chunked, whole)))


@pytest.mark.parametrize(
    "options", [{"batch_chunk_size": 0}, {"chunking_method": "half"}, {"acc_policy": "quick"}]
)
def test_bad_chunking(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nn.LinearCrossEntropyOptions(**options)


def test_the_adaptive_softmax_is_one_distribution():
    serrate.manual_seed(0)
    layer = nn.AdaptiveLogSoftmaxWithLoss(8, 10, [2, 4], div_value=2.0)
    input, target = serrate.randn(30, 8) * 4, serrate.arange(30) % 10
    everything = layer.log_prob(input)
    assert_close(everything.exp().sum(1), serrate.ones(30))
    output, loss = layer(input, target)
    assert_close([output, loss], [everything[range(30), target], -output.mean()])
    assert_close(layer(input[7], target[7]).output, output[7])
    assert layer.predict(input).tolist() == everything.argmax(1).tolist()
    with pytest.raises(RuntimeError, match="holds 10"):
        layer(input, target + 1)


@pytest.mark.parametrize("cutoffs", [[], [0, 2], [3, 3], [2.5], [10]])
def test_bad_cutoffs(cutoffs):
    with pytest.raises(ValueError, match="from 1 to 9"):
        nn.AdaptiveLogSoftmaxWithLoss(8, 10, cutoffs)
