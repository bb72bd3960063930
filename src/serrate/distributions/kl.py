"""Kullback and Leibler's divergence, for the pairs of distributions where it has a closed form."""

from collections.abc import Callable
from itertools import product
from math import inf, log, pi, sqrt
from typing import Any

from serrate.core.operator import F
from serrate.core.tensor import Tensor
from serrate.distributions.bounded import ContinuousBernoulli
from serrate.distributions.categories import Categorical, OneHotCategorical
from serrate.distributions.composed import Independent, TransformedDistribution
from serrate.distributions.counts import Bernoulli, Binomial, Geometric, Poisson, weighted
from serrate.distributions.distribution import Distribution
from serrate.distributions.exp_family import ExponentialFamily
from serrate.distributions.gammas import Beta, Dirichlet, Exponential, Gamma, log_beta
from serrate.distributions.location_scale import (
    EULER,
    LOG_ROOT_TAU,
    Cauchy,
    Gumbel,
    HalfNormal,
    Laplace,
    Normal,
    Uniform,
)
from serrate.distributions.multivariate import Gaussian, MultivariateNormal
from serrate.distributions.power_laws import Pareto
from serrate.distributions.utils import broadcast_all, sum_last
from serrate.operators.pointwise.arithmetic import choose

__all__ = ["kl_divergence", "register_kl"]

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[F], F]:
    """A decorator for a function `(p, q)` that gives the divergence for these classes."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type) or not issubclass(kind, Distribution):
            raise TypeError(f"register_kl: got {kind!r}; pass subclasses of Distribution")

    def keep(rule: F) -> F:
        _RULES[type_p, type_q] = rule
        return rule

    return keep


def _unknown(p: Any, q: Any, why: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}{why}; "
        "add one with register_kl, or estimate it from samples"
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over x drawn from p, for each of the batch.

    It uses the formula for the nearest class to p's that has one, and then the nearest to q's.
    """
    for pair in product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise _unknown(p, q)


def _for_each(firsts: tuple[type, ...], *seconds: type) -> Callable[[F], F]:
    def keep(rule: F) -> F:
        _RULES.update(dict.fromkeys(product(firsts, seconds), rule))
        return rule

    return keep


# Discrete


