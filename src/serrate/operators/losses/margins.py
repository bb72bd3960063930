"""Losses that want a score or a distance to lead another by a margin."""

from collections.abc import Callable
from functools import partial

from serrate.core import dtypes, geometry
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.losses.common import (
    Flag,
    chosen_reduction,
    float_dtype,
    loss,
    reduced,
    result_dtype,
    wide,
)
from serrate.operators.pairs import pairwise_distance
from serrate.operators.pointwise.activations import logsigmoid
from serrate.operators.pointwise.arithmetic import choose

Distance = Callable[[Tensor, Tensor], Tensor]

_LEAST_SQUARE = 1e-12


@loss
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance itself where the target is 1, and `max(0, margin - input)` where it is -1."""
    reduction = chosen_reduction("hinge_embedding_loss", reduction, size_average, reduce)
    dtype = result_dtype("hinge_embedding_loss", input)
    input = wide(input, dtype)
    losses = choose(target != -1, input, 0) + choose(target != 1, (margin - input).clamp(min=0), 0)
    return reduced(losses, reduction, dtype)


@loss
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cosine` for rows whose target is 1, and `max(0, cosine - margin)` where it is -1."""
    name = "cosine_embedding_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    float_dtype(name, target)
    dtype = float_dtype(name, input1, input2)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        shapes = [list(each._shape) for each in (input1, input2, target)]
        raise RuntimeError(f"{name}: the shapes are {shapes}; pass [N, D], [N, D] and [N]")
    left, right = wide(input1, dtype), wide(input2, dtype)
    squares = [each.square().sum(-1) + _LEAST_SQUARE for each in (left, right)]
    cosine = (left * right).sum(-1) / (squares[0] * squares[1]).sqrt()
    apart = choose(target == -1, (cosine - margin).clamp(min=0), 0)
    return reduced(choose(target == 1, 1 - cosine, apart), reduction, dtype)


@loss
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`: the log loss for targets of 1 and -1."""
    name = "soft_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    result_dtype(name, input, target)
    dtype = result_dtype(name, input)
    if geometry.broadcast(name, input._shape, target._shape) != input._shape:
        raise RuntimeError(
            f"{name}: the target has shape {list(target._shape)}; "
            f"pass one that broadcasts to the input's, {list(input._shape)}"
        )
    return reduced(-logsigmoid(wide(input, dtype) * target), reduction, dtype)


@composite(api=Api.INTERNAL)
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """The log loss of each class's own logit, averaged over the last dimension."""
    name = "multilabel_soft_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    dtype = result_dtype(name, input, target, input if weight is None else weight)
    input, target = wide(input, dtype), wide(target, dtype)
    losses = (target - 1) * logsigmoid(-input) - target * logsigmoid(input)
    return reduced((losses if weight is None else losses * weight).mean(-1), reduction, dtype)


def _score_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The scores as [samples, classes], in float32 or wider."""
    result_dtype(name, input, target)
    dtype = result_dtype(name, input)
    if input.ndim > 2 or input._shape[-1:] == (0,):
        raise RuntimeError(
            f"{name}: the input has shape {list(input._shape)}; pass [N, C] or [C], with C > 0"
        )
    if target._dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: the target is {target._dtype}; pass classes as int64")
    return wide(input, dtype).reshape((1, 1, *input._shape)[-2:])


def _check_classes(name: str, target: Tensor, least: int, count: int) -> None:
    if not target.is_meta and (wrong := (target < least) | (target >= count)).any():
        raise RuntimeError(
            f"{name}: the target holds {target[wrong][0].item()}; pass from {least} to {count - 1}"
        )


@loss
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - input[target] + input[other]) ** p`, summed and divided by the classes."""
    name = "multi_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    if p not in (1, 2):
        raise ValueError(f"{name}: `p` is {p}; pass 1 or 2")
    scores = _score_rows(name, input, target)
    samples, classes = scores._shape
    if target.ndim > 1 or target.numel() != samples:
        raise RuntimeError(
            f"{name}: the target has shape {list(target._shape)}; pass {samples} classes"
        )
    if weight is not None and weight._shape != (classes,):
        raise (RuntimeError if weight.ndim == 1 else ValueError)(
            f"{name}: `weight` has shape {list(weight._shape)}; pass [{classes}]"
        )
    _check_classes(name, target, 0, classes)
    chosen = target.reshape(samples, 1)
    shortfalls = (scores - scores.gather(1, chosen) + margin).relu().scatter(1, chosen, 0.0)
    losses = (shortfalls if p == 1 else shortfalls.square()).mean(1).view(target._shape)
    return reduced(losses if weight is None else losses * weight[target], reduction, input._dtype)


@loss
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, 1 - input[listed] + input[other])`, summed over pairs and divided by the classes.

    Each row of the target lists its classes, up to the first -1.
    """
    name = "multilabel_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    scores = _score_rows(name, input, target)
    if (target._shape or (1,)) != (input._shape or (1,)):
        raise RuntimeError(
            f"{name}: the target has shape {list(target._shape)}; pass {list(input._shape)}"
        )
    _check_classes(name, target, -1, scores._shape[1])
    target = target.reshape(scores._shape)
    listed = (target < 0).cumsum(1) == 0
    if not target.is_meta:  # The pairs take memory, so leave out the columns that no row uses.
        longest = int(listed.any(0).sum())
        target, listed = target[:, :longest], listed[:, :longest]
    classes = target.clamp(min=0)
    others = target.new_zeros(scores._shape).scatter_add(1, classes, listed.long()) == 0
    shortfalls = (scores.unsqueeze(1) - scores.gather(1, classes).unsqueeze(2) + 1).relu()
    counted = choose(listed.unsqueeze(2) & others.unsqueeze(1), shortfalls, 0)
    return reduced(counted.sum(1).mean(1).view(input._shape[:-1]), reduction, input._dtype)


def check_margin(name: str, margin: float) -> None:
    if not margin > 0:
        raise ValueError(f"{name}: the margin is {margin}; pass a positive number")


def _triplet_losses(
    name: str, triplet: tuple[Tensor, ...], distance: Distance, margin: float, swap: bool
) -> Tensor:
    check_margin(name, margin)
    anchor, positive, negative = triplet
    if not anchor.ndim == positive.ndim == negative.ndim:
        shapes = [list(each._shape) for each in triplet]
        raise RuntimeError(f"{name}: the shapes are {shapes}; give them all as many dimensions")
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return (margin + near - far).clamp(min=0)


@loss
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """How far the negative falls short of being `margin` farther from the anchor than the positive.

    Distances are `pairwise_distance`. With `swap` the negative's is to the nearer of the others.
    """
    name = "triplet_margin_loss"
    reduction = chosen_reduction(name, reduction, size_average, reduce)
    dtype = float_dtype(name, anchor, positive, negative)
    triplet = tuple(wide(each, dtype) for each in (anchor, positive, negative))
    distance = partial(pairwise_distance, p=p, eps=eps)
    return reduced(_triplet_losses(name, triplet, distance, margin, swap), reduction, dtype)


@composite(api=Api.INTERNAL)
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with a distance of your own."""
    name, triplet = "triplet_margin_with_distance_loss", (anchor, positive, negative)
    reduction = chosen_reduction(name, reduction)
    if distance_function is None:
        return triplet_margin_loss(*triplet, margin=margin, swap=swap, reduction=reduction)
    losses = _triplet_losses(name, triplet, distance_function, margin, swap)
    return reduced(losses, reduction, losses._dtype)
