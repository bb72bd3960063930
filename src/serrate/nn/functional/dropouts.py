"""Dropout, of elements and of whole channels."""

from serrate.core.calling import takes_tensors
from serrate.core.errors import warn
from serrate.core.tensor import Tensor
from serrate.operators.dropout import check_probability, drop
from serrate.operators.random import dropout

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
]


@takes_tensors
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [N, C, L] or [C, L]."""
    check_probability("dropout1d", p, ValueError)
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: the shape is {list(input.shape)}; pass [N, C, L] or [C, L]")
    return drop("dropout1d", input, p, training, input.ndim - 1, inplace=inplace)


@takes_tensors
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [N, C, H, W]. Any other shape is taken as [N, C, ...]."""
    check_probability("dropout2d", p, ValueError)
    if input.ndim != 4:
        _warn("dropout2d", input, 2)
    return drop("dropout2d", input, p, training, 2, inplace=inplace)


@takes_tensors
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [N, C, D, H, W]. Any other shape is taken as [C, ...]."""
    check_probability("dropout3d", p, ValueError)
    if input.ndim not in (4, 5):
        _warn("dropout3d", input, 1)
    return drop("dropout3d", input, p, training, 2 if input.ndim == 5 else 1, inplace=inplace)


def _warn(name: str, input: Tensor, leading: int) -> None:
    warn(
        f"{name}: the shape is {list(input.shape)}, so dimension {leading - 1} is taken as the "
        "channels; use the dropout for that many dimensions",
    )


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout after `selu`: a standard normal input keeps its mean and variance."""
    check_probability("alpha_dropout", p, ValueError)
    return drop("alpha_dropout", input, p, training, None, alpha=True, inplace=inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of [N, C, ...]."""
    check_probability("feature_alpha_dropout", p, ValueError)
    return drop("feature_alpha_dropout", input, p, training, 2, alpha=True, inplace=inplace)
