"""Loads at twice a row's index, which are shuffled out of whole vectors."""

import ml_dtypes
import numpy as np
import pytest

from serrate.lang import row
from serrate.lang.kernels import Kernel
from tests.lang.running import MACHINES, fenced, run


@Kernel
def every_other(out, source, first):
    for j in row(1, len(out)):
        out[j] = source[1, first + 2 * (j - 1)]


@pytest.mark.parametrize(
    ("machine", "dtype"),
    [*((each, np.float32) for each in MACHINES), ("host", ml_dtypes.bfloat16), ("host", np.int64)],
)
def test_reads_the_right_elements_and_no_further(machine, dtype):
    for count in (3, 6, 16, 64, 77):
        source = fenced((np.arange(4 * count + 4) % 251).astype(dtype).reshape(2, -1))
        out = np.zeros(count + 1, dtype)
        run(machine, every_other, out, source, 3)
        np.testing.assert_array_equal(out[1:], source[1, 3::2])


def test_checks_its_indices():
    with pytest.raises(IndexError, match="index 30 is out of range"):
        every_other(np.zeros(17, "f"), np.zeros((2, 30), "f"), 0)
