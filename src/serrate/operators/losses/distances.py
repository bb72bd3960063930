"""Losses on the difference of two tensors."""

from typing import Any

from serrate.core import dtypes, geometry
from serrate.core.dtypes import Number
from serrate.core.errors import warn
from serrate.core.operator import Api, Element
from serrate.core.tensor import Tensor
from serrate.operators.losses.common import (
    Flag,
    check_same_shape,
    chosen_reduction,
    float_dtype,
    loss,
    reduced,
    result_dtype,
    wide,
)
from serrate.operators.pointwise.define import pointwise


def _differences(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None = None
) -> tuple[Tensor, dtypes.dtype]:
    dtype = result_dtype(name, input, target, input if weight is None else weight)
    if weight is not None:
        check_same_shape(name, "weight", weight, input)
    if input._shape != target._shape:
        shape = geometry.broadcast(name, input._shape, target._shape)
        warn(
            f"{name}: the input has shape {list(input._shape)} and the target has "
            f"{list(target._shape)}, so both are broadcast to {list(shape)}; that is seldom meant",
        )
    return wide(input, dtype) - target, dtype


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str, dtype: dtypes.dtype) -> Tensor:
    if weight is None:
        return reduced(losses, reduction, dtype)
    return reduced(losses * weight, reduction, dtype, wide(weight, dtype))


@loss
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences. With `weight`, the mean divides by the weights' sum."""
    reduction = chosen_reduction("mse_loss", reduction, size_average, reduce)
    differences, dtype = _differences("mse_loss", input, target, weight)
    return _weighted(differences.square(), weight, reduction, dtype)


@loss
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences. With `weight`, the mean divides by the weights' sum."""
    reduction = chosen_reduction("l1_loss", reduction, size_average, reduce)
    differences, dtype = _differences("l1_loss", input, target, weight)
    return _weighted(differences.abs(), weight, reduction, dtype)


@pointwise("floats", api=Api.INTERNAL)
def huber(input: Element, delta: Number, scale: Number) -> Any:
    """`scale` times a curve that is `input**2 / 2` within `delta` of zero, and straight beyond."""
    size = abs(input)
    return 0.5 * size * (size * scale) if size < delta else (size - 0.5 * delta) * (delta * scale)


huber.derivative(input=lambda grad, input, delta, scale: grad * input.clamp(-delta, delta) * scale)


@loss
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`d**2 / (2 * beta)` for a difference `d` below `beta`, and otherwise `|d| - beta / 2`."""
    reduction = chosen_reduction("smooth_l1_loss", reduction, size_average, reduce)
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: `beta` is {beta}; pass zero or more")
    differences, dtype = _differences("smooth_l1_loss", input, target)
    losses = huber(differences, beta, 1 / beta) if beta else differences.abs()
    return reduced(losses, reduction, dtype)


@loss
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """`d**2 / 2` for a difference `d` below `delta`, and otherwise `delta * (|d| - delta / 2)`.

    The mean divides by the number of elements, with or without `weight`.
    """
    reduction = chosen_reduction("huber_loss", reduction)
    if not delta > 0:
        raise RuntimeError(f"huber_loss: `delta` is {delta}; pass a positive number")
    differences, dtype = _differences("huber_loss", input, target, weight)
    losses = huber(differences, delta, 1.0)
    return reduced(losses if weight is None else losses * weight, reduction, dtype)


@loss
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`: a target of 1 wants `input1` the higher."""
    name = "margin_ranking_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    dtype = float_dtype(name, input1, input2, target)
    if not input1.ndim == input2.ndim == target.ndim:
        shapes = [list(each._shape) for each in (input1, input2, target)]
        raise RuntimeError(f"{name}: the shapes are {shapes}; give them all as many dimensions")
    lead = (wide(input1, dtype) - input2) * target
    return reduced((margin - lead).clamp(min=0), reduction, dtype)
