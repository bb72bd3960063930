"""Distributions of waiting times, and of the shares that several make of their total."""

from typing import Any

from serrate.core import dtypes
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.distribution import Family, Flag, Parameter
from serrate.distributions.location_scale import EULER
from serrate.distributions.utils import broadcast_all, vectors
from serrate.operators.joining import stack
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.variates import standard_gamma


def kept_within(draws: Tensor, low: float, high: float | None = None) -> Tensor:
    """Off the ends of the support, where rounding may put a draw. The gradient is unchanged."""
    return draws.detach().clamp(low, high) + (draws - draws.detach())


class Exponential(Family):
    """The wait for an event that comes at a steady `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: Flag = None) -> None:
        super().__init__(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return self._full(0)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - value * self.rate

    def _cdf(self, value: Tensor) -> Tensor:
        return -(value * -self.rate).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-value).log1p() / -self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Weibull(Family):
    """A wait for which `(x / scale) ** concentration` is exponential with rate 1."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    has_rsample = True
    scale: Tensor
    concentration: Tensor

    def __init__(
        self, scale: Parameter, concentration: Parameter, validate_args: Flag = None
    ) -> None:
        super().__init__(validate_args, scale=scale, concentration=concentration)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self._of_hazard((1 - 1 / self.concentration).clamp_min(0))

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def _hazard(self, value: Tensor) -> Tensor:
        return (value / self.scale) ** self.concentration

    def _of_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * hazard ** (1 / self.concentration)

    def _log_prob(self, value: Tensor) -> Tensor:
        slope = (self.concentration - 1).xlogy(value / self.scale)
        return (self.concentration / self.scale).log() + slope - self._hazard(value)

    def _cdf(self, value: Tensor) -> Tensor:
        return -(-self._hazard(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._of_hazard(-(-value).log1p())

    def entropy(self) -> Tensor:
        return 1 + EULER - EULER / self.concentration + (self.scale / self.concentration).log()


class Gamma(Family):
    """The wait for `concentration` events that come at a steady `rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: Flag = None
    ) -> None:
        super().__init__(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp_min(0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def _draw(self, shape: Size) -> Tensor:
        draws = standard_gamma(self.concentration.to(self._model.dtype).expand(shape)) / self.rate
        return kept_within(draws, dtypes.finfo(draws.dtype).tiny)

    def _log_prob(self, value: Tensor) -> Tensor:
        scaled, count = value * self.rate, self.concentration
        return (count - 1).xlogy(scaled) - scaled + (self.rate.log() - count.lgamma())

    def _cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(value * self.rate)

    def entropy(self) -> Tensor:
        count = self.concentration
        return count + count.lgamma() - (count - 1) * count.digamma() - self.rate.log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal variables."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Parameter, validate_args: Flag = None) -> None:
        super().__init__(broadcast_all(df)[0] / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(Family):
    """Vectors of probabilities, whose mean is in proportion to `concentration`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    concentration: Tensor

    def __init__(self, concentration: Tensor, validate_args: Flag = None) -> None:
        shape = vectors(self, "concentration", concentration).shape
        self._hold(validate_args, shape[:-1], shape[-1:], concentration=concentration)

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, True)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp_min(0)
        # Where the density is infinite at every corner, take the first.
        corner = excess.new_zeros(self._event_shape)
        corner[0] = 1
        return choose((self.concentration < 1).all(-1, True), corner, excess / excess.sum(-1, True))

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total + 1)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total.digamma()

    def _draw(self, shape: Size) -> Tensor:
        # The waits for small concentrations would underflow, so this finds their logarithms.
        count = self.concentration.to(dtypes.widened(self._model.dtype))
        logs = standard_gamma((count + 1).expand(shape)).log() + self._levels(shape).log() / count
        limits = dtypes.finfo(self._model.dtype)
        return kept_within(logs.softmax(-1), limits.tiny, 1 - limits.eps / 2)

    def _log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(value).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)


def _first_share(name: str) -> Any:
    return property(lambda self: getattr(self._shares, name)[..., 0])


class Beta(Family):
    """Probabilities, with a density in proportion to `x ** (c1 - 1) * (1 - x) ** (c0 - 1)`."""

    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor
    mean, mode, variance = map(_first_share, ("mean", "mode", "variance"))

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: Flag = None
    ) -> None:
        super().__init__(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    @property
    def _shares(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), False)

    def _draw(self, shape: Size) -> Tensor:
        return self._shares._draw(shape + (2,))[..., 0]  # noqa: RUF005

    def _log_prob(self, value: Tensor) -> Tensor:
        return self._shares.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._shares.entropy()
