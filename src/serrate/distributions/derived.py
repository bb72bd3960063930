"""Distributions that are a fixed transform of a simpler one."""

from math import lgamma
from typing import Any

from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.categories import Choices
from serrate.distributions.composed import TransformedDistribution, of_base
from serrate.distributions.counts import Trials
from serrate.distributions.distribution import Flag, Parameter
from serrate.distributions.location_scale import Normal
from serrate.distributions.transforms import ExpTransform, SigmoidTransform, StickBreakingTransform
from serrate.distributions.utils import broadcast_all, lazy_property
from serrate.operators.pointwise.activations import logsigmoid


class LogNormal(TransformedDistribution):
    """The exponential of `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    loc, scale = map(of_base, ("loc", "scale"))

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: Flag = None) -> None:
        super().__init__(Normal(loc, scale, False), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.base_dist.variance / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.base_dist.variance).exp()

    @property
    def variance(self) -> Tensor:
        return self.mean.square() * self.base_dist.variance.expm1()

    def cdf(self, value: Tensor) -> Tensor:
        return super().cdf(self._checked(value))

    def entropy(self) -> Tensor:
        return self.loc + self.base_dist.entropy()


class LogisticNormal(TransformedDistribution):
    """Vectors of probabilities, made by stick-breaking from `Normal(loc, scale)`, and so one
    longer."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex
    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: Flag = None) -> None:
        base = Normal(loc, scale, False)
        vectors = base if base.batch_shape else base.expand([1])
        super().__init__(vectors, StickBreakingTransform(), validate_args)


class _Relaxed(TransformedDistribution):
    """Maddison, Mnih and Teh's Concrete distributions. Their bases draw logarithms."""

    temperature = of_base("temperature")
    _base: type
    _transform: type

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Flag = None,
    ) -> None:
        base = self._base(probs, logits, validate_args)
        base.temperature = broadcast_all(temperature)[0]
        super().__init__(base, self._transform(), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities of the discrete distribution that this relaxes."""
        return self.base_dist.probs

    @lazy_property
    def logits(self) -> Tensor:
        """The logits of the discrete distribution that this relaxes."""
        return self.base_dist.logits

    def _expanded_parts(self, batch: Size) -> dict[str, Any]:
        parts = super()._expanded_parts(batch)
        return parts | {name: getattr(parts["base_dist"], name) for name in self._known()}


class _RelaxedOdds(Trials):
    support = constraints.real
    has_rsample = True
    temperature: Tensor

    def _draw(self, shape: Size) -> Tensor:
        return (self.logits + self._levels(shape).logit()) / self.temperature

    def _log_prob(self, value: Tensor) -> Tensor:
        noise = value * self.temperature - self.logits
        return logsigmoid(noise) + logsigmoid(-noise) + self.temperature.log()


class RelaxedBernoulli(_Relaxed):
    """Numbers between 0 and 1 with gradients, which near Bernoulli's as `temperature` nears 0."""

    arg_constraints = Trials.arg_constraints
    support = constraints.unit_interval
    _base, _transform = _RelaxedOdds, SigmoidTransform


class _RelaxedLogs(Choices):
    support = constraints.real_vector
    has_rsample = True
    temperature: Tensor

    def _draw(self, shape: Size) -> Tensor:
        gumbel = -(-self._levels(shape).log()).log()
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def _log_prob(self, value: Tensor) -> Tensor:
        shares = (self.logits - value * self.temperature).log_softmax(-1)
        return shares.sum(-1) + (self._count - 1) * self.temperature.log() + lgamma(self._count)


class RelaxedOneHotCategorical(_Relaxed):
    """The Gumbel softmax: probabilities with gradients, which near one-hot vectors as
    `temperature` nears 0."""

    arg_constraints = Choices.arg_constraints
    support = constraints.simplex
    _base, _transform = _RelaxedLogs, ExpTransform
