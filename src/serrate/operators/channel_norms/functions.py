"""Batch, instance, group and local response norm, with the arguments of PyTorch's operators.

`cudnn_enabled` permits a library for GPUs, so on a CPU either value gives the same.
"""

from math import prod
from typing import Any

from serrate.core import dtypes, geometry
from serrate.core.operator import Api
from serrate.core.registry import composite
from serrate.core.tensor import Tensor
from serrate.operators.channel_norms.primitives import (
    check_channels,
    normalise_channels,
    track_statistics,
)
from serrate.operators.normalization import statistics_dtype
from serrate.operators.pooling.averages import pool_mean
from serrate.operators.pooling.covers import Sliding
from serrate.operators.sliding import Window


def _with_running(
    name: str,
    operands: tuple[Any, ...],
    running: tuple[Any, Any],
    training: bool,
    momentum: float,
    eps: float,
    groups: int,
) -> Any:
    """Normalise by the running statistics, or when training by the input's, which update them."""
    running_mean, running_var = running
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError(
                f"{name}: `running_mean` or `running_var` is None; "
                "pass both, or use the input's own statistics"
            )
        return normalise_channels(operands, running_mean, running_var, 0, eps, name)
    if (running_mean is None) != (running_var is None):
        raise ValueError(
            f"{name}: one of `running_mean` and `running_var` is None; pass both or neither"
        )
    results = normalise_channels(operands, None, None, groups, eps, name)
    if running_mean is not None:
        input = operands[0]
        check_channels(name, input, groups, running_mean=running_mean, running_var=running_var)
        size = prod(input._shape[2:]) * (1 if groups else input._shape[0])
        if 0 not in input._shape:
            mean, variance = results.mean.detach(), results.variance.detach()
            track_statistics(*running, mean, variance, momentum, size)
    return results


@composite(api=Api.FUNCTION)
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """Normalise each channel across the batch, then apply `weight` and `bias`.

    Training uses the batch's statistics, and moves any running ones towards them by `momentum`.
    Otherwise the running ones are used.
    """
    operands, running = (input, weight, bias), (running_mean, running_var)
    return _with_running("batch_norm", operands, running, training, momentum, eps, 0).output


@composite(api=Api.FUNCTION, out=True)
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm`, and the batch's means and reciprocal deviations, which have no gradients.

    Those two are empty unless training.
    """
    operands, running = (input, weight, bias), (running_mean, running_var)
    output, mean, variance = _with_running(
        "batch_norm", operands, running, training, momentum, eps, 0
    )
    dtype = statistics_dtype(*operands, *running)
    if not training:
        return output, input.new_empty(0, dtype=dtype), input.new_empty(0, dtype=dtype)
    return output, mean.detach().to(dtype), (variance.detach() + eps).rsqrt().to(dtype)


@composite(api=Api.FUNCTION)
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    """`batch_norm` of each sample by itself. Running statistics follow the samples' average."""
    operands, running = (input, weight, bias), (running_mean, running_var)
    groups = input._shape[1] if input.ndim > 1 else 0
    name = "instance_norm"
    return _with_running(name, operands, running, use_input_stats, momentum, eps, groups).output


@composite(api=Api.FUNCTION, along=(-1,))
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Normalise each group of a sample's channels, then apply each channel's weight and bias."""
    groups = geometry.as_integer("group_norm", "`num_groups`", num_groups)
    if groups < 1:
        raise RuntimeError(f"group_norm: `num_groups` is {groups}; pass 1 or more")
    return normalise_channels((input, weight, bias), None, None, groups, eps, "group_norm").output


@composite(api=Api.FUNCTION)
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm` of the input seen as `[N, C, HxW]`, and the means and reciprocal deviations."""
    lines = input.reshape(N, C, HxW)
    output = group_norm(lines, group, weight, bias, eps).view(input.shape)
    sets = lines.reshape(N, group, C // group * HxW).to(dtypes.widened(input.dtype))
    mean, dtype = sets.mean(2, True), statistics_dtype(input, weight, bias)
    scale = ((sets - mean).square().mean(2) + eps).rsqrt()
    return output, mean.squeeze(2).to(dtype), scale.to(dtype)


@composite(api=Api.INTERNAL)
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` nearby
    channels."""
    name = "local_response_norm"
    size = geometry.as_integer(name, "`size`", size)
    if input.ndim < 3:
        raise ValueError(
            f"{name}: the input has shape {list(input.shape)}; pass 3 or more dimensions"
        )
    if not input.numel():
        return input
    wide = input.to(dtypes.widened(input.dtype))
    window = Window((size, 1), (1, 1), (size // 2, 0), ((size - 1) // 2, 0), (1, 1))
    squares = pool_mean(wide.square().flatten(2), Sliding(window, False), name).view(input.shape)
    result = wide / (squares * alpha + k).pow(beta)
    return result.to(input.dtype) if input.is_floating_point() else result
