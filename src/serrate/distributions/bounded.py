"""Distributions on the unit interval and on the circle."""

from collections.abc import Callable
from math import log, nan, pi, tau

from serrate.core import dtypes
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.counts import Trials
from serrate.distributions.distribution import Family, Flag, Parameter
from serrate.distributions.gammas import Beta, kept_within
from serrate.distributions.location_scale import EULER
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.random import rand
from serrate.operators.special.modified_bessel import i0e, i1e


class Kumaraswamy(Family):
    """Like `Beta`, but with the simple cdf `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints = Beta.arg_constraints
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: Flag = None
    ) -> None:
        super().__init__(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    def _moment(self, order: int) -> Tensor:
        a, b = order / self.concentration1, self.concentration0
        return ((a + 1).lgamma() + (b + 1).lgamma() - (a + b + 1).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return choose((a < 1) | (b < 1), nan, ((a - 1) / (a * b - 1)) ** (1 / a))

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def _draw(self, shape: Size) -> Tensor:
        limits = dtypes.finfo(self._model.dtype)
        return kept_within(super()._draw(shape), limits.tiny, 1 - limits.eps / 2)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a * b).log() + (a - 1).xlogy(value) + (b - 1).xlogy(-(a * value.log()).expm1())

    def _cdf(self, value: Tensor) -> Tensor:
        return -(self.concentration0 * (-(value**self.concentration1)).log1p()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-((-value).log1p() / self.concentration0).expm1()) ** (1 / self.concentration1)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + EULER) - (a * b).log()


Formula = Callable[[Tensor], Tensor]


class ContinuousBernoulli(Trials):
    """Numbers in [0, 1] with a density in proportion to `probs ** x * (1 - probs) ** (1 - x)`.

    Its formulas are 0 / 0 where `probs` is a half, so within `lims` series take their place.
    """

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: Flag = None,
    ) -> None:
        self._lims = lims
        super().__init__(probs, logits, validate_args)

    def _of_logits(self, formula: Formula, series: Formula) -> Tensor:
        # In float64, since just outside the limits the formulas are small differences.
        logits, (low, high) = self.logits.double(), self._lims
        is_near = (logits == 0) | (self.probs > low) & (self.probs <= high)
        near, far = series(choose(is_near, logits, 0)), formula(choose(is_near, 1, logits))
        return choose(is_near, near, far).to(self._model.dtype)

    def _log_normalizer(self) -> Tensor:
        return self._of_logits(
            lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log(),
            lambda t: t / 2 + t**2 / 24 - t**4 / 2880,
        )

    @property
    def mean(self) -> Tensor:
        return self._of_logits(
            lambda t: 0.5 + 0.5 / (t / 2).tanh() - 1 / t, lambda t: 0.5 + t / 12 - t**3 / 720
        )

    @property
    def variance(self) -> Tensor:
        return self._of_logits(
            lambda t: t**-2 - (-t.abs()).exp() / (-t.abs()).expm1().square(),
            lambda t: 1 / 12 - t**2 / 240 + t**4 / 6048,
        )

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.logits * value - self._log_normalizer()

    def _cdf(self, value: Tensor) -> Tensor:
        x = value.clamp(0, 1)
        return self._of_logits(
            lambda t: (t.relu() * (x - 1)).exp() * (-t.abs() * x).expm1() / (-t.abs()).expm1(),
            lambda t: x + x * (x - 1) * (t / 2 + t**2 * (2 * x - 1) / 12),
        )

    def icdf(self, value: Tensor) -> Tensor:
        def formula(t: Tensor) -> Tensor:
            # From the end where the density is highest, so that nothing overflows.
            level = choose(t > 0, 1 - value, value)
            distance = (level * (-t.abs()).expm1()).log1p() / -t.abs()
            return choose(t > 0, 1 - distance, distance).clamp(0, 1)

        return self._of_logits(
            formula, lambda t: value + value * (1 - value) * (t / 2 + t**2 * (1 - 2 * value) / 6)
        )

    def entropy(self) -> Tensor:
        return self._log_normalizer() - self.logits * self.mean


class VonMises(Family):
    """Angles around `loc`, with a density in proportion to `exp(concentration * cos(x - loc))`.

    Draws are in [-pi, pi). The mean and the variance are the circular ones.
    """

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor

    def __init__(
        self, loc: Parameter, concentration: Parameter, validate_args: Flag = None
    ) -> None:
        super().__init__(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        count = self.concentration.double()
        return (1 - i1e(count) / i0e(count)).to(self._model.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        drop = 2 * ((value - self.loc) / 2).sin().square()
        return -self.concentration * drop - i0e(self.concentration).log() - log(tau)

    def _draw(self, shape: Size) -> Tensor:
        """Best and Fisher's rejection from a wrapped Cauchy distribution."""
        count = self.concentration.double().clamp(1e-100, 1e100)
        # With their r, this is count * (r - 1), in a form that neither overflows nor cancels.
        gap = (1 + 1 / ((1 + 4 * count.square()).sqrt() + 2 * count)) / 2
        width = (gap / (gap + 2 * count)).sqrt()
        angles, is_open = count.new_zeros(shape), count.new_ones(shape).bool()
        while not count.is_meta and is_open.any():
            place, level = rand((2, *shape), dtype=count.dtype, device=count.device)
            angle = 2 * (width * (pi * (place - 0.5)).tan()).atan()
            excess = gap + 2 * count * (angle / 2).sin().square()
            angles = choose(is_open, angle, angles)
            is_open = is_open & (level > excess * (1 - excess).exp())
        return (angles + self.loc + pi) % tau - pi
