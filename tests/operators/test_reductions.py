"""What the table's small samples cannot show: blocks, layouts, threads, NaN and accuracy."""

import itertools

import numpy as np
import pytest

import serrate
from serrate.operators.normalization import layer_norm

NAN, INF = float("nan"), float("inf")
LONG = [((40_001,), 0), ((3, 20_001), 1), ((20_001, 3), 0), ((2, 300, 1100), 1), ((300, 70), 1)]


def draw(*shape):
    return np.random.default_rng(0).normal(size=shape)


def close(found, expected):
    np.testing.assert_allclose(found.detach().numpy(), expected, rtol=1e-9, atol=1e-11)


def test_every_order_of_memory_and_choice_of_dimensions():
    base = serrate.from_numpy(draw(3, 4, 5, 6))
    for view in (base, base[:, 1:, :, :4], base[:, :1].expand(3, 2, 5, 6)):
        for order in itertools.permutations(range(4)):
            x = view.permute(order)
            array = x.numpy()
            for dims in (
                each for n in (1, 2, 3, 4) for each in itertools.combinations(range(4), n)
            ):
                close(x.mean(dims), array.mean(dims))
                close(x.var(dims), array.var(dims, ddof=1))
            for dim in (None, 0, 3):
                close(x.argmax(dim), array.argmax(dim))


@pytest.mark.parametrize(("shape", "dim"), LONG)
def test_long_reductions(shape, dim):
    array = draw(*shape)
    x = serrate.from_numpy(array)
    close(x.mean(dim), array.mean(dim))
    close(x.std(dim), array.std(dim, ddof=1))
    close(x.norm(3, dim), np.linalg.vector_norm(array, ord=3, axis=dim))
    close(x.logsumexp(dim), np.log(np.exp(array).sum(dim)))
    close(x.cumsum(dim), array.cumsum(dim))
    close((x > 3).any(dim), (array > 3).any(dim))
    close(x.round().min(dim).indices, array.round().argmin(dim))


@pytest.mark.parametrize(("shape", "dim"), LONG)
def test_long_softmax(shape, dim):
    array = draw(*shape)
    expected = np.exp(array) / np.exp(array).sum(dim, keepdims=True)
    x = serrate.tensor(array, requires_grad=True)
    found = x.softmax(dim)
    close(found, expected)
    close(x.log_softmax(dim), np.log(expected))
    found.backward(x.detach())
    close(x.grad, expected * (array - (array * expected).sum(dim, keepdims=True)))


def test_layer_norm_weight_gradient_over_many_rows():
    array, weight = draw(201, 37), serrate.ones(37, dtype=serrate.float64, requires_grad=True)
    x = serrate.from_numpy(array)
    layer_norm(x, (37,), weight, eps=0).backward(x)
    unit = (array - array.mean(1, keepdims=True)) / array.std(1, keepdims=True)
    close(weight.grad, (array * unit).sum(0))


@pytest.mark.parametrize(("shape", "dim"), LONG)
def test_bits_do_not_depend_on_threads(shape, dim):
    x, before, found = serrate.from_numpy(draw(*shape)), serrate.get_num_threads(), []
    try:
        for threads in (1, 3):
            serrate.set_num_threads(threads)
            found.append([each.numpy().tobytes() for each in (x.sum(dim), x.softmax(dim))])
    finally:
        serrate.set_num_threads(before)
    assert found[0] == found[1]


@pytest.mark.parametrize("shape", [(10**8,), (10**8 // 16, 16)])
def test_long_sums_keep_their_digits(shape):
    tenth = np.float32(0.1)
    found = serrate.full(shape[1:], tenth).expand(shape).sum(0)
    np.testing.assert_allclose(found.numpy(), float(tenth) * shape[0], rtol=1e-6)


def test_narrow_floats_round_once():
    assert serrate.ones(8192, 2, dtype=serrate.bfloat16).sum(0).tolist() == [8192, 8192]
    assert serrate.full((1000,), 1000, dtype=serrate.float16).mean().item() == 1000


def test_a_large_mean_costs_the_variance_nothing():
    assert serrate.tensor([1e7, 1e7 + 1]).var().item() == 0.5


def test_nan_is_the_extreme_and_sorts_last():
    x = serrate.tensor([1, INF, NAN, -0.0, -NAN, -INF, 0.0])
    assert x.amax().isnan() and x.amin().isnan() and x.logsumexp(0).isnan()
    assert x.argmax().item() == x.argmin().item() == 2
    assert x.argsort().tolist() == [5, 3, 6, 0, 1, 2, 4]
    assert x.argsort(descending=True).tolist() == [2, 4, 1, 0, 3, 6, 5]


def test_infinities():
    x = serrate.tensor([[-INF, -INF], [INF, 0], [-INF, 0]])
    assert x.logsumexp(1).tolist() == [-INF, INF, 0]
    np.testing.assert_array_equal(x.softmax(1).numpy(), [[NAN, NAN], [NAN, NAN], [0, 1]])


def test_topk_of_a_long_line_prefers_the_first_of_ties():
    array = draw(3, 500).round().astype(np.float32)
    close(serrate.from_numpy(array).topk(20).indices, np.argsort(-array, stable=True)[:, :20])


def test_variance_warns_without_degrees_of_freedom():
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert serrate.ones(1).var().isnan()


@pytest.mark.parametrize("name", ["cummax", "cummin"])
@pytest.mark.parametrize("dim", [0, 1])
def test_running_extremes_with_ties_and_nan(name, dim):
    values = np.random.default_rng(0).integers(300, size=(40, 700)).astype(np.float32)
    values[values == 7] = np.nan
    found = getattr(serrate.from_numpy(values), name)(dim)
    best = (np.maximum if name == "cummax" else np.minimum).accumulate(values, dim)
    places = np.indices(values.shape)[dim] * ((values == best) | np.isnan(values))
    np.testing.assert_array_equal(found.values.numpy(), best)
    np.testing.assert_array_equal(found.indices.numpy(), np.maximum.accumulate(places, dim))
