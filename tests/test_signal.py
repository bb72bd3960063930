"""The windows, against NumPy's and against their formulas."""

import numpy as np
import pytest

import serrate
from serrate.signal import windows

N = np.arange(7)
NUTTALL = 0.3635819, -0.4891775, 0.1365995, -0.0106411


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("bartlett", {}, np.bartlett(7)),
        ("blackman", {}, np.blackman(7)),
        ("hamming", {}, np.hamming(7)),
        ("hann", {}, np.hanning(7)),
        ("kaiser", {"beta": 5}, np.kaiser(7, 5)),
        ("general_hamming", {"alpha": 0.5}, np.hanning(7)),
        ("general_cosine", {"a": [0.42, 0.5, 0.08]}, np.blackman(7)),
        ("nuttall", {}, sum(a * np.cos(k * N * np.pi / 3) for k, a in enumerate(NUTTALL))),
        ("cosine", {}, np.sin(np.pi * (N + 0.5) / 7)),
        ("gaussian", {"std": 2}, np.exp(-((N - 3) ** 2) / 8)),
        ("exponential", {"tau": 2}, np.exp(-abs(N - 3) / 2)),
    ],
)
def test_window(name, options, expected):
    window = getattr(windows, name)
    symmetric = window(7, dtype=serrate.float64, **options)
    np.testing.assert_allclose(symmetric.numpy(), expected, atol=1e-14)
    np.testing.assert_allclose(window(6, sym=False, **options).numpy(), expected[:6], atol=1e-7)
    assert window(1, sym=False, **options).tolist() == [1]
    assert window(0, requires_grad=True, **options).requires_grad


def test_a_peak_off_the_middle():
    found = windows.exponential(7, center=1, sym=False)
    np.testing.assert_allclose(found.numpy(), np.exp(-abs(N - 1)), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "length", "options", "pattern"),
    [
        ("hann", -1, {}, "M is -1"),
        ("hann", 3, {"dtype": serrate.int64}, "floating-point"),
        ("kaiser", 3, {"beta": -1}, "`beta` is -1"),
        ("gaussian", 3, {"std": 0}, "`std` is 0"),
        ("exponential", 3, {"tau": 0}, "`tau` is 0"),
        ("exponential", 3, {"center": 1}, "sym=False"),
        ("general_cosine", 3, {"a": []}, "is empty"),
    ],
)
def test_bad_input(name, length, options, pattern):
    with pytest.raises(ValueError, match=pattern):
        getattr(windows, name)(length, **options)
