"""Python's operators on tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from serrate.core.dtypes import ANY_NUMBERS
from serrate.core.registry import OPERATORS, attach, method
from serrate.core.tensor import Tensor
from serrate.operators import matmul, pointwise  # noqa: F401
from serrate.operators.creation import as_tensor

_OPERANDS = (Tensor, *ANY_NUMBERS)
_ARITHMETIC = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "true_divide",
    "div": "true_divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}


def _binary(call: Callable[..., Tensor], reflected: bool = False) -> Callable[..., Tensor]:
    def apply(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            other = as_tensor(other)
        return call(other, self) if reflected else call(self, other)

    return apply


def _attach_all() -> None:
    ops: dict[str, Any] = OPERATORS
    for symbol, name in _ARITHMETIC.items():
        attach(f"__{symbol}__", _binary(ops[name].__call__))
        attach(f"__r{symbol}__", _binary(ops[name].__call__, reflected=True))
        attach(f"__i{symbol}__", _binary(ops[name].inplace))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        attach(f"__{name}__", _binary(ops[name].__call__))
    for symbol, name in {"neg": "neg", "abs": "abs", "invert": "bitwise_not"}.items():
        attach(f"__{symbol}__", ops[name].__call__)
    attach("__matmul__", _binary(matmul.matmul))
    attach("__rmatmul__", _binary(matmul.matmul, reflected=True))


_attach_all()


@method
def __pos__(self: Tensor) -> Tensor:
    return self


@method
def __iter__(self: Tensor) -> Any:
    if not self.ndim:
        raise TypeError("iter: a scalar tensor has nothing to iterate over; use item()")
    return iter(self.unbind(0))


@method
def __contains__(self: Tensor, element: Any) -> bool:
    return bool(self.eq(element).any())
