"""What every distribution offers, and what the built-in ones share."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from serrate.autograd.grad_mode import no_grad
from serrate.core import dtypes, geometry
from serrate.core.geometry import Size
from serrate.core.tensor import Tensor
from serrate.distributions.constraints import Constraint, is_dependent
from serrate.distributions.utils import broadcast_all, lazy_property, split_shape
from serrate.operators.random import rand

Sizes = Sequence[int]
Parameter = Tensor | float
Flag = bool | None


class Distribution:
    """A batch of distributions, of shape `batch_shape`, over tensors of shape `event_shape`.

    A subclass names its parameters' constraints in `arg_constraints`, and its values' in `support`.
    Both are checked, unless `validate_args` is False.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Sizes = (), event_shape: Sizes = (), validate_args: Flag = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self._known().items():
                self._require(f"`{name}`", getattr(self, name), constraint)

    def _known(self) -> dict[str, Constraint]:
        """The constraints that can be checked, on the parameters that need no working out."""
        return {
            name: constraint
            for name, constraint in self.arg_constraints.items()
            if not is_dependent(constraint)
            and (name in vars(self) or not isinstance(getattr(type(self), name, 0), lazy_property))
        }

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Say whether distributions check their parameters and values, unless told otherwise."""
        if not isinstance(value, bool):
            raise ValueError(f"set_default_validate_args: got {value!r}; pass True or False")
        Distribution._validate_args = value

    def _require(self, what: str, values: Tensor, constraint: Constraint) -> None:
        values = values if isinstance(values, Tensor) else broadcast_all(values)[0]
        if values.is_meta or (valid := constraint.check(values)).all():
            return
        culprit = values.detach().expand(
            *valid.shape, *split_shape(values.shape, constraint.event_dim)[1]
        )
        raise ValueError(
            f"{type(self).__name__}: {what} holds {culprit[~valid][0].tolist()!s:.200}, which is "
            f"not in the set {constraint}; correct it, or pass validate_args=False"
        )

    def _validate_sample(self, value: Tensor) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value is a {type(value).__name__}; pass a tensor")
        batch, event = split_shape(value.shape, len(self.event_shape))
        pairs = zip(batch[::-1], self.batch_shape[::-1], strict=False)
        if event != self.event_shape or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(
                f"{name}: the value has shape {list(value.shape)}; it must broadcast with the "
                f"batch {list(self.batch_shape)}, and then end in {list(self.event_shape)}"
            )
        if (support := self.support) is not None:
            self._require("the value", value, support)

    def _extended_shape(self, sample_shape: Sizes = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """An object for a subclass's own `expand` to fill in."""
        return copy(self) if _instance is None else _instance

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no `{what}`")

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Sizes, _instance: Any = None) -> Any:
        """The same distributions, with their parameters expanded to a larger batch."""
        raise self._lacks("expand")

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws with no gradient, of shape `sample_shape + batch_shape + event_shape`."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of each event's density, or of its probability."""
        return self._log_prob(self._checked(value))

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most the value."""
        return self._cdf(self._checked(value))

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile: the inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension, and if `expand`, for each of the
        batch."""
        values = self._outcomes()
        spaced = values.view(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return spaced.expand(self._extended_shape([len(values)])) if expand else spaced

    def _outcomes(self) -> Tensor:
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def _shown(self) -> list[str]:
        held = {name: getattr(self, name) for name in self._known()}
        return [
            f"{name}: {each.item() if each.numel() == 1 and not each.is_meta else each.shape}"
            for name, each in held.items()
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._shown())})"


class Expandable(Distribution):
    """A distribution that says only how its parts grow with the batch."""

    def _expanded_parts(self, batch: Size) -> dict[str, Any]:
        raise NotImplementedError

    def expand(self, batch_shape: Sizes, _instance: Any = None) -> Any:
        batch = Size(geometry.as_shape("expand", tuple(batch_shape)))
        grown = self._get_checked_instance(type(self), _instance)
        vars(grown).update(vars(self) | vars(grown), _batch_shape=batch)
        vars(grown).update(self._expanded_parts(batch))
        return grown


class Family(Expandable):
    """A distribution whose parameters are the tensors that `arg_constraints` names."""

    _given: tuple[str, ...]

    def __init__(self, validate_args: Flag, **parameters: Any) -> None:
        """For scalar events. The parameters broadcast to the batch."""
        tensors = broadcast_all(*parameters.values())
        self._hold(
            validate_args, tensors[0].shape, (), **dict(zip(parameters, tensors, strict=True))
        )

    def _hold(self, validate_args: Flag, batch: Sizes, event: Sizes, **parameters: Tensor) -> None:
        vars(self).update(parameters, _given=tuple(parameters))
        # Results take this one's dtype and device.
        self._model = max(parameters.values(), key=Tensor.is_floating_point).detach()
        if not self._model.is_floating_point():
            self._model = self._model.to(dtypes.get_default_dtype())
        Distribution.__init__(self, batch, event, validate_args)

    def _expanded_parts(self, batch: Size) -> dict[str, Any]:
        names, rank = {*self._given, *self.arg_constraints}, len(self._batch_shape)
        held = {name: each for name, each in vars(self).items() if name in names}
        return {name: each.expand(batch + each.shape[rank:]) for name, each in held.items()}

    def _full(self, value: float) -> Tensor:
        return self._model.new_full(self._extended_shape(), value)

    def _noise(self, draw: Any, shape: Sizes) -> Tensor:
        """What `rand` or `randn` draws, in the dtype that arithmetic is done in."""
        return draw(shape, dtype=dtypes.widened(self._model.dtype), device=self._model.device)

    def _levels(self, shape: Sizes) -> Tensor:
        """Uniform draws that are neither 0 nor 1."""
        levels = self._noise(rand, shape)
        return levels.clamp_min(dtypes.finfo(levels.dtype).eps / 4)

    def _draw(self, shape: Size) -> Tensor:
        """Draws of the whole shape. This way serves for any distribution with an `icdf`."""
        return self.icdf(self._levels(shape))

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        if self.has_rsample:
            return super().sample(sample_shape)
        with no_grad():
            return self._draw(self._extended_shape(sample_shape)).to(self._model.dtype)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        if not self.has_rsample:
            raise self._lacks("rsample")
        return self._draw(self._extended_shape(sample_shape)).to(self._model.dtype)


def one_of(distribution: Distribution, **forms: Any) -> tuple[str, Any]:
    """The name and value of the only form that was given, of a parameter that has several."""
    given = [(name, each) for name, each in forms.items() if each is not None]
    if len(given) != 1:
        raise ValueError(
            f"{type(distribution).__name__}: got {len(given)} of {', '.join(forms)}; pass just one"
        )
    return given[0]
