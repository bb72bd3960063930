"""Parametrizations, the older norms, and the small tools beside them."""

import copy
import pickle

import pytest

import serrate
from serrate import nn
from serrate.nn import utils
from serrate.nn.utils import parametrizations, parametrize
from tests.operators.table.rows import assert_close


class Doubled(nn.Module):
    calls = 0

    def forward(self, tensor):
        self.calls += 1
        return tensor * 2

    def right_inverse(self, tensor):
        return tensor / 2


def linear(inputs=3, outputs=2):
    serrate.manual_seed(0)
    return nn.Linear(inputs, outputs).double()


def test_registering_assigning_and_removing():
    layer = linear()
    weight, values = layer.weight, layer.weight.detach().clone()
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.parametrizations.weight.original is weight
    assert_close([layer.weight, weight], [values, values / 2])
    parametrize.register_parametrization(layer, "weight", Doubled())
    parametrize.register_parametrization(layer, "bias", nn.ReLU())
    layer.weight = values
    assert_close(weight, values / 4)
    with pytest.raises(RuntimeError, match="defines right_inverse"):
        layer.bias = serrate.ones(2).double()
    twins = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    parametrize.remove_parametrizations(layer, "weight")
    parametrize.remove_parametrizations(layer, "bias", leave_parametrized=False)
    assert (type(layer), layer.weight is weight) == (nn.Linear, True)
    assert_close([layer.weight, layer.bias], [values, linear().bias])
    for twin in twins:
        assert parametrize.type_before_parametrizations(twin) is nn.Linear
        assert_close(twin.weight, values)


def test_caching_and_transfer():
    step = Doubled()
    layer = parametrize.register_parametrization(linear(), "weight", step, unsafe=True)
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert (step.calls, layer.weight is layer.weight) == (1, False)
    other = parametrize.transfer_parametrizations_and_params(layer, nn.Linear(3, 2))
    assert other.parametrizations.weight.original is layer.parametrizations.weight.original
    assert_close(other.weight, layer.weight)


def test_a_refused_parametrization_changes_nothing():
    class Flattened(Doubled):
        def forward(self, tensor):
            return tensor.flatten()

    layer = linear()
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", Flattened())
    assert type(layer) is nn.Linear
    assert_close(layer.state_dict(), linear().state_dict())


def test_the_new_weight_norm_loads_the_old():
    old, input = utils.weight_norm(linear()), serrate.ones(3).double()
    assert_close(old(input), linear()(input))
    old.weight_g.data.fill_(3)
    new = parametrizations.weight_norm(linear())
    new.load_state_dict(old.state_dict())
    assert_close(new(input), old(input))
    assert_close(utils.remove_weight_norm(old).weight.norm(dim=1), [3, 3] * serrate.ones(2).numpy())
    assert sorted(old.state_dict()) == ["bias", "weight"]


@pytest.mark.parametrize("norm", [utils.spectral_norm, parametrizations.spectral_norm])
def test_spectral_norm_converges(norm):
    layer, input = norm(linear(), n_power_iterations=50), serrate.ones(3).double()
    (layer(input) - layer(input)).sum().backward()
    assert serrate.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1)


@pytest.mark.parametrize("name", ["matrix_exp", "cayley", "householder"])
def test_orthogonal_through_training(name):
    layer = parametrizations.orthogonal(linear(), orthogonal_map=name)
    first = layer.weight.detach()
    layer.weight.sum().backward()
    serrate.optim.SGD(layer.parameters(), lr=0.1).step()
    assert_close(layer.weight @ layer.weight.T, serrate.eye(2))
    assert layer.weight.sum() < first.sum()
    layer.weight = first
    assert_close(layer.weight, first)


def test_vectors_and_skipped_initialisation():
    layer = utils.skip_init(nn.Linear, 3, 2)
    assert layer.weight.is_cpu
    utils.vector_to_parameters(serrate.arange(8.0), layer.parameters())
    with pytest.raises(RuntimeError, match=r"pass \[8\]"):
        utils.vector_to_parameters(serrate.ones(7), layer.parameters())
    assert utils.parameters_to_vector(layer.parameters()).tolist() == list(range(8))
    images = utils.convert_conv2d_weight_memory_format(nn.Conv2d(2, 2, 2), serrate.channels_last)
    assert images.weight.is_contiguous(memory_format=serrate.channels_last)


def test_folding_a_batch_norm():
    for layer, input, fuse in (
        (linear(), serrate.randn(5, 3), utils.fuse_linear_bn_eval),
        (nn.Conv1d(3, 2, 2, bias=False), serrate.randn(5, 3, 4), utils.fuse_conv_bn_eval),
    ):
        model = nn.Sequential(layer.float(), nn.BatchNorm1d(2))
        for each in model.parameters():
            nn.init.normal_(each)
        model(input)
        with pytest.raises(AssertionError, match="eval"):
            fuse(*model)
        assert_close(fuse(*model.eval())(input), model(input))


def test_structured_first_values():
    serrate.manual_seed(0)
    for shape in ((5, 3), (3, 2, 4)):
        matrix = nn.init.orthogonal_(serrate.empty(shape), 2).flatten(1)
        assert serrate.linalg.svdvals(matrix).tolist() == pytest.approx([2] * 3, abs=1e-5)
    corners = [nn.init.orthogonal_(serrate.empty(2, 2))[0, 0].item() for _ in range(40)]
    assert 10 < sum(each > 0 for each in corners) < 30
    sparse = nn.init.sparse_(serrate.empty(10, 300), 0.25, 2)
    assert (sparse == 0).sum(0).tolist() == [3] * 300
    assert sparse[sparse != 0].std().item() == pytest.approx(2, rel=0.1)
    signal, filters = serrate.randn(1, 4, 5), nn.init.dirac_(serrate.empty(4, 2, 3), 2)
    assert_close(serrate.conv1d(signal, filters, padding=1, groups=2), signal)
    with pytest.warns(FutureWarning, match="use ones_"):
        assert nn.init.ones(signal).all()
