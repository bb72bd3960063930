"""A tensor as Python values: numbers, lists and pickles."""

import copy
from typing import Any

from serrate.core import dtypes, geometry
from serrate.core.geometry import Shape
from serrate.core.registry import method
from serrate.core.storage import Storage
from serrate.core.tensor import Tensor, data_of, edge_of, on_storage


@method
def item(self: Tensor) -> Any:
    """The value of a tensor with one element, as a Python number."""
    if self.numel() != 1:
        raise RuntimeError(
            f"item: a tensor of shape {list(self._shape)} is not one number; "
            "index or reduce it, or use tolist()"
        )
    return data_of(self).item()


@method
def tolist(self: Tensor) -> Any:
    """The values as nested Python lists."""
    return data_of(self).tolist()


@method
def __bool__(self: Tensor) -> bool:
    if self.numel() != 1:
        raise RuntimeError(
            f"bool: a tensor of shape {list(self._shape)} is neither true nor false; "
            "use any() or all()"
        )
    return bool(item(self))


@method
def __int__(self: Tensor) -> int:
    return int(item(self))


@method
def __float__(self: Tensor) -> float:
    return float(item(self))


@method
def __complex__(self: Tensor) -> complex:
    return complex(item(self))


@method
def __index__(self: Tensor) -> int:
    if self.numel() != 1 or self._dtype._is_inexact:
        raise TypeError(f"a {self._dtype} tensor of shape {list(self._shape)} is not one integer")
    return int(item(self))


@method
def __format__(self: Tensor, spec: str) -> str:
    return (
        object.__format__(self, spec) if self._shape or self.is_meta else format(item(self), spec)
    )


@method
def __reduce_ex__(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    view = self._offset, self._shape, self._strides, self._dtype.name
    attributes = {name: value for name, value in vars(self).items() if not name.startswith("_")}
    return (
        restore_tensor_v1,
        (type(self), self._storage, *view, edge_of(self) is not None),
        attributes,
    )


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError(
            "deepcopy: the tensor is part of a graph, which cannot be copied; use detach().clone()"
        )
    restore, args, attributes = self.__reduce_ex__(4)
    twin = memo[id(self)] = restore(*copy.deepcopy(args, memo))
    vars(twin).update(copy.deepcopy(attributes, memo))
    twin._grad = copy.deepcopy(self._grad, memo)
    return twin


def restore_tensor_v1(
    kind: type[Tensor],
    storage: Storage,
    offset: int,
    shape: Shape,
    strides: Shape,
    dtype_name: str,
    requires_grad: bool,
) -> Tensor:
    """Pickles name this function, so it keeps its place and its arguments."""
    dtype = dtypes.named(dtype_name)
    needed = geometry.extent(shape, strides)
    if min(offset, *shape, *strides, 0) < 0 or (
        needed and (offset + needed) * dtype.itemsize > storage.nbytes
    ):
        raise RuntimeError(
            f"a pickled tensor of shape {list(shape)} overruns its storage; the file is damaged"
        )
    tensor = object.__new__(kind)
    tensor._become(on_storage(storage, offset, shape, strides, dtype))
    return tensor.requires_grad_(requires_grad)
