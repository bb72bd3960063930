"""Mixed precision on a GPU, by its older names. With no GPU, it warns and is off."""

from collections.abc import Callable
from typing import Any

from serrate import amp
from serrate.amp.devices import bound_to
from serrate.core import dtypes

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

autocast, GradScaler = bound_to("cuda", dtypes.float16)


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, cast_inputs: dtypes.dtype | None = None
) -> Any:
    """`serrate.amp.custom_fwd`, for a GPU."""
    return amp.custom_fwd(fwd, device_type="cuda", cast_inputs=cast_inputs)


def custom_bwd(bwd: Callable[..., Any]) -> Any:
    """`serrate.amp.custom_bwd`, for a GPU."""
    return amp.custom_bwd(bwd, device_type="cuda")
