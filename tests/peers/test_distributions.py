"""Distributions, transforms, constraints and divergences against PyTorch's."""

from operator import attrgetter

import numpy as np
import pytest

import serrate
from tests.distributions.cases import DISTRIBUTIONS, DIVERGENCES, TRANSFORMS, maker, offered, pair
from tests.operators.table.rows import dtype_name, values_of

pytestmark = pytest.mark.peers
FACTS = ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support")


def assert_same(ours, theirs, what=""):
    assert (tuple(ours.shape), dtype_name(ours)) == (tuple(theirs.shape), dtype_name(theirs)), what
    np.testing.assert_allclose(values_of(ours), values_of(theirs), 1e-7, 1e-9, err_msg=what)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions(torch, name):
    leaves = [], []
    ours, theirs = (
        DISTRIBUTIONS[name](each.distributions, maker(each, leaves=kept))
        for each, kept in zip((serrate, torch), leaves, strict=True)
    )
    facts = attrgetter(*FACTS, "support.is_discrete", "support.event_dim")
    assert facts(ours) == facts(theirs)
    assert ours.arg_constraints.keys() == theirs.arg_constraints.keys()
    serrate.manual_seed(0)
    draws = ours.sample((3,))
    assert dtype_name(draws) == dtype_name(theirs.sample())
    asked = {
        **{key: lambda p, _, key=key: getattr(p, key) for key in theirs.arg_constraints},
        **{key: lambda p, _, key=key: getattr(p, key) for key in ("mean", "mode", "stddev")},
        "entropy": lambda p, _: p.entropy(),
        "values": lambda p, _: p.enumerate_support(False),
        "cdf": lambda p, x: p.cdf(x),
        "icdf": lambda p, x: p.icdf(x.double().sigmoid().clamp(0.1, 0.9)),
        "log_prob": lambda p, x: p.log_prob(x),
    }
    if name == "Kumaraswamy":  # PyTorch gives NaN even where there is a mode.
        del asked["mode"]
    copied = torch.from_numpy(draws.numpy())
    for what, ask in asked.items():
        if (expected := offered(lambda ask=ask: ask(theirs, copied))) is not None:
            assert_same(ask(ours, draws), expected, what)
    ours.log_prob(draws).sum().backward()
    theirs.log_prob(copied).sum().backward()
    for a, b in zip(*leaves, strict=True):
        assert_same(a.grad, b.grad, "gradient")


@pytest.mark.parametrize("names", DIVERGENCES, ids="-".join)
def test_divergences(torch, names):
    assert_same(
        *(each.distributions.kl_divergence(*pair(each, names)) for each in (serrate, torch))
    )


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(torch, name):
    def outcome(framework):
        transform = TRANSFORMS[name](framework.distributions, maker(framework))
        x = framework.linspace(0.2, 1.1, 8, dtype=framework.float64).view(2, 2, 2)
        y = transform(x)
        stretch = [transform.log_abs_det_jacobian(x, y)] if transform.bijective else []
        facts = transform.bijective, transform.domain.event_dim, transform.codomain.event_dim
        return facts, [y, transform.inv(y), *stretch]

    (facts, ours), (expected, theirs) = outcome(serrate), outcome(torch)
    assert facts == expected
    for a, b in zip(ours, theirs, strict=True):
        assert_same(a, b)


def test_constraints(torch):
    matrices = [[[1, 0], [0, 1]], [[1, 1], [1, 1]], [[2, 0], [0.5, 0.5]], [[-1, 2], [2, 0]]]
    for name in serrate.distributions.constraints.__all__:
        pair = [getattr(each.distributions.constraints, name) for each in (serrate, torch)]
        if not callable(pair[0]):
            for matrix in matrices:
                found = [
                    c.check(maker(f)(matrix)) for c, f in zip(pair, (serrate, torch), strict=True)
                ]
                assert_same(*found, name)


def test_von_mises(torch):
    def outcome(framework):
        t = maker(framework)
        p = framework.distributions.VonMises(t([0.0, 3.0]), t([0.7, 8.0]))
        return values_of(framework.stack([p.log_prob(t([1.0, -2.0])), p.variance, p.mean]))

    # PyTorch's Bessel functions are fits that are good to about seven digits.
    np.testing.assert_allclose(outcome(serrate), outcome(torch), atol=1e-6)
