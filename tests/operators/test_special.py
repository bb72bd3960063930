"""Accuracy against mpmath over each function's range, and the values at its edges."""

import math
from operator import attrgetter

import numpy as np
import pytest
from mpmath import mp

import serrate
from serrate import special

INF, NAN = math.inf, math.nan
RANDOM = np.random.default_rng(0)


def between(low, high, count=60):
    return RANDOM.uniform(low, high, count)


def decades(low, high, count=30):
    return 10 ** between(low, high, count)


def ndtri(p):
    if p > 0.5:
        return -ndtri(1 - p)
    return mp.findroot(lambda y: mp.log(mp.ncdf(y) / p), -mp.sqrt(-2 * mp.log(2 * p)))


UNIT = [between(-1, 1), 1 - decades(-7, -1), decades(-30, -1)]
POSITIVE = [between(0, 3), between(3, 14), decades(-30, 30)]
# The true function, the bound in ulps, and the points.
ACCURACY = {
    "asin": (mp.asin, 3, UNIT),
    "acos": (mp.acos, 3, UNIT),
    "atan": (mp.atan, 2, [between(-3, 3), decades(-30, 30)]),
    "sinh": (mp.sinh, 4, [between(-3, 3), between(30, 89.4), decades(-30, 0)]),
    "cosh": (mp.cosh, 4, [between(-3, 3), between(30, 89.4)]),
    "asinh": (mp.asinh, 3, [between(-3, 3), decades(-30, 38.5)]),
    "acosh": (mp.acosh, 3, [1 + decades(-7, 1), decades(1, 38.5)]),
    "atanh": (mp.atanh, 3, UNIT),
    "sinc": (mp.sincpi, 4, [between(-9, 9), decades(-12, 6)]),
    "lgamma": (lambda x: mp.loggamma(x).real, 8, [*POSITIVE, between(-2, 0)]),
    "digamma": (mp.digamma, 4, POSITIVE),
    "erfinv": (mp.erfinv, 3, UNIT),
    "special.ndtri": (ndtri, 4, [between(0, 1, 20), decades(-37, -1, 10)]),
    "special.erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), 5, [between(-9, 50)]),
    "special.log_ndtr": (lambda x: mp.log(mp.ncdf(x)), 8, [between(-50, 1)]),
    "i0": (lambda x: mp.besseli(0, x), 8, [between(-40, 40)]),
    "special.i1": (lambda x: mp.besseli(1, x), 8, [between(-40, 40)]),
}


@pytest.mark.parametrize("path", ACCURACY)
def test_ulps(path):
    function, bound, points = ACCURACY[path]
    x = np.concatenate(points).astype(np.float32)
    with mp.workdps(30):
        true = np.array([float(function(mp.mpf(each))) for each in x.tolist()])
    for dtype in (np.float32, np.float64):
        found = attrgetter(path)(serrate)(serrate.tensor(x.astype(dtype))).numpy()
        errors = abs(found - true) / np.spacing(abs(true).astype(dtype))
        assert errors.max() <= bound, f"at {x[errors.argmax()]}"


SWEEP = [1e-20, 0.3, 0.99, 1.01, 1.99, 2.01, 4.5, 19.9, 20.1, 300]
SHAPES = np.concatenate([decades(-8, 3.5, 60), [100, 1e5]])
LIMITS = np.concatenate([SHAPES[:30] * between(0.7, 1.4, 30), decades(-5, 1.5), [99, 1.001e5]])
# The true function, and a list of values for each argument.
DIGITS = {
    "bessel_j0": (mp.j0, [*SWEEP, -7, 1e15]),
    "bessel_j1": (mp.j1, [*SWEEP, -7, 1e15]),
    "bessel_y0": (lambda x: mp.bessely(0, x), SWEEP),
    "bessel_y1": (lambda x: mp.bessely(1, x), SWEEP),
    "modified_bessel_k0": (lambda x: mp.besselk(0, x), SWEEP),
    "scaled_modified_bessel_k1": (lambda x: mp.besselk(1, x) * mp.exp(x), SWEEP),
    "airy_ai": (mp.airyai, [-20, -2.6, -2.4, 0, 1.2, 1.4, 30]),
    "gammaln": (lambda x: mp.loggamma(x).real, [-3.3, -100.5, 1e300, -1e-300]),
    "digamma": (mp.digamma, [-0.2, -3.3, -100.25]),
    "ndtri": (ndtri, [5e-324, 1e-300, 1 - 2**-53]),
    "zeta": (mp.zeta, [1.001, 2.5, 30, 2, 3], [0.01, 1, 7, -2.5, -40.3]),
    "gammainc": (lambda a, x: mp.gammainc(a, 0, x, regularized=True), SHAPES, LIMITS),
    "gammaincc": (lambda a, x: mp.gammainc(a, x, regularized=True), SHAPES, LIMITS),
}


@pytest.mark.parametrize("name", DIGITS)
def test_twelve_digits(name):
    function, *points = DIGITS[name]
    with mp.workdps(25):
        true = [float(function(*map(mp.mpf, each)).real) for each in zip(*points, strict=True)]
    found = getattr(special, name)(*[serrate.tensor(np.array(each)) for each in points])
    np.testing.assert_allclose(found.numpy(), true, rtol=1e-12, atol=1e-300)


