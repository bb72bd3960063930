"""Distributions over categories, whose probabilities lie along the last dimension."""

from math import lgamma, nan, prod
from typing import Any

from serrate.core import geometry
from serrate.core.dtypes import int64
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.counts import Binomial, Chances, weighted
from serrate.distributions.distribution import Flag, Sizes, one_of
from serrate.distributions.utils import vectors
from serrate.operators.indexing.patterns import one_hot


class Choices(Chances):
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _draws_vectors = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: Flag = None
    ) -> None:
        name, given = one_of(self, probs=probs, logits=logits)
        shape = vectors(self, name, given).shape
        if not given.is_floating_point():
            given = given / 1
        normalised = given.log_softmax(-1) if probs is None else given / given.sum(-1, True)
        event = shape[-1:] if self._draws_vectors else ()
        self._hold(validate_args, shape[:-1], event, **{name: normalised})

    @property
    def _count(self) -> int:
        return self._model.shape[-1]

    def _choose(self, sample_shape: Sizes) -> Tensor:
        """Categories, by their numbers."""
        shape = (*sample_shape, *self._batch_shape)
        if 0 in shape:
            return self._model.new_empty(shape, dtype=int64)
        rows = self.probs.detach().reshape(-1, self._count)
        return rows.multinomial(prod(sample_shape), True).t().reshape(shape)

    def _choice_entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)


class Categorical(Choices):
    """The number of one category. `probs` or `logits` need not be normalised."""

    has_enumerate_support = True
    _draws_vectors = False

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self._count - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, since the categories have no order."""
        return self._full(nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._choose(sample_shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        shape = geometry.broadcast("log_prob", value._shape, tuple(self._batch_shape))
        places = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, -1).gather(-1, places).squeeze(-1)

    def _outcomes(self) -> Tensor:
        return self._model.new_tensor([*range(self._count)], dtype=int64)

    def entropy(self) -> Tensor:
        return self._choice_entropy()


class Multinomial(Choices):
    """How often each category comes up in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: Flag = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                f"Multinomial: `total_count` is a {type(total_count).__name__}; pass one integer"
            )
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def _draw(self, shape: Size) -> Tensor:
        sample_shape = shape[: len(shape) - len(self._batch_shape) - 1]
        chosen = self._choose((self.total_count, *sample_shape)).movedim(0, -1)
        return chosen.new_zeros(shape).scatter_add_(-1, chosen, chosen.new_ones(chosen.shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self._model.dtype)
        terms = weighted(value, self.logits) - (value + 1).lgamma()
        return terms.sum(-1) + (value.sum(-1) + 1).lgamma()

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return repeats + self.total_count * self._choice_entropy() - lgamma(self.total_count + 1)


class OneHotCategorical(Choices):
    """One category, as a vector with a 1 in its place."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _marked(self, categories: Tensor) -> Tensor:
        return one_hot(categories, self._count).to(self._model.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._marked(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs - self.probs.square()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._marked(self._choose(sample_shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        return weighted(value.detach(), self.logits).sum(-1)

    def _outcomes(self) -> Tensor:
        return self._model.new_ones(self._count).diag()

    def entropy(self) -> Tensor:
        return self._choice_entropy()


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return (self.probs - self.probs.detach()) + self.sample(sample_shape)
