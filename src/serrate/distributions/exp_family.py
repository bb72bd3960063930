"""Distributions whose log density is linear in some statistics."""

from typing import Any

from serrate.autograd import grad
from serrate.autograd.grad_mode import enable_grad, is_grad_enabled
from serrate.core.tensor import Tensor
from serrate.distributions.distribution import Distribution
from serrate.distributions.utils import sum_last


class ExponentialFamily(Distribution):
    """A base for the log density `sum(natural * statistics(x)) - normalizer + carrier(x)`.

    A subclass defines `_natural_params`, `_log_normalizer(*natural)` and `_mean_carrier_measure`,
    and gets its entropy, and the divergence between two of its own, by differentiation.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Any:
        raise self._lacks("_mean_carrier_measure")

    def _mean_statistics(self) -> tuple[Tensor, ...]:
        """The normalizer's gradient."""
        natural = self._natural_params
        tracked = is_grad_enabled() and any(each.requires_grad for each in natural)
        with enable_grad():
            # Copies, so that one parameter that was computed from another counts as apart from it.
            apart = [each.clone().requires_grad_() for each in natural]
            return grad(self._log_normalizer(*apart).sum(), apart, create_graph=tracked)

    def _cross_entropy(self, other: "ExponentialFamily") -> Tensor:
        """The mean of `-other.log_prob` over this one's draws, but for the carrier."""
        natural = other._natural_params
        total = other._log_normalizer(*natural)
        for weight, mean in zip(natural, self._mean_statistics(), strict=True):
            total = total - sum_last(weight * mean, mean.ndim - len(self._batch_shape))
        return total

    def entropy(self) -> Tensor:
        return self._cross_entropy(self) - self._mean_carrier_measure
