"""Helpers for writing a distribution."""

from collections.abc import Callable
from typing import Any

from serrate.autograd.grad_mode import enable_grad
from serrate.core import dtypes, geometry
from serrate.core.tensor import Tensor
from serrate.operators.creation import tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """The values as tensors of one shape. Numbers take the first tensor's dtype and device."""
    dtype, device, shape = dtypes.get_default_dtype(), None, ()
    for each in reversed(values):
        if isinstance(each, Tensor):
            dtype, device = each.dtype, each.device
            shape = geometry.broadcast("broadcast_all", each._shape, shape)  # type: ignore[assignment]
        elif not isinstance(each, dtypes.NUMBERS):
            raise ValueError(f"broadcast_all: got a {type(each).__name__}; pass tensors or numbers")
    if not dtype.is_floating_point and any(isinstance(each, float) for each in values):
        dtype = dtypes.get_default_dtype()  # So that no fraction is lost.
    tensors = [
        each if isinstance(each, Tensor) else tensor(each, dtype=dtype, device=device)
        for each in values
    ]
    return tuple([each if each._shape == shape else each.expand(shape) for each in tensors])


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept the dtype's epsilon away from 0 and 1."""
    margin = dtypes.finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The logarithms of the clamped probabilities, or with `is_binary`, of their odds."""
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The softmax of the last dimension, or with `is_binary`, the sigmoid."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


class lazy_property:
    """A property that is computed when first read, with gradients on, and then kept."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with enable_grad():
            return vars(instance).setdefault(self.wrapped.__name__, self.wrapped(instance))


def sum_last(values: Tensor, count: int) -> Tensor:
    return values.sum(tuple(range(-count, 0))) if count else values


def split_shape(shape: Any, event_dim: int) -> tuple[Any, Any]:
    """All but the last dimensions, and those."""
    return shape[: len(shape) - event_dim], shape[len(shape) - event_dim :]


def vectors(distribution: Any, name: str, given: Any, rank: int = 1) -> Tensor:
    """A parameter that has dimensions of its own, checked."""
    if not isinstance(given, Tensor) or given.ndim < rank:
        found = f"shape {list(given.shape)}" if isinstance(given, Tensor) else type(given).__name__
        raise ValueError(
            f"{type(distribution).__name__}: got {found} for `{name}`; "
            f"pass a tensor of {rank} or more dimensions"
        )
    return given
