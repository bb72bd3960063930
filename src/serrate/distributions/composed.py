"""Distributions made of others."""

from collections.abc import Sequence
from typing import Any

from serrate.autograd.grad_mode import no_grad
from serrate.core import geometry
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions import constraints
from serrate.distributions.categories import Categorical
from serrate.distributions.distribution import Distribution, Expandable, Flag, Sizes
from serrate.distributions.transforms import ComposeTransform, Transform
from serrate.distributions.utils import split_shape, sum_last


class _Wrapper(Expandable):
    base_dist: Any

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    def _expanded_parts(self, batch: Size) -> dict[str, Any]:
        in_event = self.base_dist.batch_shape[len(self._batch_shape) :]
        return {"base_dist": self.base_dist.expand(batch + in_event)}

    def _shown(self) -> list[str]:
        return [repr(self.base_dist)]


def of_base(name: str) -> Any:
    return property(lambda self: getattr(self.base_dist, name), doc=f"The base's `{name}`.")


class Independent(_Wrapper):
    """A distribution with its last batch dimensions taken as part of the event."""

    mean, mode, variance = map(of_base, ("mean", "mode", "variance"))

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: Flag = None,
    ) -> None:
        shape = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(shape):
            raise ValueError(
                f"Independent: the batch {list(shape)} cannot give up {reinterpreted_batch_ndims} "
                f"dimensions; take from 0 to {len(shape)}"
            )
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_enumerate_support = (
            base_distribution.has_enumerate_support and not reinterpreted_batch_ndims
        )
        batch, taken = split_shape(shape, reinterpreted_batch_ndims)
        super().__init__(batch, taken + base_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        base = self.base_dist.support
        return base and constraints.spanning(base, base.event_dim + self.reinterpreted_batch_ndims)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def _outcomes(self) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(False)

    def _shown(self) -> list[str]:
        return [*super()._shown(), str(self.reinterpreted_batch_ndims)]


class TransformedDistribution(_Wrapper):
    """The distribution of another's draws, put through a transform or a list of them."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: Flag = None,
    ) -> None:
        listed = transforms if isinstance(transforms, list | tuple) else [transforms]
        if not all(isinstance(each, Transform) for each in listed):
            raise ValueError(
                f"TransformedDistribution: got {transforms!r:.80}; "
                "pass a Transform or a list of them"
            )
        self.transforms: list[Any] = list(listed)
        whole, base = ComposeTransform(self.transforms), base_distribution
        given, needed = base.batch_shape + base.event_shape, whole.domain.event_dim
        if len(given) < needed:
            raise ValueError(
                f"TransformedDistribution: the transforms act on {needed} dimensions, but draws "
                f"have shape {list(given)}; give the base distribution more"
            )
        shape = whole.forward_shape(given)
        # A transform's own parameters may make the batch larger.
        batch = split_shape(whole.inverse_shape(shape), len(base.event_shape))[0]
        if batch != base.batch_shape:
            base = base.expand(batch)
        if needed > len(base.event_shape):
            base = Independent(base, needed - len(base.event_shape))
        self.base_dist = base
        rank = len(base.batch_shape)
        super().__init__(shape[:rank], shape[rank:], validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return constraints.spanning(self.transforms[-1].codomain, len(self._event_shape))

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        stages = [value]
        for each in self.transforms[::-1]:
            stages.insert(0, each.inv(stages[0]))
        stretch = ComposeTransform(self.transforms)._log_stretch(
            stages, len(self.base_dist.event_shape)
        )
        return self.base_dist.log_prob(stages[0]) - stretch

    def _oriented(self, level: Tensor) -> Tensor:
        """A decreasing transform swaps the two tails."""
        sign = ComposeTransform(self.transforms).sign
        return level if isinstance(sign, int) and sign == 1 else (1 - sign) / 2 + sign * level

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))


class _AnyComponent(constraints.Constraint):
    """The values that at least one component of a mixture can take."""

    def __init__(self, base_constraint: constraints.Constraint, event_dim: int) -> None:
        self.base_constraint = constraints.spanning(base_constraint, event_dim)
        self.is_discrete, self.event_dim = base_constraint.is_discrete, event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)

    def __repr__(self) -> str:
        return repr(self.base_constraint)


class MixtureSameFamily(Expandable):
    """A draw from one of the components in a distribution's last batch dimension.

    A `Categorical` chooses which.
    """

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: Flag = None,
    ) -> None:
        choice, parts = mixture_distribution, component_distribution
        if not isinstance(choice, Categorical) or not isinstance(parts, Distribution):
            raise ValueError(
                f"MixtureSameFamily: got {type(choice).__name__} and {type(parts).__name__}; "
                "pass a Categorical and a distribution"
            )
        a, b = choice.param_shape, parts.batch_shape
        pairs = zip(a[::-1], b[::-1], strict=False)
        if a[-1:] != b[-1:] or any(m != n and 1 not in (m, n) for m, n in pairs):
            raise ValueError(
                f"MixtureSameFamily: the weights have shape {list(a)} and the components' batch "
                f"{list(b)}; they must broadcast, and end in the number of components"
            )
        self.mixture_distribution, self.component_distribution = choice, parts
        batch = geometry.broadcast("MixtureSameFamily", tuple(a), tuple(b))
        if batch != b:
            self.component_distribution = parts.expand(batch)
        super().__init__(batch[:-1], parts.event_shape, validate_args)

    def _expanded_parts(self, batch: Size) -> dict[str, Any]:
        parts = self.component_distribution
        return {
            "mixture_distribution": self.mixture_distribution.expand(batch),
            "component_distribution": parts.expand(batch + parts.batch_shape[-1:]),
        }

    @constraints.dependent_property
    def support(self) -> Any:
        base = self.component_distribution.support
        return base and _AnyComponent(base, len(self._event_shape))

    @property
    def _dim(self) -> int:
        """Where the components lie, in their draws."""
        return -1 - len(self._event_shape)

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.view(*weights.shape, *[1] * len(self._event_shape)) * values).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)) ** 2)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self._batch_shape).sample(sample_shape)
        places = chosen.view(*chosen.shape, *[1] * -self._dim)
        places = places.expand(*chosen.shape, 1, *self._event_shape)
        draws = self.component_distribution.sample(sample_shape)
        return draws.gather(self._dim, places).squeeze(self._dim)

    def _log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(value.unsqueeze(self._dim)))

    def _shown(self) -> list[str]:
        return [repr(self.mixture_distribution), repr(self.component_distribution)]
