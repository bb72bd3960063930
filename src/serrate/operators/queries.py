"""Small questions about a tensor, and methods that PyTorch also has as functions."""

from typing import Any

from serrate.core.operator import Api
from serrate.core.registry import FUNCTIONS, METHODS, attach, composite
from serrate.core.tensor import Tensor
from serrate.operators import (  # noqa: F401
    indexing,
    pointwise,
    special,
)


@composite()
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape."""
    return input._shape == other._shape


@composite()
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return input._dtype.is_signed


@composite()
def is_nonzero(input: Tensor) -> bool:
    """Whether the one element is other than zero."""
    return input.__bool__()


@composite()
def get_device(input: Tensor) -> int:
    """The index of the tensor's device, or -1 for one that has none, such as the CPU."""
    return -1 if input.device.index is None else input.device.index


@composite(api=Api.FUNCTION)
def detach(input: Tensor) -> Tensor:
    """The same elements with no history."""
    return input.detach()


def _never(name: str, meaning: str) -> None:
    def getter(self: Any) -> bool:
        return False

    getter.__doc__ = f"Whether the tensor is {meaning}, which none is."
    attach(name, property(getter))


_never("is_mps", "on an Apple GPU")
_never("is_xpu", "on an Intel GPU")
_never("is_quantized", "of a quantized dtype")
_never("is_sparse_csr", "stored as compressed rows")
_never("is_mkldnn", "in a oneDNN layout")

for _name in (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "clamp", "clamp_max"),
    *("clamp_min", "clip", "cos", "cosh", "erf", "erfc", "exp", "exp2", "expm1", "fill", "floor"),
    *("frac", "index_put", "log", "log10", "log1p", "log2", "logit", "nan_to_num", "neg"),
    *("reciprocal", "relu", "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "square", "tan"),
    *("tanh", "trunc", "zero", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh"),
    *("deg2rad", "fix", "gcd", "i0", "lcm", "ldexp", "negative", "rad2deg", "sinc", "xlogy"),
):
    FUNCTIONS[f"{_name}_"] = METHODS[f"{_name}_"]
