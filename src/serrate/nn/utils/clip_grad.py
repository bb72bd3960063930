"""Keeping gradients within bounds."""

from collections.abc import Iterable

from serrate._functions import stack, zeros
from serrate.autograd.grad_mode import no_grad
from serrate.core import dtypes
from serrate.core.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]

Tensors = Tensor | Iterable[Tensor]


def _gradients(name: str, parameters: Tensors) -> list[Tensor]:
    """Dense tensors on the gradients' memory. A sparse one first has its repeats added up."""
    found = []
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        if not isinstance(parameter, Tensor):
            raise TypeError(f"{name}: got a {type(parameter).__name__}; pass model.parameters()")
        grad = parameter.grad
        if grad is not None and grad.is_sparse:
            grad = parameter.grad = grad.coalesce()
            found.append(grad.values())
        elif grad is not None:
            found.append(grad)
    return found


@no_grad()
def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients, as one vector, down to a norm of at most `max_norm`.

    Return the old norm. `foreach` picks among equivalent implementations, of which there is one.
    """
    order, limit = float(norm_type), float(max_norm)
    if not limit >= 0:
        raise ValueError(f"clip_grad_norm_: max_norm is {max_norm}; pass zero or more")
    grads = [each for each in _gradients("clip_grad_norm_", parameters) if each.numel()]
    if not grads:
        return zeros(())
    # In 16 bits a norm could overflow, and the scale would be coarse.
    total = stack([each.norm(order, dtype=dtypes.widened(each.dtype)) for each in grads]).norm(
        order
    )
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"clip_grad_norm_: the gradients' norm is {total.item()}; skip this step, or lower the "
            "learning rate"
        )
    scale = (limit / (total + 1e-6)).clamp(max=1.0)
    for each in grads:
        each.mul_(scale)
    kinds = {each.dtype for each in grads}
    return total.to(*kinds) if len(kinds) == 1 else total


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Bring every element of the gradients to within `clip_value` of zero.

    `foreach` picks among equivalent implementations, of which there is one.
    """
    limit = float(clip_value)
    if not limit >= 0:
        raise ValueError(f"clip_grad_value_: clip_value is {clip_value}; pass zero or more")
    for each in _gradients("clip_grad_value_", parameters):
        each.clamp_(-limit, limit)
