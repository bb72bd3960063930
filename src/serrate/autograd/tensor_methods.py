"""The part of `Tensor` that concerns gradients."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from serrate.autograd import engine
from serrate.autograd.graph import AccumulateGrad, Node, RemovableHandle, add_hook, connect
from serrate.core.mode import local
from serrate.core.registry import attach, attribute, method
from serrate.core.tensor import Edge, Tensor, alias, edge_of, strided


def _get_requires_grad(self: Tensor) -> bool:
    """Whether `backward` can reach this tensor."""
    return edge_of(self) is not None


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Start or stop recording what is done to a leaf, and return it."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad: got {requires_grad!r}; pass True or False")
    if requires_grad == (edge_of(self) is not None):
        return self
    if not self.is_leaf:
        raise RuntimeError("requires_grad: only a leaf can stop requiring gradients; use detach()")
    if requires_grad:
        _check_can_require_grad(self)
        # Kept, so that hooks outlast switching gradients off and on.
        connect(self, vars(self).setdefault("_accumulator", AccumulateGrad(self)))
        self._base = None
    else:
        self._edge = None
    return self


def _check_can_require_grad(tensor: Tensor) -> None:
    if not tensor._dtype._is_inexact or tensor._layout is not strided:
        raise RuntimeError(
            f"requires_grad: a {tensor._layout} tensor of {tensor._dtype} cannot require "
            "gradients; use a dense floating-point or complex one"
        )
    if tensor._storage.inference and not local.mode.inference:
        raise RuntimeError(
            "requires_grad: the tensor was made under inference_mode; clone() it first"
        )


@attribute
def is_leaf(self: Tensor) -> bool:
    """Whether the tensor has no recorded history."""
    return self.grad_fn is None


@attribute
def grad_fn(self: Tensor) -> Node | None:
    """The node that computes this tensor's part of `backward`."""
    edge = edge_of(self)
    return None if edge is None or isinstance(edge[0], AccumulateGrad) else edge[0]


def _get_grad(self: Tensor) -> Any:
    """The gradients that `backward` has added up, or None."""
    return self._grad


def _set_grad(self: Tensor, grad: Tensor | None) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad: got a {type(grad).__name__}; assign a tensor or None")
        own, given = ((list(each._shape), each._dtype, each.device) for each in (self, grad))
        if own != given or grad is self:
            raise RuntimeError(
                f"grad: the tensor is {own} and needs another like it, but got {given}"
            )
    self._grad = grad


def _get_data(self: Tensor) -> Tensor:
    """The same elements with no history. Autograd does not notice writes through it."""
    data = self.detach()
    data._counts_writes = False
    return data


def _set_data(self: Tensor, data: Tensor) -> None:
    if not isinstance(data, Tensor) or data._layout is not strided or self._layout is not strided:
        raise TypeError(f"data: got {data!r}; both tensors must be dense")
    edge = edge_of(self)
    if edge is not None and not data._dtype._is_inexact:
        raise RuntimeError(f"data: the tensor requires gradients, so it cannot hold {data._dtype}")
    is_leaf = self.is_leaf
    self._become(data)
    self._edge = (edge[0], 0, data._shape, data._dtype) if edge and is_leaf else edge


attach("requires_grad", property(_get_requires_grad, requires_grad_))  # type: ignore[arg-type]
attach("grad", property(_get_grad, _set_grad, lambda self: _set_grad(self, None)))
attach("data", property(_get_data, _set_data))


@method
def detach(self: Tensor) -> Tensor:
    """The same elements with no history."""
    return alias(self)


@method
def detach_(self: Tensor) -> Tensor:
    """Forget this tensor's history."""
    if self._base is not None:
        raise RuntimeError("detach_: a view cannot be detached in place; use detach()")
    self._edge = None
    return self


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add this tensor's gradients to the `.grad` of every leaf that it was computed from."""
    engine.backward(self, gradient, retain_graph, create_graph, inputs=inputs)


def _required_edge(name: str, tensor: Tensor) -> Edge:
    edge = edge_of(tensor)
    if edge is None:
        raise RuntimeError(
            f"{name}: the tensor does not require gradients; call requires_grad_() first"
        )
    return edge


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> RemovableHandle:
    """Call `hook(grad)` when this tensor's gradient is known. It may return a replacement."""
    node, index, _, _ = _required_edge("register_hook", self)
    return add_hook(node._hook_tables().on_result, (index, hook))


@method
def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Call `hook(leaf)` each time that this leaf's `.grad` has been updated."""
    node = _required_edge("register_post_accumulate_grad_hook", self)[0]
    if not self.is_leaf:
        raise RuntimeError("register_post_accumulate_grad_hook: this is no leaf; use register_hook")
    return add_hook(node._hook_tables().accumulated, hook)


@method
def retain_grad(self: Tensor) -> None:
    """Have `backward` fill `.grad` here too, though this is not a leaf."""
    node, index, _, _ = _required_edge("retain_grad", self)
    if not self.is_leaf:
        node._hook_tables().retained[index] = weakref.ref(self)


@attribute
def retains_grad(self: Tensor) -> bool:
    """Whether `retain_grad` is in effect."""
    edge = edge_of(self)
    return bool(edge and edge[0]._hooks and edge[1] in edge[0]._hooks.retained)
