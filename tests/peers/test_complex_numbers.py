"""The whole operator table on complex input: we refuse it, or give what PyTorch does."""

import warnings

import pytest

import serrate
from tests.operators.table.rows import assert_close, dtype_name
from tests.operators.test_complex_numbers import FLOAT_ROWS, on_complex, unless_refused

pytestmark = pytest.mark.peers
NOT_COMPARED = {
    "cholesky_inverse",  # The sample would have a complex diagonal, which no factor has.
    # PyTorch refuses these. Like FBGEMM's, we take them only where they are linear.
    *("deg2rad", "rad2deg", "nansum", "index_reduce"),
    *("max_unpool1d", "max_unpool2d", "max_unpool3d"),
}
COMPARED = [
    row
    for row in FLOAT_ROWS
    if not isinstance(row.unlike_peer, str)
    and "fbgemm" not in row.path
    and row.name not in NOT_COMPARED
]


def dtypes_of(results):
    return [dtype_name(each) for each in results if hasattr(each, "dtype")]


@pytest.mark.parametrize("row", COMPARED, ids=lambda row: row.path)
def test_results(torch, row):
    for sample in row.samples:
        ours = unless_refused(on_complex(serrate, row, sample)[1])
        if ours is None:
            continue
        with warnings.catch_warnings(action="ignore"):
            theirs = on_complex(torch, row, sample)[1]()
        assert dtypes_of(ours) == dtypes_of(theirs)
        assert_close(ours, theirs)
