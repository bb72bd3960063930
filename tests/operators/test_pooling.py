"""Pooling of whole vectors of cells, with ties and values that are not finite."""

from math import inf, nan

import numpy as np
import pytest

import serrate
from serrate.nn import functional
from tests.operators.sliding_twins import averages, maxima, sliding_cells
from tests.operators.table.rows import assert_close


@pytest.mark.parametrize(
    "settings", [(2,), (3, 2, 1), (3, 1, 1, 2, True), ((1, 4), (3, 2), (0, 2))]
)
def test_ties_go_to_the_first(settings):
    x = np.random.default_rng(0).integers(0, 3, (2, 3, 9, 45)).astype("f")
    found = functional.max_pool2d_with_indices(serrate.from_numpy(x), *settings)
    assert_close(found, maxima(x, sliding_cells(x.shape[2:], *settings)))


def test_averages_of_wide_lines():
    x = np.random.default_rng(0).standard_normal((2, 3, 9, 45), "f")
    found = functional.avg_pool2d(serrate.from_numpy(x), 3, 2, 1, True, False)
    assert_close(found, averages(x, sliding_cells((9, 45), 3, 2, 1, 1, True), False))


@pytest.mark.parametrize("copies", [1, 20])
def test_nan_wins_and_padding_never_does(copies):
    x = serrate.tensor([[-inf, -inf, nan, 1, nan, nan] * copies])
    values, indices = functional.max_pool1d_with_indices(x, 3, 2, 1)
    np.testing.assert_array_equal(values[0, :3].numpy(), [-inf, nan, nan])
    assert indices[0, :3].tolist() == [0, 2, 5]


def test_fractional_steps_are_drawn_for_each_plane_and_follow_the_seed():
    x = serrate.arange(100.0).view(10, 10).expand(40, 10, 10)
    draws = []
    for _ in range(2):
        serrate.manual_seed(0)
        draws.append(functional.fractional_max_pool2d(x, 2, output_ratio=0.6)[:, 0].numpy())
    np.testing.assert_array_equal(*draws)
    assert set(np.diff(draws[0]).ravel()) == {1, 2}
    assert len({*map(tuple, np.diff(draws[0]))}) > 2


def test_a_norm_of_zero_has_a_gradient_of_zero():
    x = serrate.tensor([[0.0, 0, 3, 4]], requires_grad=True)
    functional.lp_pool1d(x, 2, 2).sum().backward()
    assert_close(x.grad, np.array([[0, 0, 0.6, 0.8]]))
