"""Losses that compare distributions, or score a target under one."""

import math

from serrate.core.errors import warn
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
from serrate.operators.pointwise.arithmetic import choose


@loss
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Flag = None,
    reduce: Flag = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, where the input holds log-probabilities.

    The reduction "batchmean" gives the mean Kullback-Leibler divergence of a batch.
    """
    reduction = chosen_reduction("kl_div", reduction, size_average, reduce, also="batchmean")
    result_dtype("kl_div", input)
    result_dtype("kl_div", target)
    dtype = result_dtype("kl_div", input, target)
    if reduction == "mean":
        warn(
            "kl_div: 'mean' divides by the number of classes too; for the mean divergence, "
            "pass reduction='batchmean'",
        )
    target = wide(target, dtype)
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (choose(target == 0, 1, target).log() - input)
    if reduction == "batchmean":
        return (losses.sum() / (input._shape[0] if input.ndim else 1)).to(dtype)
    return reduced(losses, reduction, dtype)


@loss
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Flag = None,
    eps: float = 1e-8,
    reduce: Flag = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of counts, given Poisson rates or with `log_input` their logarithms.

    The term `log(target!)` is left out, unless `full` asks for Stirling's approximation of it.
    """
    reduction = chosen_reduction("poisson_nll_loss", reduction, size_average, reduce)
    dtype = float_dtype("poisson_nll_loss", input, target)
    input, target = wide(input, dtype), wide(target, dtype)
    rate, log_rate = (input.exp(), input) if log_input else (input, (input + eps).log())
    losses = rate - target * log_rate
    if full:
        count = target.clamp(min=1)
        stirling = count * (count.log() - 1) + 0.5 * (count * math.tau).log()
        losses = losses + choose(target > 1, stirling, 0)
    return reduced(losses, reduction, dtype)


def _variances(input: Tensor, var: Tensor | float) -> Tensor:
    """As a tensor that broadcasts to the input."""
    if not isinstance(var, Tensor):
        var = input.new_full([1] * input.ndim, var)
    elif var.ndim < input.ndim and var._shape == input._shape[:-1]:
        var = var.unsqueeze(-1)
    sizes = zip(var._shape, input._shape, strict=False)
    if var.ndim != input.ndim or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"gaussian_nll_loss: `var` has shape {list(var._shape)}; pass the input's, "
            f"{list(input._shape)}, perhaps with sizes of 1 or without its last dimension"
        )
    if not var.is_meta and (var < 0).any():
        raise ValueError(f"gaussian_nll_loss: `var` holds {var.min().item()}; pass zero or more")
    return var


@composite(api=Api.INTERNAL)
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of the target, given the means and variances of normal laws.

    A variance below `eps` counts as `eps`, and gets its gradient. `full` adds the constant term.
    """
    reduction = chosen_reduction("gaussian_nll_loss", reduction)
    dtype = result_dtype(
        "gaussian_nll_loss", input, target, var if isinstance(var, Tensor) else input
    )
    input = wide(input, dtype)
    var = wide(_variances(input, var), dtype)
    var = choose(var < eps, var - var.detach() + eps, var)
    losses = var.log() + (input - target).square() / var
    return reduced(0.5 * (losses + math.log(math.tau) if full else losses), reduction, dtype)
