"""Modules against PyTorch's: structure, hooks, printing, values and gradients."""

import inspect

import numpy as np
import pytest

import serrate
from serrate import nn
from tests.nn.layers import LAYERS, build, run
from tests.nn.scenarios import SCENARIOS
from tests.operators.table.rows import assert_close

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenarios(torch, scenario):
    ours, theirs = ([str(each) for each in scenario(each)] for each in (serrate, torch))
    assert [each.replace("serrate.", "torch.") for each in ours] == theirs


@pytest.mark.parametrize(("name", "arguments", "inputs"), LAYERS, ids=[each[0] for each in LAYERS])
def test_layers(torch, name, arguments, inputs):
    serrate.manual_seed(0)
    ours, theirs = (build(each, name, arguments) for each in (serrate, torch))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict(
        {key: torch.from_dlpack(each) for key, each in ours.state_dict().items()}
    )
    assert_close(run(serrate, ours, inputs), run(torch, theirs, inputs))
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "LeakyReLU", "ELU", "SiLU", "Hardtanh"])
def test_in_place_and_at_the_corners(torch, name):
    def outcome(framework):
        layer = getattr(framework.nn, name)(inplace=True)
        leaf = framework.tensor([-2.0, -1, 0, 1, 6, 7], requires_grad=True)
        output = layer(leaf * 1)
        output.sum().backward()
        return repr(layer), [output, leaf.grad]

    ours, theirs = outcome(serrate), outcome(torch)
    assert ours[0] == theirs[0]
    assert_close(ours[1], theirs[1])


def test_signatures(torch):
    def described(function):
        return [
            (each.name, getattr(each.default, "__name__", each.default))
            for each in inspect.signature(function).parameters.values()
        ]

    spaces = [(nn, torch.nn), (nn.init, torch.nn.init), (nn.utils, torch.nn.utils)]
    different = [
        name
        for ours, theirs in spaces
        for name in ours.__all__
        if callable(getattr(ours, name))
        and described(getattr(ours, name)) != described(getattr(theirs, name))
    ]
    # PyTorch declares these with `*args`, where we name the arguments or take none.
    assert sorted(different) == [
        *("Container", "LogSigmoid", "NLLLoss2d", "RNN", "Sigmoid"),
        *("Softmax2d", "Softsign", "Tanh", "Tanhshrink"),
    ]


@pytest.mark.parametrize(
    "draw",
    [
        lambda nn, x: nn.Linear(400, 100).weight,
        lambda nn, x: nn.Linear(4, 40_000).bias,
        lambda nn, x: nn.Embedding(400, 100).weight,
        lambda nn, x: nn.init.xavier_uniform_(x, 2.0),
        lambda nn, x: nn.init.xavier_normal_(x),
        lambda nn, x: nn.init.kaiming_uniform_(x, a=2),
        lambda nn, x: nn.init.kaiming_normal_(x, mode="fan_out", nonlinearity="tanh"),
        lambda nn, x: nn.init.trunc_normal_(x, 0.5, 2.0, -1.0, 3.0),
    ],
)
def test_initial_distributions(torch, draw):
    def quantiles(framework):
        framework.manual_seed(0)
        values = draw(framework.nn, framework.empty(50, 200, 4)).detach().numpy()
        return np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95])

    ours, theirs = quantiles(serrate), quantiles(torch)
    np.testing.assert_allclose(ours, theirs, atol=0.02 * np.ptp(theirs))


@pytest.mark.parametrize("order", [1, 2, 3.5, "inf"])
@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping(torch, order, limit):
    def outcome(framework):
        leaves = [framework.zeros(size, requires_grad=True) for size in (3, 5, 1)]
        for leaf in leaves[:2]:
            leaf.grad = framework.linspace(-3, 2, len(leaf))
        total = framework.nn.utils.clip_grad_norm_(iter(leaves), limit, order)
        return [total, leaves[0].grad, leaves[1].grad]

    assert_close(outcome(serrate), outcome(torch))
