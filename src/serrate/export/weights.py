"""A plan's constants: read-only, aligned, and each with no gaps in the order of its strides."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from serrate.core import dtypes, geometry, memory
from serrate.core.devices import CPU
from serrate.core.storage import Storage
from serrate.core.tensor import Tensor, data_of, on_storage, strided

ALIGNMENT = 64


def aligned(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array that starts on a cache line."""
    size = prod(shape) * dtype.itemsize
    block = memory.allocate((size + ALIGNMENT * (size < memory.POOLED_FROM),), np.dtype(np.uint8))
    return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT)


def stored(tensor: Tensor) -> tuple[np.ndarray, list[int]]:
    """Its elements in the order of its memory, and the order of its dimensions there."""
    order = geometry.stride_order(tensor._strides)
    return data_of(tensor).transpose(order), order


def restored(array: np.ndarray, order: Sequence[int]) -> Tensor:
    """The reverse of `stored`, for a contiguous array."""
    array.flags.writeable = False
    places = [order.index(dim) for dim in range(array.ndim)]
    strides = geometry.contiguous_strides(array.shape)
    shape, strides = (tuple(each[n] for n in places) for each in (array.shape, strides))
    storage = Storage(array, array.nbytes, CPU, False)
    return on_storage(storage, 0, shape, strides, dtypes.of_array(array.dtype))


def identity(tensor: Tensor) -> Any:
    """The same for tensors that differ only in the order of their dimensions."""
    array, _ = stored(tensor)
    return array.ctypes.data, array.shape, array.strides, array.dtype


def frozen(constants: Mapping[int, Tensor]) -> dict[int, Tensor]:
    copies: dict[Any, np.ndarray] = {}
    found = {}
    for number, tensor in constants.items():
        (array, order), key = stored(tensor), identity(tensor)
        if key not in copies:
            copies[key] = aligned(array.shape, array.dtype)
            copies[key][...] = array
        found[number] = restored(copies[key], order)
    return found


def names_for(constants: Mapping[int, Tensor], named: Mapping[str, Tensor]) -> dict[int, str]:
    """The module's names where it has any. Constants with one name are the same memory."""
    names = {
        identity(each): name
        for name, each in named.items()
        if not each.is_meta and each._layout is strided
    }
    return {
        number: names.setdefault(identity(each), f"constant {number}")
        for number, each in constants.items()
    }
