"""Converts an operator's arguments as its autocast class asks."""

import threading
from typing import Any

from serrate.core import dtypes, trees
from serrate.core.devices import CPU
from serrate.core.dtypes import bfloat16, float16, float32
from serrate.core.mode import local
from serrate.core.operator import Operator
from serrate.core.tensor import Tensor, strided

_CONVERTIBLE = (float32, bfloat16, float16)


class _Settings(threading.local):
    def __init__(self) -> None:
        self.dtypes = {"cpu": bfloat16, "cuda": float16, "mps": float16, "xpu": float16}
        self.cache_enabled = True
        self.depth = 0
        self.weights: dict[Tensor, tuple[Any, Tensor]] = {}


settings = _Settings()


def convert_arguments(op: Operator, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dispatcher's hook."""
    if op.autocast == "keep":
        return args
    dtype = settings.dtypes["cpu"] if op.autocast == "narrow" else float32
    if op.autocast == "promote" and len({each._dtype for each in filter(_is_float, args)}) < 2:
        return args
    return tuple([converted(arg, dtype) for arg in args])


def _is_float(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg._dtype in _CONVERTIBLE and arg._storage.device is CPU


def converted(arg: Any, dtype: dtypes.dtype) -> Any:
    """The argument with its tensors in the dtype, except for float64 and integer ones."""
    if isinstance(arg, list | tuple | dict) and any(map(_is_float, trees.leaves(arg))):
        return trees.mapped(lambda each: converted(each, dtype), arg)
    if not _is_float(arg) or arg._dtype is dtype:
        return arg
    is_weight = arg._layout is strided and arg._edge is not None and arg.is_leaf
    if is_weight and settings.cache_enabled and settings.depth:
        return _cached(arg, dtype)
    return arg.to(dtype)


def _cached(weight: Tensor, dtype: dtypes.dtype) -> Tensor:
    """A copy is made again once the weight has changed, or if it lacks the history now needed."""
    mode, storage = local.mode, weight._storage
    state = storage, storage.version, weight._edge, dtype, mode.grad_enabled, mode.inference
    entry = settings.weights.get(weight)
    if entry is None or entry[0] != state:
        entry = settings.weights[weight] = state, weight.to(dtype)
    return entry[1]