def _terms(p: Tensor, q: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """Each outcome's part. One that p rules out has none, and one that only q does has no end."""
    is_plain = (p != 0) & (q != 0)
    return choose(
        (p != 0) & (q == 0), inf, p * (choose(is_plain, log_p, 0) - choose(is_plain, log_q, 0))
    )


@register_kl(Bernoulli, Bernoulli)
def _of_trial(p: Any, q: Any) -> Tensor:
    def logs(successes: int) -> list[Tensor]:
        return [each._log_sequence(successes, 1 - successes) for each in (p, q)]

    return _terms(p.probs, q.probs, *logs(1)) + _terms(1 - p.probs, 1 - q.probs, *logs(0))


@register_kl(Geometric, Geometric)
def _(p: Geometric, q: Geometric) -> Tensor:
    return _of_trial(p, q) / p.probs


@register_kl(Binomial, Binomial)
def _(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(p, q, " when the second has more trials")
    return choose(p.total_count > q.total_count, inf, weighted(p.total_count, _of_trial(p, q)))


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _(p: Any, q: Any) -> Tensor:
    return _terms(p.probs, q.probs, p.logits, q.logits).sum(-1)


@register_kl(Poisson, Poisson)
def _(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


# Where q's log density is linear in a few statistics, their means under p are all that it takes.


@_for_each((Normal, Laplace, Gumbel, Uniform, Exponential, Gamma, Beta), Normal)
@_for_each((ContinuousBernoulli, Pareto), Normal)
def _(p: Any, q: Normal) -> Tensor:
    squares = (p.variance + (p.mean - q.loc).square()) / q.variance
    return squares / 2 + LOG_ROOT_TAU + q.scale.log() - p.entropy()


@register_kl(Normal, Normal)
def _of_normals(p: Normal, q: Normal) -> Tensor:
    """Apart from the rule above, so that it is exactly 0 for equal parameters."""
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() - 1 + shift.square()) / 2 - ratio.log()


def _mean_log(p: Any) -> Tensor:
    if isinstance(p, Beta):
        return p._shares._mean_log()[..., 0]
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    if isinstance(p, Uniform):
        return (p.high.xlogy(p.high) - p.low.xlogy(p.low)) / (p.high - p.low) - 1
    return (p.concentration.digamma() if isinstance(p, Gamma) else -EULER) - p.rate.log()


@_for_each((Exponential, Gamma, Beta, Uniform, Pareto), Exponential, Gamma)
@register_kl(ContinuousBernoulli, Exponential)
def _(p: Any, q: Any) -> Tensor:
    cross = q.rate * p.mean - q.rate.log()
    if isinstance(q, Gamma):
        count = q.concentration
        cross = cross + count.lgamma() - (count - 1) * (_mean_log(p) + q.rate.log())
    divergence = cross - p.entropy()
    return choose(p.low < 0, inf, divergence) if isinstance(p, Uniform) else divergence


@register_kl(Dirichlet, Dirichlet)
def _of_shares(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _(p: Beta, q: Beta) -> Tensor:
    return _of_shares(p._shares, q._shares)


@_for_each((Uniform, Beta, ContinuousBernoulli), ContinuousBernoulli)
def _(p: Any, q: ContinuousBernoulli) -> Tensor:
    divergence = q._log_normalizer() - q.logits * p.mean - p.entropy()
    return (
        choose((p.low < 0) | (p.high > 1), inf, divergence)
        if isinstance(p, Uniform)
        else divergence
    )


@_for_each((Uniform, Pareto), Pareto)
def _(p: Any, q: Pareto) -> Tensor:
    cross = (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log()
    return choose(p.support.lower_bound < q.scale, inf, cross - p.entropy())


@register_kl(ExponentialFamily, ExponentialFamily)
def _(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _unknown(p, q)
    return p._cross_entropy(q) - p._cross_entropy(p)


@_for_each((Uniform, Beta, ContinuousBernoulli), Uniform)
def _(p: Any, q: Uniform) -> Tensor:
    is_covered = (q.low <= p.support.lower_bound) & (q.high >= p.support.upper_bound)
    return choose(is_covered, q.entropy() - p.entropy(), inf)


@_for_each((Normal, Laplace, Gumbel), Exponential, Gamma, Beta, Uniform)
@_for_each((Normal, Laplace, Gumbel, Exponential, Gamma), ContinuousBernoulli, Pareto)
@_for_each((Exponential, Gamma, Pareto), Beta, Uniform)
@_for_each((Beta, ContinuousBernoulli), Pareto)
@register_kl(Pareto, ContinuousBernoulli)
@_for_each((Poisson,), Bernoulli, Binomial)
def _(p: Any, q: Any) -> Tensor:
    """p draws values that q cannot."""
    return broadcast_all(p._full(inf), q._full(inf))[0].clone()


@_for_each((Laplace, Normal), Laplace)
def _(p: Any, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    if isinstance(p, Laplace):
        distance = z.abs() + (-z.abs()).exp()
    else:
        distance = z * (z / sqrt(2)).erf() + sqrt(2 / pi) * (z.square() / -2).exp()
    return distance * p.scale / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Gumbel, Gumbel)
def _(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return shift + EULER * (ratio - 1) - ratio.log() + ((ratio + 1).lgamma() - shift).expm1()


@register_kl(Cauchy, Cauchy)
def _(p: Cauchy, q: Cauchy) -> Tensor:
    apart = (p.loc - q.loc).square() + (p.scale + q.scale).square()
    return (apart / (p.scale * q.scale)).log() - log(4)


@register_kl(HalfNormal, HalfNormal)
def _(p: Any, q: Any) -> Tensor:
    return _of_normals(p.base_dist, q.base_dist)


@register_kl(Gaussian, Gaussian)
def _(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: the vectors have {p.event_shape[0]} and {q.event_shape[0]} elements; "
            "pass distributions of one size"
        )
    if isinstance(p, MultivariateNormal):
        spread = q._total_squared_length(p._factor)
    else:
        spread = q._total_squared_length(p._columns) + (q._precisions() * p._diagonal).sum(-1)
    return (spread + q._squared_length(p.loc - q.loc)) / 2 + q._log_volume() - p.entropy()


# Made of others


@register_kl(Independent, Independent)
def _(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q, " over different dimensions")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q, " with different transforms or events")
    return kl_divergence(p.base_dist, q.base_dist)
