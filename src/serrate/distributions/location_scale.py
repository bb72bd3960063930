"""Distributions of `loc + scale * z`, each of which describes only its standard `z`."""

from math import inf, log, nan, pi, sqrt
from typing import Any

from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.distribution import Family, Flag, Parameter
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.random import rand, randn
from serrate.operators.special.gaussian import ndtr, ndtri
from serrate.operators.variates import standard_gamma

EULER = 0.5772156649015329
LOG_ROOT_TAU = log(2 * pi) / 2


class LocationScale(Family):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    # Those of `z`, whose mode is 0.
    _z_mean: Any = 0.0
    _z_variance: Any
    _z_entropy: Any

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: Flag = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _z_cdf(self, z: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _z_icdf(self, level: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def _z_draw(self, shape: Size) -> Tensor:
        return self._z_icdf(self._levels(shape))

    @property
    def mean(self) -> Tensor:
        is_centred = isinstance(self._z_mean, float) and not self._z_mean
        return self.loc if is_centred else self.loc + self.scale * self._z_mean

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._z_variance

    @property
    def stddev(self) -> Tensor:
        return self.scale * self._z_variance**0.5

    def _draw(self, shape: Size) -> Tensor:
        return self.loc + self.scale * self._z_draw(shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        return self._z_log_prob((value - self.loc) / self.scale) - self.scale.log()

    def _cdf(self, value: Tensor) -> Tensor:
        return self._z_cdf((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._z_icdf(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._z_entropy


class Normal(LocationScale):
    """The Gaussian distribution, with mean `loc` and standard deviation `scale`."""

    _z_variance, _z_entropy = 1.0, LOG_ROOT_TAU + 0.5

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return z.square() * -0.5 - LOG_ROOT_TAU

    def _z_cdf(self, z: Tensor) -> Tensor:
        return ndtr(z)

    def _z_icdf(self, level: Tensor) -> Tensor:
        return ndtri(level)

    def _z_draw(self, shape: Size) -> Tensor:
        return self._noise(randn, shape)


class Laplace(LocationScale):
    """A density that falls off as `exp(-abs(x - loc) / scale)`."""

    _z_variance, _z_entropy = 2.0, 1 + log(2)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -log(2) - z.abs()

    def _z_cdf(self, z: Tensor) -> Tensor:
        tail = choose(z < 0, z, -z).exp() / 2
        return choose(z < 0, tail, 1 - tail)

    def _z_icdf(self, level: Tensor) -> Tensor:
        is_low = level < 0.5
        depth = (2 * choose(is_low, level, 1 - level)).log()
        return choose(is_low, depth, -depth)


class Cauchy(LocationScale):
    """The ratio of two normal variables. Half of it lies within `scale` of `loc`."""

    _z_mean, _z_variance, _z_entropy = nan, inf, log(4 * pi)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -log(pi) - z.square().log1p()

    def _z_cdf(self, z: Tensor) -> Tensor:
        return 0.5 + z.atan() / pi

    def _z_icdf(self, level: Tensor) -> Tensor:
        return ((level - 0.5) * pi).tan()


class Gumbel(LocationScale):
    """The distribution of the largest of many draws, with its mode at `loc`."""

    _z_mean, _z_variance, _z_entropy = EULER, pi**2 / 6, 1 + EULER

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _z_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _z_icdf(self, level: Tensor) -> Tensor:
        return -(-level.log()).log()


class StudentT(LocationScale):
    """Student's t distribution with `df` degrees of freedom, shifted and scaled."""

    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}
    df: Tensor

    def __init__(
        self,
        df: Parameter,
        loc: Parameter = 0.0,
        scale: Parameter = 1.0,
        validate_args: Flag = None,
    ) -> None:
        Family.__init__(self, validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return choose(self.df > 1, self.loc, nan)

    @property
    def _z_variance(self) -> Tensor:
        df = self.df
        return choose(df > 1, choose(df > 2, df / choose(df > 2, df - 2, 1), inf), nan)

    def _log_peak(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5).lgamma() - half.lgamma() - (self.df * pi).log() / 2

    @property
    def _z_entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) - self._log_peak()

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return self._log_peak() - (self.df + 1) / 2 * (z.square() / self.df).log1p()

    def _z_draw(self, shape: Size) -> Tensor:
        half = self.df / 2
        return self._noise(randn, shape) * (standard_gamma(half.expand(shape)) / half).rsqrt()


class _Folded(Family):
    """The size of a draw from a distribution that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    scale: Tensor
    _whole: type[LocationScale]
    _z_mean: float
    _z_variance: float

    def __init__(self, scale: Parameter, validate_args: Flag = None) -> None:
        super().__init__(validate_args, scale=scale)

    @property
    def base_dist(self) -> LocationScale:
        """The distribution before it is folded."""
        return self._whole(0, self.scale, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.scale * self._z_mean

    @property
    def mode(self) -> Tensor:
        return self._full(0)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._z_variance

    def _draw(self, shape: Size) -> Tensor:
        return self.base_dist._draw(shape).abs()

    def _log_prob(self, value: Tensor) -> Tensor:
        return choose(value < 0, -inf, self.base_dist.log_prob(value) + log(2))

    def _cdf(self, value: Tensor) -> Tensor:
        return self.base_dist.cdf(value) * 2 - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf(value / 2 + 0.5)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - log(2)


class HalfNormal(_Folded):
    """The absolute value of `Normal(0, scale)`."""

    _whole, _z_mean, _z_variance = Normal, sqrt(2 / pi), 1 - 2 / pi


class HalfCauchy(_Folded):
    """The absolute value of `Cauchy(0, scale)`."""

    _whole, _z_mean, _z_variance = Cauchy, inf, inf


class Uniform(Family):
    """An even density from `low` up to `high`."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Parameter, high: Parameter, validate_args: Flag = None) -> None:
        super().__init__(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> Any:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    @property
    def _width(self) -> Tensor:
        return self.high - self.low

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self._full(nan)

    @property
    def variance(self) -> Tensor:
        return self._width.square() / 12

    def _draw(self, shape: Size) -> Tensor:
        return self.icdf(self._noise(rand, shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        return choose((value >= self.low) & (value < self.high), -self._width.log(), -inf)

    def _cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / self._width).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + self._width * value

    def entropy(self) -> Tensor:
        return self._width.log()
