"""The layers of convolution, pooling and norms."""

import pickle

import numpy as np
import pytest

import serrate
from serrate import nn
from tests.nn.layers import build
from tests.nn.spatial_layers import LAYERS
from tests.operators.sliding_twins import conv
from tests.operators.table.rows import assert_close


@pytest.mark.parametrize(("name", "arguments", "inputs"), LAYERS, ids=[each[0] for each in LAYERS])
def test_a_pickled_layer_does_the_same(name, arguments, inputs):
    layer = build(serrate, name, arguments, "float64")
    copy, (args, _) = pickle.loads(pickle.dumps(layer)), inputs.tensors(serrate, "float64")
    assert repr(copy) == repr(layer)
    assert_close(copy(*args), layer(*args))


@pytest.mark.parametrize(
    ("mode", "in_numpy"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
def test_padding_modes(mode, in_numpy):
    layer = nn.Conv2d(1, 1, (4, 3), padding="same", padding_mode=mode, dtype=serrate.float64)
    x = np.arange(20.0).reshape(1, 1, 4, 5)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 1)], in_numpy)
    parameters = (each.detach().numpy() for each in layer.parameters())
    assert_close(layer(serrate.from_numpy(x)), conv(padded, *parameters))


def test_a_transposed_convolution_reaches_each_size_that_convolves_to_its_input():
    layer, x = nn.ConvTranspose1d(1, 1, 3, 2, dtype=serrate.float64), serrate.ones(1, 1, 3).double()
    assert [layer(x, size).shape[-1] for size in ([7], [1, 1, 8])] == [7, 8]
    with pytest.raises(ValueError, match="`output_size` is \\[9\\]"):
        layer(x, [9])


def test_without_momentum_every_batch_counts_alike():
    layer = nn.BatchNorm1d(1, momentum=None)
    for shift in (0, 3, 9):
        layer(serrate.tensor([[-1.0], [1.0]]) + shift)
    with pytest.raises(ValueError, match="one value"):
        layer(serrate.ones(1, 1))
    assert [each.item() for each in layer.buffers()] == [4, 2, 3]
    layer.reset_running_stats()
    assert [each.item() for each in layer.buffers()] == [0, 1, 0]


def test_state_from_before_batches_were_counted_loads():
    layer = nn.BatchNorm2d(2)
    state = layer.state_dict()
    del state["num_batches_tracked"]
    with pytest.raises(RuntimeError, match="num_batches_tracked"):
        layer.load_state_dict(state)
    layer.load_state_dict({name: each + 1 for name, each in state.items()})
    assert layer.running_var.tolist() == [2, 2]


def test_conversion_to_sync_batch_norm_shares_the_state():
    norm = nn.BatchNorm1d(2, eps=0.1).eval()
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Sequential(norm), nn.ReLU()))
    converted, x = model[0][0], serrate.randn(3, 2, 4)
    assert type(converted) is nn.SyncBatchNorm
    assert converted.weight is norm.weight
    assert converted.running_var is norm.running_var
    assert_close(converted(x), norm(x))


def test_instance_norm_minds_its_channels():
    with pytest.warns(UserWarning, match="has 2 channels"):
        nn.InstanceNorm1d(3)(serrate.ones(2, 4).double())
    with pytest.raises(ValueError, match="has 2 channels"):
        nn.InstanceNorm1d(3, affine=True)(serrate.ones(2, 4))


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (lambda: nn.Conv1d(3, 4, 1, groups=2), "`groups` is 2"),
        (lambda: nn.Conv1d(1, 1, 1, 2, "same"), "stride of 1"),
        (lambda: nn.Conv1d(1, 1, 1, padding="full"), "'same', 'valid'"),
        (lambda: nn.ConvTranspose1d(1, 1, 1, padding_mode="reflect"), "`padding_mode`"),
        (lambda: nn.FractionalMaxPool2d(2), "either a size"),
        (lambda: nn.FractionalMaxPool2d(2, output_ratio=1.5), "between 0 and 1"),
        (lambda: nn.GroupNorm(3, 4), "equal groups"),
        (lambda: nn.BatchNorm2d(2)(serrate.ones(2, 2, 2)), "pass 4 dimensions"),
    ],
)
def test_refusals(make, pattern):
    with pytest.raises(ValueError, match=pattern):
        make()
