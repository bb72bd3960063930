import math

import numpy as np
import pytest

import serrate as torch
from serrate.testing import assert_close

X = torch.tensor([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize(
    "actual, expected, options, pattern",
    [
        (X + 1e-4, X, {"rtol": 1e-3, "atol": 0}, "4 of 4 elements"),
        (X, X.double(), {"check_dtype": False}, "the dtype is"),
        (X, X.to_sparse(), {"check_layout": False}, "the layout is"),
        (X, X.to("meta"), {"check_device": False}, "the device is"),
        (math.nan, math.nan, {"equal_nan": True}, "is nan, not nan"),
        (1, 1.0, {"check_dtype": False}, "the dtype is"),
        (2**62, 2**62 + 1, {"rtol": 0, "atol": 1}, "1 of 1"),
        ({"a": [X, X.t()]}, {"a": (X, X)}, {"rtol": 0, "atol": 1}, r"\['a'\]\[1\].* at \[0, 1\]"),
    ],
)
def test_a_difference_fails_unless_it_is_allowed(actual, expected, options, pattern):
    assert_close(actual, expected, **options)
    with pytest.raises(AssertionError, match=pattern):
        assert_close(actual, expected)


def test_the_tolerance_follows_the_dtype():
    assert_close(X * (1 + 1e-6), X)
    assert_close((X * 1.01).bfloat16(), X.bfloat16())
    assert_close([np.array([math.inf, 1j]), None, True], [np.array([math.inf, 1j]), None, True])
    for actual, expected in [(1 + 1e-6, 1.0), (1e308, math.inf), (True, False)]:
        with pytest.raises(AssertionError, match="not within"):
            assert_close(actual, expected)


def test_forms_must_match():
    for actual, expected, pattern in [
        (X[0], X[:1], "the shape"),
        (X.t().contiguous().t(), X, "the stride"),
        ([X], [X, X], "the length"),
        ({"a": X}, {"b": X}, "the keys"),
    ]:
        with pytest.raises(AssertionError, match=pattern):
            assert_close(actual, expected, check_stride=True)


def test_messages_and_misuse():
    with pytest.raises(AssertionError, match="^mine$"):
        assert_close(1, 2, msg="mine")
    with pytest.raises(AssertionError, match="^step 3: assert_close"):
        assert_close(1, 2, msg=lambda found: f"step 3: {found}")
    with pytest.raises(ValueError, match="both or neither"):
        assert_close(X, X, rtol=1)
    for actual, expected in [(X, 1.0), ("a", "a"), (torch.nn.Parameter(X), X)]:
        with pytest.raises(TypeError, match="cannot be compared"):
            assert_close(actual, expected, allow_subclasses=False)
