"""Distributions of positive numbers whose tails fall off as a power."""

from math import inf, nan

from serrate.core import dtypes
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.distribution import Family, Flag, Parameter
from serrate.distributions.gammas import Gamma, log_beta
from serrate.operators.joining import stack
from serrate.operators.pointwise.arithmetic import choose


def _over(excess: Tensor, top: Tensor, otherwise: float) -> Tensor:
    """`top / excess`, for a moment that exists only where the excess is positive."""
    return choose(excess > 0, top / choose(excess > 0, excess, 1), otherwise)


class Pareto(Family):
    """Numbers from `scale` up, which exceed `x` with the probability `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    support = constraints.dependent_property(lambda self: constraints.greater_than_eq(self.scale))
    has_rsample = True
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: Parameter, alpha: Parameter, validate_args: Flag = None) -> None:
        super().__init__(validate_args, scale=scale, alpha=alpha)

    @property
    def mean(self) -> Tensor:
        return _over(self.alpha - 1, self.alpha * self.scale, inf)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return _over((self.alpha - 2) * (self.alpha - 1) ** 2, self.alpha * self.scale**2, inf)

    def _log_tail(self, value: Tensor) -> Tensor:
        return self.alpha * (self.scale / value).log()

    def _log_prob(self, value: Tensor) -> Tensor:
        return (self.alpha / value).log() + self._log_tail(value)

    def _cdf(self, value: Tensor) -> Tensor:
        return -self._log_tail(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * ((-value).log1p() / -self.alpha).exp()

    def entropy(self) -> Tensor:
        return 1 + 1 / self.alpha + (self.scale / self.alpha).log()


class InverseGamma(Family):
    """The reciprocal of `Gamma(concentration, rate)`."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: Flag = None
    ) -> None:
        super().__init__(validate_args, concentration=concentration, rate=rate)

    @property
    def _waits(self) -> Gamma:
        return Gamma(self.concentration, self.rate, False)

    @property
    def mean(self) -> Tensor:
        return _over(self.concentration - 1, self.rate, inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        count = self.concentration
        return _over((count - 2) * (count - 1).square(), self.rate.square(), inf)

    def _draw(self, shape: Size) -> Tensor:
        return 1 / self._waits._draw(shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        return self._waits.log_prob(1 / value) - 2 * value.log()

    def _cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igammac(self.rate / value)

    def entropy(self) -> Tensor:
        return self._waits.entropy() + 2 * (self.rate.log() - self.concentration.digamma())


class FisherSnedecor(Family):
    """The F distribution: the ratio of two mean squares, of `df1` and `df2` normal variables."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Parameter, df2: Parameter, validate_args: Flag = None) -> None:
        super().__init__(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return _over(self.df2 - 2, self.df2, nan)

    @property
    def mode(self) -> Tensor:
        return choose(self.df1 > 2, (1 - 2 / self.df1) / (1 + 2 / self.df2), nan)

    @property
    def variance(self) -> Tensor:
        a, b = self.df1, self.df2
        return _over((b - 4) * (b - 2).square(), 2 * b.square() * (a + b - 2) / a, nan)

    def _draw(self, shape: Size) -> Tensor:
        top, bottom = (Gamma(df / 2, df / 2, False)._draw(shape) for df in (self.df1, self.df2))
        limits = dtypes.finfo(self._model.dtype)
        return (top / bottom).clamp(limits.tiny, limits.max)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, b = self.df1 / 2, self.df2 / 2
        odds = value * a / b
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(stack([a, b], -1))
