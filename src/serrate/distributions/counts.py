"""Distributions of counts: of successes in trials, and of events in a span of time."""

from math import nan
from typing import Any

from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.distribution import Family, Flag, Parameter, one_of
from serrate.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from serrate.operators.creation import arange
from serrate.operators.pointwise.activations import logsigmoid
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.pointwise.logarithms import xlog1py
from serrate.operators.random import rand
from serrate.operators.variates import binomial, poisson, standard_gamma


class Chances(Family):
    """A distribution that is given either `probs` or `logits`, and works out the other."""

    _is_binary = True

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithms of the odds, or among categories, of the probabilities."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._batch_shape + (() if self._is_binary else self._model.shape[-1:])

    def _counting(self, stop: int) -> Tensor:
        return arange(stop, dtype=self._model.dtype, device=self._model.device)


def weighted(weights: Any, logs: Tensor) -> Tensor:
    """Their product, where no weight times an infinite logarithm is 0."""
    return weights * choose(logs.isinf() & (weights == 0), 0, logs)


class Trials(Chances):
    """A distribution that rests on trials, each of which succeeds with the same probability."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Flag = None,
    ) -> None:
        self._start(probs, logits, validate_args)

    def _start(self, probs: Any, logits: Any, validate_args: Flag, **others: Parameter) -> None:
        name, given = one_of(self, probs=probs, logits=logits)
        Family.__init__(self, validate_args, **{name: given}, **others)

    def _log_sequence(self, successes: Any, failures: Any) -> Tensor:
        """The logarithm of the probability of these outcomes, in one particular order."""
        logits = self.logits
        return weighted(successes, logsigmoid(logits)) + weighted(failures, logsigmoid(-logits))

    def _trial_entropy(self) -> Tensor:
        return -self._log_sequence(self.probs, 1 - self.probs)


class Bernoulli(Trials):
    """1 with the probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return choose(self.probs == 0.5, nan, self.probs.detach().round())

    @property
    def variance(self) -> Tensor:
        return (1 - self.probs) * self.probs

    def _draw(self, shape: Size) -> Tensor:
        return self._noise(rand, shape) < self.probs

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self._model.dtype)
        return self._log_sequence(value, 1 - value)

    def _outcomes(self) -> Tensor:
        return self._counting(2)

    def entropy(self) -> Tensor:
        return self._trial_entropy()


class Geometric(Trials):
    """How many trials fail before the first succeeds."""

    def _start(self, probs: Any, logits: Any, validate_args: Flag, **others: Parameter) -> None:
        super()._start(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("`probs`", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return (1 - self.probs) / self.probs

    @property
    def mode(self) -> Tensor:
        return self._full(0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def _draw(self, shape: Size) -> Tensor:
        return (self._levels(shape).log() / (-self.probs).log1p()).floor()

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.probs.log() + xlog1py(value, -self.probs)

    def entropy(self) -> Tensor:
        return self._trial_entropy() / self.probs


def _log_orders(first: Tensor, second: Tensor) -> Tensor:
    """The logarithm of how many ways there are to arrange so many things of two kinds."""
    return (first + second + 1).lgamma() - (first + 1).lgamma() - (second + 1).lgamma()


class Binomial(Trials):
    """How many of `total_count` trials succeed."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Flag = None,
    ) -> None:
        self._start(probs, logits, validate_args, total_count=total_count)
        self.total_count = self.total_count.to(self._model.dtype)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.probs * self.total_count

    @property
    def mode(self) -> Tensor:
        return (self.mean + self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def _draw(self, shape: Size) -> Tensor:
        return binomial(self.total_count.expand(shape), self.probs.expand(shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self._model.dtype)
        failures = self.total_count - value
        return _log_orders(value, failures) + self._log_sequence(value, failures)

    def _outcomes(self) -> Tensor:
        counts = self.total_count.unique().tolist()
        if len(counts) != 1:
            raise NotImplementedError(
                f"Binomial: the batch has the counts {counts!s:.80}; to list its values, use one"
            )
        return self._counting(int(counts[0]) + 1)

    def entropy(self) -> Tensor:
        logs = self._log_prob(self.enumerate_support(False))
        return -weighted(logs.exp(), logs).sum(0)


class NegativeBinomial(Trials):
    """How many trials succeed before `total_count` have failed."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    total_count: Tensor

    def __init__(
        self,
        total_count: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: Flag = None,
    ) -> None:
        self._start(probs, logits, validate_args, total_count=total_count)

    @property
    def mean(self) -> Tensor:
        return self.logits.exp() * self.total_count

    @property
    def mode(self) -> Tensor:
        return (self.logits.exp() * (self.total_count - 1).clamp_min(0)).floor()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.logits.exp())

    def _draw(self, shape: Size) -> Tensor:
        count = self.total_count.to(self._model.dtype).expand(shape)
        waits = choose(count == 0, 0, standard_gamma(choose(count == 0, 1, count)))
        return poisson(waits * self.logits.exp())

    def _log_prob(self, value: Tensor) -> Tensor:
        value, count = value.to(self._model.dtype), self.total_count
        # The last failure has no other place to be. With no failure to wait for, 0 is certain.
        earlier = choose((count == 0) & (value == 0), 0, count - 1)
        return _log_orders(value, earlier) + self._log_sequence(value, count)


class Poisson(Family):
    """How many events there are in a span in which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: Flag = None) -> None:
        super().__init__(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def _draw(self, shape: Size) -> Tensor:
        return poisson(self.rate.to(self._model.dtype).expand(shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self._model.dtype)
        return value.xlogy(self.rate) - (value + 1).lgamma() - self.rate
