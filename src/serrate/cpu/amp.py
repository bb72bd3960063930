"""Mixed precision on the CPU, by its older names."""

from serrate.amp.devices import bound_to
from serrate.core.dtypes import bfloat16

__all__ = ["GradScaler", "autocast"]

autocast, GradScaler = bound_to("cpu", bfloat16)
