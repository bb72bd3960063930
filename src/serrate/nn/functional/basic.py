"""Layers as plain functions, which take their weights as arguments."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from serrate import _functions
from serrate.core import dtypes
from serrate.core.calling import takes_tensors
from serrate.core.registry import Primitive
from serrate.core.tensor import Tensor
from serrate.operators import indexing, matmul
from serrate.operators.embedding import embedding, embedding_bag
from serrate.operators.indexing import one_hot
from serrate.operators.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from serrate.operators.normalization import layer_norm
from serrate.operators.pointwise import activations
from serrate.operators.random import dropout
from serrate.operators.resampling.borders import pad_from_input

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "embedding_bag",
    "gelu",
    "hardtanh",
    "huber_loss",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
]


def _function(op: Primitive) -> Callable[..., Tensor]:
    """The operator as a plain function, with its name, signature and docstring."""
    return op.__call__


sigmoid, tanh = _functions.sigmoid, _functions.tanh
logsigmoid, softplus = _function(activations.logsigmoid), _function(activations.softplus)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over the input's last dimension."""
    if not isinstance(weight, Tensor) or not (bias is None or isinstance(bias, Tensor)):
        return matmul.linear(input, weight, bias)  # It says which is wrong.
    if len(weight._shape) == 1:  # One output, with no dimension of its own.
        product = input @ weight
        return product if bias is None else product + bias
    if bias is not None and (len(bias._shape) != 1 or bias._shape == (1,) != weight._shape[:1]):
        product = matmul.linear(input, weight, None)  # The fused bias is one for each output.
        return product + bias.expand(product.shape)
    return matmul.linear(input, weight, bias)


def _activate(op: Any, inplace: bool, *args: Any) -> Tensor:
    return op.inplace(*args) if inplace else op(*args)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """The value if it is positive, and otherwise zero."""
    return input.relu_() if inplace else activations.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """The value if it is positive, and otherwise that times the slope."""
    return _activate(activations.leaky_relu, inplace, input, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """The value if it is positive, and otherwise `alpha * (exp(input) - 1)`."""
    return _activate(activations.elu, inplace, input, alpha)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """The value times its sigmoid."""
    return _activate(activations.silu, inplace, input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The value times the standard normal distribution function, exact or approximated by
    "tanh"."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate is {approximate!r}; use 'none' or 'tanh'")
    return activations.gelu(input) if approximate == "none" else activations.gelu_tanh(input)


@takes_tensors
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """The value, kept between two bounds. At a bound itself the gradient is zero."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}; swap them")
    if not input.is_floating_point():
        min_val, max_val = int(min_val), int(max_val)
    if input.requires_grad:  # `clamp` would let the gradient through at the bounds.
        result = input.masked_fill(input <= min_val, min_val).masked_fill(input >= max_val, max_val)
        return input.copy_(result) if inplace else result
    return input.clamp_(min_val, max_val) if inplace else input.clamp(min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """The value, kept between zero and six."""
    return hardtanh(input, 0.0, 6.0, inplace)


@takes_tensors
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one in all, or one for each index of dimension 1."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels) or weight.dtype is not input.dtype:
        raise RuntimeError(
            f"prelu: the weight is {weight.dtype} of shape {list(weight.shape)}; "
            f"it must be {input.dtype} of shape [1] or [{channels}]"
        )
    shape = [weight.numel() if dim == 1 else 1 for dim in range(input.ndim)]
    return _functions.where(input > 0, input, input * weight.reshape(shape))


def _softmax_dim(name: str, input: Tensor, dim: int | None, stacklevel: int) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warnings.warn(f"{name}: no dim was given, so it is {dim}; pass one", stacklevel=stacklevel)
    return dim


@takes_tensors
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """Scores as probabilities that sum to one along `dim`, after any conversion to `dtype`."""
    return input.softmax(_softmax_dim("softmax", input, dim, _stacklevel), dtype)


@takes_tensors
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    """The logarithm of `softmax`, without overflow."""
    return input.log_softmax(_softmax_dim("log_softmax", input, dim, _stacklevel), dtype)


def _unit(input: Tensor, p: float, dim: Any, eps: float) -> Tensor:
    """`normalize`, left in float32 or wider, where neither `eps` nor a norm is out of range."""
    wide = input.to(dtypes.widened(input.dtype))
    return wide / wide.norm(p, dim, True).clamp(min=eps)


@takes_tensors
def normalize(
    input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """The vectors along `dim`, each divided by its p-norm, or by `eps` if that is larger."""
    unit = _unit(input, p, dim, eps).to(input.dtype)
    return unit if out is None else _functions.mul(unit, 1, out=out)


@takes_tensors
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosines of the angles between vectors along `dim`.

    No norm is taken as less than `eps`.
    """
    dtype = dtypes.promote_types(x1.dtype, x2.dtype)
    if not dtype.is_floating_point or not eps >= 0:
        raise RuntimeError(
            f"cosine_similarity: got {dtype} and eps={eps}; pass floats, and zero or more"
        )
    left, right = _functions.broadcast_tensors(x1.to(dtype), x2.to(dtype))
    return (_unit(left, 2, dim, eps) * _unit(right, 2, dim, eps)).sum(dim).to(dtype)


@takes_tensors
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """With a border. The widths are in pairs, last dimension first, and negative ones trim.

    It holds `value` or zeros, unless `mode` is "reflect", "replicate" or "circular".
    """
    if mode == "constant":
        return indexing.pad(input, pad, 0 if value is None else value)
    if value:
        raise RuntimeError(f"pad: {mode} mode has no use for the value {value}; leave it out")
    return pad_from_input(input, pad, mode)
