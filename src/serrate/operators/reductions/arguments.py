"""The arguments that reductions share, and what they do to shapes."""

from functools import lru_cache
from math import prod
from operator import index
from typing import Any

from serrate.core.dtypes import dtype
from serrate.core.geometry import Dims, Shape, as_integers, wrap_dims
from serrate.core.registry import OPERATORS
from serrate.core.tensor import Tensor

PAIR = ("values", "indices")


def named(name: str, *results: Any) -> Any:
    """A composite's results, in the named tuple that its `outputs` describe."""
    return OPERATORS[name].results_type(*results)


def axes_of(dim: Dims, rank: int, name: str = "reduction") -> Shape:
    """The dimensions in ascending order. None or an empty list names all, and a scalar has none."""
    if type(dim) is int and -rank <= dim < rank:
        return (dim % rank,)
    if dim is None:
        return tuple(range(rank))
    return _axes(name, as_integers(name, "a dimension", dim), rank)


@lru_cache(maxsize=1024)
def _axes(name: str, dims: Shape, rank: int) -> Shape:
    wrapped = wrap_dims(name, dims, rank)
    return tuple(sorted(wrapped) if dims and rank else range(rank))


def reduced_shape(name: str, input: Tensor, dim: Dims, keepdim: bool) -> Shape:
    shape = input._shape
    if keepdim is not False and keepdim is not True:
        raise TypeError(
            f"{name}: `keepdim` is {keepdim!r}; pass a bool, and several dimensions as one tuple"
        )
    if dim is None and not keepdim:
        return ()
    return without(shape, axes_of(dim, len(shape), name), keepdim)


@lru_cache(maxsize=4096)
def without(shape: Shape, axes: Shape, keepdim: bool) -> Shape:
    if keepdim:
        return tuple([1 if dim in axes else size for dim, size in enumerate(shape)])
    return tuple([size for dim, size in enumerate(shape) if dim not in axes])


def count_of(shape: Shape, dim: Dims) -> int:
    """How many elements go into each result."""
    return prod([shape[axis] for axis in axes_of(dim, len(shape))])


def restored(reduced: Tensor, shape: Shape, dim: Dims) -> Tensor:
    """A result, or its gradient, with the dimensions that make it broadcast against the input."""
    if not reduced._shape or len(reduced._shape) == len(shape):
        return reduced
    return reduced.reshape(without(shape, axes_of(dim, len(shape)), True))


def around(shape: Shape, dim: int) -> tuple[int, int, int]:
    """The number of elements before a dimension, along it and after it."""
    if not shape:
        return 1, 1, 1
    dim = index(dim) % len(shape)
    return prod(shape[:dim]), shape[dim], prod(shape[dim + 1 :])


def check_floating(name: str, given: dtype) -> None:
    if not given.is_floating_point:
        raise RuntimeError(f"{name}: it needs floating point, not {given}; convert with float()")
