"""Convolutions at sizes that reach every edge of the kernels' tiles, layers, blocks and parts."""

import numpy as np
import pytest

import serrate
from tests.operators.sliding_twins import conv

# The shapes of the input and of the weight, then the stride, padding, dilation and groups.
CASES = {
    "several layers and panels": ((2, 70, 7, 7), (35, 70, 3, 3), 1, 1, 1, 1),
    "several blocks and parts": ((3, 3, 40, 41), (17, 3, 3, 2), 1, 1, 2, 1),
    "strided groups": ((2, 10, 13, 12), (18, 5, 3, 4), (2, 3), (2, 0), 1, 2),
    "planes that need skewing": ((1, 9, 16, 16), (9, 9, 1, 1), 2, 0, 1, 1),
    "images of one element": ((50, 9, 1, 1), (9, 9, 1, 1), 1, 0, 1, 1),
    "a volume": ((1, 9, 5, 6, 7), (9, 9, 2, 3, 2), (1, 2, 1), 1, (2, 1, 1), 1),
    "depthwise": ((2, 3, 70, 45), (6, 1, 5, 5), 1, 2, 1, 3),
    "depthwise with a stride": ((2, 3, 9, 77), (3, 1, 3, 3), 2, 1, 1, 3),
    "one long line": ((2, 4, 999), (2, 4, 7), 1, 3, 2, 1),
}


def results(case):
    """The arguments, a gradient for the output, and the output and the arguments' gradients."""
    input_shape, weight_shape, *settings = case
    random = np.random.default_rng(0)
    arrays = [
        random.standard_normal(each, "f") for each in (input_shape, weight_shape, weight_shape[0])
    ]
    leaves = [serrate.tensor(each, requires_grad=True) for each in arrays]
    output = getattr(serrate, f"conv{len(input_shape) - 2}d")(*leaves, *settings)
    pull = random.standard_normal(output.shape, "f")
    grads = serrate.autograd.grad(output, leaves[:2], serrate.from_numpy(pull))
    return arrays, pull, [each.detach().numpy() for each in (output, *grads)]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    arrays, pull, (output, by_input, by_weight) = results(CASES[name])
    (x, w, bias), settings = (each.astype(float) for each in arrays), CASES[name][2:]
    expected = conv(x, w, bias, *settings)
    np.testing.assert_allclose(output, expected, atol=2e-6 * np.abs(expected).max())
    # A convolution is linear in each argument, so a gradient says what any change of it does.
    dx, dw = (np.random.default_rng(1).standard_normal(each.shape) for each in (x, w))
    for changed, found in (((dx, w), by_input * dx), ((x, dw), by_weight * dw)):
        effect = (conv(*changed, None, *settings) * pull).sum()
        assert abs(found.sum() - effect) < 3e-6 * np.linalg.norm(found)


@pytest.mark.parametrize(
    "name", ["several layers and panels", "several blocks and parts", "depthwise"]
)
def test_threads_change_nothing(name):
    found = []
    for count in (1, 3):
        serrate.set_num_threads(count)
        found.append(results(CASES[name])[2])
    for one, three in zip(*found, strict=True):
        np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("outputs", [2, 9])
def test_nan_spreads_no_further_than_the_window(outputs):
    x = serrate.zeros(2, 1, 9, 9)
    x[0, 0, 4, 8] = serrate.nan
    expected = np.zeros((2, outputs, 9, 9), bool)
    expected[0, :, 3:6, 7:] = True
    found = serrate.conv2d(x, serrate.ones(outputs, 1, 3, 3), padding=1)
    np.testing.assert_array_equal(found.isnan().numpy(), expected)


def test_an_empty_result_has_gradients_of_zero():
    x, w = (serrate.ones(1, 1, n, requires_grad=True) for n in (1, 2))
    output = serrate.conv_transpose1d(x, w, padding=1)
    output.sum().backward()
    assert (output.shape, x.grad.tolist(), w.grad.tolist()) == ((1, 1, 0), [[[0]]], [[[0, 0]]])


def test_without_channels_only_the_bias_is_left():
    found = serrate.conv1d(serrate.ones(1, 0, 3), serrate.ones(2, 0, 2), serrate.tensor([5.0, 7]))
    assert found.tolist() == [[[5, 5], [7, 7]]]