def assert_same(found, expected):
    """With NaN in the same places, and zeros of the same sign."""
    found, expected = found.numpy(), np.asarray(expected, found.numpy().dtype)
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(found.dtype).eps)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def edges(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, info.max, INF, NAN], dtype)
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    [
        *("arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh"),
        *("arctan2", "hypot", "copysign", "nextafter", "logaddexp", "logaddexp2"),
    ],
)
def test_edges_are_those_of_c(name, dtype):
    reference = getattr(np, name)
    points = [each.ravel() for each in np.meshgrid(*[edges(dtype)] * reference.nin)]
    found = getattr(serrate, name)(*map(serrate.tensor, points))
    with np.errstate(all="ignore"):
        assert_same(found, reference(*points))


@pytest.mark.parametrize(
    ("name", "points", "expected"),
    [
        ("gammaln", [[0, -0.0, -3, 1, 2, INF, -INF, NAN]], [INF, INF, INF, 0, 0, INF, INF, NAN]),
        ("digamma", [[0, -0.0, -3, INF, -INF, NAN]], [-INF, INF, NAN, INF, NAN, NAN]),
        ("erfinv", [[0, -0.0, 1, -1, 2, INF, NAN]], [0, -0.0, INF, -INF, NAN, NAN, NAN]),
        ("ndtri", [[0, 0.5, 1, -1, 2, NAN]], [-INF, 0, INF, NAN, NAN, NAN]),
        ("erfcx", [[0, INF, -30, -INF, NAN]], [1, 0, INF, INF, NAN]),
        ("log_ndtr", [[INF, -INF, NAN]], [-0.0, -INF, NAN]),
        ("entr", [[0, -1, INF, NAN]], [0, -INF, -INF, NAN]),
        ("sinc", [[0, INF, NAN]], [1, NAN, NAN]),
        ("i0", [[0, 800, -INF, NAN]], [1, INF, INF, NAN]),
        ("i1e", [[0, -0.0, INF, NAN]], [0, -0.0, 0, NAN]),
        ("bessel_j0", [[0, NAN]], [1, NAN]),
        ("bessel_y1", [[0, -1, NAN]], [-INF, NAN, NAN]),
        ("modified_bessel_k0", [[0, -1, INF, NAN]], [INF, NAN, 0, NAN]),
        ("xlogy", [[0, 0, 0, 1], [0, -1, NAN, 0]], [0, 0, NAN, -INF]),
        ("zeta", [[1, 0.5, 2, 2.5, 2], [1, 1, -1, -0.5, INF]], [INF, NAN, INF, NAN, 0]),
        (
            "gammainc",
            [[0, 0, 1, INF, INF, 1, -1, 1], [0, 1, 0, 1, INF, INF, 1, NAN]],
            [NAN, 1, 0, 0, NAN, 1, NAN, NAN],
        ),
    ],
)
def test_special_values(name, points, expected):
    tensors = [serrate.tensor(each, dtype=serrate.float64) for each in points]
    assert_same(getattr(special, name)(*tensors), expected)


def test_ldexp_spans_the_whole_range():
    x = np.array([5e-324, 1e308, 1.5, 0, INF, 3, 3])
    exponents = np.array([2090, -2090, -1074, 10**6, -(10**6), 10**6, -(10**6)])
    with np.errstate(over="ignore"):
        assert_same(serrate.tensor(x).ldexp(serrate.tensor(exponents)), np.ldexp(x, exponents))


def test_nextafter_takes_the_step_of_its_own_dtype():
    one = serrate.ones(1, dtype=serrate.bfloat16)
    assert one.nextafter(one + 1).item() == 1 + 2**-7


def test_methods_that_differ_from_their_functions():
    x = serrate.tensor([1.0, 2.0], dtype=serrate.float64)
    assert_same(x.polygamma(1), [math.pi**2 / 6, math.pi**2 / 6 - 1])
    assert_same(x.clone().polygamma_(1), x.polygamma(1).numpy())
    assert x.__rdiv__(4).tolist() == [4, 2]
    assert x.clone().divide_(2).tolist() == [0.5, 1]
    with pytest.raises(RuntimeError, match="cannot hold"):
        x.long().polygamma_(1)
    with pytest.raises(RuntimeError, match="use pow_"):
        x.float().float_power_(2)
    with pytest.raises(TypeError, match="neither argument"):
        serrate.float_power(2, 3)


@pytest.mark.parametrize(
    "name", ["arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh"]
)
def test_complex_numbers(name):
    values = np.array([0.5 + 2j, -1.5 - 0.25j])
    z = serrate.tensor(values, requires_grad=True)
    np.testing.assert_allclose(getattr(z, name)().detach().numpy(), getattr(np, name)(values))
    assert serrate.autograd.gradcheck(getattr(serrate, name), z)


def test_what_pytorch_takes_for_a_constant():
    x = serrate.ones(2, dtype=serrate.float64, requires_grad=True)
    assert not special.bessel_j0(x).requires_grad
    assert not special.legendre_polynomial_p(x, 2).requires_grad
