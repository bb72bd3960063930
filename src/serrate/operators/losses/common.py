"""What all losses share: reductions, and the checks of their arguments."""

from typing import Any

from serrate.core import dtypes
from serrate.core.errors import warn
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.pointwise.define import promote

Flag = bool | None
loss = composite(api=Api.INTERNAL, autocast="float32")


def chosen_reduction(
    name: str, reduction: str, size_average: Flag = None, reduce: Flag = None, also: str = "mean"
) -> str:
    """The reduction that is asked for, by its name or by the two older flags.

    `also` names one that only this loss has.
    """
    if size_average is not None or reduce is not None:
        averaged = "mean" if size_average is None or size_average else "sum"
        reduction = averaged if reduce is None or reduce else "none"
        warn(
            f"{name}: `size_average` and `reduce` are deprecated; pass reduction={reduction!r}",
        )
    if reduction not in ("none", "mean", "sum", also):
        raise ValueError(f"{name}: the reduction is {reduction!r}; pass 'mean', 'sum' or 'none'")
    return reduction


def reduced(losses: Any, reduction: str, dtype: dtypes.dtype, shares: Any = None) -> Tensor:
    """With `shares`, the mean divides by their sum instead of the number of losses."""
    if reduction != "none":
        losses = losses.mean() if reduction == "mean" and shares is None else losses.sum()
        if reduction == "mean" and shares is not None:
            losses = losses / shares.sum()
    return losses if losses._dtype is dtype else losses.to(dtype)


def _promoted(name: str, tensors: tuple[Tensor, ...]) -> dtypes.dtype:
    for each in tensors:
        if not isinstance(each, Tensor):
            raise TypeError(f"{name}: got a {type(each).__name__}; pass tensors")
    return promote(tensors)


def float_dtype(name: str, *tensors: Tensor) -> dtypes.dtype:
    """For a loss that takes integers too, as the default float."""
    dtype = _promoted(name, tensors)
    return dtype if dtype.is_floating_point else dtypes.get_default_dtype()


def result_dtype(name: str, *tensors: Tensor) -> dtypes.dtype:
    dtype = _promoted(name, tensors)
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: it takes floats, but got {dtype}; convert with float()")
    return dtype


def wide(tensor: Tensor, dtype: dtypes.dtype) -> Tensor:
    dtype = dtypes.widened(dtype)
    return tensor if tensor._dtype is dtype else tensor.to(dtype)


def check_same_shape(name: str, what: str, other: Tensor, input: Tensor) -> None:
    if other._shape != input._shape:
        raise ValueError(
            f"{name}: the input has shape {list(input._shape)} and `{what}` has "
            f"{list(other._shape)}; give them the same shape"
        )
