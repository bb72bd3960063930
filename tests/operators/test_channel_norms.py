"""Batch and instance norm: accuracy, running statistics, and the kernels' gradients at size."""

import numpy as np
import pytest

import serrate
from serrate.nn import functional
from tests.operators.table.rows import assert_close

SHAPES = [(300, 43), (5, 3, 2100)]


def sample(shape, mean=0):
    return np.random.default_rng(0).standard_normal(shape, "f") + mean


@pytest.mark.parametrize("shape", SHAPES)
def test_running_statistics_of_values_far_from_zero(shape):
    x, ones = sample(shape, mean=1000), serrate.ones(shape[1])
    running = ones * 2, ones * 3
    output = functional.batch_norm(serrate.from_numpy(x), *running, ones, ones, True, 0.25)
    wide, dims = x.astype(float), (0, 2)[: len(shape) - 1]
    assert_close(running, (1.5 + wide.mean(dims) / 4, 2.25 + wide.var(dims, ddof=1) / 4))
    np.testing.assert_allclose(output.double().numpy().var(dims), 1, atol=2e-5)


def test_instance_norm_tracks_the_average_sample():
    x, ones = sample((3, 2, 5)), serrate.ones(2)
    running = serrate.zeros(2), serrate.zeros(2)
    functional.instance_norm(serrate.from_numpy(x), *running, ones, ones, momentum=1)
    assert_close(running, (x.mean((0, 2)), x.var(2, ddof=1).mean(0)))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernel_and_the_operators_give_the_same_gradients(shape):
    sizes = shape, shape[1:2], shape[1:2]
    x, weight, bias = leaves = [serrate.tensor(sample(n), requires_grad=True) for n in sizes]
    output = functional.batch_norm(x, None, None, weight, bias, True)
    pull = serrate.from_numpy(np.cos(sample(shape) * 3 + 1))
    slow, quick = (
        serrate.autograd.grad(output, leaves, pull, create_graph=n) for n in (True, False)
    )
    for a, b in zip(slow, quick, strict=True):
        assert (a - b).abs().max() < 1e-5 * a.abs().max()


def test_an_empty_batch_changes_nothing():
    x, weight = serrate.ones(0, 2, 3, requires_grad=True), serrate.ones(2, requires_grad=True)
    running = serrate.ones(2), serrate.ones(2)
    functional.batch_norm(x, *running, weight, weight, True).sum().backward()
    assert [each.tolist() for each in (*running, weight.grad)] == [[1, 1], [1, 1], [0, 0]]
    assert functional.batch_norm(serrate.ones(0), None, None, training=True).shape == (0,)


def test_evaluation_keeps_the_statistics_that_it_used():
    x, ones = serrate.ones(1, 2, 3, requires_grad=True), serrate.ones(2)
    variance = ones * 4
    output = functional.batch_norm(x, ones, variance, ones, ones, eps=0.0)
    variance.fill_(100)
    output.sum().backward()
    assert (x.grad == 0.5).all()


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda x: functional.batch_norm(x, None, None, training=True), "one value"),
        (lambda x: functional.instance_norm(x), "one value"),
        (lambda x: functional.group_norm(x, 2), "one value"),
        (lambda x: functional.batch_norm(x, x[0, :, 0], x[0, :, 0], eps=-1), "`eps` is -1"),
    ],
)
def test_refusals(call, pattern):
    with pytest.raises(ValueError, match=pattern):
        call(serrate.ones(1, 2, 1))
