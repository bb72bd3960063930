"""LU at sizes that take several panels, against the NumPy twin."""

import numpy as np
import pytest

import serrate
from serrate.operators.linalg.lu import factor_arrays


@pytest.mark.parametrize("shape", [(3, 8, 8), (2, 37, 37), (45, 19), (19, 45), (401, 405)], ids=str)
@pytest.mark.parametrize("pivot", [True, False])
def test_factors(shape, pivot):
    A = np.random.default_rng(0).normal(size=shape) + np.eye(*shape[-2:]) * (0 if pivot else 50)
    found = serrate.linalg.lu_factor_ex(serrate.from_numpy(A), pivot=pivot)
    for ours, expected in zip(found, factor_arrays(A, pivot), strict=True):
        np.testing.assert_allclose(ours.numpy(), expected, atol=1e-9)


@pytest.mark.parametrize("spoilt", [0, np.nan, np.inf])
def test_a_column_with_no_usable_pivot(spoilt):
    A = np.random.default_rng(0).normal(size=(20, 20))
    A[:, 11] = spoilt
    _, pivots, info = serrate.linalg.lu_factor_ex(serrate.from_numpy(A))
    assert info.item() == (12 if spoilt == 0 else 0)
    assert all(row < pivot <= 20 for row, pivot in enumerate(pivots.tolist()))
