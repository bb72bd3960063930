"""Kernels for the common cases of operators that have none, such as hashing ids by `ids % rows`."""

from typing import Any

from serrate.core import dtypes
from serrate.core.operator import Operand, Operator
from serrate.core.tensor import Tensor
from serrate.operators.pointwise.define import Pointwise

_COST = 8


def remainder(input: Operand, other: Operand) -> Any:
    return input % other


def floor_divide(input: Operand, other: Operand) -> Any:
    return input // other


_BY_POSITIVE = {
    each.__name__: Pointwise(each, "numbers", "same", _COST) for each in (remainder, floor_divide)
}


def with_kernel(op: Operator, args: tuple[Any, ...]) -> Operator:
    """The operator itself, unless it divides integers by a number that cannot be 0."""
    if op.fill is not None or op.name not in _BY_POSITIVE:
        return op
    input, other = args
    is_integer = isinstance(input, Tensor) and input._dtype in dtypes.INTEGERS
    fits = is_integer and type(other) is int and 0 < other <= dtypes.iinfo(input._dtype).max
    return _BY_POSITIVE[op.name] if fits else op
