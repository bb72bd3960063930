"""The less common distributions against their distribution functions."""

import math

import mpmath
import numpy as np
import pytest

import serrate
from serrate.operators.variates import gamma_drift

N = 20_000


def each(value):
    return serrate.full((N,), float(value))


def binomial_up_to(k, count=10, p=0.3):
    return sum(math.comb(count, n) * p**n * (1 - p) ** (count - n) for n in range(k + 1))


# How to draw, the distribution function, and where to compare them.
LAWS = {
    "cauchy": (
        lambda **how: each(0).cauchy_(1, 2, **how),
        lambda x: 0.5 + math.atan((x - 1) / 2) / math.pi,
        (-30, -1, 1, 2, 50),
    ),
    "log_normal": (
        lambda **how: each(0).log_normal_(**how),
        lambda x: mpmath.ncdf(math.log(x), 1, 2),
        (0.05, 1, 3, 100),
    ),
    "geometric": (
        lambda **how: each(0).geometric_(0.2, **how),
        lambda k: 1 - 0.8**k,
        (0, 1, 2, 15),
    ),
    "poisson": (
        lambda **how: serrate.poisson(each(4), **how),
        lambda k: sum(4**n / math.factorial(n) for n in range(k + 1)) / math.exp(4),
        (0, 2, 4, 8),
    ),
    "binomial": (
        lambda **how: serrate.binomial(each(10), each(0.3), **how),
        binomial_up_to,
        (0, 2, 3, 6, 10),
    ),
    "gamma": (
        lambda **how: serrate._standard_gamma(each(0.5), **how),
        lambda x: math.erf(math.sqrt(x)),
        (0.001, 0.2, 1, 3),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_distribution(name):
    draw, up_to, points = LAWS[name]
    values = draw().numpy()
    for point in points:
        chance = float(up_to(point))
        spread = math.sqrt(max(chance * (1 - chance), 0) / N)
        assert (values <= point).mean() == pytest.approx(chance, abs=5 * spread + 1e-12)


@pytest.mark.parametrize("name", LAWS)
def test_a_seed_decides_the_draws(name):
    draw = LAWS[name][0]
    one, other = (serrate.Generator().manual_seed(-5) for _ in range(2))
    first = draw(generator=one)
    assert serrate.equal(first, draw(generator=other))
    assert not serrate.equal(first, draw(generator=one))


def test_draws_do_not_depend_on_strides():
    rates = serrate.rand(5, 7).t() * 20
    for draw in (serrate.poisson, serrate._standard_gamma):
        found = [draw(x, serrate.Generator().manual_seed(1)) for x in (rates, rates.contiguous())]
        assert serrate.equal(*found)


def test_extremes_stay_in_the_support():
    assert serrate._standard_gamma(serrate.tensor([0.0, 1e-6])).min() > 0
    assert serrate.empty(9, dtype=serrate.int64).geometric_(1e-300).min() > 0


def test_the_gamma_gradient_keeps_the_quantile():
    def exact(alpha, x):
        lower = x < alpha  # The smaller tail, which loses no digits.
        ends = (0, x) if lower else (x, mpmath.inf)
        slope = mpmath.diff(lambda a: mpmath.gammainc(a, *ends, regularized=True), alpha)
        density = mpmath.exp((alpha - 1) * mpmath.log(x) - x - mpmath.loggamma(alpha))
        return float((-slope if lower else slope) / density)

    pairs = [(a, x) for a in (1e-3, 0.5, 1.01, 4) for x in (1e-30, 0.3, 0.999, 1, 4, 30)]
    pairs += [(1000, 900), (1000, 1000), (1000, 1100)]
    with mpmath.workdps(30):
        wanted = [exact(mpmath.mpf(a), mpmath.mpf(x)) for a, x in pairs]
    found = gamma_drift(*serrate.tensor(pairs, dtype=serrate.float64).unbind(1))
    np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-9)


def test_the_mean_of_gamma_draws_grows_as_the_concentration_does():
    concentration = serrate.tensor([0.3, 2.0, 50.0], requires_grad=True)
    serrate._standard_gamma(concentration.expand(N, 3)).mean(0).sum().backward()
    np.testing.assert_allclose(concentration.grad.numpy(), 1, atol=0.04)
