"""What the table cannot say of losses: extreme values, rounding, warnings."""

import math

import numpy as np
import pytest

import serrate
from serrate.autograd import gradcheck, gradgradcheck
from serrate.nn import functional as losses

logit_loss = losses.binary_cross_entropy_with_logits


def test_huge_logits():
    x = serrate.tensor([1e30, -1e30, 1e30, -1e30, math.inf, -math.inf], requires_grad=True)
    found = logit_loss(x, serrate.tensor([1.0, 0, 0, 1, 1, 0]), reduction="none")
    found.sum().backward()
    assert found.tolist() == [0, 0, x[0].item(), x[0].item(), 0, 0]
    assert x.grad.tolist() == [0, 0, 1, -1, 0, 0]


def test_a_confident_logit_keeps_its_small_loss_and_gradient():
    x = serrate.tensor([40.0, -40.0], requires_grad=True)
    found = logit_loss(x, serrate.tensor([1.0, 0]), reduction="none")
    found.sum().backward()
    np.testing.assert_allclose(found.tolist(), [math.exp(-40)] * 2, rtol=1e-6)
    np.testing.assert_allclose(x.grad.tolist(), [-math.exp(-40), math.exp(-40)], rtol=1e-6)


@pytest.mark.parametrize("target", [0.0, 1.0])
@pytest.mark.parametrize("loss", [logit_loss, losses.huber_loss, losses.smooth_l1_loss])
def test_nan_is_not_hidden(loss, target):
    assert loss(serrate.tensor([math.nan]), serrate.tensor([target])).isnan()


def test_every_argument_of_the_logit_loss_has_two_derivatives():
    def loss(x, target, weight, pos_weight):
        return logit_loss(x - 0.5, target, weight, pos_weight=pos_weight)

    args = [serrate.rand(3, dtype=serrate.float64, requires_grad=True) for _ in range(4)]
    assert gradcheck(loss, args) and gradgradcheck(loss, args)


def test_certain_probabilities_give_finite_losses_and_gradients():
    p = serrate.tensor([0.0, 1, 0, 1], requires_grad=True)
    found = losses.binary_cross_entropy(p, serrate.tensor([1.0, 0, 0, 1]), reduction="none")
    found.sum().backward()
    assert found.tolist() == [100, 100, 0, 0]
    assert p.grad.tolist() == pytest.approx([-1e12, 1e12, 0, 0])


def test_masked_classes_and_ignored_rows():
    x = serrate.tensor([[0, -math.inf, 0], [-math.inf, 1e4, 0]], requires_grad=True)
    found = losses.cross_entropy(x, serrate.tensor([0, -100]))
    found.backward()
    assert found.item() == pytest.approx(math.log(2))
    np.testing.assert_allclose(x.grad.numpy(), [[-0.5, 0, 0.5], [0, 0, 0]], rtol=1e-6)


def test_the_mean_of_nothing_is_nan_and_moves_nothing():
    x = serrate.ones(2, 3, requires_grad=True)
    found = losses.cross_entropy(x, serrate.tensor([-100, -100]))
    found.backward()
    assert found.isnan() and not x.grad.any()


def test_a_bad_class_is_found_among_many():
    target = serrate.zeros(300, 400, dtype=serrate.int64)
    target[250, 7] = 2**40
    with pytest.raises(IndexError, match=f"cross_entropy: .* position 100007 is class {2**40}"):
        losses.cross_entropy(serrate.zeros(300, 2, 400), target)


@pytest.mark.parametrize("dtype", [serrate.bfloat16, serrate.float16], ids=str)
@pytest.mark.parametrize(
    "name", ["mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy", logit_loss.__name__]
)
def test_16_bits_are_rounded_once(name, dtype):
    loss, (x, y) = getattr(losses, name), serrate.rand(2, 100_000, dtype=dtype)
    for reduction in ("mean", "none"):
        found = loss(x, y, reduction=reduction)
        assert found.dtype is dtype
        assert found.equal(loss(x.float(), y.float(), reduction=reduction).to(dtype))


@pytest.mark.parametrize("loss", [losses.nll_loss, losses.cross_entropy])
def test_more_targets_than_float16_can_count(loss):
    x, target = serrate.rand(100_000, 3, dtype=serrate.float16), serrate.randint(3, (100_000,))
    assert loss(x, target).equal(loss(x.float(), target).half())


def test_mixed_dtypes_are_promoted():
    x = serrate.rand(4, dtype=serrate.bfloat16, requires_grad=True)
    found = logit_loss(x, serrate.ones(4))
    found.backward()
    assert (found.dtype, x.grad.dtype) == (serrate.float32, serrate.bfloat16)
    assert losses.mse_loss(serrate.ones(2), serrate.tensor([1, 3])).item() == 2


def test_broadcasting_a_target_warns():
    with pytest.warns(UserWarning, match=r"broadcast to \[3, 3\]"):
        assert losses.mse_loss(serrate.ones(3, 1), serrate.zeros(3), reduction="sum") == 9


@pytest.mark.parametrize(
    ("flags", "expected"),
    [({"size_average": False}, 4), ({"reduce": True}, 2), ({"reduce": False}, [1, 3])],
)
def test_the_older_flags_choose_the_reduction(flags, expected):
    with pytest.warns(UserWarning, match="deprecated"):
        found = losses.l1_loss(serrate.tensor([1.0, 3]), serrate.zeros(2), **flags)
    assert found.tolist() == expected


def test_a_target_that_is_replaced_before_backward_is_refused():
    scores, target = serrate.zeros(2, 3, requires_grad=True), serrate.tensor([0, 1])
    loss = losses.nll_loss(scores, target)
    target.data = serrate.tensor([0])
    with pytest.raises(RuntimeError, match=r"the target has shape \[1\]"):
        loss.backward()


@pytest.mark.parametrize("count", [8192, 8193])
def test_a_mean_over_few_targets_or_many_is_the_weighted_one(count):
    random = np.random.default_rng(0)
    scores, classes = random.standard_normal((count, 3)), random.integers(3, size=count)
    shares = np.array([0.5, 0, 2])[classes]
    input = serrate.tensor(scores, requires_grad=True)
    weight = serrate.tensor([0.5, 7, 2], dtype=serrate.float64)
    loss = losses.nll_loss(input, serrate.tensor(classes), weight, ignore_index=1)
    loss.backward()
    pulls = -np.eye(3)[classes] * shares[:, None] / shares.sum()
    np.testing.assert_allclose(loss.item(), (pulls * scores).sum(), rtol=1e-10)
    np.testing.assert_allclose(input.grad.numpy(), pulls, rtol=1e-10)
