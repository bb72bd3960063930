"""Which of the operators that were written for real numbers take complex ones, and how.

The dispatcher refuses complex numbers to any operator that neither is here nor declares them.
"""

from typing import Any

import numpy as np

from serrate.core import dtypes
from serrate.core.geometry import Dims
from serrate.core.registry import OPERATORS
from serrate.core.tensor import Spec, Tensor
from serrate.operators import creation, indexing, joining, matmul, reductions  # noqa: F401
from serrate.operators.complex_numbers.parts import sgn
from serrate.operators.pointwise.arithmetic import choose
from serrate.operators.pointwise.define import complex_pointwise
from serrate.operators.reductions.arguments import axes_of, count_of, reduced_shape

# Elementwise

# Their own formulas are plain arithmetic, which NumPy can follow.
for _name in (
    *("add", "sub", "mul", "neg", "true_divide", "addcmul", "addcdiv", "reciprocal", "square"),
    *("eq", "ne", "sigmoid_backward", "tanh_backward"),
):
    complex_pointwise(OPERATORS[_name])


def _log1p(z: np.ndarray) -> Any:
    """NumPy's loses the real part near zero."""
    near = np.log1p(z.real * (2 + z.real) + z.imag**2) / 2 + 1j * np.angle(1 + z)
    return np.where(np.abs(z) < 0.5, near, np.log(1 + z))


def _lerp(input: np.ndarray, end: np.ndarray, weight: np.ndarray) -> Any:
    gap = end - input
    return np.where(np.abs(weight) < 0.5, input + weight * gap, end - (1 - weight) * gap)


_ELEMENTWISE: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10")},
    **{name: getattr(np, name) for name in ("sqrt", "sin", "cos", "tan", "tanh")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite")},
    **{f"logical_{name}": getattr(np, f"logical_{name}") for name in ("not", "and", "or", "xor")},
    "log1p": _log1p,
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "lerp": _lerp,
    "choose": np.where,
    "replace_masked": lambda input, mask, value: np.where(mask, value, input),
}
for _name, _expression in _ELEMENTWISE.items():
    complex_pointwise(OPERATORS[_name], _expression)

complex_pointwise(OPERATORS["abs"], np.abs, "real", holomorphic=False).derivative(
    input=lambda grad, input: grad * sgn(input)
)


def _pow_by_exponent(grad: Tensor, input: Any, exponent: Tensor, result: Tensor) -> Tensor:
    base = input.to(result.dtype) if isinstance(input, Tensor) else result.new_full((), input)
    return grad * choose((base == 0) & (exponent.real >= 0), 0, result * base.log())


complex_pointwise(OPERATORS["pow"], np.power).derivative(exponent=_pow_by_exponent)

# Moving elements. Their gradients only move elements too, so they need no conjugates.

for _name in ("cat", "flip", "constant_pad"):
    OPERATORS[_name].takes_complex = True
for _name in ("lookup", "collect", "argwhere", "count_nonzero", "all", "any"):
    OPERATORS[_name].complex_form()

# Products

for _name in ("mm", "bmm"):
    OPERATORS[_name].complex_form(np.matmul, holomorphic=True)
OPERATORS["linear"].complex_form(
    lambda input, weight, bias: input @ weight.T + (0 if bias is None else bias), holomorphic=True
)

# Totals


def _total_dtype(name: str, input: Tensor, dtype: Any) -> dtypes.dtype:
    found = input._dtype if dtype is None else dtypes.as_dtype(name, dtype)
    if input._dtype.is_complex and not found.is_complex:
        raise RuntimeError(f"{name}: complex numbers do not fit in {found}; pass their real parts")
    return found


def _define_total(name: str, total: Any) -> None:
    def rule(input: Tensor, dim: Dims, keepdim: bool, dtype: Any) -> Spec:
        return Spec(reduced_shape(name, input, dim, keepdim), _total_dtype(name, input, dtype))

    def twin(input: np.ndarray, dim: Dims, keepdim: bool, dtype: Any) -> Any:
        found = total(input, axes_of(dim, input.ndim), np.complex128, keepdims=keepdim)
        return found / count_of(input.shape, dim) if name == "mean" else found

    OPERATORS[name].complex_form(twin, rule=rule, holomorphic=name == "prod")


_define_total("sum", np.sum)
_define_total("mean", np.sum)
_define_total("prod", np.prod)
