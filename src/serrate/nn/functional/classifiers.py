"""A linear layer and its cross-entropy together, which need not hold all the logits at once."""

import math
from collections.abc import Callable
from typing import Any

from serrate import _functions, autograd
from serrate.core import dtypes
from serrate.core.calling import takes_tensors
from serrate.core.tensor import Tensor
from serrate.nn.functional.basic import linear
from serrate.operators.losses.classes import cross_entropy
from serrate.operators.losses.common import chosen_reduction

__all__ = ["linear_cross_entropy"]

_POLICIES = ("accurate", "balanced", "compact", "auto")


class LinearCrossEntropyOptions:
    """Makes `linear_cross_entropy` score the batch in chunks, and each again in backward.

    A chunk has `batch_chunk_size` samples. Without that, "aspect_ratio:K" makes its logits a K-th
    of the input's size, "auto" is K = 2, and None takes the whole batch. Sums run in float32, or
    `acc_dtype` if that is wider, which meets every `acc_policy`. The graph can always be retained.
    """

    def __init__(
        self,
        allow_retain_graph: bool = False,
        batch_chunk_size: int | None = None,
        chunking_method: str | None = "auto",
        acc_policy: str = "auto",
        acc_dtype: dtypes.dtype | None = None,
    ) -> None:
        name, size = "LinearCrossEntropyOptions", batch_chunk_size
        if size is not None and not (isinstance(size, int) and size > 0):
            raise ValueError(f"{name}: `batch_chunk_size` is {size!r}; pass a positive integer")
        if acc_policy not in _POLICIES:
            raise ValueError(f"{name}: `acc_policy` is {acc_policy!r}; use one of {_POLICIES}")
        if chunking_method is not None:
            _divisor(chunking_method)
        self.allow_retain_graph, self.batch_chunk_size = allow_retain_graph, batch_chunk_size
        self.chunking_method, self.acc_policy = chunking_method, acc_policy
        self.acc_dtype = acc_dtype

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"LinearCrossEntropyOptions({settings})"

    def _chunk_size(self, samples: int, features: int, logits: int) -> int:
        if self.batch_chunk_size or self.chunking_method is None:
            return self.batch_chunk_size or samples
        return max(
            math.ceil(samples * features / max(logits, 1) / _divisor(self.chunking_method)), 1
        )


def _divisor(method: str) -> int:
    spelled = {"auto": "aspect_ratio:2", "aspect_ratio": "aspect_ratio:1"}.get(method, method)
    kind, _, number = spelled.partition(":")
    if kind != "aspect_ratio" or not number.isdecimal() or not int(number):
        raise ValueError(
            f"LinearCrossEntropyOptions: `chunking_method` is {method!r}; "
            "use 'auto', 'aspect_ratio', 'aspect_ratio:K' or None"
        )
    return int(number)


class _Rescored(autograd.Function):
    """`score(*tensors)`, which keeps only its arguments for backward."""

    @staticmethod
    def forward(ctx: Any, score: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
        ctx.score = score
        ctx.save_for_backward(*tensors)
        return score(*tensors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed, higher = ctx.needs_input_grad[1:], autograd.grad_mode.is_grad_enabled()
        with autograd.grad_mode.enable_grad():
            # Views tell the arguments apart, even if one was computed from another.
            tensors = [each if each is None else each.view_as(each) for each in ctx.saved_tensors]
            losses = ctx.score(*tensors)
        wanted: list[Any] = [
            each for each, is_needed in zip(tensors, needed, strict=True) if is_needed
        ]
        found = iter(autograd.grad(losses, wanted, grad, create_graph=higher, allow_unused=True))
        return None, *(next(found) if is_needed else None for is_needed in needed)


def _check(input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None) -> None:
    if not input.is_floating_point():
        raise RuntimeError(f"linear_cross_entropy: the input is {input.dtype}; pass floats")
    if (
        input.ndim not in (1, 2)
        or linear_weight.ndim < 2
        or (input.ndim == 1 and linear_weight.ndim > 2)
        or input.shape[-1] != linear_weight.shape[-1]
        or (linear_bias is not None and linear_bias.shape != linear_weight.shape[:-1])
    ):
        shapes = [
            list(each.shape) for each in (input, linear_weight, linear_bias) if each is not None
        ]
        raise RuntimeError(
            f"linear_cross_entropy: the input, weight and bias have shapes {shapes}; "
            "pass [N, F], [C, ..., F] and [C, ...], or [F], [C, F] and [C]"
        )


def _total_share(target: Tensor, weight: Tensor | None, ignored: int, dtype: dtypes.dtype) -> Any:
    """What the mean divides by."""
    if target.is_floating_point():
        return target.numel() // max(target.shape[1], 1)
    counted = target != ignored
    if weight is None:
        return counted.sum()
    return (weight.detach()[target.long() * counted] * counted).sum(dtype=dtype)


@takes_tensors
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`cross_entropy` of `linear(input, linear_weight, linear_bias)`.

    A weight of [C, ..., F] gives logits of [N, C, ...]. With `options`, only a chunk of them
    exists at a time.
    """
    reduction = chosen_reduction("linear_cross_entropy", reduction)
    _check(input, linear_weight, linear_bias)
    ignored, outputs = -100 if ignore_index is None else ignore_index, linear_weight.shape[:-1]

    def score(
        input: Tensor, matrix: Tensor, bias: Any, target: Tensor, how: str = "none"
    ) -> Tensor:
        logits = linear(input, matrix.flatten(0, -2), bias if bias is None else bias.flatten())
        return cross_entropy(
            logits.unflatten(-1, outputs),
            target,
            weight,
            ignore_index=ignored,
            reduction=how,
            label_smoothing=label_smoothing,
        )

    if options is None:
        return score(input, linear_weight, linear_bias, target, reduction)

    wide = dtypes.widened(dtypes.promote_types(input.dtype, options.acc_dtype or input.dtype))
    matrix, bias = linear_weight.to(wide), None if linear_bias is None else linear_bias.to(wide)
    if input.ndim == 1 or not len(input) or target.shape[:1] != input.shape[:1]:
        return score(input.to(wide), matrix, bias, target, reduction).to(input.dtype)
    size = options._chunk_size(len(input), input.shape[1], math.prod(outputs))
    chunks = zip(input.split(size), target.split(size), strict=True)
    losses = _functions.cat(
        [_Rescored.apply(score, rows.to(wide), matrix, bias, wanted) for rows, wanted in chunks]
    )
    if reduction != "none":
        losses = losses.sum()
    if reduction == "mean":
        losses = losses / _total_share(target, weight, ignored, wide)
    return losses.to(input.dtype)
