"""Activations and dropouts: their draws, and in place, jagged and complex input."""

import pytest

import serrate
from serrate.nn import functional
from tests.operators.table.rows import assert_close


@pytest.fixture(autouse=True)
def seeded():
    serrate.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "shape", "leading"),
    [
        ("dropout1d", (2000, 3), 1),
        ("dropout1d", (40, 50, 3), 2),
        ("dropout2d", (40, 50, 2, 3), 2),
        ("dropout3d", (2000, 2, 2, 2), 1),
        ("dropout3d", (40, 50, 2, 2, 2), 2),
        ("feature_alpha_dropout", (40, 50, 3), 2),
    ],
)
def test_whole_channels_are_dropped(name, shape, leading):
    ones, drop = serrate.ones(shape), getattr(functional, name)
    channels = drop(ones, 0.25, True).flatten(leading)
    assert (channels == channels[..., :1]).all()
    assert (channels < 1).float().mean().item() == pytest.approx(0.25, abs=0.04)
    assert "alpha" in name or channels.unique().tolist() == pytest.approx([0, 4 / 3])
    assert drop(ones, 0.25, False) is ones


def test_alpha_dropout_keeps_the_mean_and_variance():
    spread, mean = serrate.std_mean(functional.alpha_dropout(serrate.randn(100_000), 0.3, True))
    assert (mean.item(), spread.item()) == pytest.approx((0, 1), abs=0.015)


def test_native_dropout_says_what_it_kept():
    output, kept = serrate.native_dropout(serrate.ones(100), 0.5, None)
    assert_close(output, kept * 2.0)
    assert 30 < kept.sum() < 70
    assert serrate.native_dropout(output, 0.5, False)[1].all()


def test_rrelu_draws_a_slope_for_each_negative_value():
    values = serrate.tensor([-1.0, 1.0]).repeat(5000, 1).requires_grad_()
    output = functional.rrelu(values, 0.2, 0.6, training=True)
    output.sum().backward()
    assert_close(values.grad, output.abs())
    slopes, rest = values.grad.unbind(1)
    found = [each.item() for each in (slopes.min(), slopes.mean(), slopes.max())]
    assert found == pytest.approx([0.2, 0.4, 0.6], abs=0.01)
    assert (rest == 1).all()


def test_gumbel_softmax_draws_from_the_softmax():
    chances = serrate.tensor([0.1, 0.2, 0.7])
    logits = chances.log().repeat(10_000, 1).requires_grad_()
    gradients = []
    for hard in (False, True):
        serrate.manual_seed(0)
        draws = functional.gumbel_softmax(logits, 0.5, hard)
        gradients += serrate.autograd.grad(draws[:, 0].sum(), logits)
    assert draws.detach().unique().tolist() == [0, 1]
    assert draws.mean(0).tolist() == pytest.approx(chances.tolist(), abs=0.02)
    assert_close(*gradients)


DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


@pytest.mark.parametrize(
    ("space", "name", "args"),
    [
        *((serrate, name, (0.5, True)) for name in DROPOUTS),
        *((functional, name, ()) for name in ("relu", "elu", "celu", "selu", "leaky_relu")),
        (functional, "hardtanh", (-0.5, 2)),
        (functional, "threshold", (0.5, 2)),
        (functional, "rrelu", (0.1, 0.3, True)),
    ],
)
def test_in_place(space, name, args):
    leaf = serrate.randn(3, 4, 2, requires_grad=True)

    def outcome(name):
        serrate.manual_seed(1)
        given = leaf * 1
        result = getattr(space, name)(given, *args)
        assert (result is given) == name.endswith("_")
        return result, serrate.autograd.grad(result.sum(), leaf)

    assert_close(outcome(name + "_"), outcome(name))


@pytest.mark.parametrize("name", ["celu", "selu", "mish", "relu6", "rrelu", "glu", "softshrink"])
def test_activations_take_jagged_input(name):
    values, activate = serrate.randn(5, 4), getattr(functional, name)
    jagged = serrate.nested.nested_tensor_from_jagged(values, serrate.tensor([0, 2, 5]))
    assert_close(activate(jagged).values(), activate(values))


def test_silu_takes_complex_numbers():
    z = serrate.randn(3, dtype=serrate.complex128, requires_grad=True)
    assert_close(functional.silu(z), z * z.sigmoid())
    assert serrate.autograd.gradcheck(functional.silu, z)
