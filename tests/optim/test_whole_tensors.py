"""The optimizers that look at more than one element at a time, and whole compiled steps."""

import math

import numpy as np
import pytest

import serrate
from serrate import compiler, optim


def minimise(x, function, **options):
    optimizer = optim.LBFGS([x.requires_grad_()], line_search_fn="strong_wolfe", **options)

    def closure():
        optimizer.zero_grad()
        loss = function(x)
        loss.backward()
        return loss

    return optimizer.step(closure)


def test_lbfgs_finds_the_bottom_of_a_valley():
    x = serrate.tensor([-1.2, 1], dtype=serrate.float64)
    first = minimise(x, lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, max_iter=99)
    assert first.item() == pytest.approx(24.2) and x.tolist() == pytest.approx([1, 1], abs=1e-4)


def test_lbfgs_takes_complex_numbers():
    x = serrate.zeros(1, dtype=serrate.complex128)
    minimise(x, lambda x: (x - (1 + 2j)).abs().square().sum())
    assert x.item() == pytest.approx(1 + 2j)


def test_lbfgs_backs_away_from_nan():
    x = serrate.tensor([3.0], dtype=serrate.float64)
    minimise(x, lambda x: (x - x.log()).sum(), lr=20, max_eval=200)
    assert x.item() == pytest.approx(1, abs=1e-3)


def test_an_error_in_a_line_search_leaves_the_parameters():
    x = serrate.tensor([3.0])
    with pytest.raises(KeyError):
        minimise(x, lambda x: x.sum() * {3: 1}[x.item()])
    assert x.item() == 3


def test_muon_steps_along_a_nearly_orthogonal_matrix():
    param = serrate.zeros(12, 3)
    param.grad = serrate.eye(12, 3) * serrate.tensor([0.2, 1, 5])
    optim.Muon([param], lr=0.5).step()
    np.testing.assert_allclose(param.numpy(), -np.eye(12, 3), rtol=0.35)


def test_adafactor_is_exact_for_a_gradient_of_rank_one():
    param = serrate.full((2, 2, 3), 2.0)
    param.grad = serrate.tensor([[1.0], [-4]]) * serrate.tensor([[[1, 2, 3]], [[5, 1, 2]]])
    optim.Adafactor([param], lr=0.25).step()
    np.testing.assert_allclose(param.numpy(), 2 - param.grad.sign().numpy() / 2, rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    ["Adadelta", "Adafactor", "Adamax", "ASGD", "Muon", "NAdam", "RAdam", "RMSprop", "Rprop"],
)
def test_a_whole_step_compiles_once(name):
    def train(wrap):
        weight = serrate.linspace(-1, 2, 12).view(3, 4).clone().requires_grad_()
        optimizer = getattr(optim, name)([weight])
        scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @wrap
        def step():
            optimizer.zero_grad()
            weight.square().sum().backward()
            optimizer.step()
            scheduler.step()

        traces = []
        for _ in range(12):
            step()
            traces.append(compiler.stats()["traces"])
        assert traces[6] == traces[-1]
        return weight.detach().numpy()

    compiled = train(lambda step: serrate.compile(step, fullgraph=True))
    np.testing.assert_allclose(compiled, train(lambda step: step), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "error", "pattern"),
    [
        ("Adadelta", {"rho": 2}, ValueError, "`rho` is 2"),
        ("Adafactor", {"d": 0.5}, ValueError, "`d` is 0.5"),
        ("Muon", {}, ValueError, "only matrices"),
        ("NAdam", {"momentum_decay": math.nan}, ValueError, "`momentum_decay` is nan"),
        ("Rprop", {"etas": (1, 2)}, ValueError, "`etas` is"),
        ("LBFGS", {"line_search_fn": "exact"}, RuntimeError, "strong_wolfe"),
    ],
)
def test_bad_options(name, options, error, pattern):
    with pytest.raises(error, match=pattern):
        getattr(optim, name)([serrate.ones(2)], **options)


@pytest.mark.parametrize("name", ["Adafactor", "Muon", "ASGD", "NAdam"])
def test_a_refused_step_changes_nothing(name):
    first, second = serrate.ones(2, 2), serrate.ones(2, 2)
    first.grad, second.grad = serrate.eye(2), serrate.eye(2)
    optimizer = getattr(optim, name)([first, second])
    optimizer.step()
    second.grad = second.grad.to_sparse()
    before = repr([first.tolist(), optimizer.state_dict()])
    with pytest.raises(RuntimeError, match="sparse gradient"):
        optimizer.step()
    assert repr([first.tolist(), optimizer.state_dict()]) == before
