"""Norms by batch, instance, group and root mean square, and of local responses."""

from math import prod

from serrate.core.calling import takes_tensors
from serrate.core.tensor import Tensor
from serrate.operators.channel_norms import functions
from serrate.operators.channel_norms.functions import local_response_norm
from serrate.operators.normalization import rms_norm

__all__ = ["batch_norm", "group_norm", "instance_norm", "local_response_norm", "rms_norm"]


def _check_spread(name: str, input: Tensor, count: int) -> None:
    if count == 1 and input.ndim > 1:
        raise ValueError(
            f"{name}: an input of shape {list(input.shape)} has one value for each statistic, "
            "which says nothing of the spread; pass more"
        )


@takes_tensors
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of `[batch, channels, ...]`, then apply `weight` and `bias`.

    Training uses the batch's statistics, and moves any running ones towards them by `momentum`.
    Otherwise the running ones are used.
    """
    if training:
        shape = input._items()._shape if input.is_nested else input._shape  # type: ignore[attr-defined]
        _check_spread("batch_norm", input, prod(shape[:1] + shape[2:]))
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: `eps` is {eps}; pass more than 0, or 0 when not training")
    settings = weight, bias, running_mean, running_var, training, momentum, eps
    if input._shape == (0,):  # An empty batch may lack its channels too.
        return functions.batch_norm(input.view(0, 0), *settings).view(0)
    return functions.batch_norm(input, *settings)


@takes_tensors
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each sample by itself. Running statistics follow the samples' average."""
    if use_input_stats:
        _check_spread("instance_norm", input, prod(input._shape[2:]))
    return functions.instance_norm(
        input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps
    )


@takes_tensors
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each group of a sample's channels, then apply each channel's weight and bias."""
    if input.numel() == num_groups and input._shape[1:2] == (num_groups,):
        _check_spread("group_norm", input, 1)
    return functions.group_norm(input, num_groups, weight, bias, eps)
