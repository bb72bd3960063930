"""The jagged tensor: values, and offsets that cut them into rows."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from serrate.autograd.graph import Node, RemovableHandle
from serrate.core.geometry import as_integer, wrap_dim
from serrate.core.operator import Operator
from serrate.core.tensor import Tensor, jagged, strided
from serrate.nested.ragged import (
    Ragged,
    check_range,
    check_vector,
    checked_lengths,
    checked_offsets,
    from_lengths,
)
from serrate.operators.segments.runs import copy_runs


class JaggedTensor(Tensor):
    """Its values hold the batch and every ragged dimension packed into one, at `_packed`.

    So values of shape `[*before, total, *after]` give the shape `[rows, *before, *ragged, *after]`.
    Gradients flow through the values. The modules beside this one attach its other methods.
    """

    _layout = jagged
    # `rules` supplies these two.
    _intercept: Callable[[Operator, tuple[Any, ...], Any, bool], Any]  # type: ignore[assignment]
    _intercept_composite: Callable[[Operator, tuple[Any, ...], dict[str, Any]], Any]

    def __init__(self, values: Tensor, levels: tuple[Ragged, ...], packed: int = 0) -> None:
        self._become(values)
        if levels[0].offsets._storage.device is not (device := values._storage.device):
            levels = tuple(Ragged(each.offsets.to(device), each.total) for each in levels)
        self._values, self._levels, self._packed = values, levels, packed
        sizes: Any = values._shape
        ragged: Any = levels
        self._shape = (levels[0].count, *sizes[:packed], *ragged, *sizes[packed + 1 :])

    def values(self) -> Tensor:
        """All the rows, end to end."""
        return self._values

    def offsets(self, level: int = 0) -> Tensor:
        """Where each row starts, and where the last one ends.

        With several ragged dimensions, each `level` counts the segments of the next, and the last
        one counts values.
        """
        return self._level("offsets", level).offsets

    def lengths(self, level: int = 0) -> Tensor:
        """The length of each row, or of each segment of a deeper `level`."""
        return self._level("lengths", level).lengths()

    def _level(self, caller: str, level: int) -> Ragged:
        depth = len(self._levels)
        if not -depth <= as_integer(caller, "the level", level) < depth:
            raise IndexError(f"{caller}: there is no level {level}; use 0 to {depth - 1}")
        return self._levels[level]

    # Dimensions

    @property
    def _ragged_dims(self) -> range:
        return range(self._packed + 1, self._packed + 1 + len(self._levels))

    def _is_dense_dim(self, dim: int) -> bool:
        return dim != 0 and dim not in self._ragged_dims

    def _values_dim(self, dim: int) -> int:
        """Where a dimension lies in the values."""
        if not self._is_dense_dim(dim):
            return self._packed
        return dim - 1 if dim <= self._packed else dim - len(self._levels)

    def _items(self) -> Tensor:
        """The values with the packed dimension first, as the segment kernels take them."""
        return self._values.movedim(self._packed, 0) if self._packed else self._values

    def _with_items(self, items: Tensor, levels: Sequence[Ragged] | None = None) -> Tensor:
        """The reverse of `_items`. With no levels left, there is an item for each row."""
        levels = self._levels if levels is None else tuple(levels)
        if not levels:
            return items
        values = items.movedim(0, self._packed) if self._packed else items
        return JaggedTensor(values, levels, self._packed)

    def _carrier(self) -> Tensor:
        return self._values

    def _with_values(self, values: Tensor) -> "JaggedTensor":
        return JaggedTensor(values, self._levels, self._packed)

    # As a tensor

    def tolist(self) -> list[Any]:
        return [row.tolist() for row in self.unbind()]

    def item(self) -> Any:
        return self._values.item()

    def numel(self) -> int:
        return self._values.numel()

    nelement = numel

    def is_contiguous(self, *args: Any, **kwargs: Any) -> bool:
        return self._values.is_contiguous(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        offsets = [level.offsets for level in self._levels]
        return nested_tensor_from_jagged, (self._values, offsets, None, self._packed + 1)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return nested_tensor_from_jagged(*copy.deepcopy(self.__reduce_ex__(4)[1], memo))

    # Gradients

    def detach(self) -> Tensor:
        return self._with_values(self._values.detach())

    def detach_(self) -> Tensor:
        self._values = self._values.detach()
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self._values.requires_grad_(requires_grad)
        return self

    @property
    def requires_grad(self) -> bool:
        return self._values.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    @property
    def grad_fn(self) -> Node | None:
        return self._values.grad_fn

    @property
    def grad(self) -> Any:
        grad = self._values.grad
        return None if grad is None else self._with_values(grad)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._values.grad = grad if grad is None else self._values_of("grad", grad)

    @property
    def data(self) -> Tensor:
        return self._with_values(self._values.data)

    @data.setter
    def data(self, data: Tensor) -> None:
        self._values.data = self._values_of("data", data)
        self._become_like(self)

    def _become_like(self, other: "JaggedTensor") -> None:
        JaggedTensor.__init__(self, other._values, other._levels, other._packed)

    def retain_grad(self) -> None:
        self._values.retain_grad()

    @property
    def retains_grad(self) -> bool:
        return self._values.retains_grad

    def register_hook(self, hook: Callable[[Tensor], Any]) -> RemovableHandle:
        model = self._with_values(self._values.detach())  # The hook must not keep the graph alive.

        def on_values(grad: Tensor) -> Tensor | None:
            new = hook(model._with_values(grad))
            return None if new is None else model._values_of("register_hook", new)

        return self._values.register_hook(on_values)

    def _values_of(self, caller: str, other: Any) -> Tensor:
        if not isinstance(other, JaggedTensor) or other._shape != self._shape:
            raise RuntimeError(
                f"{caller}: got {other!r:.80}; pass a jagged tensor of shape {list(self._shape)} "
                "with the same offsets"
            )
        return other._values


def extension(function: Any) -> Any:
    """Attach a function to `JaggedTensor` as a method."""
    setattr(JaggedTensor, function.__name__, function)
    return function


# Pickles name this function, so it keeps its place.
def nested_tensor_from_jagged(
    values: Tensor,
    offsets: Tensor | Sequence[Tensor] | None = None,
    lengths: Tensor | None = None,
    jagged_dim: int | None = None,
    min_seqlen: int | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """A jagged tensor whose row `i` is `values[offsets[i]:offsets[i + 1]]`, on the same memory.

    `lengths` may stand in for the offsets. With both, row `i` is only the first `lengths[i]` of
    those values, and the rows are copied together. A list of offsets, outermost first, gives
    several ragged dimensions, and so do values that are jagged themselves. `jagged_dim` is where
    the first ragged dimension lies in the result. The bounds on the lengths, if given, are checked.
    """
    name = "nested_tensor_from_jagged"
    if not isinstance(values, Tensor) or values._layout not in (strided, jagged) or not values.ndim:
        raise TypeError(f"{name}: got {values!r:.80}; pass values with at least one dimension")
    if isinstance(values, JaggedTensor):
        if values._packed or jagged_dim not in (None, 1) or None not in (offsets, lengths):
            raise NotImplementedError(
                f"{name}: to nest jagged values, they and the result must be ragged in "
                "dimension 1; pass either offsets or lengths"
            )
        levels = (*_levels(name, offsets, lengths, len(values)), *values._levels)
        result = JaggedTensor(values._values, levels)
    else:
        dim = wrap_dim(name, 1 if jagged_dim is None else jagged_dim, values.ndim + 1)
        if dim == 0:
            raise ValueError(f"{name}: `jagged_dim` is 0, the batch; pass 1 or more")
        if offsets is not None and lengths is not None:
            values, ragged = _without_gaps(name, values, dim - 1, offsets, lengths)
            levels = (ragged,)
        else:
            levels = _levels(name, offsets, lengths, values._shape[dim - 1])
        result = JaggedTensor(values, levels, dim - 1)
    _check_bounds(name, levels[0], min_seqlen, max_seqlen)
    return result


def _levels(caller: str, offsets: Any, lengths: Any, total: int) -> tuple[Ragged, ...]:
    if offsets is None:
        if lengths is None:
            raise RuntimeError(f"{caller}: got neither offsets nor lengths; pass one of them")
        return (checked_lengths(caller, lengths, total),)
    listed = isinstance(offsets, list | tuple) and offsets and isinstance(offsets[0], Tensor)
    levels: tuple[Ragged, ...] = ()
    for each in reversed(offsets if listed else [offsets]):
        levels = (checked_offsets(caller, each, levels[0].count if levels else total), *levels)
    return levels


def _without_gaps(
    caller: str, values: Tensor, dim: int, offsets: Any, lengths: Tensor
) -> tuple[Tensor, Ragged]:
    check_vector(caller, "offsets", offsets)
    check_vector(caller, "lengths", lengths)
    if len(offsets) != len(lengths) + 1:
        raise ValueError(
            f"{caller}: got {len(offsets)} offsets and {len(lengths)} lengths; "
            "pass one offset more than lengths"
        )
    total, starts = values._shape[dim], offsets[:-1]
    remedy = f"every row must lie within the {total} values"
    check_range(caller, "offset", starts, total, remedy)
    check_range(caller, "length", lengths, total - starts.long(), remedy)
    ragged = from_lengths(lengths)
    items = copy_runs(values.movedim(dim, 0), starts, ragged.offsets, ragged.total, caller)
    return items.movedim(0, dim), ragged


def _check_bounds(caller: str, ragged: Ragged, least: int | None, most: int | None) -> None:
    if (least is None and most is None) or ragged.offsets.is_meta:
        return
    for row, length in enumerate(ragged.host_lengths().tolist()):
        if (least is not None and length < least) or (most is not None and length > most):
            raise ValueError(
                f"{caller}: row {row} has length {length}, but min_seqlen is {least} and "
                f"max_seqlen is {most}; correct them, or leave them out"
            )
