"""The layers of convolution, pooling and norms against PyTorch's."""

import inspect

import numpy as np
import pytest

import serrate
from tests.nn.layers import build
from tests.nn.spatial_layers import LAYERS
from tests.operators.table.rows import assert_close

pytestmark = pytest.mark.peers


def outcome(framework, layer, inputs):
    args, _ = inputs.tensors(framework, "float64", grad=True)
    output = layer(*args)
    leaves = [args[0], *layer.parameters()]
    pull = framework.arange(output.numel(), dtype=output.dtype).cos().view(output.shape)
    return [output, *framework.autograd.grad(output, leaves, pull), layer.state_dict()]


def settings(layer):
    return {name: value for name, value in vars(layer).items() if name[0] != "_"}


@pytest.mark.parametrize(("name", "arguments", "inputs"), LAYERS, ids=[each[0] for each in LAYERS])
def test_layers(torch, name, arguments, inputs):
    ours, theirs = (build(each, name, arguments, "float64") for each in (serrate, torch))
    assert repr(ours) == repr(theirs)
    assert {key: getattr(ours, key) for key in settings(theirs)} == settings(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    if "Conv" in name:
        ours.load_state_dict({k: serrate.from_dlpack(v) for k, v in theirs.state_dict().items()})
    if name == "CrossMapLRN2d":  # PyTorch's gradient of this one fails its own gradcheck.
        args, _ = inputs.tensors(torch, "float64")
        damped = torch.nn.LocalResponseNorm(theirs.size, theirs.alpha, theirs.beta, theirs.k)
        assert_close(damped(*args), theirs(*args))
        theirs = damped
    for training in (True, True, False):
        found = outcome(serrate, ours.train(training), inputs)
        assert_close(found, outcome(torch, theirs.train(training), inputs))


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d"])
@pytest.mark.parametrize("parameter", ["weight", "bias"])
def test_initial_distributions(torch, name, parameter):
    def quantiles(framework):
        framework.manual_seed(0)
        layer = getattr(framework.nn, name)(4, 20_000, (2, 1), groups=2)
        return np.quantile(getattr(layer, parameter).detach().numpy(), [0, 0.25, 0.5, 0.75, 1])

    ours, theirs = quantiles(serrate), quantiles(torch)
    np.testing.assert_allclose(ours, theirs, atol=0.02 * np.ptp(theirs))


def test_signatures_of_functions(torch):
    def described(function):
        return [(n, each.default) for n, each in inspect.signature(function).parameters.items()]

    ours, compared = serrate.nn.functional, 0
    for name in (*ours.convolution.__all__, *ours.pooling.__all__, *ours.norms.__all__):
        theirs = getattr(torch.nn.functional, name)
        if inspect.isfunction(theirs) and "args" not in dict(described(theirs)):
            assert described(getattr(ours, name)) == described(theirs), name
            compared += 1
    assert compared > 20


def test_a_small_network_learns_alike(torch):
    def network(nn):
        first = nn.Conv2d(1, 9, 3, padding=1), nn.BatchNorm2d(9), nn.ReLU(), nn.MaxPool2d(2)
        second = nn.Conv2d(9, 9, 3, 2, groups=9), nn.ReLU(), nn.Conv2d(9, 10, 1)
        return nn.Sequential(*first, *second, nn.AdaptiveAvgPool2d(1), nn.Flatten()).double()

    def losses(framework, model):
        optimizer, found = framework.optim.SGD(model.parameters(), 0.1, 0.9), []
        images = framework.from_numpy(np.random.default_rng(0).standard_normal((10, 1, 14, 14)))
        for _ in range(50):
            optimizer.zero_grad()
            loss = framework.nn.functional.cross_entropy(model(images), framework.arange(10))
            loss.backward()
            optimizer.step()
            found.append(loss.item())
        return found

    torch.manual_seed(0)
    ours, theirs = network(serrate.nn), network(torch.nn)
    ours.load_state_dict({k: serrate.from_dlpack(v) for k, v in theirs.state_dict().items()})
    np.testing.assert_allclose(losses(serrate, ours), losses(torch, theirs), rtol=1e-8)
