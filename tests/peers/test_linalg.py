"""The packed factors, which programs may pass between the two frameworks, and results' names."""

from operator import attrgetter

import numpy as np
import pytest

import serrate
from tests.operators.table.rows import assert_close

pytestmark = pytest.mark.peers
PACKED = ["linalg.lu_factor_ex", "linalg.lu", "linalg.ldl_factor_ex", "geqrf", "linalg.qr"]
NAMED = ["linalg.svd", "svd", "linalg.eig", "linalg.eigh", "slogdet", "linalg.inv_ex"]


@pytest.mark.parametrize("path", PACKED + NAMED)
def test_factors(torch, path):
    real, imag = np.random.default_rng(0).normal(size=(2, 3, 9, 9))
    for A in (real, real + 1j * imag):
        ours, theirs = (attrgetter(path)(each)(each.from_numpy(A)) for each in (serrate, torch))
        assert all(getattr(theirs, name) is theirs[n] for n, name in enumerate(ours._fields))
        if path in PACKED:
            assert_close(ours, tuple(theirs))
